//! A handle's change of state, as interceptors and streams are told of it.

use std::fmt;
use std::time::Duration;

use geminga_core::{State, Status};

use super::handle::HandleInfo;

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
