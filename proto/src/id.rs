//! Message ids, in the text and byte forms of the official clients.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use prost::Message as _;

use crate::generated::{pb, shapes};

/// Identifies a message within its topic.
///
/// Ids compare by ledger, entry, batch index and partition; within one partition, that is the order of storage. The
/// batch size and the first chunk only describe the message, and take no part in comparing or hashing.
///
/// The text form is the Java client's, `ledger:entry:partition[:index]`, with `first;last` for a chunked message.
/// It leaves out the batch size, which [`to_bytes`](Self::to_bytes) keeps.
///
/// ```
/// use geminga_proto::MessageId;
///
/// let id: MessageId = "5:7:-1:3".parse()?;
/// assert_eq!((id.partition(), id.batch_index()), (None, Some(3)));
/// assert_eq!(MessageId::from_bytes(&id.to_bytes())?, id);
/// # Ok::<(), geminga_proto::ParseIdError>(())
/// ```
#[derive(Clone, Copy)]
pub struct MessageId {
    ledger: i64,
    entry: i64,
    /// `NO_CHUNK` unless the message is chunked.
    first_chunk: (i64, i64),
    /// -1 for none, here and in `batch_index`.
    partition: i32,
    batch_index: i32,
    batch_size: i32,
    source: u32,
}

impl MessageId {
    /// Before the oldest message that a topic retains.
    pub const EARLIEST: Self = Self::new(-1, -1);
    /// After the newest message.
    pub const LATEST: Self = Self::new(i64::MAX, i64::MAX);

    /// The id of a whole entry, in a topic without partitions.
    #[inline]
    pub const fn new(ledger: i64, entry: i64) -> Self {
        Self { ledger, entry, first_chunk: NO_CHUNK, partition: -1, batch_index: -1, batch_size: 0, source: 0 }
    }

    /// The ledger that holds the message, or its last chunk.
    #[inline]
    pub const fn ledger(&self) -> i64 {
        self.ledger
    }

    /// The entry's number in that ledger.
    #[inline]
    pub const fn entry(&self) -> i64 {
        self.entry
    }

    /// The partition, if the topic has partitions.
    #[inline]
    pub fn partition(&self) -> Option<u32> {
        u32::try_from(self.partition).ok()
    }

    /// The message's place in its batch, if it is in one.
    #[inline]
    pub fn batch_index(&self) -> Option<u32> {
        u32::try_from(self.batch_index).ok()
    }

    /// How many messages that batch holds, if known.
    #[inline]
    pub fn batch_size(&self) -> Option<u32> {
        (self.batch_size > 0).then_some(self.batch_size as u32)
    }

    /// The id of the first chunk, if the message is chunked.
    #[inline]
    pub fn first_chunk(&self) -> Option<Self> {
        let (ledger, entry) = self.first_chunk;
        (self.first_chunk != NO_CHUNK).then(|| Self {
            partition: self.partition,
            source: self.source,
            ..Self::new(ledger, entry)
        })
    }

    /// This id in another partition, or in none.
    #[inline]
    #[must_use]
    pub fn with_partition(self, partition: Option<u32>) -> Self {
        Self { partition: partition.map_or(-1, saturate), ..self }
    }

    /// The id of member `index` of this entry's `size` messages. A size of 0 means unknown.
    #[inline]
    #[must_use]
    pub fn with_batch(self, index: u32, size: u32) -> Self {
        Self { batch_index: saturate(index), batch_size: saturate(size), ..self }
    }

    /// The id of a chunked message that ends at this entry and starts at the given one.
    #[inline]
    #[must_use]
    pub const fn with_first_chunk(self, ledger: i64, entry: i64) -> Self {
        Self { first_chunk: (ledger, entry), ..self }
    }

    /// The bytes that the Java client's `toByteArray` gives, which every official client reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.to_data().encode_to_vec()
    }

    /// Reads an id that this or any official client has serialised.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ParseIdError> {
        shapes::MESSAGE_ID_DATA.check(bytes).map_err(|error| ParseIdError::Bytes(error.to_string()))?;
        let data = pb::MessageIdData::decode(bytes).map_err(|error| ParseIdError::Bytes(error.to_string()))?;
        let mut id = Self::new(data.ledger_id as i64, data.entry_id as i64);
        id.partition = data.partition().max(-1);
        if data.batch_index() >= 0 {
            (id.batch_index, id.batch_size) = (data.batch_index(), data.batch_size().max(0));
        }
        if let Some(first) = data.first_chunk_message_id {
            id.first_chunk = (first.ledger_id as i64, first.entry_id as i64);
        }
        Ok(id)
    }

    fn to_data(self) -> pb::MessageIdData {
        pb::MessageIdData {
            ledger_id: self.ledger as u64,
            entry_id: self.entry as u64,
            partition: self.partition().map(|_| self.partition),
            batch_index: self.batch_index().map(|_| self.batch_index),
            ack_set: Vec::new(),
            batch_size: Some(self.batch_size),
            first_chunk_message_id: self.first_chunk().map(|first| Box::new(first.to_data())),
        }
    }

    #[inline]
    fn identity(&self) -> (i64, i64, i32, i32) {
        (self.ledger, self.entry, self.batch_index, self.partition)
    }

    /// Reads `ledger:entry[:partition[:index]]`.
    fn parse_one(text: &str) -> Option<Self> {
        let mut parts = text.split(':');
        let mut id = Self::new(parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        for slot in [&mut id.partition, &mut id.batch_index] {
            if let Some(part) = parts.next() {
                *slot = part.parse().ok().filter(|&number| number >= -1)?;
            }
        }
        parts.next().is_none().then_some(id)
    }
}

impl PartialEq for MessageId {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for MessageId {}

impl PartialOrd for MessageId {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for MessageId {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.identity().cmp(&other.identity())
    }
}

impl Hash for MessageId {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(first) = self.first_chunk() {
            write!(f, "{first};")?;
        }
        write!(f, "{}:{}:{}", self.ledger, self.entry, self.partition)?;
        self.batch_index().map_or(Ok(()), |index| write!(f, ":{index}"))
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MessageId({self})")
    }
}

impl FromStr for MessageId {
    type Err = ParseIdError;

    /// Reads the text form, and also a bare `ledger:entry` as the broker's admin interface prints it.
    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        let id = match text.split_once(';') {
            None => Self::parse_one(text),
            Some((first, last)) => Self::parse_one(first)
                .zip(Self::parse_one(last))
                .map(|(first, last)| last.with_first_chunk(first.ledger, first.entry)),
        };
        id.ok_or_else(|| ParseIdError::Text(text.into()))
    }
}

/// Text or bytes are not a [`MessageId`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseIdError {
    /// This text is not an id.
    #[error("`{0}` is not a message id; those look like `ledger:entry:partition` or `ledger:entry:partition:index`")]
    Text(String),
    /// The bytes are not an id, for this reason.
    #[error("the bytes are not a serialised message id: {0}")]
    Bytes(String),
}

/// The tag of the consumer's source that delivered the message, or 0.
#[inline]
pub fn source_of(id: &MessageId) -> u32 {
    id.source
}

/// Tags an id with its source, which is never printed, serialised or compared.
#[inline]
pub fn with_source(id: MessageId, source: u32) -> MessageId {
    MessageId { source, ..id }
}

/// The wire has 31 bits for these numbers.
#[inline]
fn saturate(number: u32) -> i32 {
    i32::try_from(number).unwrap_or(i32::MAX)
}

const NO_CHUNK: (i64, i64) = (i64::MIN, i64::MIN);
const _: () = assert!(size_of::<MessageId>() <= 48);
