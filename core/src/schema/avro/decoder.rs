//! The bytes of a datum that is being read, and the limits on what they may turn into.
//!
//! A datum comes from a peer, and its length is no bound on its values: a null or an empty record takes no bytes, so a
//! few bytes can announce billions. Every value is therefore counted here before serde gets it.

use super::definition::Width;
use super::fault::Fault;
use super::logical::Logical;
use super::resolve::{Action, ReadAs, Step, StepId, Symbol};
use super::varint;
use crate::schema::limits;

/// The state of reading one datum.
pub(super) struct Decoder<'a> {
    steps: &'a [Step],
    /// The bytes that are still to be read.
    input: &'a [u8],
    target: Target,
    /// How many records, arrays and maps are open.
    depth: usize,
    /// How many more values there may be, for the datum's length. This bounds the time that reading takes.
    values_left: usize,
    /// How much more memory a tree of JSON values may take, counted in values, whatever the datum's length.
    memory_left: usize,
}

impl<'a> Decoder<'a> {
    #[inline]
    pub(super) fn new(steps: &'a [Step], target: Target, datum: &'a [u8]) -> Self {
        let memory_left = match target {
            Target::Json => limits::TREE_VALUES,
            Target::Typed => usize::MAX,
        };
        Self { steps, input: datum, target, depth: 0, values_left: limits::values_in(datum.len()), memory_left }
    }

    #[inline]
    pub(super) fn target(&self) -> Target {
        self.target
    }

    /// The bytes that are still to be read.
    #[inline]
    pub(super) fn rest(&self) -> &'a [u8] {
        self.input
    }

    /// Goes on with other bytes, such as a default's, and gives the rest of the present ones to return to.
    #[inline]
    pub(super) fn replace_input(&mut self, input: &'a [u8]) -> &'a [u8] {
        std::mem::replace(&mut self.input, input)
    }

    /// Counts one more value, and gives the step that reads it. For a union, that is the step of the branch whose
    /// index comes next.
    #[inline(always)]
    pub(super) fn begin_value(&mut self, step: StepId) -> Result<&'a Step, Fault> {
        self.spend_values(1)?;
        let steps = self.steps;
        let mut step = &steps[step];
        if let Action::Union(branches) = &step.action {
            step = &steps[*self.choose(branches, "union branch")?];
        }
        Ok(step)
    }

    /// Reads the parts of a record, an array or a map. Each level takes stack, so the depth has a limit.
    #[inline]
    pub(super) fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        if self.depth >= limits::DEPTH {
            return Err(Fault::new(format_args!("the datum is nested deeper than the limit of {}", limits::DEPTH)));
        }
        self.count_container()?;
        self.depth += 1;
        let value = read(self);
        self.depth -= 1;
        value
    }

    /// Counts the memory of one more JSON object or list.
    #[inline]
    pub(super) fn count_container(&mut self) -> Result<(), Fault> {
        self.spend_memory(limits::TREE_CONTAINER)
    }

    /// Counts bytes that a value gets from the schema and not from the datum, such as a field's name or a default.
    #[inline]
    pub(super) fn count_added_bytes(&mut self, bytes: usize) -> Result<(), Fault> {
        self.spend_values(bytes / limits::BYTES_PER_VALUE)
    }

    #[inline]
    fn spend_values(&mut self, values: usize) -> Result<(), Fault> {
        let too_many = || Fault::new("the datum has more values than the limit for its size");
        self.values_left = self.values_left.checked_sub(values).ok_or_else(too_many)?;
        self.spend_memory(values)
    }

    #[inline]
    fn spend_memory(&mut self, values: usize) -> Result<(), Fault> {
        let too_many = || Fault::new("the datum has more values than the limit for reading it without a type");
        self.memory_left = self.memory_left.checked_sub(values).ok_or_else(too_many)?;
        Ok(())
    }

    /// Reads an index into `choices`. `what` is their name in an error.
    #[inline]
    fn choose<T>(&mut self, choices: &'a [T], what: &str) -> Result<&'a T, Fault> {
        let index = self.long()?;
        let choice = usize::try_from(index).ok().and_then(|index| choices.get(index));
        choice.ok_or_else(|| Fault::new(format_args!("there is no {what} {index}")))
    }

    #[inline]
    pub(super) fn long(&mut self) -> Result<i64, Fault> {
        varint::read(&mut self.input)
    }

    /// An integer. A time is converted from the writer's unit to the reader's.
    #[inline]
    pub(super) fn integer(&mut self, width: Width, written: Logical, read: ReadAs) -> Result<i64, Fault> {
        let number = self.long()?;
        if width == Width::Bits32 && i32::try_from(number).is_err() {
            return Err(Fault::new("an int has more than 32 bits"));
        }
        match (written.unit(), read) {
            (Some(unit), ReadAs::Long(wanted)) if wanted != Logical::None && wanted != written => {
                wanted.count_from_nanos(i128::from(number) * i128::from(unit))
            }
            _ => Ok(number),
        }
    }

    /// `size` is that of a `fixed`. Without one, the length comes first.
    #[inline]
    pub(super) fn bytes(&mut self, size: Option<usize>) -> Result<&'a [u8], Fault> {
        let size = match size {
            Some(size) => size,
            None => self.long()?.try_into().map_err(|_| Fault::new("a length is negative"))?,
        };
        self.input.split_off(..size).ok_or_else(Fault::ended)
    }

    /// The bytes of a boolean, a float or a double.
    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (bytes, rest) = self.input.split_first_chunk().ok_or_else(Fault::ended)?;
        self.input = rest;
        Ok(*bytes)
    }

    #[inline]
    pub(super) fn string(&mut self) -> Result<&'a str, Fault> {
        str::from_utf8(self.bytes(None)?).map_err(|_| Fault::new("a string is not UTF-8"))
    }

    /// Reads the index of a writer's symbol, and gives the reader's.
    #[inline]
    pub(super) fn symbol(&mut self, symbols: &'a [Symbol]) -> Result<&'a str, Fault> {
        match self.choose(symbols, "enum symbol")? {
            Symbol::Known(symbol) => {
                self.count_added_bytes(symbol.len())?;
                Ok(&**symbol)
            }
            Symbol::Unknown(symbol) => {
                Err(Fault::new(format_args!("the reader's enum has neither `{symbol}` nor a default")))
            }
        }
    }
}

/// What a datum is read into.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    /// A serde type, which asks for each value in the form that it wants.
    Typed,
    /// A `serde_json::Value`. It gets text for bytes, dates and times, and for floats that are not finite, and the
    /// name of a union's branch where the value alone would not tell.
    Json,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_cannot_reach_beyond_the_datum() {
        assert_eq!(Decoder::new(&[], Target::Typed, b"\x04ab").string().unwrap(), "ab");
        assert!(Decoder::new(&[], Target::Typed, b"\x06ab").string().is_err());
        assert!(Decoder::new(&[], Target::Typed, b"\x01ab").string().is_err());
    }

    #[test]
    fn a_time_is_converted_to_the_readers_unit() {
        let mut decoder = Decoder::new(&[], Target::Typed, &[6]);
        let millis = Logical::Timestamp(1_000_000);
        let micros = Logical::Timestamp(1000);
        assert_eq!(decoder.integer(Width::Bits64, millis, ReadAs::Long(micros)).unwrap(), 3000);
    }

    #[test]
    fn the_values_of_a_datum_are_limited_by_its_length() {
        let mut decoder = Decoder::new(&[], Target::Typed, &[0; 10]);
        decoder.spend_values(limits::values_in(10)).unwrap();
        assert!(decoder.spend_values(1).is_err());
    }
}
