//! Follows an ack or a nack from its call to its return.
//!
//! A consumer whose client has observers makes an [`AckWatch`] before the call and finishes it afterwards. That makes
//! the span, and tells the interceptors.

use std::time::{Duration, Instant};

use geminga_core::{Error, MessageId};
use tracing::Span;

use super::handle::HandleInfo;
use super::observers::Observers;
use super::spans;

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

/// An ack or a nack that has been called and has not returned.
pub(crate) struct AckWatch<'a> {
    observers: &'a Observers,
    info: AckInfo<'a>,
    span: Span,
    /// Only a confirmed ack waits for the broker, so only that is timed.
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
        let span = observers.span(|| spans::ack(&info));
        let waiting_since = if confirmed { Some(Instant::now()) } else { None };
        Self { observers, info, span, waiting_since }
    }

    #[cold]
    pub(crate) fn finish(mut self, outcome: &Result<(), Error>) {
        self.info.waited = self.waiting_since.map(|since| since.elapsed());
        spans::record_error(&self.span, outcome.as_ref().err());
        self.observers.tell(&self.span, |interceptor| interceptor.after_ack(&self.info, outcome.as_ref().copied()));
    }
}
