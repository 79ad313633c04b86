//! Receiving through a subscription.

use std::time::Duration;

use geminga_core::{Error, Handle, MessageId, TopicName};

use crate::driver::Core;
use crate::observe::AckKind;
use crate::receiver::Receiver;
use crate::receiving::receiving;
use crate::transaction::Transaction;

/// Receives from a topic, a list or a pattern, through one subscription. Clones share it: any can receive, and any can
/// ack a message by its id.
///
/// It reconnects by itself, and what was not acknowledged then comes again. Dropping the last clone starts a close in
/// the background; only [`close`](Self::close) says whether the last acks left.
///
/// ```
/// use std::time::Duration;
///
/// use geminga::{ConsumerOptions, SubscriptionType};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = geminga_broker::Broker::start()?;
/// # let client = geminga::Client::new(geminga::runtime::Tokio::current(), broker.url())?;
/// let options = ConsumerOptions::new("jobs", "workers").subscription_type(SubscriptionType::Shared);
/// let consumer = client.consumer(options).await?;
/// client.producer("jobs").await?.send("resize").await?;
///
/// // The first attempt fails, so the message comes again.
/// let job = consumer.recv().await?;
/// consumer.retry_after(&job, Duration::from_millis(10))?;
///
/// let job = consumer.recv().await?;
/// assert_eq!(job.payload(), b"resize");
/// consumer.ack(&job)?;
/// consumer.close().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Consumer(Receiver);

receiving!(Consumer);

impl Consumer {
    /// What it asks of the broker, for each topic.
    #[cfg(feature = "admin")]
    pub(crate) fn requests(&self) -> Result<Vec<geminga_proto::internal::pb::CommandSubscribe>, Error> {
        self.0.call(|consumer, _| Ok(consumer.requests()))
    }

    /// Queues an ack for a message or an id. It goes out with others, and nothing says whether it arrived; if not, the
    /// message comes again.
    ///
    /// # Errors
    ///
    /// [`InvalidCall`](crate::ErrorKind::InvalidCall) for an id whose ack the broker would ignore: one that is no
    /// message's, one from elsewhere that was not [located](Self::locate), or one of a chunked message that this
    /// consumer does not hold. [`Closed`](crate::ErrorKind::Closed) once the handle is closing, or the error that has
    /// ended it.
    #[inline]
    pub fn ack(&self, message: impl Into<MessageId>) -> Result<(), Error> {
        self.0.ack(message.into())
    }

    /// Queues an ack for each, or for none if one is refused.
    ///
    /// # Errors
    ///
    /// As for [`ack`](Self::ack).
    pub fn ack_all(&self, messages: impl IntoIterator<Item = impl Into<MessageId>>) -> Result<(), Error> {
        let ids = ids(messages);
        self.0.queue_ack(AckKind::Individual, &ids, |mut consumer, clock| consumer.ack_all(clock, &ids))
    }

    /// Queues an ack for this message and all before it in its partition. Exclusive and Failover only.
    ///
    /// # Errors
    ///
    /// [`InvalidCall`](crate::ErrorKind::InvalidCall) on a Shared or Key_Shared subscription. Otherwise as for
    /// [`ack`](Self::ack).
    pub fn ack_cumulative(&self, message: impl Into<MessageId>) -> Result<(), Error> {
        let id = message.into();
        self.0.queue_ack(AckKind::Cumulative, &[id], |mut consumer, clock| consumer.ack_cumulative(clock, id))
    }

    /// Sends acks at once, and waits until the broker has handled them. For part of a batch, that has an effect only if
    /// the broker has batch-index acks on.
    ///
    /// # Errors
    ///
    /// Those of [`ack`](Self::ack), [`InvalidCall`](crate::ErrorKind::InvalidCall) if a message's topic is no longer
    /// read, and [`Refused`](crate::ErrorKind::Refused). After [`Timeout`](crate::ErrorKind::Timeout) or
    /// [`Connection`](crate::ErrorKind::Connection) the acks may still be applied.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the acks may still be applied.
    pub async fn ack_confirmed(&self, messages: impl IntoIterator<Item = impl Into<MessageId>>) -> Result<(), Error> {
        let ids = ids(messages);
        self.0.confirm_ack(AckKind::Individual, &ids, |mut consumer, clock| consumer.ack_confirmed(clock, &ids)).await
    }

    /// As [`ack_confirmed`](Self::ack_confirmed), for a cumulative ack.
    ///
    /// # Errors
    ///
    /// Those of [`ack_cumulative`](Self::ack_cumulative) and of `ack_confirmed`.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the ack may still be applied.
    pub async fn ack_cumulative_confirmed(&self, message: impl Into<MessageId>) -> Result<(), Error> {
        let id = message.into();
        self.0
            .confirm_ack(AckKind::Cumulative, &[id], |mut consumer, clock| consumer.ack_cumulative_confirmed(clock, id))
            .await
    }

    /// Acknowledges within a transaction. The commit waits for the broker's answer, and fails if that is a refusal.
    ///
    /// # Errors
    ///
    /// Those of [`ack`](Self::ack), [`InvalidCall`](crate::ErrorKind::InvalidCall) on a non-persistent topic or one
    /// that is no longer read, and the transaction's own error if it has ended or cannot be committed.
    pub fn ack_in(
        &self,
        transaction: &Transaction,
        messages: impl IntoIterator<Item = impl Into<MessageId>>,
    ) -> Result<(), Error> {
        let ids = ids(messages);
        self.0.queue_ack(AckKind::Individual, &ids, |mut consumer, clock| {
            consumer.ack_in(clock, transaction.into(), &ids)
        })
    }

