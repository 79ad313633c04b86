//! The two ways in which the admin routes write a time: as a number, and as text.

use std::time::{Duration, SystemTime};

use geminga_core::internal::event_time_from_wire;

/// Reads a time in milliseconds since 1970, where 0 stands for none.
pub(super) fn from_millis(millis: u64) -> Option<SystemTime> {
    if millis == 0 {
        return None;
    }
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
}

/// Reads a time such as `2031-05-04T13:02:01.5+02:00`, to the millisecond. A broker writes it in its own time zone.
pub(super) fn from_text(text: &str) -> Option<SystemTime> {
    let (date, time_and_zone) = text.split_once('T')?;
    let (time, zone) = time_and_zone.split_at(time_and_zone.find(['Z', '+', '-'])?);
    let (time, fraction) = time.split_once('.').unwrap_or((time, ""));
    let east_of_utc = match zone.split_at(1) {
        ("Z", _) => 0,
        ("-", offset) => -seconds_of(offset)?,
        (_, offset) => seconds_of(offset)?,
    };
    let seconds = days_since_1970(date)? * 86_400 + seconds_of(time)? - east_of_utc;
    // The fraction is cut or padded to three digits, so that `.5` is 500 ms.
    let millis: i64 = format!("{fraction:0<3.3}").parse().ok()?;
    // An event time can be before 1970. It is converted as one on the wire is, so that a peek agrees with a consumer.
    Some(event_time_from_wire((seconds * 1000 + millis).cast_unsigned()))
}

/// Reads `YYYY-MM-DD`.
fn days_since_1970(date: &str) -> Option<i64> {
    let [mut year, mut month, day] = three_numbers(date, '-')?;
    // Count in years that start with March, as month 0. The leap day is then the last of its year, and so the days
    // before a month are the same in every year.
    if month <= 2 {
        year -= 1;
        month += 9;
    } else {
        month -= 3;
    }
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    // From March on, months have 31, 30, 31, 30 and 31 days, and then the same again: 153 days in every five.
    let days_before_month = (153 * month + 2) / 5;
    Some(year * 365 + leap_days + days_before_month + day - DAY_OF_1970_01_01)
}

/// Reads `HH:MM:SS` or `HH:MM`.
fn seconds_of(time: &str) -> Option<i64> {
    let [hours, minutes, seconds] = three_numbers(time, ':')?;
    Some(hours * 3600 + minutes * 60 + seconds)
}

/// The third is 0 if it is left out. Each must fit 16 bits, so that no sum made of them overflows.
fn three_numbers(text: &str, separator: char) -> Option<[i64; 3]> {
    let mut parts = text.split(separator);
    let number = |part: &str| part.parse::<u16>().ok().map(i64::from);
    Some([number(parts.next()?)?, number(parts.next()?)?, number(parts.next().unwrap_or("0"))?])
}

/// The number of that day, if 1 March of the year 0 is day 1.
const DAY_OF_1970_01_01: i64 = 719_469;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_any_zone() {
        for (text, millis) in [
            ("1970-01-01T00:00:00Z", Some(0)),
            ("2024-02-29T23:59:59.5Z", Some(1_709_251_199_500)),
            ("2024-03-01T05:29:59.012+05:30", Some(1_709_251_199_012)),
            ("2000-01-01T00:00:00.123456-08:00", Some(946_713_600_123)),
            ("1969-12-31T23:59:59.25Z", Some(-750i64)),
            ("2024-02-29T23:59:59", None),
            ("99999999999-1-1T0:0:0Z", None),
            ("yesterday", None),
        ] {
            assert_eq!(from_text(text), millis.map(|millis| event_time_from_wire(millis.cast_unsigned())), "{text}");
        }
    }

    #[test]
    fn zero_is_no_time() {
        assert_eq!(from_millis(0), None);
        assert_eq!(from_millis(1), Some(SystemTime::UNIX_EPOCH + Duration::from_millis(1)));
    }
}
