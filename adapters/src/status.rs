//! Waiting for a handle's state.

use std::sync::Arc;
use std::task::Poll;

use geminga_core::{Handle, State, Status};

use crate::driver::{Core, Driver, Interest, Sleeper};

/// Waits until `wanted` accepts the handle's status, or the handle has closed or failed.
pub(crate) async fn wait_until(
    driver: &Arc<Driver>,
    handle: Handle,
    mut wanted: impl FnMut(&Status) -> bool,
) -> Status {
    let accept = |status: &Status| wanted(status) || matches!(status.state(), State::Closed | State::Failed);
    watch(driver, handle, |core| core.status(handle), accept).await
}

/// Has `look` look at the core after each change of the handle's status, until `accept` takes what it sees.
pub(crate) async fn watch<T>(
    driver: &Arc<Driver>,
    handle: Handle,
    look: impl Fn(&mut Core) -> T,
    mut accept: impl FnMut(&T) -> bool,
) -> T {
    Sleeper::until(driver, |sleeper, cx| {
        // `accept` is the application's, so it runs outside the lock. The task goes to sleep before that, under the same
        // lock as it looks, so that it misses no change that comes meanwhile.
        let mut seen = None;
        let _: Poll<()> = sleeper.poll(driver, cx, Interest::State(handle), |locked, _| {
            seen = Some(look(&mut locked.core));
            Poll::Pending
        });
        match seen {
            Some(seen) if accept(&seen) => Poll::Ready(seen),
            _ => Poll::Pending,
        }
    })
    .await
}
