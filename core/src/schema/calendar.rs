//! Dates and times without a zone, in the range of Java's, and their ISO 8601 text.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::invalid;
use crate::Error;

/// A day of the Gregorian calendar. As text, and to serde, it is like `2024-02-29`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocalDate(i64);

/// A time of day, to the nanosecond. As text, and to serde, it is like `12:34:56.789`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocalTime(i64);

/// A day and a time of it. As text, and to serde, it is like `2024-02-29T12:34:56.789`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocalDateTime(LocalDate, LocalTime);

impl LocalDate {
    pub(super) const EPOCH: Self = Self(0);

    /// The day this many days after 1 January 1970, if its year has at most nine digits.
    pub fn from_days(days: i64) -> Option<Self> {
        (first_of(-MAX_YEAR)..first_of(MAX_YEAR + 1)).contains(&days).then_some(Self(days))
    }

    /// How many days it is after 1 January 1970.
    pub fn days(self) -> i64 {
        self.0
    }

    fn parse(text: &str) -> Option<Self> {
        let (rest, day) = text.rsplit_once('-')?;
        let (year, month) = rest.rsplit_once('-')?;
        let year = year.parse().ok().filter(|number| year.len() >= 4 && (-MAX_YEAR..=MAX_YEAR).contains(number))?;
        let (before, lengths) = (two_digits(month, 13)?.checked_sub(1)? as usize, months(year));
        let day = two_digits(day, lengths[before] as u32 + 1)?.checked_sub(1)?;
        Some(Self(first_of(year) + lengths[..before].iter().sum::<i64>() + i64::from(day)))
    }
}

impl LocalTime {
    pub(super) const MIDNIGHT: Self = Self(0);

    /// The time this many nanoseconds after midnight, if that is within the day.
    pub fn from_nanos(nanos: i64) -> Option<Self> {
        (0..NANOS_PER_DAY).contains(&nanos).then_some(Self(nanos))
    }

    /// How many nanoseconds it is after midnight.
    pub fn nanos(self) -> i64 {
        self.0
    }

    /// Java leaves out seconds that are zero.
    fn parse(text: &str) -> Option<Self> {
        let (hours, rest) = text.split_once(':')?;
        let (minutes, seconds) = rest.split_once(':').unwrap_or((rest, "00"));
        let (seconds, fraction) = seconds.split_once('.').unwrap_or((seconds, "0"));
        let whole = (two_digits(hours, 24)? * 60 + two_digits(minutes, 60)?) * 60 + two_digits(seconds, 60)?;
        let is_valid = (1..=9).contains(&fraction.len()) && !fraction.starts_with('+');
        let nanos = fraction.parse::<u32>().ok().filter(|_| is_valid)? * 10u32.pow(9 - fraction.len() as u32);
        Some(Self(i64::from(whole) * NANOS_PER_SECOND + i64::from(nanos)))
    }
}

impl LocalDateTime {
    /// That time of that day.
    pub fn new(date: LocalDate, time: LocalTime) -> Self {
        Self(date, time)
    }

    /// The day.
    pub fn date(self) -> LocalDate {
        self.0
    }

    /// The time of day.
    pub fn time(self) -> LocalTime {
        self.1
    }

    pub(super) fn from_nanos(nanos: i128) -> Option<Self> {
        let day = i128::from(NANOS_PER_DAY);
        Some(Self(
            LocalDate::from_days(nanos.div_euclid(day).try_into().ok()?)?,
            LocalTime(nanos.rem_euclid(day) as i64),
        ))
    }

    /// Since 1970 began.
    pub(super) fn nanos(self) -> i128 {
        i128::from(self.0.0) * i128::from(NANOS_PER_DAY) + i128::from(self.1.0)
    }

