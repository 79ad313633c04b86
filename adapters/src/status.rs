//! Waiting for a handle's state.

use std::sync::Arc;
use std::task::Poll;

use geminga_core::Handle;

use crate::driver::{Core, Driver, Interest, Waiter};

/// Waits until `accept` takes what `look` sees. `accept` is the caller's, so it runs outside the lock.
pub(crate) async fn wait_until<T>(
    driver: &Arc<Driver>,
    handle: Handle,
    look: impl Fn(&mut Core) -> T,
    mut accept: impl FnMut(&T) -> bool,
) -> T {
    let poll = |waiter: &mut Waiter, cx: &mut std::task::Context<'_>| {
        let mut seen = None;
        let _: Poll<()> = waiter.poll(driver, cx, Interest::State(handle), |state, _| {
            seen = Some(look(&mut state.core));
            Poll::Pending
        });
        seen.filter(&mut accept).map_or(Poll::Pending, Poll::Ready)
    };
    Waiter::until(driver, poll).await
}
