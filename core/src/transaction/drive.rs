//! One transaction's exchange with its coordinator.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_proto::ErrorCode;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::direct::Txn;
use geminga_proto::internal::pb;

use super::{Coordinators, Ending, Enlistment, Phase, Transaction, aborted};
use crate::backoff::Retry;
use crate::context::Cx;
use crate::event::Opened;
use crate::ids::CallId;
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
                operation.inspect(|&operation| cx.done(operation, Ok(Output::Nothing)));
            }
            Phase::Ending(ending) if ending.commit == commit => ending.operations.extend(operation),
            Phase::Ending(_) | Phase::Ended => return Err(Error::closed("transaction")),
            Phase::Open => {
                self.phase =
                    Phase::Ending(Ending { commit, operations: operation.into_iter().collect(), in_doubt: false });
                if !commit {
                    self.doom.get_or_insert_with(|| {
                        Error::new(ErrorKind::TransactionAborted, "the transaction was aborted")
                    });
                }
                self.set_deadline(cx);
                self.wake_participants(cx);
                cx.signal(self.target(), Signal::Wake);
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
                cx.events.push_back(Event::Opened(Opened {
                    handle: Handle::Transaction(self.id),
                    result: Err(error.clone()),
                }));
                self.finish(cx, Err(error));
            }
            Phase::Open => self.doomed(cx, error),
            Phase::Ending(ending)
                if ending.commit && self.doom.is_none() && (ending.in_doubt || self.call.is_some()) =>
            {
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
        cx.timers.set(&mut self.timer, self.deadline, target);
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
            let at = cx.now() + self.timeout;
            cx.timers.set(&mut self.expiry, at, target);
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
        if matches!(self.phase, Phase::Ending(_)) && self.outstanding == 0 {
            cx.timers.cancel(&mut self.expiry);
            let action = if self.doom.is_none() { pb::TxnAction::Commit } else { pb::TxnAction::Abort };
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
        match (reply, &mut self.phase) {
            (Err(error), phase) if error.is_retryable() => {
                let never_arrived = error.code() == Some(ErrorCode::TransactionCoordinatorNotFound);
                if let (Phase::Ending(ending), false) = (phase, is_enlistment) {
                    ending.in_doubt |= !never_arrived;
                }
                if let Some(index) =
                    self.coordinator.filter(|_| never_arrived || error.code() == Some(ErrorCode::ServiceNotReady))
                {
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
                cx.timers.cancel(&mut self.timer);
                cx.events.push_back(Event::Opened(Opened { handle: Handle::Transaction(self.id), result: Ok(()) }));
            }
            (Ok(_), _) if self.doom.is_none() => self.finish(cx, Ok(())),
            (Ok(_), _) => self.aborted(cx),
            (Err(error), Phase::Ending(_)) if self.doom.is_some() && is_over(&error) => self.aborted(cx),
            // The coordinator forgets a transaction that has ended, whichever way it went.
            (Err(error), Phase::Ending(ending)) if self.doom.is_none() && !ending.in_doubt => {
                self.finish(cx, Err(aborted(&self.explain(error))))
            }
            (Err(error), _) => self.give_up(cx, error),
        }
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
        self.participants.iter().for_each(|&who| cx.signal(who, Signal::Wake));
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
                .for_each(|operation| cx.done(operation, result.clone().map(|()| Output::Nothing)));
        }
        let asked = self
            .enlisted
            .values()
            .filter_map(|state| if let Enlistment::Asked(call) = state { Some(*call) } else { None });
        asked.chain(self.call.take()).for_each(|call| cx.forget(call));
        self.retry.cancel(cx);
        cx.timers.cancel(&mut self.timer);
        cx.timers.cancel(&mut self.expiry);
        self.participants.iter().for_each(|&who| cx.signal(who, Signal::TransactionEnded(self.id, committed)));
        self.wake_participants(cx);
    }
}

fn is_over(error: &Error) -> bool {
    matches!(error.code(), Some(ErrorCode::TransactionNotFound | ErrorCode::InvalidTxnStatus))
}

fn unknown(cause: Error) -> Error {
    Error::new(ErrorKind::OutcomeUnknown, "the commit was sent, and its outcome is unknown").because(cause)
}
