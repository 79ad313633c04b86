//! Rates, from counters that are sampled at each maintenance.

use crate::stats::Rate;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Meter {
    /// The steady time of the last sample, and the messages and bytes that it found.
    last: Option<(u64, u64, u64)>,
    pub(super) rate: Rate,
}

impl Meter {
    pub(super) fn sample(&mut self, now: u64, messages: u64, bytes: u64) {
        if let Some((then, messages_then, bytes_then)) = self.last {
            if now < then + 1000 {
                return;
            }
            let per_second = |count: u64| count as f64 * 1000.0 / (now - then) as f64;
            self.rate = Rate { messages: per_second(messages - messages_then), bytes: per_second(bytes - bytes_then) };
        }
        self.last = Some((now, messages, bytes));
    }
}
