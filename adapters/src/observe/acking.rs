//! Follows an ack or a nack from its call to its return.
//!
//! A consumer whose client has observers makes an [`AckWatch`] before the call and finishes it afterwards. That makes
//! the span, and tells the interceptors.

use std::time::Instant;

use geminga_core::{Error, MessageId};
use tracing::Span;

use super::ack_info::{AckInfo, AckKind};
use super::handle::HandleInfo;
use super::observers::Observers;
use super::spans;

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
        mode: AckMode,
    ) -> Self {
        let info = AckInfo::new(handle, kind, ids);
        let span = observers.span(|| spans::ack(&info));
        let waiting_since = match mode {
            AckMode::Queued => None,
            AckMode::Confirmed => Some(Instant::now()),
        };
        Self { observers, info, span, waiting_since }
    }

    #[cold]
    pub(crate) fn finish(mut self, outcome: &Result<(), Error>) {
        if let Some(since) = self.waiting_since {
            self.info = self.info.after_waiting(since.elapsed());
        }
        spans::record_error(&self.span, outcome.as_ref().err());
        self.observers.tell(&self.span, |interceptor| interceptor.after_ack(&self.info, outcome.as_ref().copied()));
    }
}

/// When a call that acks or nacks returns.
#[derive(Clone, Copy)]
pub(crate) enum AckMode {
    /// As soon as the core has it.
    Queued,
    /// Once the broker has answered.
    Confirmed,
}
