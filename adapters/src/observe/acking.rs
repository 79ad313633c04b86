//! Following an ack or a nack from its call to its return.

use std::time::{Duration, Instant};

use tracing::Span;

use super::{HandleInfo, Observers, spans};
use crate::{Error, MessageId};

/// One call that acks or nacks, as an [`Interceptor`](super::Interceptor) sees it.
#[derive(Debug)]
pub struct AckInfo<'a> {
    handle: &'a HandleInfo,
    kind: AckKind,
    ids: &'a [MessageId],
    waited: Option<Duration>,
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

/// A call under way.
pub(crate) struct AckWatch<'a> {
    observers: &'a Observers,
    info: AckInfo<'a>,
    span: Span,
    waiting_since: Option<Instant>,
}

impl<'a> AckWatch<'a> {
    #[cold]
    pub(crate) fn new(
        observers: &'a Observers,
        handle: &'a HandleInfo,
        kind: AckKind,
        ids: &'a [MessageId],
        confirmed: bool,
    ) -> Self {
        let info = AckInfo { handle, kind, ids, waited: None };
        Self {
            observers,
            span: observers.span(|| spans::ack(&info)),
            info,
            waiting_since: confirmed.then(Instant::now),
        }
    }

    #[cold]
    pub(crate) fn finish(mut self, outcome: &Result<(), Error>) {
        self.info.waited = self.waiting_since.map(|since| since.elapsed());
        spans::record_error(&self.span, outcome.as_ref().err());
        self.observers.tell(&self.span, |interceptor| interceptor.after_ack(&self.info, outcome.as_ref().copied()));
    }
}
