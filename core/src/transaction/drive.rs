//! One transaction's exchange with its coordinator.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_proto::ErrorCode;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::direct::Txn;
use geminga_proto::internal::pb;

use super::{Commit, Coordinators, Ending, Enlistment, Phase, Transaction, aborted};
use crate::backoff::Retry;
use crate::context::Cx;
use crate::event::Opened;
use crate::ids::CallId;
use crate::quirks::{self, TransactionStatus};
use crate::signal::{Reply, Signal, Target};
use crate::time::{Time, millis};
use crate::timers::Timer;
use crate::{Error, ErrorKind, Event, Handle, LinkId, OperationId, Output, State, Status, TransactionId};

impl Transaction {
    pub(crate) fn begin(
        cx: &mut Cx<'_>,
        coordinators: &mut Coordinators,
        id: TransactionId,
        timeout: Duration,
    ) -> Self {
        coordinators.discover(cx);
        let mut this = Self {
            id,
            timeout,
            phase: Phase::Beginning,
            coordinator: None,
            wire: None,
            doom: None,
            outstanding: 0,
            enlisted: BTreeMap::new(),
            participants: Vec::new(),
            call: None,
            retry: Retry::endless(),
            expires: Time::NEVER,
            expiry: Timer::default(),
            deadline: Time::NEVER,
            timer: Timer::default(),
        };
        this.set_deadline(cx);
        this.drive(cx, coordinators);
        this
    }

    pub(crate) fn end(&mut self, cx: &mut Cx<'_>, commit: bool, operation: Option<OperationId>) -> Result<(), Error> {
        match &mut self.phase {
            Phase::Beginning if commit => return Err(Error::call("the transaction has not begun yet")),
            Phase::Beginning => {
                self.give_up(cx, Error::closed("transaction"));
                operation.inspect(|&operation| cx.io.done(operation, Ok(Output::Nothing)));
            }
            Phase::Ending(ending) if ending.commit == commit => ending.operations.extend(operation),
            Phase::Ending(_) | Phase::Ended => return Err(Error::closed("transaction")),
            Phase::Open => {
                self.phase = Phase::Ending(Ending {
                    commit,
                    operations: operation.into_iter().collect(),
                    progress: Commit::NotSent,
                });
                if !commit {
                    self.doom.get_or_insert_with(|| {
                        Error::new(ErrorKind::TransactionAborted, "the transaction was aborted")
                    });
                }
                self.set_deadline(cx);
                self.wake_participants(cx);
                cx.io.signal(self.target(), Signal::Wake);
            }
        }
        Ok(())
    }

    pub(crate) fn handle(&mut self, cx: &mut Cx<'_>, coordinators: &mut Coordinators, signal: Signal) {
        match signal {
            Signal::Alarm(alarm) if self.timer.rang(alarm) => {
                let what = if self.wire.is_some() { "ending a transaction" } else { "beginning a transaction" };
                let cause = coordinators.cause(self.coordinator).or_else(|| self.retry.last_error().cloned());
                self.give_up(cx, Error::timeout(what).because(cause));
            }
            Signal::Alarm(alarm) if self.expiry.rang(alarm) => self.doomed(cx, self.timed_out()),
            Signal::Alarm(alarm) => drop(self.retry.rang(cx, alarm)),
            Signal::Reply(call, reply) => self.replied(cx, coordinators, call, reply),
            _ => {}
        }
        self.drive(cx, coordinators);
    }

    /// Ends it without the coordinator, which aborts it at its timeout unless a commit got through.
    pub(crate) fn give_up(&mut self, cx: &mut Cx<'_>, error: Error) {
        match &self.phase {
            Phase::Beginning => {
                cx.io.event(Event::Opened(Opened { handle: Handle::Transaction(self.id), result: Err(error.clone()) }));
                self.finish(cx, Err(error));
            }
            Phase::Open => self.doomed(cx, error),
            Phase::Ending(Ending { progress: Commit::Sent | Commit::Decided, .. }) => {
                self.finish(cx, Err(unknown(error)));
            }
            Phase::Ending(ending) if ending.commit => {
                self.finish(cx, Err(aborted(self.doom.as_ref().unwrap_or(&error))))
            }
            Phase::Ending(_) => self.finish(cx, Err(error)),
            Phase::Ended => {}
        }
    }

    /// Its coordinator is in another cluster now, where its id could be another transaction's.
    pub(crate) fn orphan(&mut self, cx: &mut Cx<'_>, error: Error) {
        self.give_up(cx, error);
        self.coordinator = None;
    }

    pub(crate) fn status(&self) -> Status {
        let state = match self.phase {
            Phase::Beginning => State::Opening,
            Phase::Open if self.doom.is_some() => State::Failed,
            Phase::Open => State::Ready,
            Phase::Ending(_) | Phase::Ended => State::Closing,
        };
        Status { state, cause: self.doom.as_ref().map(aborted), detached: Vec::new() }
    }