    /// As [`ack_in`](Self::ack_in), for a cumulative ack.
    ///
    /// # Errors
    ///
    /// Those of [`ack_cumulative`](Self::ack_cumulative) and of `ack_in`, and
    /// [`InvalidCall`](crate::ErrorKind::InvalidCall) if the ack would cover chunks of a later message.
    pub fn ack_cumulative_in(&self, transaction: &Transaction, message: impl Into<MessageId>) -> Result<(), Error> {
        let id = message.into();
        self.0.queue_ack(AckKind::Cumulative, &[id], |mut consumer, clock| {
            consumer.ack_cumulative_in(clock, transaction.into(), id)
        })
    }

    /// Sends the queued acks now, without waiting for them.
    pub fn flush_acks(&self) {
        self.0.call_if_open(|mut consumer, clock| consumer.flush_acks(clock));
    }

    /// Counts a failed attempt. The message comes again after the nack delay, or goes to the dead-letter topic.
    ///
    /// Here only this message is handed over again. The broker redelivers whole entries, so another consumer may also
    /// get the unacknowledged rest of its batch.
    ///
    /// # Errors
    ///
    /// [`InvalidCall`](crate::ErrorKind::InvalidCall) for an id from elsewhere that was not [located](Self::locate).
    /// [`Closed`](crate::ErrorKind::Closed) once the handle is closing, or the error that has ended it.
    pub fn nack(&self, message: impl Into<MessageId>) -> Result<(), Error> {
        let id = message.into();
        self.0.queue_ack(AckKind::Nack, &[id], |mut consumer, clock| consumer.nack(clock, id))
    }

    /// As [`nack`](Self::nack), with this delay.
    ///
    /// # Errors
    ///
    /// As for `nack`.
    pub fn retry_after(&self, message: impl Into<MessageId>, delay: Duration) -> Result<(), Error> {
        let id = message.into();
        self.0.queue_ack(AckKind::Nack, &[id], |mut consumer, clock| consumer.retry_after(clock, id, delay))
    }

    /// Copies a message to the dead-letter topic now, whatever attempts it has left, and acknowledges it once the copy
    /// is stored. The consumer needs a [policy](crate::ConsumerOptions::dead_letter).
    ///
    /// It works on any message that is not acknowledged, even after a nack or a lost connection. An error says that no
    /// copy is made. One that cannot be stored is tried again, shows in the status, and fails the close.
    ///
    /// # Errors
    ///
    /// [`InvalidCall`](crate::ErrorKind::InvalidCall) if the consumer has no policy, if the message is acknowledged or
    /// on its way to the retry topic, or if its bytes, some of its chunks or its schema are not at hand.
    /// Otherwise as for [`nack`](Self::nack).
    pub fn dead_letter(&self, message: impl Into<MessageId>) -> Result<(), Error> {
        let id = message.into();
        self.0.queue_ack(AckKind::DeadLetter, &[id], |mut consumer, clock| consumer.dead_letter(clock, id))
    }

    /// Has every message that is not acknowledged delivered again, at once.
    ///
    /// # Errors
    ///
    /// [`Closed`](crate::ErrorKind::Closed) once the handle is closed, or the error that has ended it.
    pub fn redeliver_all(&self) -> Result<(), Error> {
        self.0.call(|mut consumer, clock| consumer.redeliver_all(clock))
    }

    /// The topics and partitions on which it is the active consumer of a Failover subscription.
    pub fn active_topics(&self) -> Vec<TopicName> {
        self.0.call_if_open(|consumer, _| consumer.active_topics().cloned().collect()).unwrap_or_default()
    }

    /// Waits until the [active topics](Self::active_topics) differ from `known`, and gives them.
    ///
    /// # Errors
    ///
    /// [`Closed`](crate::ErrorKind::Closed) once the consumer is closed.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future does nothing.
    pub async fn active_topics_changed(&self, known: &[TopicName]) -> Result<Vec<TopicName>, Error> {
        let id = self.0.id();
        let look =
            |core: &mut Core| core.consumer(id).map(|consumer| consumer.active_topics().cloned().collect::<Vec<_>>());
        crate::status::watch(self.0.driver(), Handle::Consumer(id), look, |active| {
            active.as_deref().ok() != Some(known)
        })
        .await
    }

    /// For a graceful shutdown: ends every waiting and later receive, goes on taking acks and nacks until none is
    /// outstanding, and closes, all within `time`.
    ///
    /// # Errors
    ///
    /// [`Timeout`](crate::ErrorKind::Timeout) if messages are still outstanding then. They go to another consumer.
    /// Otherwise as for [`close`](Self::close).
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the drain carries on, and the next `drain` or `close` has its outcome.
    pub async fn drain(&self, time: Duration) -> Result<(), Error> {
        self.0.close_by(|mut consumer, clock| consumer.drain(clock, time)).await
    }

    /// Deletes the subscription, with its backlog, and closes.
    ///
    /// # Errors
    ///
    /// [`Refused`](crate::ErrorKind::Refused) if other consumers are attached, unless it is forced.
    /// [`Timeout`](crate::ErrorKind::Timeout) if the broker does not answer, and [`Closed`](crate::ErrorKind::Closed)
    /// once the handle is closed, or the error that has ended it.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, it carries on.
    pub async fn unsubscribe(&self, force: bool) -> Result<(), Error> {
        self.0.operate(|mut consumer, clock| consumer.unsubscribe(clock, force)).await?;
        Ok(())
    }
}

/// The caller's iterator runs outside the lock.
fn ids(messages: impl IntoIterator<Item = impl Into<MessageId>>) -> Vec<MessageId> {
    messages.into_iter().map(Into::into).collect()
}
