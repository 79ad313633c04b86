//! What has come of a producer's sends, and who must still be told.

use std::mem;
use std::sync::Arc;

use crate::error::Error;
use crate::ids::OperationId;
use crate::losses::{Loss, LossList, Report};

/// Counts the sends that have no outcome yet, and sees that every failure reaches the flushes and the close that must
/// report it, on whichever partition it happens.
#[derive(Default)]
pub(super) struct Outcomes {
    /// Messages that are accepted and not settled.
    pending: usize,
    losses: LossList,
    flushes: Vec<Flush>,
    /// What has failed since the producer began to close, if it has.
    since_closing: Option<Report>,
}

struct Flush {
    operation: OperationId,
    /// Partitions that still have sends from before the flush, and one more until all have been asked.
    parts: usize,
    report: Report,
}

impl Outcomes {
    #[inline(always)]
    pub(super) fn pending(&self) -> usize {
        self.pending
    }

    #[inline(always)]
    pub(super) fn on_accepted(&mut self) {
        self.pending += 1;
    }

    #[inline(always)]
    pub(super) fn on_sent(&mut self, count: u32) {
        self.pending -= count as usize;
    }

    /// `count` accepted messages have failed together. Gives the loss that is recorded for them.
    pub(super) fn on_failed(&mut self, count: u32, error: &Error) -> Arc<Loss> {
        self.pending -= count as usize;
        self.record(count, error)
    }

    /// A message was not accepted, and its caller is gone before it could be given the error.
    pub(super) fn on_untold_refusal(&mut self, error: &Error) {
        self.record(1, error);
    }

    /// The flush reports all failures that no earlier one has, and all that come while it waits. The caller
    /// [adds a part](Self::add_flush_part) for each partition that has sends pending, and then
    /// [ends](Self::end_flush_part) one part of its own.
    pub(super) fn start_flush(&mut self, operation: OperationId) {
        debug_assert!(self.flushes.iter().all(|flush| flush.operation != operation && flush.parts > 0));
        self.flushes.push(Flush { operation, parts: 1, report: self.losses.unreported() });
    }

    pub(super) fn add_flush_part(&mut self, operation: OperationId) {
        if let Some(flush) = self.flushes.iter_mut().rfind(|flush| flush.operation == operation) {
            flush.parts += 1;
        }
    }

    /// Gives the flush's report if this was its last part.
    pub(super) fn end_flush_part(&mut self, operation: OperationId) -> Option<Report> {
        let index = self.flushes.iter().position(|flush| flush.operation == operation)?;
        self.flushes[index].parts -= 1;
        if self.flushes[index].parts > 0 {
            return None;
        }
        Some(self.flushes.remove(index).report)
    }

    pub(super) fn start_closing(&mut self) {
        self.since_closing = Some(Report::default());
    }

    /// What the close reports: each send that failed while it waited, and each earlier failure that the application has
    /// not been given in any way.
    pub(super) fn finish_closing(&mut self) -> Report {
        debug_assert_eq!(self.pending, 0);
        let mut report = self.losses.unseen();
        report.merge(self.since_closing.take().unwrap_or_default());
        report
    }

    /// Hands the failed sends over to whoever reports them from now on.
    pub(super) fn take_losses(&mut self) -> LossList {
        mem::take(&mut self.losses)
    }

    fn record(&mut self, count: u32, error: &Error) -> Arc<Loss> {
        let loss = self.losses.record(count, error);
        // Every flush that waits reports the loss, even if another one ends first.
        for flush in &mut self.flushes {
            flush.report.add(&loss);
        }
        if let Some(report) = &mut self.since_closing {
            report.add(&loss);
        }
        loss
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::losses::ReadMarks;

    fn fail_one(outcomes: &mut Outcomes) -> ReadMarks {
        outcomes.on_accepted();
        ReadMarks::new(outcomes.on_failed(1, &Error::call("lost")))
    }

    fn text(report: &Report) -> String {
        report.error().unwrap().text().to_owned()
    }

    #[test]
    fn a_flush_ends_with_its_last_part_and_each_waiting_one_hears_of_a_loss() {
        let mut outcomes = Outcomes::default();
        let [first, second] = [1, 2].map(OperationId);
        outcomes.start_flush(first);
        outcomes.start_flush(second);
        outcomes.add_flush_part(first);
        fail_one(&mut outcomes);
        assert!(outcomes.end_flush_part(first).is_none());
        for operation in [second, first] {
            let report = outcomes.end_flush_part(operation).unwrap();
            assert_eq!(text(&report), "1 send failed");
            report.mark_given();
        }
    }

    #[test]
    fn a_close_leaves_out_only_the_earlier_failures_that_were_read() {
        let mut outcomes = Outcomes::default();
        fail_one(&mut outcomes).mark(0);
        outcomes.on_untold_refusal(&Error::call("refused"));
        outcomes.start_closing();
        fail_one(&mut outcomes).mark(0);
        assert_eq!(outcomes.pending(), 0);
        assert_eq!(text(&outcomes.finish_closing()), "2 sends failed");
    }
}