    /// In UTC.
    pub(super) fn from_system_time(time: SystemTime) -> Option<Self> {
        Self::from_nanos(match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        })
    }

    pub(super) fn to_system_time(self) -> Option<SystemTime> {
        let (nanos, second) = (self.nanos(), NANOS_PER_SECOND as u128);
        let distance = Duration::new((nanos.unsigned_abs() / second) as u64, (nanos.unsigned_abs() % second) as u32);
        if nanos < 0 {
            SystemTime::UNIX_EPOCH.checked_sub(distance)
        } else {
            SystemTime::UNIX_EPOCH.checked_add(distance)
        }
    }

    /// The nanoseconds since 1970 of a date and time that ends in `Z` or an offset.
    pub(super) fn parse_instant(text: &str) -> Result<i128, Error> {
        let parse = || {
            let (local, zone) = text.split_at(text.rfind(['Z', 'z', '+', '-'])?);
            let offset = match zone.split_at(1) {
                ("Z" | "z", "") => 0,
                ("+", offset) => LocalTime::parse(offset)?.0,
                ("-", offset) => -LocalTime::parse(offset)?.0,
                _ => return None,
            };
            Some(Self::parse(local)?.nanos() - i128::from(offset))
        };
        parse().ok_or_else(|| invalid(format_args!("{text:?} is not like 2024-02-29T12:34:56Z")))
    }

    fn parse(text: &str) -> Option<Self> {
        let (date, time) = text.split_once(['T', 't', ' '])?;
        Some(Self(LocalDate::parse(date)?, LocalTime::parse(time)?))
    }
}

impl fmt::Display for LocalDate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // 400 years have 146,097 days, which puts this within a year.
        let near = 1970 + (self.0 * 400).div_euclid(146_097);
        let year = [near + 1, near].into_iter().find(|&year| first_of(year) <= self.0).unwrap_or(near - 1);
        let (mut month, mut day) = (0, self.0 - first_of(year));
        while day >= months(year)[month] {
            (day, month) = (day - months(year)[month], month + 1);
        }
        if (0..=9999).contains(&year) { write!(f, "{year:04}") } else { write!(f, "{year:+05}") }?;
        write!(f, "-{:02}-{:02}", month + 1, day + 1)
    }
}

impl fmt::Display for LocalTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0 / NANOS_PER_SECOND;
        write!(f, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
        match self.0 % NANOS_PER_SECOND {
            0 => Ok(()),
            nanos if nanos % 1_000_000 == 0 => write!(f, ".{:03}", nanos / 1_000_000),
            nanos if nanos % 1000 == 0 => write!(f, ".{:06}", nanos / 1000),
            nanos => write!(f, ".{nanos:09}"),
        }
    }
}

impl fmt::Display for LocalDateTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}T{}", self.0, self.1)
    }
}

macro_rules! as_text {
    ($($kind:ident $name:ident $example:literal,)*) => {$(
        /// The name by which a derived schema knows the type.
        pub(super) const $name: &str = concat!("geminga::", stringify!($kind));

        impl FromStr for $kind {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                Self::parse(text).ok_or_else(|| invalid(format_args!("{text:?} is not like {}", $example)))
            }
        }

        impl Serialize for $kind {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_newtype_struct($name, &self.to_string())
            }
        }

        impl<'de> Deserialize<'de> for $kind {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Text;

                impl<'de> de::Visitor<'de> for Text {
                    type Value = $kind;

                    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                        write!(f, "text like {}", $example)
                    }

                    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<$kind, D::Error> {
                        String::deserialize(inner)?.parse().map_err(de::Error::custom)
                    }
                }

                deserializer.deserialize_newtype_struct($name, Text)
            }
        }
    )*};
}

as_text! {
    LocalDate LOCAL_DATE "2024-02-29",
    LocalTime LOCAL_TIME "12:34:56",
    LocalDateTime LOCAL_DATE_TIME "2024-02-29T12:34:56",
}

/// The days from 1970 to the year's first.
fn first_of(year: i64) -> i64 {
    let leap_days = |year: i64| year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    (year - 1970) * 365 + leap_days(year - 1) - leap_days(1969)
}

fn months(year: i64) -> [i64; 12] {
    [31, first_of(year + 1) - first_of(year) - 337, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
}

fn two_digits(text: &str, limit: u32) -> Option<u32> {
    text.parse().ok().filter(|&number| text.len() == 2 && !text.starts_with('+') && number < limit)
}

const MAX_YEAR: i64 = 999_999_999;
const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub(super) const NANOS_PER_DAY: i64 = 86_400 * NANOS_PER_SECOND;
