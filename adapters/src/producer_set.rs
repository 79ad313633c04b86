//! Sending to a topic that is named with each message.

use std::fmt;
use std::sync::Arc;

use geminga_core::{Error, OperationId, Outgoing, ProducerOptions, ProducerSetId, SendError, Sent, TopicName};

use crate::closing::{Closes, outcome_of};
use crate::driver::{Core, Destination, Driver, Owner};
use crate::promise::Operation;
use crate::receipt::Receipt;
use crate::sender::Sender;

/// A producer that takes the topic with each send, from [`Client::producer_set`](crate::Client::producer_set).
/// Clones share it.
///
/// Its methods, and dropping it, work as those of [`Producer`](crate::Producer).
///
/// ```
/// use geminga::ProducerOptions;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = geminga_broker::Broker::start()?;
/// # let client = geminga::Client::new(geminga::runtime::Tokio::current(), broker.url())?;
/// // It keeps producers open for the 100 topics that were used last.
/// let producers = client.producer_set(ProducerOptions::default(), 100)?;
/// for customer in ["ada", "bo", "ada"] {
///     producers.send(&format!("invoices-{customer}"), "due").await?;
/// }
/// producers.close().await?;
/// assert_eq!(broker.stored("invoices-ada").len(), 2);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct ProducerSet(Arc<Inner>);

/// Closes the set when the last handle goes.
struct Inner {
    sender: Sender,
    id: ProducerSetId,
    closes: Closes,
}

impl ProducerSet {
    pub(crate) fn open(owner: &Arc<Owner>, mut options: ProducerOptions, capacity: usize) -> Result<Self, Error> {
        let sender = Sender::new(owner, &mut options);
        let id = owner.driver().with(|locked, _| locked.core.open_producer_set(options, capacity))?;
        Ok(Self(Arc::new(Inner { sender, id, closes: Closes::default() })))
    }

    /// Sends to `topic`, and waits for the broker's receipt.
    ///
    /// # Errors
    ///
    /// Those of [`enqueue`](Self::enqueue) and of a [`Receipt`].
    ///
    /// # Cancel safety
    ///
    /// As for [`Producer::send`](crate::Producer::send).
    pub async fn send<'a>(&self, topic: &str, message: impl Into<Outgoing<'a>>) -> Result<Sent, SendError> {
        self.enqueue(topic, message).await?.await
    }

    /// Waits for the topic's producer to be open and to have room, and gives the receipt to await or drop.
    ///
    /// Sends to one topic keep their order while it opens, and that wait counts toward the send timeout.
    ///
    /// # Errors
    ///
    /// Those of [`Producer::enqueue`](crate::Producer::enqueue), and those of [opening](crate::Client::producer) the
    /// topic's producer. The next send to that topic tries to open one again.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, nothing is sent. A producer that it has begun to open stays in the set.
    pub async fn enqueue<'a>(&self, topic: &str, message: impl Into<Outgoing<'a>>) -> Result<Receipt, SendError> {
        let message = message.into();
        let sender = &self.0.sender;
        let topic = TopicName::parse(topic).map_err(|error| sender.never_sent(error.into(), &message))?;
        sender.enqueue(&Destination::Set(self.0.id, topic.clone()), &topic, &message).await
    }

    /// Flushes every producer.
    ///
    /// # Errors
    ///
    /// As for [`Producer::flush`](crate::Producer::flush). It also fails for a lost send of a producer that was closed
    /// to make room.
    ///
    /// # Cancel safety
    ///
    /// As for `Producer::flush`.
    pub async fn flush(&self) -> Result<(), Error> {
        outcome_of(&self.start_all(|core, clock| core.flush_producer_set(clock, self.0.id))).await
    }

    /// Closes every producer, and opens no more.
    ///
    /// # Errors
    ///
    /// As for [`Producer::close`](crate::Producer::close), for all the producers that it has had.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the close carries on, and the next call has its outcome.
    pub async fn close(&self) -> Result<(), Error> {
        self.0.closes.finish(self.start_all(|core, clock| core.close_producer_set(clock, self.0.id))).await
    }

    fn start_all(&self, start: impl FnOnce(&mut Core, &Driver) -> Vec<OperationId>) -> Vec<Operation> {
        self.0.sender.driver().with(|locked, clock| {
            start(&mut locked.core, clock).into_iter().map(|operation| locked.expect_outcome(operation)).collect()
        })
    }
}

impl fmt::Debug for ProducerSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerSet").finish_non_exhaustive()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.sender.driver().with(|locked, clock| locked.core.close_producer_set(clock, self.id));
    }
}
