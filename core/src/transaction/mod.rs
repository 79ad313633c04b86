//! Transactions. Producers and consumers join one and pass its gate; this module talks to its coordinator.

mod coordinators;
mod drive;

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_proto::TopicName;
use geminga_proto::internal::direct::Txn;

pub(crate) use self::coordinators::Coordinators;
use crate::backoff::Retry;
use crate::context::Cx;
use crate::ids::CallId;
use crate::signal::{Signal, Target};
use crate::time::Time;
use crate::timers::Timer;
use crate::{Error, ErrorKind, OperationId, Outgoing, TransactionId};

pub(crate) struct Transaction {
    id: TransactionId,
    timeout: Duration,
    phase: Phase,
    coordinator: Option<u32>,
    /// The coordinator's name for it.
    wire: Option<Txn>,
    /// Why it can no longer be committed.
    doom: Option<Error>,
    /// Entries and acks that have joined and have no outcome yet.
    outstanding: usize,
    /// The partitions and subscriptions that the coordinator must know of before they are used.
    enlisted: BTreeMap<(TopicName, Option<String>), Enlistment>,
    participants: Vec<Target>,
    /// The NEW_TXN or END_TXN that is out.
    call: Option<CallId>,
    retry: Retry,
    /// When its timeout passes.
    expires: Time,
    expiry: Timer,
    /// The deadline for beginning or ending.
    deadline: Time,
    timer: Timer,
}

enum Phase {
    Beginning,
    Open,
    Ending(Ending),
    Ended,
}

struct Ending {
    commit: bool,
    operations: Vec<OperationId>,
    progress: Commit,
}

/// How far a commit is known to have come.
#[derive(Clone, Copy, PartialEq)]
enum Commit {
    /// Only this client commits the transaction, so it cannot be committed.
    NotSent,
    /// No refusal shows that it had no effect. A coordinator that moves in mid-commit answers
    /// `TransactionCoordinatorNotFound` or `TransactionNotFound`, and its successor completes the commit.
    Sent,
    /// The coordinator has logged its decision to commit, which nothing can undo.
    Decided,
}

#[derive(Clone, Copy, PartialEq)]
enum Enlistment {
    Wanted,
    Asked(CallId),
    Done,
}

/// Whether a send or an ack may go to its broker.
pub(crate) enum Gate {
    Open(Txn),
    /// A wake signal follows.
    Wait,
    Closed(Error),
}

impl Cx<'_> {
    /// Whether the transaction takes more sends and acks.
    pub(crate) fn check_transaction(&self, id: TransactionId) -> Result<(), Error> {
        match self.transactions.get(&id) {
            Some(Transaction { doom: Some(error), .. }) => Err(aborted(error)),
            Some(Transaction { phase: Phase::Open | Phase::Beginning, .. }) => Ok(()),
            _ => Err(Error::closed("transaction")),
        }
    }

    /// Why nothing more of this transaction may be sent, if that is so.
    pub(crate) fn transaction_doom(&self, id: TransactionId) -> Option<Error> {
        self.transactions
            .get(&id)
            .map_or_else(|| Some(Error::closed("transaction")), |own| own.doom.as_ref().map(aborted))
    }

    /// Counts one entry or ack, until [`leave_transaction`](Self::leave_transaction).
    pub(crate) fn join_transaction(
        &mut self,
        id: TransactionId,
        who: Target,
        topic: &TopicName,
        subscription: Option<&str>,
    ) {
        let Some(transaction) = self.transactions.get_mut(&id) else { return };
        transaction.outstanding += 1;
        if !transaction.participants.contains(&who) {
            transaction.participants.push(who);
            transaction.enlisted.entry((topic.clone(), subscription.map(str::to_owned))).or_insert(Enlistment::Wanted);
            self.io.signal(Target::Transaction(id), Signal::Wake);
        }
    }

    pub(crate) fn leave_transaction(&mut self, id: TransactionId, failure: Option<&Error>) {
        let Some(transaction) = self.transactions.get_mut(&id) else { return };
        transaction.outstanding -= 1;
        let idle = transaction.outstanding == 0;
        if let Some(error) = failure.filter(|_| transaction.doom.is_none()) {
            transaction.doom = Some(error.clone());
            for &who in &transaction.participants {
                self.io.signal(who, Signal::Wake);
            }
        }
        if idle {
            self.io.signal(Target::Transaction(id), Signal::Wake);
        }
    }

    /// A transaction must not commit without a message that was meant for it, even one that was never accepted.
    #[cold]
    pub(crate) fn send_failed(&mut self, message: &Outgoing<'_>, error: &Error) {
        let id = message.envelope.as_ref().and_then(|envelope| envelope.transaction);
        if let Some(transaction) =
            id.filter(|&id| self.check_transaction(id).is_ok()).and_then(|id| self.transactions.get_mut(&id))
        {
            transaction.doom = Some(error.clone());
            for &who in &transaction.participants {
                self.io.signal(who, Signal::Wake);
            }
        }
    }

    /// Anything sent before its partition is enlisted, or after the end, would hold back the whole topic.
    pub(crate) fn transaction_gate(&self, id: TransactionId, topic: &TopicName, subscription: Option<&str>) -> Gate {
        if let Some(error) = self.transaction_doom(id) {
            return Gate::Closed(error);
        }
        let key = (topic.clone(), subscription.map(str::to_owned));
        let own = self.transactions.get(&id).filter(|own| own.enlisted.get(&key) == Some(&Enlistment::Done));
        own.and_then(|own| own.wire).map_or(Gate::Wait, Gate::Open)
    }
}

/// The error for using a transaction that `cause` has doomed.
fn aborted(cause: &Error) -> Error {
    match cause.kind() {
        ErrorKind::TransactionTimedOut | ErrorKind::TransactionConflict | ErrorKind::TransactionAborted => {
            cause.clone()
        }
        _ => Error::new(ErrorKind::TransactionAborted, "the transaction cannot be committed").because(cause.clone()),
    }
}
