//! How often nacks may make an Exclusive or Failover subscription start again.
//!
//! Such a subscription cannot be asked for one message: the broker sends all that is unacknowledged again, and what
//! was fetched ahead is thrown away. If every nack did that, a backlog would be sent many times over.

/// Lets a rewind go once as many bytes have been handed over as the last one wasted, or nothing more is coming.
#[derive(Default)]
pub(super) struct RewindPace {
    /// Bytes to hand over before the next rewind.
    debt: usize,
    is_wanted: bool,
    /// Whether any entry was handed over since the last look.
    has_moved: bool,
}

impl RewindPace {
    pub(super) fn want(&mut self) {
        // Quiet is judged over a whole wait, so the first look never finds it.
        self.has_moved |= !self.is_wanted;
        self.is_wanted = true;
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    /// Whether the rewind that is wanted should happen now. If not, look again after a short wait.
    pub(super) fn is_due(&mut self, has_queued: bool) -> bool {
        let is_quiet = !std::mem::take(&mut self.has_moved) && !has_queued;
        self.is_wanted && (self.debt == 0 || is_quiet)
    }

    #[inline]
    pub(super) fn handed_over(&mut self, bytes: usize) {
        self.debt = self.debt.saturating_sub(bytes);
        self.has_moved = true;
    }

    /// The broker is sending everything again, for whatever reason, and `wasted` bytes were thrown away for it.
    pub(super) fn rewound(&mut self, wasted: usize) {
        *self = Self { debt: wasted, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rewind_is_free_and_the_next_waits_until_its_waste_is_made_up() {
        let mut pace = RewindPace::default();
        assert!(!pace.is_due(false));
        pace.want();
        assert!(pace.is_due(true));
        pace.rewound(100);
        pace.want();
        pace.handed_over(99);
        assert!(!pace.is_due(true) && !pace.is_due(true));
        pace.handed_over(1);
        assert!(pace.is_due(true));
    }

    #[test]
    fn a_subscription_that_has_nothing_more_is_rewound_after_one_quiet_wait() {
        let mut pace = RewindPace::default();
        pace.rewound(100);
        pace.want();
        assert_eq!([pace.is_due(false), pace.is_due(false)], [false, true]);
    }
}
