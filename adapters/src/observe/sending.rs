//! Following a send from its call to its outcome.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::Span;

use super::{Observers, spans};
use crate::driver::Driver;
use crate::outlet::never_sent;
use crate::{Error, NotAccepted, Outgoing, Receipt, SendError, Sent, TopicName};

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
    /// Runs the interceptors on a message, and has `enqueue` take what they give.
    pub(crate) async fn enqueue<'a, F: Future<Output = Result<Receipt, SendError>>>(
        driver: &Arc<Driver>,
        observers: &Observers,
        topic: &TopicName,
        message: &'a Outgoing<'_>,
        enqueue: impl FnOnce(Outgoing<'a>) -> F,
    ) -> Result<Receipt, SendError> {
        let mut offer = Offer::new(observers, topic, message);
        let accepted = match offer.intercept(message) {
            Ok(message) => enqueue(message).await,
            Err(error) => Err(never_sent(driver, error, message)),
        };
        offer.end(driver, accepted.as_ref());
        accepted
    }

    /// As [`enqueue`](Self::enqueue), for a send that does not wait.
    #[cold]
    pub(crate) fn try_enqueue(
        driver: &Arc<Driver>,
        observers: &Observers,
        topic: &TopicName,
        message: &Outgoing<'_>,
        enqueue: impl FnOnce(&Outgoing<'_>) -> Result<Receipt, NotAccepted>,
    ) -> Result<Receipt, NotAccepted> {
        let mut offer = Offer::new(observers, topic, message);
        let accepted = match offer.intercept(message) {
            Ok(message) => enqueue(&message),
            Err(error) => Err(Error::from(never_sent(driver, error, message)).into()),
        };
        match &accepted {
            Ok(receipt) => offer.end(driver, Ok(receipt)),
            Err(NotAccepted::Failed(error)) => offer.end(driver, Err(&SendError::never_sent(error.clone(), message))),
            Err(_) => {}
        }
        accepted
    }

    pub(super) fn finish(self, observers: &Observers, outcome: Result<&Sent, &SendError>) {
        spans::record_sent(&self.span, outcome);
        observers.tell(&self.span, |interceptor| interceptor.after_send(&self.info, outcome));
    }
}

/// A send that is not accepted yet. If it is dropped so, it is withdrawn.
struct Offer<'a> {
    observers: &'a Observers,
    watch: Option<SendWatch>,
}

impl<'o> Offer<'o> {
    fn new(observers: &'o Observers, topic: &TopicName, message: &Outgoing<'_>) -> Self {
        let info = SendInfo { topic: topic.clone(), serial: observers.next_send(), started: Instant::now() };
        Self { observers, watch: Some(SendWatch { info, span: observers.span(|| spans::send(topic, message)) }) }
    }

    fn intercept<'a>(&self, message: &'a Outgoing<'_>) -> Result<Outgoing<'a>, Error> {
        let Some(SendWatch { info, span }) = &self.watch else { return Ok(message.into()) };
        let _inside = span.enter();
        self.observers.interceptors.iter().try_fold(message.into(), |message, next| next.before_send(info, message))
    }

    fn end(&mut self, driver: &Arc<Driver>, accepted: Result<&Receipt, &SendError>) {
        let Some(watch) = self.watch.take() else { return };
        match accepted {
            Ok(receipt) => {
                if let Some((watch, outcome)) = receipt.watch(driver, watch) {
                    watch.finish(self.observers, outcome.as_ref());
                }
            }
            Err(error) => watch.finish(self.observers, Err(error)),
        }
    }
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        if let Some(SendWatch { info, span }) = &self.watch {
            spans::record_withdrawn(span);
            self.observers.tell(span, |interceptor| interceptor.send_withdrawn(info));
        }
    }
}
