//! What the driver notes for the observers while it holds the lock.

use std::sync::Arc;

use geminga_core::{SendError, Sent};

use super::changes::StateChange;
use super::observers::{Observers, Outage};
use super::sending::SendWatch;

/// What happened under the lock, to be told once it is let go.
pub(crate) enum Report {
    Sent(SendWatch, Result<Sent, SendError>),
    /// With the outage that the change begins or ends.
    State(StateChange, Option<Arc<Outage>>),
}

impl Report {
    /// The client's lock must not be held.
    pub(crate) fn tell(self, observers: &Observers) {
        match self {
            Self::Sent(watch, outcome) => watch.finish(observers, outcome.as_ref()),
            Self::State(change, outage) => observers.state_changed(&change, outage.as_deref()),
        }
    }
}
