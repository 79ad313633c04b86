//! Noticing attachments that keep ending as soon as they are made.

use std::time::Duration;

/// Counts the attachments in a row that ended soon after they were made.
///
/// One that ends is made again at once, as a topic that has only moved is soon served again. But a broker that accepts
/// each attachment and then drops it would so be asked in a tight loop, since no attempt fails and so none backs off.
#[derive(Default)]
pub(super) struct Flaps {
    count: u32,
}

impl Flaps {
    /// An attachment has ended after this long.
    pub(super) fn ended(&mut self, lasted: Duration) {
        self.count = if lasted < SETTLED { self.count.saturating_add(1) } else { 1 };
    }

    /// The next attempt is to wait, whatever went before.
    pub(super) fn force_wait(&mut self) {
        self.count = self.count.saturating_add(1).max(FIRST_TO_WAIT);
    }

    /// Real traffic shows that the attachment works.
    #[inline]
    pub(super) fn proved(&mut self) {
        self.count = self.count.min(1);
    }

    /// Whether the next attempt should wait first.
    pub(super) fn is_flapping(&self) -> bool {
        self.count >= FIRST_TO_WAIT
    }

    /// How many failures the back-off is to count as having gone before.
    pub(super) fn earlier_waits(&self) -> u32 {
        self.count.saturating_sub(FIRST_TO_WAIT)
    }
}

/// An attachment that lasts this long was a success, even without traffic.
const SETTLED: Duration = Duration::from_secs(1);
const FIRST_TO_WAIT: u32 = 2;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_short_attachments_in_a_row_back_off() {
        let mut flaps = Flaps::default();
        flaps.ended(Duration::ZERO);
        assert!(!flaps.is_flapping());
        for earlier_waits in 0..3 {
            flaps.ended(Duration::ZERO);
            assert!(flaps.is_flapping());
            assert_eq!(flaps.earlier_waits(), earlier_waits);
        }
        flaps.ended(SETTLED);
        assert!(!flaps.is_flapping());
    }

    #[test]
    fn traffic_ends_a_forced_wait() {
        let mut flaps = Flaps::default();
        flaps.force_wait();
        assert!(flaps.is_flapping());
        flaps.proved();
        assert!(!flaps.is_flapping());
    }
}
