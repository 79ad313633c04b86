//! What interceptors and spans are told of an ack or a nack.

use std::time::Duration;

use geminga_core::MessageId;

use super::handle::HandleInfo;

/// One call that acks or nacks, as an [`Interceptor`](super::Interceptor) sees it.
#[derive(Debug)]
pub struct AckInfo<'a> {
    handle: &'a HandleInfo,
    kind: AckKind,
    ids: &'a [MessageId],
    waited: Option<Duration>,
}

impl<'a> AckInfo<'a> {
    pub(super) fn new(handle: &'a HandleInfo, kind: AckKind, ids: &'a [MessageId]) -> Self {
        Self { handle, kind, ids, waited: None }
    }

    pub(super) fn after_waiting(self, waited: Duration) -> Self {
        Self { waited: Some(waited), ..self }
    }
}

impl AckInfo<'_> {
    /// The consumer.
    pub fn handle(&self) -> &HandleInfo {
        self.handle
    }

    /// What the call says of its messages.
    pub fn kind(&self) -> AckKind {
        self.kind
    }

    /// The ids that the call named.
    pub fn ids(&self) -> &[MessageId] {
        self.ids
    }

    /// How long a confirmed ack waited for the broker. Other calls only queue.
    pub fn waited(&self) -> Option<Duration> {
        self.waited
    }
}

/// What an [`AckInfo`] says of its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AckKind {
    /// Each is acknowledged, perhaps within a transaction.
    Individual,
    /// It is acknowledged with all before it, perhaps within a transaction.
    Cumulative,
    /// It has failed, and is to be tried again if it has attempts left.
    Nack,
    /// It is given up, by [`Consumer::dead_letter`](crate::Consumer::dead_letter).
    DeadLetter,
}

impl AckKind {
    /// The value of `messaging.operation.name`.
    pub(super) fn operation(self) -> &'static str {
        match self {
            Self::Individual => "ack",
            Self::Cumulative => "cumulative_ack",
            Self::Nack => "nack",
            Self::DeadLetter => "dead_letter",
        }
    }
}
