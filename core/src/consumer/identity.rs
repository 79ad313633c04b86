//! What never changes about a source.

use std::sync::OnceLock;

use geminga_proto::internal::direct::Position;
use geminga_proto::internal::with_source;
use geminga_proto::{MessageId, ServiceUrl, TopicName};

use crate::entry::{Entry, Form, Stored};
use crate::ids::{ConsumerId, SourceId};
use crate::target::Target;

pub(super) struct Identity {
    pub(super) id: SourceId,
    /// Where the source's replies and alarms go.
    pub(super) target: Target,
    /// The partition, or the topic if it has none.
    pub(super) topic: TopicName,
    /// The topic without a partition suffix, which is what schemas belong to.
    pub(super) base_topic: TopicName,
    partition: Option<u32>,
    pub(super) origin: Origin,
    /// The cluster that the topic has migrated to, if it is not in the client's own.
    pub(super) cluster: Option<Box<ServiceUrl>>,
}

impl Identity {
    pub(super) fn new(
        consumer: ConsumerId,
        id: SourceId,
        topic: TopicName,
        origin: Origin,
        cluster: Option<ServiceUrl>,
    ) -> Self {
        Self {
            id,
            target: Target::Source(consumer, id),
            base_topic: topic.base(),
            partition: topic.partition_index(),
            topic,
            origin,
            cluster: cluster.map(Box::new),
        }
    }

    /// The id of an entry. It is tagged with the source, so that an ack finds its way back by the id alone.
    #[inline]
    pub(super) fn message_id(&self, position: Position) -> MessageId {
        with_source(MessageId::new(position.ledger, position.entry).with_partition(self.partition), self.id.0)
    }

    /// An entry of one readable message, whose payload is as it was stored.
    #[inline(always)]
    pub(super) fn entry(&self, position: Position, stored: Stored, redelivery_count: u32) -> Entry {
        Entry {
            topic: self.topic.clone(),
            id: self.message_id(position),
            stored,
            unpacked: None,
            batch: None,
            redelivery_count,
            schema: None,
            form: Form::Readable,
            from_retry_topic: self.origin == Origin::Retry,
            early_by: 0,
            repaired: OnceLock::new(),
        }
    }
}

/// Why a consumer reads a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// The user has named it.
    Listed,
    /// The user's pattern matches it.
    Matched,
    /// It is the consumer's own retry topic.
    Retry,
}
