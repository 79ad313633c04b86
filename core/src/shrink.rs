//! Giving a queue's memory back after a burst, but not between two of them.

use std::collections::VecDeque;

/// The most that a queue has held since it was last empty.
#[derive(Default)]
pub(crate) struct Peak(usize);

impl Peak {
    #[inline]
    pub(crate) fn note<T>(&mut self, queue: &VecDeque<T>) {
        self.0 = self.0.max(queue.len());
    }

    /// Halves a queue that has become empty, if it was far too large for what it held.
    #[inline]
    pub(crate) fn fit<T>(&mut self, queue: &mut VecDeque<T>) {
        if queue.is_empty() && queue.capacity() > 4 * std::mem::take(&mut self.0).max(1) {
            queue.shrink_to(queue.capacity() / 2);
        }
    }
}