    pub(crate) fn is_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended)
    }

    fn target(&self) -> Target {
        Target::Transaction(self.id)
    }

    fn set_deadline(&mut self, cx: &mut Cx<'_>) {
        let target = self.target();
        self.deadline = cx.operation_deadline();
        cx.io.timers().set(&mut self.timer, self.deadline, target);
    }

    /// Sends whatever is due, if the coordinator is attached.
    fn drive(&mut self, cx: &mut Cx<'_>, coordinators: &mut Coordinators) {
        if self.retry.is_waiting() || self.call.is_some() || self.is_ended() {
            return;
        }
        let Some(wire) = self.wire else {
            let Some((index, link)) = coordinators.pick() else { return };
            let (target, ttl) = (self.target(), Some(millis(self.timeout).max(1)));
            // Counted from the request, so that the client's deadline is never later than the coordinator's.
            self.expires = cx.io.now() + self.timeout;
            cx.io.timers().set(&mut self.expiry, self.expires, target);
            self.coordinator = Some(index);
            let new = |request_id| pb::CommandNewTxn { request_id, txn_ttl_millis: ttl, tc_id: Some(index.into()) };
            self.call = Some(cx.call(link, target, self.deadline, new));
            return;
        };
        let Some(index) = self.coordinator else {
            if matches!(self.phase, Phase::Ending(_)) {
                self.aborted(cx);
            }
            return;
        };
        let Some(link) = coordinators.link(index) else { return };
        if self.doom.is_none() {
            self.enlist(cx, link, wire);
        }
        if let Phase::Ending(ending) = &mut self.phase
            && self.outstanding == 0
        {
            cx.io.timers().cancel(&mut self.expiry);
            if self.doom.is_none() && ending.progress == Commit::NotSent {
                ending.progress = Commit::Sent;
            }
            let action = if ending.progress == Commit::NotSent { pb::TxnAction::Abort } else { pb::TxnAction::Commit };
            let (txnid_least_bits, txnid_most_bits) = (Some(wire.least), Some(wire.most));
            let end = |request_id| pb::CommandEndTxn {
                request_id,
                txnid_least_bits,
                txnid_most_bits,
                txn_action: Some(action.into()),
            };
            self.call = Some(cx.call(link, self.target(), Time::NEVER, end));
        }
    }

    fn enlist(&mut self, cx: &mut Cx<'_>, link: LinkId, wire: Txn) {
        let (target, txnid_least_bits, txnid_most_bits) = (self.target(), Some(wire.least), Some(wire.most));
        for ((topic, subscription), state) in
            self.enlisted.iter_mut().filter(|(_, state)| **state == Enlistment::Wanted)
        {
            let (topic, deadline) = (topic.to_string(), cx.operation_deadline());
            *state = Enlistment::Asked(cx.call(link, target, deadline, |request_id| match subscription.clone() {
                None => Command::from(pb::CommandAddPartitionToTxn {
                    request_id,
                    txnid_least_bits,
                    txnid_most_bits,
                    partitions: vec![topic],
                }),
                Some(subscription) => {
                    let subscription = vec![pb::Subscription { topic, subscription }];
                    Command::from(pb::CommandAddSubscriptionToTxn {
                        request_id,
                        txnid_least_bits,
                        txnid_most_bits,
                        subscription,
                    })
                }
            }));
        }
    }

    fn replied(&mut self, cx: &mut Cx<'_>, coordinators: &mut Coordinators, call: CallId, reply: Result<Reply, Error>) {
        let enlistment = self.enlisted.values_mut().find(|state| **state == Enlistment::Asked(call));
        let is_enlistment = enlistment
            .map(|state| *state = if reply.is_ok() { Enlistment::Done } else { Enlistment::Wanted })
            .is_some();
        if !is_enlistment && self.call.take_if(|own| *own == call).is_none() {
            return;
        }
        match (reply, &self.phase) {
            (Err(error), _) if error.is_retryable() => {
                let has_moved = matches!(
                    error.code(),
                    Some(ErrorCode::TransactionCoordinatorNotFound | ErrorCode::ServiceNotReady)
                );
                if has_moved && let Some(index) = self.coordinator {
                    coordinators.lost(cx, index, error.clone());
                }
                let _ = self.retry.wait(cx, self.target(), error);
            }
            (Ok(_), _) if is_enlistment => self.wake_participants(cx),
            (Err(error), _) if is_enlistment => self.doomed(cx, self.explain(error)),
            (Ok(Reply::Command(reply)), Phase::Beginning) => {
                let Command::NewTxnResponse(reply) = *reply else { return };
                self.wire = Some(Txn { most: reply.txnid_most_bits(), least: reply.txnid_least_bits() });
                self.phase = Phase::Open;
                self.retry.succeeded(cx);
                cx.io.timers().cancel(&mut self.timer);
                cx.io.event(Event::Opened(Opened { handle: Handle::Transaction(self.id), result: Ok(()) }));
            }
            (Ok(_), Phase::Ending(Ending { progress: Commit::NotSent, .. })) => self.aborted(cx),
            (Ok(_), _) => self.committed(cx),
            (Err(error), Phase::Ending(Ending { progress: Commit::NotSent, .. })) => self.abort_refused(cx, error),
            (Err(error), Phase::Ending(_)) => self.commit_refused(cx, error),
            (Err(error), _) => self.give_up(cx, error),
        }
    }

    fn commit_refused(&mut self, cx: &mut Cx<'_>, refusal: Error) {
        let Phase::Ending(ending) = &mut self.phase else { return };
        match quirks::transaction_status(&refusal) {
            Some(TransactionStatus::Committed) => self.committed(cx),
            // Two commits have met. The next is answered when the messages are released.
            Some(TransactionStatus::Committing) => {
                ending.progress = Commit::Decided;
                let _ = self.retry.wait(cx, self.target(), refusal);
            }
            // Its timeout or an administrator got there first.
            Some(TransactionStatus::Aborted) => {
                let cause = Error::new(ErrorKind::TransactionAborted, "the coordinator has aborted the transaction");
                let cause = if cx.io.now() >= self.expires { self.timed_out() } else { cause };
                self.finish(cx, Err(cause.because(refusal)));
            }
            // The coordinator forgets a transaction that has ended, whichever way it went.
            None if ending.progress == Commit::Decided && refusal.code() == Some(ErrorCode::TransactionNotFound) => {
                self.committed(cx);
            }
            None => self.finish(cx, Err(unknown(refusal))),
        }
    }

    fn abort_refused(&mut self, cx: &mut Cx<'_>, refusal: Error) {
        match (refusal.code(), quirks::transaction_status(&refusal)) {
            // It has ended, and no commit was ever sent.
            (Some(ErrorCode::TransactionNotFound), _) | (_, Some(TransactionStatus::Aborted)) => self.aborted(cx),
            (Some(ErrorCode::InvalidTxnStatus), _) => {
                let text = "the coordinator would not abort the transaction, and its outcome is unknown";
                self.finish(cx, Err(Error::new(ErrorKind::OutcomeUnknown, text).because(refusal)));
            }
            _ => self.give_up(cx, refusal),
        }
    }

    fn committed(&mut self, cx: &mut Cx<'_>) {
        self.doom = None;
        self.finish(cx, Ok(()));
    }

    fn explain(&self, error: Error) -> Error {
        if is_over(&error) { self.timed_out().because(error) } else { error }
    }

    fn timed_out(&self) -> Error {
        Error::new(
            ErrorKind::TransactionTimedOut,
            format_args!("the transaction was not committed within {:?}", self.timeout),
        )
    }

    fn doomed(&mut self, cx: &mut Cx<'_>, error: Error) {
        self.doom.get_or_insert(error);
        self.wake_participants(cx);
    }

    fn wake_participants(&self, cx: &mut Cx<'_>) {
        self.participants.iter().for_each(|&who| cx.io.signal(who, Signal::Wake));
    }

    /// The abort is done. That is a failure only for a caller who wanted a commit.
    fn aborted(&mut self, cx: &mut Cx<'_>) {
        let wanted_commit = matches!(&self.phase, Phase::Ending(ending) if ending.commit);
        self.finish(cx, self.doom.as_ref().filter(|_| wanted_commit).map_or(Ok(()), |cause| Err(aborted(cause))));
    }

    fn finish(&mut self, cx: &mut Cx<'_>, result: Result<(), Error>) {
        let committed = result.is_ok() && self.doom.is_none();
        if let Phase::Ending(ending) = std::mem::replace(&mut self.phase, Phase::Ended) {
            ending
                .operations
                .into_iter()
                .for_each(|operation| cx.io.done(operation, result.clone().map(|()| Output::Nothing)));
        }
        let asked = self
            .enlisted
            .values()
            .filter_map(|state| if let Enlistment::Asked(call) = state { Some(*call) } else { None });
        asked.chain(self.call.take()).for_each(|call| cx.forget(call));
        self.retry.cancel(cx);
        cx.io.timers().cancel(&mut self.timer);
        cx.io.timers().cancel(&mut self.expiry);
        self.participants.iter().for_each(|&who| cx.io.signal(who, Signal::TransactionEnded(self.id, committed)));
        self.wake_participants(cx);
    }
}

fn is_over(error: &Error) -> bool {
    matches!(error.code(), Some(ErrorCode::TransactionNotFound | ErrorCode::InvalidTxnStatus))
}

fn unknown(cause: Error) -> Error {
    Error::new(ErrorKind::OutcomeUnknown, "the commit was sent, and its outcome is unknown").because(cause)
}
