//! Records, and the entries that carry them: plain, batched, compressed or cut into chunks.

use std::collections::BTreeMap;
use std::fmt;

use super::frame::{sized, take_sized};
use super::numbers::{id, meta};
use super::pb::Value;
use super::{Codec, Pb};
use crate::outcome::{Expecting as _, Outcome, same};

/// A ledger and an entry in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(pub(crate) i64, pub(crate) i64);

impl Position {
    pub(crate) const EARLIEST: Self = Self(-1, -1);
    pub(crate) const LATEST: Self = Self(i64::MAX, i64::MAX);
    /// The receipt of a send that was dropped as a duplicate.
    pub(crate) const DUPLICATE: Self = Self(-1, -1);

    pub(crate) fn of(id: Option<Pb>) -> Outcome<Self> {
        id.and_then(|id| Some(Self(id.signed(id::LEDGER)?, id.signed(id::ENTRY)?))).expecting("a message id")
    }

    pub(crate) fn id(self) -> Pb {
        Pb::new().set(id::LEDGER, self.0).set(id::ENTRY, self.1)
    }

    /// An id that leaves the members whose bits are set unacknowledged.
    pub(crate) fn keeping(self, members: u64) -> Pb {
        self.id().set(id::ACK_SET, members)
    }

    /// As the contract prints an id.
    pub(crate) fn text(self, partition: i64, index: i64) -> String {
        format!("{}:{}:{partition}:{index}", self.0, self.1)
    }
}

/// One message, as far as the contract shows it.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) value: Vec<u8>,
    pub(crate) key: Option<String>,
    pub(crate) properties: BTreeMap<String, String>,
}

impl Record {
    pub(crate) fn new(value: impl Into<Vec<u8>>) -> Self {
        Self { value: value.into(), ..Self::default() }
    }

    /// One record for each letter.
    pub(crate) fn each(letters: &str) -> Vec<Self> {
        letters.bytes().map(|letter| Self::new([letter])).collect()
    }

    pub(crate) fn keyed(self, key: &str) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub(crate) fn labelled(mut self, name: &str, value: &str) -> Self {
        self.properties.insert(name.into(), value.into());
        self
    }

    /// An entry's and a member's metadata hold these under different numbers.
    fn describe(&self, properties: u32, key: u32) -> Pb {
        let pairs = self.properties.iter().map(|(name, value)| Pb::pair(name, value));
        Pb::new().all(properties, pairs).set_some(key, self.key.as_deref())
    }

    fn read(metadata: &Pb, properties: u32, key: u32, value: &[u8]) -> Self {
        let pairs = metadata
            .messages(properties)
            .map(|pair| (pair.text(1).unwrap_or_default(), pair.text(2).unwrap_or_default()));
        Self { value: value.to_vec(), key: metadata.text(key), properties: pairs.collect() }
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.value.escape_ascii())?;
        self.key.iter().try_for_each(|key| write!(f, " key {key:?}"))?;
        self.properties.iter().try_for_each(|(name, value)| write!(f, " {name:?}={value:?}"))
    }
}

/// What one SEND stores. A producer adds its name, a sequence id and the time.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) metadata: Pb,
    pub(crate) payload: Vec<u8>,
}

impl Entry {
    pub(crate) fn plain(record: &Record) -> Self {
        let metadata = record.describe(meta::PROPERTIES, meta::KEY).set(meta::SIZE, record.value.len());
        Self { metadata, payload: record.value.clone() }
    }

    pub(crate) fn of(value: impl Into<Vec<u8>>) -> Self {
        Self::plain(&Record::new(value))
    }

    /// As Java builds it: the first member's key is the entry's.
    pub(crate) fn batch(records: &[Record]) -> Self {
        let member =
            |record: &Record| [sized(&record.describe(1, 2).set(3, record.value.len()).encode()), record.value.clone()];
        let payload = records.iter().flat_map(member).collect::<Vec<_>>().concat();
        let metadata = Pb::new().set_some(meta::KEY, records[0].key.as_deref());
        Self { metadata: metadata.set(meta::SIZE, payload.len()).set(meta::COUNT, records.len()), payload }
    }

    /// A batch with one member for each letter.
    pub(crate) fn batch_of(letters: &str) -> Self {
        Self::batch(&Record::each(letters))
    }

    pub(crate) fn with(self, field: u32, value: impl Into<Value>) -> Self {
        Self { metadata: self.metadata.set(field, value), ..self }
    }

    pub(crate) fn packed(self, codec: Codec) -> Self {
        Self { payload: codec.pack(&self.payload), ..self }.with(meta::COMPRESSION, codec as u32)
    }

    /// The chunks of this entry, which share a sequence id.
    pub(crate) fn chunks(self, size: usize, sequence: u64) -> Vec<Self> {
        let metadata = (self.metadata.set(meta::SEQUENCE, sequence).set(meta::UUID, format!("check-{sequence}")))
            .set(meta::CHUNKS, self.payload.len().div_ceil(size))
            .set(meta::TOTAL_SIZE, self.payload.len());
        let chunk = |(index, piece): (usize, &[u8])| Self {
            metadata: metadata.clone().set(meta::CHUNK, index),
            payload: piece.into(),
        };
        self.payload.chunks(size).enumerate().map(chunk).collect()
    }

    /// How many members it has, if it is a batch.
    pub(crate) fn count(&self) -> Option<u64> {
        self.metadata.number(meta::COUNT)
    }

    pub(crate) fn codec(&self) -> Outcome<Codec> {
        Codec::from_number(self.metadata.number(meta::COMPRESSION).unwrap_or(0))
    }

    /// The records of an entry that is whole and not encrypted; `None` for a member that was compacted out.
    pub(crate) fn records(&self) -> Outcome<Vec<Option<Record>>> {
        let payload = self.codec()?.unpack(&self.payload, self.metadata.number(meta::SIZE).unwrap_or(0) as usize)?;
        let Some(count) = self.count() else {
            return Ok(vec![Some(Record::read(&self.metadata, meta::PROPERTIES, meta::KEY, &payload))]);
        };
        let (mut rest, mut records) = (&payload[..], Vec::new());
        for _ in 0..count {
            let member = Pb::decode(take_sized(&mut rest)?)?;
            let value =
                member.number(3).and_then(|size| rest.split_off(..size as usize)).expecting("a member's payload")?;
            records.push((member.number(4) != Some(1)).then(|| Record::read(&member, 1, 2, value)));
        }
        same("bytes after the batch's last member", rest.len(), 0)?;
        Ok(records)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let covered = [&sized(&self.metadata.encode())[..], &self.payload].concat();
        [&[0x0e, 0x01], &crc32c::crc32c(&covered).to_be_bytes()[..], &covered].concat()
    }

    /// Reads what follows a SEND or MESSAGE command. A checksum that is there must be right.
    pub(crate) fn decode(mut bytes: &[u8]) -> Outcome<Self> {
        if let Some(mut rest) = bytes.strip_prefix(&[0x0e, 0x02]) {
            take_sized(&mut rest)?;
            bytes = rest;
        }
        if let Some((checksum, rest)) = bytes.strip_prefix(&[0x0e, 0x01]).and_then(|rest| rest.split_first_chunk()) {
            same("the entry's checksum", u32::from_be_bytes(*checksum), crc32c::crc32c(rest))?;
            bytes = rest;
        }
        Ok(Self { metadata: Pb::decode(take_sized(&mut bytes)?)?, payload: bytes.to_vec() })
    }
}
