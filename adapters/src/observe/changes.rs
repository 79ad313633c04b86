//! The states of a client's handles, as a stream.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::Stream;

use super::HandleInfo;
use crate::driver::{Driver, FollowerId};
use crate::{State, Status};

/// A handle has come into a state.
#[derive(Clone, Debug)]
pub struct StateChange {
    pub(crate) handle: HandleInfo,
    pub(crate) status: Status,
    pub(crate) previous: Option<(State, Duration)>,
}

impl StateChange {
    /// Whose state it is.
    pub fn handle(&self) -> &HandleInfo {
        &self.handle
    }

    /// The new state, and why. An open that fails ends in [`Failed`](State::Failed).
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// The state before, and how long it was seen to last. There is none in the first change of each handle.
    pub fn previous(&self) -> Option<(State, Duration)> {
        self.previous
    }
}

impl fmt::Display for StateChange {
    /// The handle, the state, and any cause.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.handle, self.status)
    }
}

/// The changes of state of all a client's handles, in order, from
/// [`Client::state_changes`](crate::Client::state_changes). It ends when the client is closed, and does not keep it open.
pub struct StateChanges {
    driver: Arc<Driver>,
    id: FollowerId,
}

impl StateChanges {
    pub(crate) fn new(driver: &Arc<Driver>) -> Self {
        Self { id: driver.with(|state, clock| state.follow_states(clock)), driver: driver.clone() }
    }

    /// Waits for the next change, or gives `None` once the client is closed. If the future is dropped, none is lost.
    pub async fn recv(&mut self) -> Option<StateChange> {
        std::future::poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }

    /// How many changes it has lost so far. It keeps the newest 1,024 unread ones, and one more for each open handle.
    pub fn missed(&self) -> u64 {
        self.driver.with(|state, _| state.handles.missed(self.id))
    }
}

impl Stream for StateChanges {
    type Item = StateChange;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<StateChange>> {
        let mut waker = Some(cx.waker().clone());
        self.driver.with(|state, _| match state.handles.next_change(self.id, &mut waker) {
            None if !state.core.is_closed() => Poll::Pending,
            next => Poll::Ready(next),
        })
    }
}

impl fmt::Debug for StateChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StateChanges").finish_non_exhaustive()
    }
}

impl Drop for StateChanges {
    fn drop(&mut self) {
        let _follower = self.driver.with(|state, _| state.handles.unfollow(self.id));
    }
}
