//! Sends and acks that take effect together or not at all.

use std::fmt;
use std::time::Duration;

use geminga_core::{Handle, TransactionId};

use crate::{Client, Error};

/// Sends and acks, on any topics, that take effect together or not at all. From [`Client::begin`].
///
/// Send with [`Outgoing::transaction`](crate::Outgoing::transaction) and ack with
/// [`Consumer::ack_in`](crate::Consumer::ack_in), on handles of the same client. Dropping it aborts it.
pub struct Transaction {
    client: Client,
    id: TransactionId,
}

impl Transaction {
    pub(crate) async fn begin(client: &Client, timeout: Duration) -> Result<Self, Error> {
        let (id, begun) = client.driver().start_open(Handle::Transaction, |core, clock| core.begin(clock, timeout))?;
        let transaction = Self { client: client.clone(), id };
        begun.filled().await.clone().map(|_| transaction)
    }

    /// Waits for its sends and acks, and commits. If one of them failed, it is aborted instead.
    ///
    /// Of the errors, only [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) leaves it open whether it was
    /// committed. Once the future has been polled, the commit carries on if it is dropped.
    pub async fn commit(self) -> Result<(), Error> {
        self.client.driver().operate(|core, clock| core.commit(clock, self.id)).await.map(drop)
    }

    /// Aborts: its sends are never delivered, and the messages that it acknowledged come again. If the future is
    /// dropped, the abort carries on.
    pub async fn abort(self) -> Result<(), Error> {
        self.client.driver().operate(|core, clock| core.abort(clock, self.id)).await.map(drop)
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
        let _ = self.client.driver().with(|state, clock| state.core.abort(clock, self.id));
    }
}
