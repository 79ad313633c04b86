//! A received entry that is ready to be split into messages.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use geminga_proto::internal::batch::{Member, MemberSpan, next_member};
use geminga_proto::internal::metadata::{Fields, Text};
use geminga_proto::internal::schema_text;
use geminga_proto::{MessageId, TopicName};

use super::message::Message;
use super::stored::Stored;
use super::writer_schema::WriterSchema;
use crate::schema_info::SchemaInfo;

/// What the messages of one entry share.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) topic: TopicName,
    pub(crate) id: MessageId,
    pub(crate) stored: Stored,
    /// The payload after decryption and decompression, if that is not what was stored.
    pub(crate) unpacked: Option<Bytes>,
    /// The member count, if it is handed over as a batch.
    pub(crate) batch: Option<u32>,
    pub(crate) redelivery_count: u32,
    pub(crate) schema: Option<Arc<WriterSchema>>,
    pub(crate) form: Form,
    pub(crate) from_retry_topic: bool,
    /// How many milliseconds before its delivery time it was handed over, or 0.
    pub(crate) early_by: u64,
    /// How each string that is not UTF-8 is shown. It is made when the first is asked for.
    pub(crate) repaired: OnceLock<Box<Repaired>>,
}

#[derive(Clone)]
pub(crate) struct Repaired(BTreeMap<Vec<u8>, String>);

/// In what state the payload is handed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Readable,
    Ciphertext,
    /// As it was stored, because it is too large for this consumer, or does not decompress or split.
    Packed,
    /// It is not what its producer sent: its checksum does not match, or its metadata is malformed.
    Damaged,
    /// Only one of its chunks is at hand.
    Partial,
}

impl Entry {
    #[inline]
    pub(crate) fn body(&self) -> &[u8] {
        self.unpacked.as_deref().unwrap_or_else(|| self.stored.payload())
    }

    /// Finds a message by walking the batch.
    pub(crate) fn message(self: &Arc<Self>, index: u32, failures: u32) -> Message {
        let mut span = MemberSpan::default();
        for _ in 0..=index {
            span = self.span_at(span.payload.end);
        }
        Message::new(self.clone(), index, &span, failures)
    }

    /// All its messages, in order.
    pub(crate) fn messages(self: &Arc<Self>) -> impl Iterator<Item = Message> {
        let mut offset = 0;
        (0..self.batch.unwrap_or(1)).map(move |index| {
            let span = self.span_at(offset);
            offset = span.payload.end;
            Message::new(self.clone(), index, &span, 0)
        })
    }

    /// The memory that it takes, if it shares no read buffer.
    pub(crate) fn retained(&self) -> usize {
        ENTRY_OVERHEAD + self.stored.len() + self.unpacked.as_ref().map_or(0, Bytes::len)
    }

    pub(crate) fn copy_out_of_read_buffer(&mut self) {
        self.stored = if self.unpacked.is_some() { self.stored.without_payload() } else { self.stored.copied() };
    }

    /// The schema that a dead letter has in a property, because its topic refused to register it.
    pub(crate) fn carried_schema(&self) -> Option<SchemaInfo> {
        if self.stored.metadata().schema_version != Some(&[]) {
            return None;
        }
        // The property is on the entry, unless the letter was encrypted as a batch of one.
        let mut properties = self.all_fields().flat_map(|fields| fields.properties.iter());
        let (_, text) = properties.find(|(name, _)| *name == CARRIED_SCHEMA)?;
        schema_text::decode(text.as_str()?).map(SchemaInfo::from_wire)
    }

    #[inline]
    pub(super) fn show<'a>(&'a self, text: Text<'a>) -> &'a str {
        text.as_str().unwrap_or_else(|| self.show_repaired(text))
    }

    #[cold]
    fn show_repaired(&self, text: Text<'_>) -> &str {
        let repaired = self.repaired.get_or_init(|| {
            let metadata = self.stored.metadata();
            let mut all = vec![metadata.producer_name];
            all.extend(metadata.replicated_from.into_iter().chain(metadata.replicate_to.iter()));
            for fields in self.all_fields() {
                all.extend(fields.properties.iter().flat_map(|(name, value)| [name, value]).chain(fields.key));
            }
            let invalid = all.into_iter().filter(|text| text.as_str().is_none());
            Box::new(Repaired(invalid.map(|text| (text.as_bytes().to_vec(), text.into())).collect()))
        });
        repaired.0.get(text.as_bytes()).map_or("\u{fffd}", String::as_str)
    }

    /// The entry's own fields, and then those of each member that its body has.
    fn all_fields(&self) -> impl Iterator<Item = Fields<'_>> {
        let batch = if self.batch.is_some() { self.body() } else { &[] };
        let mut offset = 0;
        let members = std::iter::from_fn(move || {
            let span = next_member(batch, offset).ok()?;
            offset = span.payload.end;
            Some(Member::parse(&batch[span.metadata]).ok()?.fields)
        });
        std::iter::once(self.stored.metadata().fields).chain(members)
    }

    /// The message that starts at `offset`. A batch has been checked before it gets here.
    #[inline(always)]
    pub(crate) fn span_at(&self, offset: usize) -> MemberSpan {
        match self.batch {
            Some(_) => next_member(self.body(), offset).unwrap_or_default(),
            None => MemberSpan { payload: 0..self.body().len(), ..MemberSpan::default() },
        }
    }
}

/// An entry's own size, with the headers of its allocations.
pub(super) const ENTRY_OVERHEAD: usize = size_of::<Entry>() + size_of::<Message>() + 128;

/// How many times a message has been through a retry topic.
pub(crate) const RETRIES: &str = "RECONSUMETIMES";

/// The writer's schema, on a dead letter whose topic has refused to register it.
pub(crate) const CARRIED_SCHEMA: &str = "GEMINGA_WRITER_SCHEMA";
