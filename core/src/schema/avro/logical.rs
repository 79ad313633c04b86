//! Avro's logical types, and their values as text.

use std::fmt::Write as _;

use serde_json::{Map, Value};

use super::fault::Fault;
use crate::schema::calendar::{LocalDate, LocalDateTime, LocalTime, NANOS_PER_DAY};

/// Times have the nanoseconds of their unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Logical {
    None,
    Date,
    Time(i64),
    Timestamp(i64),
    LocalTimestamp(i64),
    Decimal { precision: u32, scale: u32 },
    Uuid,
}

impl Logical {
    /// One that is unknown or malformed is ignored, as the specification asks.
    pub(super) fn of(kind: &str, object: &Map<String, Value>) -> Self {
        let number = |key| object.get(key).and_then(Value::as_u64);
        match (kind, object.get("logicalType").and_then(Value::as_str).unwrap_or_default()) {
            ("int", "date") => Self::Date,
            ("int", "time-millis") => Self::Time(1_000_000),
            ("long", "time-micros") => Self::Time(1000),
            ("long", "timestamp-millis") => Self::Timestamp(1_000_000),
            ("long", "timestamp-micros") => Self::Timestamp(1000),
            ("long", "timestamp-nanos") => Self::Timestamp(1),
            ("long", "local-timestamp-millis") => Self::LocalTimestamp(1_000_000),
            ("long", "local-timestamp-micros") => Self::LocalTimestamp(1000),
            ("long", "local-timestamp-nanos") => Self::LocalTimestamp(1),
            ("fixed", "uuid") if number("size") == Some(16) => Self::Uuid,
            ("bytes" | "fixed", "decimal") => match (number("precision"), number("scale").unwrap_or(0)) {
                // An `i128` holds 38 digits.
                (Some(precision @ 1..=38), scale) if scale <= precision => {
                    Self::Decimal { precision: precision as u32, scale: scale as u32 }
                }
                _ => Self::None,
            },
            _ => Self::None,
        }
    }

    /// Whether a value of this type means anything as one of the reader's.
    pub(super) fn is_readable_as(self, reader: Self) -> bool {
        match (self, reader) {
            (Self::None, _) | (_, Self::None) => true,
            (Self::Decimal { precision, scale }, Self::Decimal { precision: room, scale: other }) => {
                scale == other && precision <= room
            }
            _ => std::mem::discriminant(&self) == std::mem::discriminant(&reader),
        }
    }

    /// The nanoseconds of its unit, if it is a date or a time.
    pub(super) fn unit(self) -> Option<i64> {
        match self {
            Self::Date => Some(NANOS_PER_DAY),
            Self::Time(unit) | Self::Timestamp(unit) | Self::LocalTimestamp(unit) => Some(unit),
            _ => None,
        }
    }

    /// Counts nanoseconds in its unit, rounding down.
    pub(super) fn count(self, nanos: i128) -> Result<i64, Fault> {
        let count = nanos.div_euclid(self.unit().unwrap_or(1).into());
        count.try_into().map_err(|_| Fault::new("the time is out of the range of its logical type"))
    }

    /// `None` if it is neither a date nor a time, or the count is none of the calendar's.
    pub(super) fn count_to_text(self, count: i64) -> Option<String> {
        let moment = LocalDateTime::from_nanos(i128::from(count) * i128::from(self.unit()?))?;
        match self {
            Self::Date => Some(moment.date().to_string()),
            Self::Time(_) => (moment.date().days() == 0).then(|| moment.time().to_string()),
            Self::Timestamp(_) => Some(format!("{moment}Z")),
            _ => Some(moment.to_string()),
        }
    }

    pub(super) fn count_from_text(self, text: &str) -> Result<i64, Fault> {
        let nanos = match self {
            Self::Date => text.parse().map(|date| LocalDateTime::new(date, LocalTime::MIDNIGHT).nanos()),
            Self::Time(_) => text.parse().map(|time| LocalDateTime::new(LocalDate::EPOCH, time).nanos()),
            Self::Timestamp(_) => LocalDateTime::parse_instant(text),
            _ => text.parse().map(LocalDateTime::nanos),
        };
        self.count(nanos.map_err(Fault::new)?)
    }

    pub(super) fn bytes_to_text(self, bytes: &[u8]) -> Result<String, Fault> {
        let Self::Decimal { scale, .. } = self else {
            let mut text = String::new();
            for (place, byte) in bytes.iter().enumerate() {
                let _ = write!(text, "{}{byte:02x}", if matches!(place, 4 | 6 | 8 | 10) { "-" } else { "" });
            }
            return Ok(text);
        };
        let sign = -i128::from(bytes.first().is_some_and(|&first| first >= 0x80));
        let number = bytes.iter().try_fold(sign, |number, &byte| Some(number.checked_mul(256)? | i128::from(byte)));
        let number = number.ok_or_else(|| Fault::new("a decimal has more digits than its precision"))?;
        let digits = format!("{:0width$}", number.unsigned_abs(), width = scale as usize + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale as usize);
        Ok(format!("{}{whole}{}{fraction}", if number < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" }))
    }

    /// A decimal takes `size` bytes if it can, and otherwise as few as it can.
    pub(super) fn bytes_from_text(self, text: &str, size: usize) -> Result<Vec<u8>, Fault> {
        let Self::Decimal { precision, scale } = self else {
            let hex = Some(text.replace('-', "")).filter(|hex| hex.len() == 32 && !hex.starts_with('+'));
            let number = hex.and_then(|hex| u128::from_str_radix(&hex, 16).ok());
            return Ok(number.ok_or_else(|| Fault::new(format_args!("{text:?} is not a UUID")))?.to_be_bytes().into());
        };
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let fraction = fraction.trim_end_matches('0');
        let number = format!("{whole}{fraction:0<width$}", width = scale as usize).parse::<i128>().ok();
        let has_digits = whole.ends_with(|last: char| last.is_ascii_digit());
        let number = number
            .filter(|number| {
                has_digits && fraction.len() <= scale as usize && number.unsigned_abs() < 10u128.pow(precision)
            })
            .ok_or_else(|| {
                Fault::new(format_args!("{text:?} is not a decimal of {precision} digits with {scale} after the point"))
            })?;
        let needed = (128 - (number ^ (number >> 127)).leading_zeros() as usize) / 8 + 1;
        Ok((0..needed.max(size)).rev().map(|place| (number >> (8 * place).min(127)) as u8).collect())
    }
}
