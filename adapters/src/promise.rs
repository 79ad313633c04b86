//! A value that is set once, and that any number of tasks wait for without the client's lock.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use geminga_core::{Done, Error};
use smallvec::SmallVec;

use crate::sync::{Mutex, lock};

/// Once it is filled, reading it takes no lock at all.
pub(crate) struct Promise<T> {
    value: OnceLock<T>,
    /// Those who wait. Each keeps its index here as its seat.
    wakers: Mutex<SmallVec<[Waker; 1]>>,
}

impl<T> Promise<T> {
    /// Sets the value, unless it has one, and wakes all who wait.
    pub(crate) fn fill(&self, value: T) {
        let mut wakers = Vec::new();
        self.fill_and_gather(value, &mut wakers);
        for waker in wakers {
            waker.wake();
        }
    }

    /// As [`fill`](Self::fill), but leaves the waking to a caller that holds the client's lock.
    #[inline]
    pub(crate) fn fill_and_gather(&self, value: T, to_wake: &mut impl Extend<Waker>) {
        let _ = self.value.set(value);
        let mut wakers = lock(&self.wakers);
        if !wakers.is_empty() {
            to_wake.extend(std::mem::take(&mut *wakers));
        }
    }

    /// Makes a filled promise ready to be used again.
    pub(crate) fn empty(&mut self) {
        self.value = OnceLock::new();
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// `seat` is the caller's place among the wakers, so that polling again adds none.
    #[inline]
    pub(crate) fn poll(&self, cx: &mut Context<'_>, seat: &mut Option<u32>) -> Poll<&T> {
        match self.value.get() {
            Some(value) => Poll::Ready(value),
            None => self.register(cx, seat),
        }
    }

    pub(crate) async fn filled(&self) -> &T {
        let mut seat = None;
        poll_fn(|cx| self.poll(cx, &mut seat)).await
    }

    fn register(&self, cx: &mut Context<'_>, seat: &mut Option<u32>) -> Poll<&T> {
        let mut wakers = lock(&self.wakers);
        // The value is set before the wakers are taken, so either it shows here or this waker is among them.
        if let Some(value) = self.value.get() {
            return Poll::Ready(value);
        }
        match seat.and_then(|seat| wakers.get_mut(seat as usize)) {
            Some(waker) => waker.clone_from(cx.waker()),
            None => {
                *seat = Some(wakers.len() as u32);
                wakers.push(cx.waker().clone());
            }
        }
        Poll::Pending
    }
}

impl<T> Default for Promise<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), wakers: Mutex::default() }
    }
}

/// Where the outcome of an open will be.
pub(crate) type Opening = Arc<Promise<Result<(), Error>>>;
/// Where the outcome of an operation will be. It is kept unread, as reading tells the core that it was given out.
pub(crate) type Operation = Arc<Promise<Done>>;

#[cfg(test)]
mod tests {
    use shuttle::future::block_on;
    use shuttle::thread;

    use super::*;

    #[test]
    fn every_waiter_gets_the_value_in_any_order_of_the_threads() {
        let scenario = || {
            let promise = Arc::new(Promise::default());
            let readers =
                [promise.clone(), promise.clone()].map(|promise| thread::spawn(move || *block_on(promise.filled())));
            promise.fill(7);
            assert_eq!(readers.map(|reader| reader.join().unwrap()), [7, 7]);
        };
        shuttle::Runner::new(shuttle::scheduler::RandomScheduler::new_from_seed(1, 200), Default::default())
            .run(scenario);
    }

    #[test]
    fn polling_again_adds_no_waker_and_an_emptied_promise_takes_another_value() {
        let scenario = || {
            let mut promise = Promise::default();
            let mut seat = None;
            for _ in 0..3 {
                assert!(promise.poll(&mut Context::from_waker(Waker::noop()), &mut seat).is_pending());
            }
            let mut wakers = Vec::new();
            promise.fill_and_gather(1, &mut wakers);
            assert_eq!(wakers.len(), 1);
            promise.empty();
            promise.fill(2);
            assert_eq!(promise.get(), Some(&2));
        };
        shuttle::check_dfs(scenario, Some(1));
    }
}
