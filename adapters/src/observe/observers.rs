//! Telling a client's interceptors and spans what has happened.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use tracing::Span;

use super::{HandleInfo, Interceptor, SendWatch, StateChange, spans};
use crate::{Error, Message, SendError, Sent, State};

/// A client has one only if it has an interceptor or spans, so that each path of any other needs one test.
#[derive(Default)]
pub(crate) struct Observers {
    pub(crate) interceptors: Vec<Box<dyn Interceptor>>,
    pub(crate) spans: bool,
    sends: AtomicU64,
}

impl Observers {
    pub(crate) fn if_any(self) -> Option<Self> {
        (self.spans || !self.interceptors.is_empty()).then_some(self)
    }

    /// Errors that are not about a message, such as the end of a topic, are not receives.
    #[cold]
    pub(crate) fn received(&self, handle: &HandleInfo, received: Result<&Message, &Error>) {
        let Some(message) = received.map_or_else(Error::unreadable, Some) else { return };
        let span = self.span(|| spans::receive(handle, message));
        spans::record_error(&span, received.err());
        self.tell(&span, |interceptor| interceptor.on_receive(handle, received));
    }

    pub(crate) fn report(&self, report: Report) {
        match report {
            Report::Sent(watch, outcome) => watch.finish(self, outcome.as_ref()),
            Report::State(change, outage) => self.state_changed(&change, outage.as_deref()),
        }
    }

    pub(super) fn next_send(&self) -> u64 {
        self.sends.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) fn span(&self, make: impl FnOnce() -> Span) -> Span {
        if self.spans { make() } else { Span::none() }
    }

    /// A panic here would lose a message that is being handed over, or the wake-ups that come next.
    pub(super) fn tell(&self, span: &Span, call: impl Fn(&dyn Interceptor)) {
        let _inside = span.enter();
        for interceptor in &self.interceptors {
            if catch_unwind(AssertUnwindSafe(|| call(&**interceptor))).is_err() {
                tracing::error!("an interceptor panicked");
            }
        }
    }

    fn state_changed(&self, change: &StateChange, outage: Option<&Outage>) {
        let span = outage.map_or_else(Span::none, |outage| {
            outage.span.get_or_init(|| self.span(|| spans::reconnect(change.handle(), outage.cause.as_ref()))).clone()
        });
        if change.status().state() == State::Failed {
            spans::record_error(&span, change.status().cause());
        }
        self.tell(&span, |interceptor| interceptor.state_changed(change));
    }
}

/// What happened under the lock, to be told once it is let go.
pub(crate) enum Report {
    Sent(SendWatch, Result<Sent, SendError>),
    /// With the outage that the change begins or ends.
    State(StateChange, Option<Arc<Outage>>),
}

/// One spell of reconnecting. The reports of its two ends share it, so its span is right whichever is told first.
pub(crate) struct Outage {
    cause: Option<Error>,
    span: OnceLock<Span>,
}

impl Outage {
    pub(crate) fn new(cause: Option<Error>) -> Self {
        Self { cause, span: OnceLock::new() }
    }
}
