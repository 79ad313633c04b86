//! How a task goes to sleep on the driver.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::Driver;
use super::locked::Locked;
use super::sleepers::{Interest, Registration};

/// One task's end of the [`Sleepers`](super::sleepers::Sleepers). Its owner must [`leave`](Self::leave) when it stops
/// waiting.
#[derive(Default)]
pub(crate) struct Sleeper(Option<Registration>);

impl Sleeper {
    /// Looks and, if there is nothing, goes to sleep, under one lock, so that no event can fall in between.
    #[inline]
    pub(crate) fn poll<T>(
        &mut self,
        driver: &Arc<Driver>,
        cx: &mut Context<'_>,
        interest: Interest,
        look: impl FnOnce(&mut Locked, &Driver) -> Poll<T>,
    ) -> Poll<T> {
        let (found, _stale_waker) = driver.with(|locked, clock| {
            let stale = self.0.take().and_then(|registration| locked.sleepers.remove(registration));
            let found = look(locked, clock);
            if found.is_pending() {
                self.0 = Some(locked.sleepers.add(interest, cx.waker()));
            }
            (found, stale)
        });
        found
    }

    #[inline]
    pub(crate) fn leave(&mut self, driver: &Arc<Driver>) {
        if let Some(registration) = self.0.take() {
            let _stale_waker = driver.with(|locked, _| locked.sleepers.remove(registration));
        }
    }

    /// Polls with a sleeper that leaves when the future ends or is dropped.
    #[inline]
    pub(crate) async fn until<T>(
        driver: &Arc<Driver>,
        mut poll: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<T>,
    ) -> T {
        let mut scoped = ScopedSleeper { driver, sleeper: Self::default() };
        poll_fn(|cx| poll(&mut scoped.sleeper, cx)).await
    }
}

struct ScopedSleeper<'a> {
    driver: &'a Arc<Driver>,
    sleeper: Sleeper,
}

impl Drop for ScopedSleeper<'_> {
    #[inline]
    fn drop(&mut self) {
        self.sleeper.leave(self.driver);
    }
}
