//! The open handles, and who follows their states.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use geminga_core::{Clock, Error, ErrorKind, Handle, Opened, State, Status, internal};

use super::{Core, Driver};
use crate::observe::{HandleInfo, Outage, Report, StateChange};

#[derive(Default)]
pub(crate) struct Handles {
    open: BTreeMap<Handle, Tracked>,
    /// Those whose state may have changed since they were last looked at.
    touched: Vec<Handle>,
    followers: BTreeMap<FollowerId, Follower>,
    last_follower: u64,
}

struct Tracked {
    info: HandleInfo,
    /// The state that was last told, and since when. It is kept up only while someone listens.
    told: Option<(State, Instant)>,
    outage: Option<Arc<Outage>>,
    /// Why it could not be opened. The core forgets that with the handle.
    refusal: Option<Error>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FollowerId(u64);

#[derive(Default)]
pub(crate) struct Follower {
    unread: VecDeque<StateChange>,
    missed: u64,
    waker: Option<Waker>,
}

impl Handles {
    /// Starts tracking a handle that is opening, unless it is known.
    pub(crate) fn add(&mut self, handle: Handle, describe: impl FnOnce() -> HandleInfo) {
        self.open.entry(handle).or_insert_with(|| {
            self.touched.push(handle);
            Tracked { info: describe(), told: None, outage: None, refusal: None }
        });
    }

    pub(super) fn touch(&mut self, handle: Handle) {
        self.touched.push(handle);
    }

    pub(super) fn opened(&mut self, opened: &Opened) {
        if let Some(tracked) = self.open.get_mut(&opened.handle()) {
            tracked.refusal = opened.result().err().filter(|error| error.kind() != ErrorKind::Closed);
            self.touched.push(opened.handle());
        }
    }

    #[inline]
    pub(super) fn has_news(&self) -> bool {
        !self.touched.is_empty()
    }

    /// Tells of the touched handles' new states, and forgets those that are gone.
    #[cold]
    pub(super) fn update(
        &mut self,
        core: &mut Core,
        driver: &Driver,
        reports: &mut Vec<Report>,
        woken: &mut Vec<Waker>,
    ) {
        let observed = driver.observers.is_some();
        for handle in std::mem::take(&mut self.touched) {
            let limit = MAX_UNREAD + self.open.len();
            let Some(tracked) = self.open.get_mut(&handle) else { continue };
            // A status takes a look at every partition.
            if (observed || !self.followers.is_empty())
                && let Some((change, outage)) = tracked.change_to(core.status(handle), driver.now())
            {
                self.followers.values_mut().for_each(|follower| follower.push(change.clone(), limit, woken));
                reports.extend(observed.then_some(Report::State(change, outage)));
            }
            let is_gone = match handle {
                Handle::Producer(id) => core.producer(id).is_err(),
                Handle::Consumer(id) => core.consumer(id).is_err(),
                _ => true,
            };
            if is_gone {
                self.open.remove(&handle);
            }
        }
    }

    pub(super) fn wake_followers(&mut self, woken: &mut Vec<Waker>) {
        woken.extend(self.followers.values_mut().filter_map(|follower| follower.waker.take()));
    }

    /// A follower starts with the present state of each handle.
    pub(crate) fn follow(&mut self, core: &Core, driver: &Driver) -> FollowerId {
        let (unheard, mut follower) = (driver.observers.is_none() && self.followers.is_empty(), Follower::default());
        for (&handle, tracked) in &mut self.open {
            let status = core.status(handle);
            if unheard {
                tracked.told = Some((status.state(), driver.now()));
            }
            follower.unread.push_back(StateChange { handle: tracked.info.clone(), status, previous: None });
        }
        self.last_follower += 1;
        self.followers.insert(FollowerId(self.last_follower), follower);
        FollowerId(self.last_follower)
    }

    pub(crate) fn unfollow(&mut self, id: FollowerId) -> Option<Follower> {
        self.followers.remove(&id)
    }

    /// If there is none, `waker` is swapped for the follower's last, which is to be dropped after the lock is let go.
    pub(crate) fn next_change(&mut self, id: FollowerId, waker: &mut Option<Waker>) -> Option<StateChange> {
        let follower = self.followers.get_mut(&id)?;
        if follower.unread.is_empty() {
            std::mem::swap(&mut follower.waker, waker);
        }
        follower.unread.pop_front()
    }

    pub(crate) fn missed(&self, id: FollowerId) -> u64 {
        self.followers.get(&id).map_or(0, |follower| follower.missed)
    }
}

impl Tracked {
    /// The change, if it is one, with the outage that it begins or ends.
    fn change_to(&mut self, status: Status, now: Instant) -> Option<(StateChange, Option<Arc<Outage>>)> {
        let status = self.refusal.clone().map_or(status, internal::failed);
        if self.told.is_some_and(|(told, _)| told == status.state()) {
            return None;
        }
        let previous = self.told.replace((status.state(), now));
        let previous = previous.map(|(state, since)| (state, now.saturating_duration_since(since)));
        let outage = match status.state() {
            State::Reconnecting => Some(self.outage.insert(Arc::new(Outage::new(status.cause().cloned()))).clone()),
            _ => self.outage.take(),
        };
        Some((StateChange { handle: self.info.clone(), status, previous }, outage))
    }
}

impl Follower {
    fn push(&mut self, change: StateChange, limit: usize, woken: &mut Vec<Waker>) {
        if self.unread.len() >= limit {
            self.unread.pop_front();
            self.missed += 1;
        }
        self.unread.push_back(change);
        woken.extend(self.waker.take());
    }
}

const MAX_UNREAD: usize = 1024;
