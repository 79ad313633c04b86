//! Sending at a steady rate.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

pub(crate) struct Pace {
    gap: Duration,
    /// How much lost time is made up for by sending faster.
    catch_up: Duration,
    due: Instant,
    woke: Instant,
}

impl Pace {
    pub(crate) fn new(per_second: f64, catch_up: Duration) -> Self {
        let now = Instant::now();
        Self { gap: Duration::from_secs_f64(1.0 / per_second), catch_up, due: now, woke: now }
    }

    /// Waits for the next message's turn, and gives when that began. A timer that fired late does not count.
    pub(crate) async fn turn(&mut self) -> Instant {
        let now = Instant::now();
        if self.due > now {
            sleep_until(self.due).await;
            self.woke = Instant::now();
        } else if now - self.due > self.catch_up {
            self.due = now - self.catch_up;
        }
        let began = self.due.max(self.woke);
        self.due += self.gap;
        began
    }
}
