//! Following a send from its call to its outcome.

use std::sync::Arc;
use std::time::{Duration, Instant};

use geminga_core::{Error, Outgoing, SendError, Sent, TopicName};
use tracing::Span;

use super::{Observers, spans};
use crate::driver::Driver;
use crate::receipt::Receipt;

/// One send, as an [`Interceptor`](super::Interceptor) sees it.
#[derive(Debug)]
pub struct SendInfo {
    topic: TopicName,
    serial: u64,
    started: Instant,
}

impl SendInfo {
    /// The producer's topic.
    pub fn topic(&self) -> &TopicName {
        &self.topic
    }

    /// A number that no other send of this client has, to tie the calls about one send together.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// The time since the send began, any wait for room included.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }
}

/// What is kept of a send until it has its outcome.
pub(crate) struct SendWatch {
    info: SendInfo,
    span: Span,
}

impl SendWatch {
    pub(super) fn finish(self, observers: &Observers, outcome: Result<&Sent, &SendError>) {
        spans::record_sent(&self.span, outcome);
        observers.tell(&self.span, |interceptor| interceptor.after_send(&self.info, outcome));
    }
}

/// A send that is not accepted yet. If it is dropped so, the interceptors hear that it was withdrawn.
pub(crate) struct ObservedSend<'a> {
    observers: &'a Observers,
    /// It is taken when the send is accepted or fails.
    watch: Option<SendWatch>,
}

impl<'a> ObservedSend<'a> {
    #[cold]
    pub(crate) fn begin(observers: &'a Observers, topic: &TopicName, message: &Outgoing<'_>) -> Self {
        let info = SendInfo { topic: topic.clone(), serial: observers.next_send(), started: Instant::now() };
        Self { observers, watch: Some(SendWatch { info, span: observers.span(|| spans::send(topic, message)) }) }
    }

    /// Runs the interceptors on the message, and gives what is to be sent.
    pub(crate) fn intercept<'m>(&self, message: &'m Outgoing<'_>) -> Result<Outgoing<'m>, Error> {
        let mut message = Outgoing::from(message);
        if let Some(SendWatch { info, span }) = &self.watch {
            let _inside = span.enter();
            for interceptor in &self.observers.interceptors {
                message = interceptor.before_send(info, message)?;
            }
        }
        Ok(message)
    }

    /// Has the outcome told when it comes, or tells it if it has come.
    pub(crate) fn on_accepted(mut self, driver: &Arc<Driver>, receipt: &Receipt) {
        if let Some(watch) = self.watch.take()
            && let Some((watch, outcome)) = receipt.watch(driver, watch)
        {
            watch.finish(self.observers, outcome.as_ref());
        }
    }

    pub(crate) fn on_failed(mut self, error: &SendError) {
        if let Some(watch) = self.watch.take() {
            watch.finish(self.observers, Err(error));
        }
    }
}

impl Drop for ObservedSend<'_> {
    fn drop(&mut self) {
        if let Some(SendWatch { info, span }) = &self.watch {
            spans::record_withdrawn(span);
            self.observers.tell(span, |interceptor| interceptor.send_withdrawn(info));
        }
    }
}
