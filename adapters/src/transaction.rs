//! Sends and acks that take effect together or not at all.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use geminga_core::{Error, Handle, TransactionId};

use crate::driver::Owner;

/// Sends and acks, on any topics, that take effect together or not at all. From
/// [`Client::begin`](crate::Client::begin).
///
/// Send with [`Outgoing::transaction`](crate::Outgoing::transaction) and ack with
/// [`Consumer::ack_in`](crate::Consumer::ack_in), on handles of the same client. Dropping it aborts it.
///
/// ```
/// use std::time::Duration;
///
/// use geminga::runtime::Tokio;
/// use geminga::{Client, ClientOptions, ConsumerOptions, Outgoing};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = geminga_broker::Broker::start()?;
/// # let url = broker.url();
/// let client = Client::new(Tokio::current(), ClientOptions::new(url).transactions(true))?;
/// let orders = client.consumer(ConsumerOptions::new("orders", "billing")).await?;
/// let invoices = client.producer("invoices").await?;
/// # let audit = client.consumer(ConsumerOptions::new("invoices", "audit")).await?;
/// # client.producer("orders").await?.send("one pizza").await?;
///
/// // Either the order is acknowledged and its invoice is published, or neither happens.
/// let order = orders.recv().await?;
/// let transaction = client.begin(Duration::from_secs(10)).await?;
/// invoices.enqueue(Outgoing::new("12.50").transaction(&transaction)).await?;
/// orders.ack_in(&transaction, [&order])?;
/// transaction.commit().await?;
/// # assert_eq!(audit.recv().await?.payload(), b"12.50");
/// client.close().await?;
/// # Ok(())
/// # }
/// ```
pub struct Transaction {
    owner: Arc<Owner>,
    id: TransactionId,
}

impl Transaction {
    pub(crate) async fn begin(owner: &Arc<Owner>, timeout: Duration) -> Result<Self, Error> {
        let (id, begun) = owner.driver().start_open(Handle::Transaction, |core, clock| core.begin(clock, timeout))?;
        let transaction = Self { owner: owner.clone(), id };
        begun.filled().await.clone()?;
        Ok(transaction)
    }

    /// Waits for its sends and acks, and commits. If one of them failed, it is aborted instead.
    ///
    /// # Errors
    ///
    /// Only [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) leaves it open whether it was committed. After any
    /// other error it was not, such as these:
    ///
    /// - [`TransactionAborted`](crate::ErrorKind::TransactionAborted): a send or an ack failed, which is the
    ///   [cause](Error::cause), or the coordinator aborted it.
    /// - [`TransactionConflict`](crate::ErrorKind::TransactionConflict): a message that it acknowledged was already
    ///   acknowledged, or held by another transaction.
    /// - [`TransactionTimedOut`](crate::ErrorKind::TransactionTimedOut): it ran out of time.
    /// - [`Closed`](crate::ErrorKind::Closed): it had already ended, as when the client was closed.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the commit carries on if it is dropped. Before that, dropping it aborts.
    pub async fn commit(self) -> Result<(), Error> {
        self.owner.driver().operate(|core, clock| core.commit(clock, self.id)).await?;
        Ok(())
    }

    /// Aborts: its sends are never delivered, and the messages that it acknowledged come again.
    ///
    /// # Errors
    ///
    /// [`Closed`](crate::ErrorKind::Closed) if it had already ended, or the reason why the coordinator did not confirm
    /// the abort. It is not committed in either case, and the coordinator aborts it at its timeout.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the abort carries on.
    pub async fn abort(self) -> Result<(), Error> {
        self.owner.driver().operate(|core, clock| core.abort(clock, self.id)).await?;
        Ok(())
    }
}

impl From<&Transaction> for TransactionId {
    fn from(transaction: &Transaction) -> Self {
        transaction.id
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transaction").field(&self.id.get()).finish()
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // The core refuses this once a commit has begun.
        let _ = self.owner.driver().with(|locked, clock| locked.core.abort(clock, self.id));
    }
}
