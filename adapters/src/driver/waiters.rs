//! Tasks that wait for an edge event.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use geminga_core::{ConsumerId, Handle};
use rustc_hash::FxHashMap;

use super::{Driver, State};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Interest {
    Readable(ConsumerId),
    State(Handle),
}

/// An event wakes all who wait for it, so that one who has given up cannot swallow it.
#[derive(Default)]
pub(super) struct Waiters {
    waiting: FxHashMap<Interest, smallvec::SmallVec<[(u64, Waker); 1]>>,
    last_key: u64,
}

impl Waiters {
    pub(super) fn wake(&mut self, interest: Interest, woken: &mut Vec<Waker>) {
        woken.extend(self.waiting.remove(&interest).into_iter().flatten().map(|(_, waker)| waker));
    }

    /// Keys only rise, so each list is sorted.
    fn add(&mut self, interest: Interest, waker: &Waker) -> u64 {
        self.last_key += 1;
        self.waiting.entry(interest).or_default().push((self.last_key, waker.clone()));
        self.last_key
    }

    fn remove(&mut self, interest: Interest, key: u64) -> Option<Waker> {
        let list = self.waiting.get_mut(&interest)?;
        let (_, waker) = list.remove(list.binary_search_by_key(&key, |(own, _)| *own).ok()?);
        if list.is_empty() {
            self.waiting.remove(&interest);
        }
        Some(waker)
    }
}

/// One task's place among the waiters. Its owner must [`leave`](Self::leave) when it stops waiting.
#[derive(Default)]
pub(crate) struct Waiter(Option<(Interest, u64)>);

impl Waiter {
    /// Looks and, if there is nothing, starts waiting, under one lock, so that no event can fall in between.
    #[inline]
    pub(crate) fn poll<T>(
        &mut self,
        driver: &Arc<Driver>,
        cx: &mut Context<'_>,
        interest: Interest,
        look: impl FnOnce(&mut State, &Driver) -> Poll<T>,
    ) -> Poll<T> {
        let (found, _stale_waker) = driver.with(|state, clock| {
            let stale = self.0.take().and_then(|(interest, key)| state.waiters.remove(interest, key));
            let found = look(state, clock);
            if found.is_pending() {
                self.0 = Some((interest, state.waiters.add(interest, cx.waker())));
            }
            (found, stale)
        });
        found
    }

    #[inline]
    pub(crate) fn leave(&mut self, driver: &Arc<Driver>) {
        if let Some((interest, key)) = self.0.take() {
            driver.with(|state, _| state.waiters.remove(interest, key));
        }
    }

    /// Polls with a place that is given up when the future ends or is dropped.
    #[inline]
    pub(crate) async fn until<T>(
        driver: &Arc<Driver>,
        mut poll: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<T>,
    ) -> T {
        struct Leaving<'a>(&'a Arc<Driver>, Waiter);
        impl Drop for Leaving<'_> {
            #[inline]
            fn drop(&mut self) {
                self.1.leave(self.0);
            }
        }
        let mut place = Leaving(driver, Self::default());
        std::future::poll_fn(|cx| poll(&mut place.1, cx)).await
    }
}
