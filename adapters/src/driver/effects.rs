//! What is gathered under the lock, to be done without it.

use std::task::Waker;

use geminga_core::{Done, Error, Request, Settled};
use smallvec::SmallVec;

use crate::observe::{Observers, Report};
use crate::promise::{Opening, Operation};

/// Each of these can run the application's code, or takes too long for a lock that every call needs.
#[derive(Default)]
pub(super) struct Effects {
    pub(super) reports: Vec<Report>,
    pub(super) opened: Vec<(Opening, Result<(), Error>)>,
    pub(super) done: Vec<(Operation, Done)>,
    pub(super) wakers: Wakers,
    /// They hold the callers' payloads, and must not be the last to do so while the lock is held.
    pub(super) failures: Vec<Settled>,
    pub(super) requests: Vec<Request>,
}

/// Tasks to wake. There are seldom more than a few.
pub(super) type Wakers = SmallVec<[Waker; 4]>;

impl Effects {
    /// Does all but the requests. Observers hear of an outcome before the task that waits for it is woken.
    #[inline]
    pub(super) fn tell(&mut self, observers: Option<&Observers>) {
        if let Some(observers) = observers {
            for report in self.reports.drain(..) {
                report.tell(observers);
            }
        }
        for (promise, outcome) in self.opened.drain(..) {
            promise.fill(outcome);
        }
        for (promise, done) in self.done.drain(..) {
            promise.fill(done);
        }
        for waker in self.wakers.drain(..) {
            waker.wake();
        }
        self.failures.clear();
    }

    #[inline]
    pub(super) fn take_requests(&mut self) -> impl Iterator<Item = Request> {
        self.requests.drain(..)
    }
}
