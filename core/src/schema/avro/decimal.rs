//! Decimals of any precision, between text and Avro's bytes.
//!
//! Avro writes the *unscaled* value, which is the number times ten to the power of its scale, in big-endian two's
//! complement. So 12.50 with a scale of 2 is the integer 1250.

use num_bigint::{BigInt, Sign};

use super::fault::Fault;
use crate::schema::digits::Digits;
use crate::schema::limits;

pub(super) fn to_text(bytes: &[u8], scale: i64) -> Result<String, Fault> {
    // The work of the conversion grows with the square of the length, so a long number is refused before it. A digit
    // takes less than four bits, so this refuses none that is within the limit.
    let number = BigInt::from_signed_bytes_be(bytes);
    if number.bits() > 4 * limits::DECIMAL_DIGITS as u64 || scale.unsigned_abs() > limits::DECIMAL_DIGITS as u64 {
        return Err(too_long());
    }
    let sign = if number.sign() == Sign::Minus { "-" } else { "" };
    let digits = number.magnitude().to_string();
    if digits.len() > limits::DECIMAL_DIGITS {
        return Err(too_long());
    }
    Ok(match usize::try_from(scale) {
        Ok(0) => format!("{sign}{digits}"),
        Ok(scale) => {
            let padded = format!("{digits:0>width$}", width = scale + 1);
            let (whole, fraction) = padded.split_at(padded.len() - scale);
            format!("{sign}{whole}.{fraction}")
        }
        // A negative scale stands for zeros before the point.
        Err(_) => format!("{sign}{digits}E+{}", -scale),
    })
}

/// The result is padded to `size` bytes, which is that of a `fixed`, or 0. A longer one takes as few as it can.
pub(super) fn from_text(text: &str, precision: u32, scale: u32, size: usize) -> Result<Vec<u8>, Fault> {
    let room = limits::DECIMAL_DIGITS.min(precision as usize);
    let Some(number) = Digits::parse(text).and_then(|digits| unscaled(&digits, scale.into(), room)) else {
        return Err(Fault::new(format_args!(
            "{text:?} is not a decimal of {room} digits with {scale} after the point"
        )));
    };
    let bytes = number.to_signed_bytes_be();
    let padding = if number.sign() == Sign::Minus { 0xff } else { 0 };
    Ok([vec![padding; size.saturating_sub(bytes.len())], bytes].concat())
}

/// The unscaled value and the scale, for a type that leaves the scale to each value.
pub(super) fn with_own_scale(text: &str) -> Result<(Vec<u8>, i64), Fault> {
    let Some((digits, scale)) = Digits::with_scale(text) else {
        return Err(Fault::new(format_args!("{text:?} is not a decimal")));
    };
    if scale.unsigned_abs() > limits::DECIMAL_DIGITS as u64 {
        return Err(too_long());
    }
    let number = unscaled(&digits, scale, limits::DECIMAL_DIGITS).ok_or_else(too_long)?;
    Ok((number.to_signed_bytes_be(), scale))
}

fn unscaled(digits: &Digits, scale: i64, precision: usize) -> Option<BigInt> {
    digits.unscaled(scale, precision)?.parse().ok()
}

fn too_long() -> Fault {
    Fault::new(format_args!("a decimal has more than the limit of {} digits", limits::DECIMAL_DIGITS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_is_its_unscaled_value_padded_with_its_sign() {
        assert_eq!(from_text("12.5", 4, 2, 0).unwrap(), [0x04, 0xe2]);
        assert_eq!(from_text("-0.01", 4, 2, 3).unwrap(), [0xff, 0xff, 0xff]);
        assert_eq!(to_text(&[0x04, 0xe2], 2).unwrap(), "12.50");
        assert_eq!(to_text(&[0xff], 2).unwrap(), "-0.01");
        assert_eq!(to_text(&[0x01], -3).unwrap(), "1E+3");
    }

    #[test]
    fn nothing_is_rounded() {
        assert!(from_text("0.001", 4, 2, 0).is_err());
        assert!(from_text("100", 4, 2, 0).is_err());
    }
}
