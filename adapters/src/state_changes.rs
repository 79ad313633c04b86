//! The states of a client's handles, as a stream.
//!
//! The driver notices each change, and queues it for each stream. These are the public ends of those queues.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_core::Stream;

use crate::driver::{Driver, FollowerId};
use crate::observe::StateChange;

/// The changes of state of all a client's handles, in order, from
/// [`Client::state_changes`](crate::Client::state_changes). It ends when the client is closed, and does not keep it
/// open.
///
/// ```
/// use geminga::State;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), geminga::Error> {
/// # let broker = geminga_broker::Broker::start()?;
/// # let client = geminga::Client::new(geminga::runtime::Tokio::current(), broker.url())?;
/// let producer = client.producer("orders").await?;
/// let mut changes = client.state_changes();
///
/// // The present state of each handle comes first.
/// let change = changes.recv().await.unwrap();
/// assert_eq!(change.handle().destination(), "persistent://public/default/orders");
/// assert_eq!(change.status().state(), State::Ready);
/// # client.close().await
/// # }
/// ```
pub struct StateChanges {
    driver: Arc<Driver>,
    id: FollowerId,
}

impl StateChanges {
    pub(crate) fn new(driver: &Arc<Driver>) -> Self {
        Self { id: driver.with(|state, clock| state.follow_states(clock)), driver: driver.clone() }
    }

    /// Waits for the next change, or gives `None` once the client is closed.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, no change is lost.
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
        // What is removed holds a waker, whose drop can run any code. So it is handed out, and dropped outside the
        // lock.
        let _follower = self.driver.with(|state, _| state.handles.unfollow(self.id));
    }
}
