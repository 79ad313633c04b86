//! Hands the parts of an array, a map or a record to a serde visitor, one at a time.

use serde::Deserialize as _;
use serde::de::{self, DeserializeSeed, IgnoredAny};

use super::decode::NextValue;
use super::decoder::Decoder;
use super::fault::Fault;
use super::key::Key;
use super::resolve::{FieldSource, FieldStep, StepId};

/// The items of an array or the entries of a map. Avro writes them in blocks, each behind its count, and ends with a
/// count of 0.
pub(super) struct Items<'r, 'a> {
    decoder: &'r mut Decoder<'a>,
    /// What reads one item.
    step: StepId,
    /// How many items are left in this block.
    left: usize,
    ended: bool,
}

impl<'a> Items<'_, 'a> {
    /// Has `visit` read the items. It must read all: the next value starts only where the last item ends.
    #[inline]
    pub(super) fn visit<T>(
        decoder: &mut Decoder<'a>,
        step: StepId,
        visit: impl FnOnce(&mut Items<'_, 'a>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        decoder.nested(|decoder| {
            let mut items = Items { decoder, step, left: 0, ended: false };
            // This reads the first block's count, so that the visitor gets a hint of the size.
            items.has_more()?;
            let value = visit(&mut items)?;
            if items.has_more()? { Err(Fault::new("there are more items than the type holds")) } else { Ok(value) }
        })
    }

    #[inline]
    fn has_more(&mut self) -> Result<bool, Fault> {
        if self.left == 0 && !self.ended {
            let count = self.decoder.long()?;
            if count < 0 {
                // A negative count is followed by the block's size in bytes, for readers that skip whole blocks.
                self.decoder.long()?;
            }
            self.left = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
            self.ended = count == 0;
        }
        Ok(!self.ended)
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_, '_> {
    type Error = Fault;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        if self.has_more()? { de::MapAccess::next_value_seed(self, seed).map(Some) } else { Ok(None) }
    }

    fn size_hint(&self) -> Option<usize> {
        // The visitor allocates by this, and the count is only the peer's word.
        Some(self.left.min(self.decoder.rest().len()).min(4096))
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, '_> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        if self.has_more()? { seed.deserialize(Key(self.decoder.string()?)).map(Some) } else { Ok(None) }
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        self.left = self.left.saturating_sub(1);
        seed.deserialize(NextValue::begin(self.decoder, self.step)?)
    }
}

/// A record's fields: those that were written, and then the reader's defaults.
pub(super) struct Fields<'r, 'a> {
    decoder: &'r mut Decoder<'a>,
    left: &'a [FieldStep],
}

impl<'a> Fields<'_, 'a> {
    /// Has `visit` read the fields. It must read all that the reader's schema has.
    #[inline]
    pub(super) fn visit<T>(
        decoder: &mut Decoder<'a>,
        left: &'a [FieldStep],
        visit: impl FnOnce(&mut Fields<'_, 'a>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        decoder.nested(|decoder| {
            let mut fields = Fields { decoder, left };
            let value = visit(&mut fields)?;
            if fields.next_wanted()?.is_some() {
                return Err(Fault::new("the record has more fields than the type"));
            }
            Ok(value)
        })
    }

    /// Reads past the fields that only the writer has, and gives the one after them without reading it.
    #[inline]
    fn next_wanted(&mut self) -> Result<Option<&'a FieldStep>, Fault> {
        while let Some(field @ FieldStep { source: FieldSource::Skipped, .. }) = self.left.first() {
            NextValue::begin(self.decoder, field.step)
                .and_then(IgnoredAny::deserialize)
                .map_err(|fault| fault.within(&field.name))?;
            self.left = &self.left[1..];
        }
        Ok(self.left.first())
    }
}

impl<'de> de::MapAccess<'de> for Fields<'_, '_> {
    type Error = Fault;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        let Some(field) = self.next_wanted()? else { return Ok(None) };
        self.decoder.count_added_bytes(field.name.len())?;
        seed.deserialize(Key(&field.name)).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        let field = self.left.split_off_first().ok_or_else(|| Fault::new("the record has no more fields"))?;
        // A default is a small datum of its own, which is read in place of the input.
        let mut rest = None;
        if let FieldSource::Default(datum) = &field.source {
            self.decoder.count_added_bytes(datum.len())?;
            rest = Some(self.decoder.replace_input(datum));
        }
        let value = NextValue::begin(self.decoder, field.step).and_then(|next| seed.deserialize(next));
        if let Some(rest) = rest {
            self.decoder.replace_input(rest);
        }
        value.map_err(|fault| fault.within(&field.name))
    }
}

impl<'de> de::SeqAccess<'de> for Fields<'_, '_> {
    type Error = Fault;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        if self.next_wanted()?.is_none() {
            return Ok(None);
        }
        de::MapAccess::next_value_seed(self, seed).map(Some)
    }
}
