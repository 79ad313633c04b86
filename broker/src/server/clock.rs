//! The time that the server gives its engine.

use std::time::{Instant, SystemTime};

use crate::engine::{Now, millis};

/// The machine's clocks, of which a test can move the calendar ahead.
#[derive(Debug)]
pub(crate) struct Clock {
    started: Instant,
    pub(super) ahead: u64,
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self { started: Instant::now(), ahead: 0 }
    }

    pub(crate) fn now(&self) -> Now {
        let calendar = millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()).saturating_add(self.ahead);
        Now { steady: millis(self.started.elapsed()), calendar }
    }
}
