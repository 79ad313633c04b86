//! Who takes part in one transaction, and whether it can still be committed.

use std::collections::BTreeMap;

use geminga_proto::TopicName;
use geminga_proto::internal::direct::Txn;

use crate::error::{Error, ErrorKind};
use crate::ids::CallId;
use crate::target::Target;

/// The partitions and sources that take part in one transaction, with their sends and acks.
#[derive(Default)]
pub(crate) struct Participants {
    members: Vec<Target>,
    /// The partitions and subscriptions that the coordinator must know of before they are used.
    enlistments: BTreeMap<Resource, Enlistment>,
    /// Entries and acks that have joined and have no outcome yet.
    outstanding: usize,
    /// Whether a commit or an abort has been asked for, after which nothing more may join.
    is_ending: bool,
    /// Why it can no longer be committed. The first cause is kept.
    doom: Option<Error>,
}

#[derive(Clone, Copy, PartialEq)]
enum Enlistment {
    Wanted,
    Asked(CallId),
    /// The coordinator knows of it, as part of the transaction of this name.
    Done(Txn),
}

impl Participants {
    pub(crate) fn members(&self) -> &[Target] {
        &self.members
    }

    pub(crate) fn check_joinable(&self) -> Result<(), Error> {
        match &self.doom {
            Some(cause) => Err(aborted(cause)),
            None if self.is_ending => Err(Error::closed("transaction")),
            None => Ok(()),
        }
    }

    /// Counts one entry or ack. Gives whether it is the first of `who`, whose resource is then to be enlisted.
    pub(crate) fn join(&mut self, who: Target, resource: impl FnOnce() -> Resource) -> bool {
        self.outstanding += 1;
        if self.members.contains(&who) {
            return false;
        }
        self.members.push(who);
        self.enlistments.entry(resource()).or_insert(Enlistment::Wanted);
        true
    }

    pub(crate) fn leave(&mut self) {
        debug_assert!(self.outstanding > 0, "only what has joined can leave");
        self.outstanding -= 1;
    }

    /// Whether all that has joined has an outcome.
    pub(crate) fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    pub(crate) fn stop_joining(&mut self) {
        self.is_ending = true;
    }

    pub(crate) fn doom(&self) -> Option<&Error> {
        self.doom.as_ref()
    }

    pub(crate) fn doom_with(&mut self, cause: Error) {
        self.doom.get_or_insert(cause);
    }

    /// Anything sent before its partition is enlisted, or after the end, would hold back the whole topic.
    pub(crate) fn gate(&self, resource: &Resource) -> Gate {
        if let Some(cause) = &self.doom {
            return Gate::Closed(aborted(cause));
        }
        match self.enlistments.get(resource) {
            Some(&Enlistment::Done(txn)) => Gate::Open(txn),
            _ => Gate::Wait,
        }
    }

    /// The resources for which the coordinator is to be asked. A doomed transaction sends nothing, and so needs none.
    pub(crate) fn to_enlist(&self) -> Vec<Resource> {
        if self.doom.is_some() {
            return Vec::new();
        }
        let wanted = self.enlistments.iter().filter(|(_, state)| **state == Enlistment::Wanted);
        wanted.map(|(resource, _)| resource.clone()).collect()
    }

    pub(crate) fn enlistment_asked(&mut self, resource: Resource, call: CallId) {
        let earlier = self.enlistments.insert(resource, Enlistment::Asked(call));
        debug_assert!(earlier == Some(Enlistment::Wanted), "a resource has one call at a time");
    }

    /// Takes the reply to `call`: the transaction that the resource is now in, or `None` if it is to be asked for
    /// again. Gives whether that call was for an enlistment at all.
    pub(crate) fn enlistment_answered(&mut self, call: CallId, enlisted_in: Option<Txn>) -> bool {
        let Some(state) = self.enlistments.values_mut().find(|state| **state == Enlistment::Asked(call)) else {
            return false;
        };
        *state = enlisted_in.map_or(Enlistment::Wanted, Enlistment::Done);
        true
    }

    /// The enlistments that wait for their reply.
    pub(crate) fn open_calls(&self) -> Vec<CallId> {
        let call = |state: &Enlistment| match *state {
            Enlistment::Asked(call) => Some(call),
            Enlistment::Wanted | Enlistment::Done(_) => None,
        };
        self.enlistments.values().filter_map(call).collect()
    }
}

/// A partition that a transaction sends to, or a subscription on which it acks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Resource {
    pub(crate) topic: TopicName,
    pub(crate) subscription: Option<String>,
}

impl Resource {
    pub(super) fn new(topic: &TopicName, subscription: Option<&str>) -> Self {
        Self { topic: topic.clone(), subscription: subscription.map(str::to_owned) }
    }
}

/// Whether a send or an ack may go to its broker.
pub(crate) enum Gate {
    Open(Txn),
    /// A wake signal follows.
    Wait,
    Closed(Error),
}

/// The error for using a transaction that `cause` has doomed.
pub(crate) fn aborted(cause: &Error) -> Error {
    match cause.kind() {
        ErrorKind::TransactionTimedOut | ErrorKind::TransactionConflict | ErrorKind::TransactionAborted => {
            cause.clone()
        }
        _ => Error::new(ErrorKind::TransactionAborted, "the transaction cannot be committed").because(cause.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TXN: Txn = Txn { most: 1, least: 2 };

    fn resource() -> Resource {
        Resource::new(&TopicName::parse("t").unwrap(), None)
    }

    #[test]
    fn the_gate_opens_once_the_coordinator_knows_of_the_resource() {
        let mut participants = Participants::default();
        assert!(participants.join(Target::Cluster, resource));
        assert!(!participants.join(Target::Cluster, resource));
        for (call, enlisted_in) in [(CallId(1), None), (CallId(2), Some(TXN))] {
            assert!(matches!(participants.gate(&resource()), Gate::Wait));
            assert_eq!(participants.to_enlist(), [resource()]);
            participants.enlistment_asked(resource(), call);
            assert_eq!(participants.open_calls(), [call]);
            assert!(!participants.enlistment_answered(CallId(9), Some(TXN)));
            assert!(participants.enlistment_answered(call, enlisted_in));
        }
        assert!(matches!(participants.gate(&resource()), Gate::Open(TXN)));
        participants.leave();
        assert!(!participants.is_idle());
        participants.leave();
        assert!(participants.is_idle());
    }

    #[test]
    fn an_ending_transaction_takes_nothing_more_and_a_doomed_one_sends_nothing() {
        let mut participants = Participants::default();
        participants.join(Target::Cluster, resource);
        participants.stop_joining();
        assert_eq!(participants.check_joinable().unwrap_err().kind(), ErrorKind::Closed);
        assert!(matches!(participants.gate(&resource()), Gate::Wait));
        participants.doom_with(Error::new(ErrorKind::TransactionConflict, "first"));
        participants.doom_with(Error::timeout("second"));
        assert_eq!(participants.check_joinable().unwrap_err().kind(), ErrorKind::TransactionConflict);
        assert!(matches!(participants.gate(&resource()), Gate::Closed(_)));
        assert!(participants.to_enlist().is_empty());
    }
}
