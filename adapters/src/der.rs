//! Finds the parts of a key, or of a certificate's subject, in DER.
//!
//! DER writes each value as a tag, a length and the contents. The contents of a sequence are further values. This only
//! walks them: whether the parts make a valid key or certificate is for the cryptographic library to judge.

/// A cursor over values that follow each other. It stops for good at the first that is malformed.
#[derive(Clone, Copy)]
pub(crate) struct Values<'a> {
    rest: &'a [u8],
}

impl<'a> Values<'a> {
    pub(crate) fn new(der: &'a [u8]) -> Self {
        Self { rest: der }
    }

    /// Takes the next value, whatever it is.
    pub(crate) fn take_any(&mut self) -> Option<Value<'a>> {
        let (&[tag, first], rest) = self.rest.split_first_chunk()?;
        let (length, rest) = match first {
            // The short form: this byte is the length.
            ..=0x7f => (usize::from(first), rest),
            // The long form: this byte counts the bytes of a big-endian length. Three are enough for any key.
            0x81..=0x83 => {
                let (digits, rest) = rest.split_at_checked(usize::from(first - 0x80))?;
                (digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit)), rest)
            }
            _ => return None,
        };
        let (contents, rest) = rest.split_at_checked(length)?;
        self.rest = rest;
        Some(Value { tag, contents })
    }

    /// Takes the next value and gives its contents, if it has that tag. Otherwise nothing is taken, so this also reads
    /// a field that is optional.
    pub(crate) fn take_tagged(&mut self, tag: u8) -> Option<&'a [u8]> {
        let mut ahead = *self;
        let value = ahead.take_any()?;
        if value.tag != tag {
            return None;
        }
        *self = ahead;
        Some(value.contents)
    }

    /// Takes the next value if it is a sequence, and gives a cursor over what is in it.
    pub(crate) fn take_sequence(&mut self) -> Option<Self> {
        self.take_tagged(SEQUENCE).map(Self::new)
    }

    /// Passes over `count` values. It gives `None` if there are fewer.
    #[cfg(feature = "encryption")]
    pub(crate) fn skip(&mut self, count: usize) -> Option<()> {
        for _ in 0..count {
            self.take_any()?;
        }
        Some(())
    }
}

pub(crate) struct Value<'a> {
    pub(crate) tag: u8,
    pub(crate) contents: &'a [u8],
}

#[cfg(feature = "encryption")]
pub(crate) const INTEGER: u8 = 0x02;
#[cfg(feature = "encryption")]
pub(crate) const BIT_STRING: u8 = 0x03;
#[cfg(feature = "encryption")]
pub(crate) const OCTET_STRING: u8 = 0x04;
pub(crate) const OID: u8 = 0x06;
pub(crate) const SEQUENCE: u8 = 0x30;
/// The tag of an optional field that ASN.1 writes as `[0] EXPLICIT`.
#[cfg(feature = "encryption")]
pub(crate) const FIRST_OPTIONAL: u8 = 0xa0;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_with_another_tag_is_left_in_place() {
        let mut values = Values::new(&[SEQUENCE, 3, OID, 1, 7]);
        assert_eq!(values.take_tagged(OID), None);
        assert_eq!(values.take_sequence().unwrap().take_tagged(OID), Some(&[7][..]));
        assert!(values.take_any().is_none());
    }

    #[test]
    fn a_long_value_is_read_only_if_it_is_whole() {
        let mut der = vec![OID, 0x82, 1, 2];
        der.resize(4 + 258, 9);
        assert_eq!(Values::new(&der).take_any().unwrap().contents, &der[4..]);
        for length in 0..der.len() {
            assert!(Values::new(&der[..length]).take_any().is_none(), "{length}");
        }
    }
}
