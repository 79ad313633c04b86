//! Floats as JSON values: names for those that are not finite, and conversions between the two widths.

/// JSON has no numbers that are not finite, so they go by Java's names. A finite number has none.
#[inline]
pub(super) fn name_of(number: f64) -> Option<&'static str> {
    if number.is_finite() {
        None
    } else if number.is_nan() {
        Some("NaN")
    } else if number > 0.0 {
        Some("Infinity")
    } else {
        Some("-Infinity")
    }
}

/// The number that has this [name](name_of).
pub(super) fn from_name(name: &str) -> Option<f64> {
    match name {
        "NaN" => Some(f64::NAN),
        "Infinity" => Some(f64::INFINITY),
        "-Infinity" => Some(f64::NEG_INFINITY),
        _ => None,
    }
}

/// The double with the same shortest digits, so that 0.1 does not show as 0.10000000149011612.
pub(super) fn widen(number: f32) -> f64 {
    number.to_string().parse().unwrap_or(number.into())
}

/// The nearest float, or `None` for a finite number that is too large, which the cast would make infinite.
#[inline]
pub(super) fn narrow(number: f64) -> Option<f32> {
    let nearest = number as f32;
    if number.is_finite() && nearest.is_infinite() { None } else { Some(nearest) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_that_are_not_finite_have_names() {
        for name in ["NaN", "Infinity", "-Infinity"] {
            assert_eq!(from_name(name).and_then(name_of), Some(name));
        }
        assert_eq!(name_of(f64::MAX), None);
        assert_eq!(from_name("inf"), None);
    }

    #[test]
    fn a_change_of_width_invents_neither_digits_nor_an_infinity() {
        assert_eq!(widen(0.1), 0.1);
        assert_eq!(narrow(0.5), Some(0.5));
        assert_eq!(narrow(1e300), None);
        assert_eq!(narrow(f64::INFINITY), Some(f32::INFINITY));
    }
}
