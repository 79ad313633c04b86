//! Avro's logical types, and their values as text.
//!
//! A logical type gives a meaning to an int, a long, bytes or a fixed, and changes nothing in how those are written. A
//! date or a time is a *count* of its unit, since 1970 or since midnight.

use std::fmt::Write as _;

use serde_json::{Map, Value};

use super::fault::Fault;
use super::{decimal, varint};
use crate::schema::calendar::{LocalDate, LocalDateTime, LocalTime, NANOS_PER_DAY};
use crate::schema::digits::Digits;

/// The logical type of a node. The number in a time's variant is its unit, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Logical {
    None,
    Date,
    Time(i64),
    Timestamp(i64),
    LocalTimestamp(i64),
    Decimal {
        precision: u32,
        scale: u32,
    },
    /// A decimal that has its scale with it.
    BigDecimal,
    Uuid,
    Duration,
}

impl Logical {
    /// The logical type that the JSON `object` of a type of this `kind` declares. One that is unknown or malformed is
    /// ignored, as the specification asks.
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
            ("fixed", "duration") if number("size") == Some(12) => Self::Duration,
            ("bytes", "big-decimal") => Self::BigDecimal,
            ("bytes" | "fixed", "decimal") => match (number("precision"), number("scale").unwrap_or(0)) {
                (Some(precision @ 1..=0x7fff_ffff), scale) if scale <= precision => {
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
            // The precision says nothing of what the bytes mean.
            (Self::Decimal { scale, .. }, Self::Decimal { scale: other, .. }) => scale == other,
            _ => std::mem::discriminant(&self) == std::mem::discriminant(&reader),
        }
    }

    pub(super) fn is_decimal(self) -> bool {
        matches!(self, Self::Decimal { .. } | Self::BigDecimal)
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
    pub(super) fn count_from_nanos(self, nanos: i128) -> Result<i64, Fault> {
        let count = nanos.div_euclid(self.unit().unwrap_or(1).into());
        count.try_into().map_err(|_| Fault::new("the time is out of the range of its logical type"))
    }

    /// `None` if it is neither a date nor a time, or the count is none of the calendar's.
    pub(super) fn count_to_text(self, count: i64) -> Option<String> {
        let moment = LocalDateTime::from_nanos(i128::from(count) * i128::from(self.unit()?))?;
        match self {
            Self::Date => Some(moment.date().to_string()),
            Self::Time(_) if moment.date() == LocalDate::EPOCH => Some(moment.time().to_string()),
            // The count is negative, or a whole day or more.
            Self::Time(_) => None,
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
        self.count_from_nanos(nanos.map_err(Fault::new)?)
    }

    /// For a logical type of `bytes` or of a `fixed`.
    pub(super) fn bytes_to_text(self, mut bytes: &[u8]) -> Result<String, Fault> {
        match self {
            Self::Decimal { scale, .. } => decimal::to_text(bytes, scale.into()),
            Self::BigDecimal => {
                // The bytes hold two Avro values: the unscaled value as `bytes`, and then the scale.
                let length = usize::try_from(varint::read(&mut bytes)?).unwrap_or(usize::MAX);
                let unscaled = bytes.split_off(..length).ok_or_else(Fault::ended)?;
                decimal::to_text(unscaled, varint::read(&mut bytes)?)
            }
            Self::Duration => {
                let &[months, days, millis] = bytes.as_chunks().0 else { return Err(Fault::ended()) };
                let [months, days, millis] = [months, days, millis].map(u32::from_le_bytes);
                Ok(format!("P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000))
            }
            _ => Ok(uuid_to_text(bytes)),
        }
    }

    /// `size` is that of a `fixed`, or 0.
    pub(super) fn bytes_from_text(self, text: &str, size: usize) -> Result<Vec<u8>, Fault> {
        match self {
            Self::Decimal { precision, scale } => decimal::from_text(text, precision, scale, size),
            Self::BigDecimal => {
                let (unscaled, scale) = decimal::with_own_scale(text)?;
                let mut bytes = Vec::new();
                varint::write(&mut bytes, unscaled.len() as i64);
                bytes.extend(unscaled);
                varint::write(&mut bytes, scale);
                Ok(bytes)
            }
            Self::Duration => {
                let malformed = || Fault::new(format_args!("{text:?} is not a duration of the form P1M2DT3.004S"));
                Ok(parse_duration(text).ok_or_else(malformed)?.map(u32::to_le_bytes).concat())
            }
            _ => match parse_uuid(text) {
                Some(number) => Ok(number.to_be_bytes().into()),
                None => Err(Fault::new(format_args!("{text:?} is not a UUID"))),
            },
        }
    }
}

fn uuid_to_text(bytes: &[u8]) -> String {
    let mut text = String::new();
    for (index, byte) in bytes.iter().enumerate() {
        if matches!(index, 4 | 6 | 8 | 10) {
            text.push('-');
        }
        // Writing to a `String` cannot fail.
        let _ = write!(text, "{byte:02x}");
    }
    text
}

fn parse_uuid(text: &str) -> Option<u128> {
    let hex = text.replace('-', "");
    // `from_str_radix` would take a plus sign.
    if hex.len() != 32 || hex.starts_with('+') {
        return None;
    }
    u128::from_str_radix(&hex, 16).ok()
}

/// The months, days and milliseconds of a text like `P1M2DT3.004S`.
fn parse_duration(text: &str) -> Option<[u32; 3]> {
    let (months, rest) = text.strip_prefix('P')?.split_once('M')?;
    let (days, seconds) = rest.strip_suffix('S')?.split_once("DT")?;
    let millis = Digits::parse(seconds)?.unscaled(3, 10)?;
    Some([months.parse().ok()?, days.parse().ok()?, millis.parse().ok()?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_has_text_only_within_the_calendar() {
        let millis = Logical::Time(1_000_000);
        assert_eq!(millis.count_to_text(1500).unwrap(), "00:00:01.500");
        assert_eq!(millis.count_from_text("00:00:01.500").unwrap(), 1500);
        assert_eq!(millis.count_to_text(86_400_000), None);
        assert_eq!(Logical::Date.count_to_text(-1).unwrap(), "1969-12-31");
        assert_eq!(Logical::None.count_to_text(0), None);
    }

    #[test]
    fn text_comes_back_from_its_bytes() {
        for (logical, text) in [
            (Logical::Uuid, "00112233-4455-6677-8899-aabbccddeeff"),
            (Logical::Duration, "P1M2DT3.004S"),
            (Logical::BigDecimal, "-12.50"),
        ] {
            let bytes = logical.bytes_from_text(text, 0).unwrap();
            assert_eq!(logical.bytes_to_text(&bytes).unwrap(), text);
        }
    }
}
