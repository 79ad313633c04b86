//! The limit on the memory of sends.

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
}
