//! The time that the server gives its engine.

use std::time::{Duration, Instant, SystemTime};

use crate::time::{Now, millis, to_calendar};

/// The machine's clocks, of which a test can move the calendar ahead.
#[derive(Debug)]
pub(crate) struct Clock {
    started: Instant,
    /// By how many milliseconds the calendar is ahead of the machine's.
    ahead: u64,
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self { started: Instant::now(), ahead: 0 }
    }

    pub(crate) fn now(&self) -> Now {
        let calendar = to_calendar(SystemTime::now()).saturating_add(self.ahead);
        Now { steady: millis(self.started.elapsed()), calendar }
    }

    pub(super) fn advance_calendar(&mut self, by: Duration) {
        self.ahead = self.ahead.saturating_add(millis(by));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_calendar_jumps() {
        let mut clock = Clock::new();
        clock.advance_calendar(Duration::MAX);
        assert_eq!(clock.now().calendar, u64::MAX);
        assert!(clock.now().steady < 3_600_000);
    }
}
