//! Stored messages, as a test reads them back.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use geminga_proto::MessageId;
use geminga_proto::internal::batch::Member;

use crate::entry::{Entry, Unpacked};
use crate::time::to_system_time;

/// One message of a topic, out of its batch and decompressed.
///
/// A chunk, or an entry that is encrypted or damaged, is one message whose payload is as the producer sent it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredMessage {
    id: MessageId,
    payload: Vec<u8>,
    key: Option<String>,
    ordering_key: Option<Vec<u8>>,
    properties: BTreeMap<String, String>,
    producer_name: String,
    sequence_id: u64,
    publish_time: u64,
    event_time: Option<u64>,
    deliver_at: Option<u64>,
    schema_version: Option<Vec<u8>>,
    null: bool,
    chunk: bool,
}

impl StoredMessage {
    /// The messages in an entry whose id is `id`.
    pub(crate) fn split(entry: &Entry, id: MessageId) -> Vec<Self> {
        let (metadata, raw) = entry.open();
        let message = |id, Member { fields, sequence_id, .. }: Member<'_>, payload: &[u8]| Self {
            id,
            payload: payload.into(),
            key: fields.key.map(Into::into),
            ordering_key: fields.ordering_key.map(Into::into),
            properties: fields.properties.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            producer_name: metadata.producer_name.into(),
            sequence_id: sequence_id.unwrap_or(metadata.sequence_id),
            publish_time: metadata.publish_time,
            event_time: fields.event_time.filter(|&time| time > 0),
            deliver_at: Some(entry.facts.deliver_at).filter(|&time| time > 0),
            schema_version: metadata.schema_version.map(Into::into),
            null: fields.null_value,
            chunk: entry.facts.chunk.is_some(),
        };
        if entry.facts.chunk.is_none()
            && let Ok(unpacked) = Unpacked::new(metadata, raw)
        {
            let id = |index| if entry.facts.batch { id.with_batch(index, entry.facts.members) } else { id };
            return (0..)
                .zip(unpacked.messages())
                .map(|(index, (member, payload))| message(id(index), member, payload))
                .collect();
        }
        vec![message(id, Member { fields: metadata.fields, ..Member::default() }, raw)]
    }

    /// Its id, with its partition and its place in a batch.
    pub fn id(&self) -> MessageId {
        self.id
    }

    /// Its value.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// Its key. A binary key is in base64, as on the wire.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The key that stands in for [`key`](Self::key) on Key_Shared subscriptions.
    pub fn ordering_key(&self) -> Option<&[u8]> {
        self.ordering_key.as_deref()
    }

    /// Its properties.
    pub fn properties(&self) -> &BTreeMap<String, String> {
        &self.properties
    }

    /// The value of one property.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    /// The name of the producer that sent it.
    pub fn producer_name(&self) -> &str {
        &self.producer_name
    }

    /// Its sequence id.
    pub fn sequence_id(&self) -> u64 {
        self.sequence_id
    }

    /// The producer's clock when it was sent.
    pub fn publish_time(&self) -> SystemTime {
        to_system_time(self.publish_time)
    }

    /// Its event time.
    pub fn event_time(&self) -> Option<SystemTime> {
        // Clients keep a signed count of milliseconds in this field.
        self.event_time.and_then(|millis| match millis.cast_signed() {
            0.. => Some(to_system_time(millis)),
            before => SystemTime::UNIX_EPOCH.checked_sub(Duration::from_millis(before.unsigned_abs())),
        })
    }

    /// When it may be delivered.
    pub fn deliver_at(&self) -> Option<SystemTime> {
        self.deliver_at.map(to_system_time)
    }

    /// The version of the schema that it was written with.
    pub fn schema_version(&self) -> Option<&[u8]> {
        self.schema_version.as_deref()
    }

    /// Whether its value is null rather than empty.
    pub fn is_null(&self) -> bool {
        self.null
    }

    /// Whether it is one chunk of a larger message.
    pub fn is_chunk(&self) -> bool {
        self.chunk
    }
}
