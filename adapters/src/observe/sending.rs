//! Following a send from its call to its outcome.

use geminga_core::{Error, Outgoing, SendError, Sent, TopicName};
use tracing::Span;

use super::observers::Observers;
use super::send_info::SendInfo;
use super::spans;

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
        let info = SendInfo::begin(topic.clone(), observers.next_send());
        Self { observers, watch: Some(SendWatch { info, span: observers.span(|| spans::send(topic, message)) }) }
    }

    /// Runs the interceptors on the message, and gives what is to be sent.
    pub(crate) fn intercept<'m>(&self, message: &'m Outgoing<'_>) -> Result<Outgoing<'m>, Error> {
        let message = Outgoing::from(message);
        match &self.watch {
            Some(SendWatch { info, span }) => self.observers.intercept(span, info, message),
            None => Ok(message),
        }
    }

    /// The send is accepted. Gives what must be kept until it has its outcome.
    pub(crate) fn into_watch(mut self) -> SendWatch {
        self.watch.take().expect("only the methods that consume the send take its watch")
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
