//! The client's two memory budgets.

/// Bytes held by sends from acceptance until they are settled.
pub(crate) struct SendBudget {
    limit: usize,
    used: usize,
}

impl SendBudget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, used: 0 }
    }

    /// An empty budget admits any one message, so that none is too large to ever be sent.
    #[inline]
    pub(crate) fn admits(&self, bytes: usize) -> bool {
        self.used == 0 || self.has_spare(bytes)
    }

    #[inline]
    pub(crate) fn has_spare(&self, bytes: usize) -> bool {
        self.used.saturating_add(bytes) <= self.limit
    }

    #[inline]
    pub(crate) fn charge(&mut self, bytes: usize) {
        self.used += bytes;
    }

    #[inline]
    pub(crate) fn release(&mut self, bytes: usize) {
        self.used -= bytes;
    }

    pub(crate) fn used(&self) -> usize {
        self.used
    }
}

/// Bytes held by received entries until hand-over, and bytes that granted permits are expected to bring.
pub(crate) struct ReceiveBudget {
    limit: usize,
    pub(crate) held: usize,
    pub(crate) promised: usize,
    pub(crate) sources: usize,
}

impl ReceiveBudget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, held: 0, promised: 0, sources: 0 }
    }

    /// How much a source may hold and be promised in all, given that it has `own` now.
    ///
    /// Each source has an equal share. Permits that others were granted while their share was larger cannot be taken
    /// back, so the share shrinks to what is really free, though never to a trickle.
    pub(crate) fn allowance(&self, own: usize) -> usize {
        let share = self.limit / self.sources.max(2);
        let free = self.limit.saturating_sub(self.held + self.promised);
        share.min(own.saturating_add(free).max(TRICKLE))
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }
}

const TRICKLE: usize = 64 << 10;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_send_budget_admits_anything_and_a_used_one_only_what_fits() {
        let mut budget = SendBudget::new(100);
        assert!(budget.admits(usize::MAX) && !budget.has_spare(101));
        budget.charge(60);
        assert!(budget.admits(40) && !budget.admits(41));
        budget.release(60);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn a_source_gets_its_share_of_what_is_free() {
        let mut budget = ReceiveBudget { sources: 1, ..ReceiveBudget::new(8 << 20) };
        assert_eq!(budget.allowance(0), 4 << 20);
        budget.sources = 4;
        assert_eq!(budget.allowance(0), 2 << 20);
        (budget.held, budget.promised) = (4 << 20, 3 << 20);
        assert_eq!((budget.allowance(0), budget.allowance(1 << 19)), (1 << 20, 3 << 19));
        budget.promised = 9 << 20;
        assert_eq!(budget.allowance(0), TRICKLE);
    }
}
