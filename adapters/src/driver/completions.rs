//! Where the outcome of each pending batch will be.

use std::collections::VecDeque;
use std::sync::Arc;

use geminga_core::{BatchId, Settled, Ticket};
use rustc_hash::FxHashMap;

use super::effects::Wakers;
use crate::observe::{Report, SendWatch};
use crate::receipt::{Completion, Receipt};

/// One promise for each batch, which all its receipts share. So a batched send allocates nothing, and a receipt is read
/// without the client's lock.
#[derive(Default)]
pub(crate) struct Completions {
    /// The batch that was last sent into, which the next send most likely joins too.
    latest: Option<(BatchId, Completion)>,
    earlier: FxHashMap<BatchId, Completion>,
    /// Filled ones, oldest first. Receipts are mostly read in order, and then these can be used again.
    spent: VecDeque<Completion>,
    /// The observed sends of pending batches, by the address of the batch's completion.
    watched: FxHashMap<usize, Vec<Watched>>,
}

struct Watched {
    /// The message's place in its batch.
    index: u32,
    watch: SendWatch,
}

impl Completions {
    /// Where the outcome of the ticket's batch will be. It must be asked for under the same lock as the send was made.
    #[inline(always)]
    pub(super) fn of(&mut self, ticket: Ticket) -> Completion {
        match &self.latest {
            Some((batch, completion)) if *batch == ticket.batch() => completion.clone(),
            _ => self.switch_to(ticket),
        }
    }

    /// Has a send's outcome reported when its batch is settled. If that has happened already, this gives the report.
    pub(crate) fn watch(&mut self, receipt: &Receipt, watch: SendWatch) -> Option<Report> {
        // A batch is settled under the same lock, so that cannot fall between this look and the entry below.
        if let Some(outcome) = receipt.peek() {
            return Some(Report::Sent(watch, outcome));
        }
        let watched = Watched { index: receipt.index(), watch };
        self.watched.entry(Arc::as_ptr(receipt.batch()).addr()).or_default().push(watched);
        None
    }

    #[inline]
    pub(super) fn settle(&mut self, settled: Settled, wakers: &mut Wakers, reports: &mut Vec<Report>) {
        let latest = self.latest.take_if(|(batch, _)| *batch == settled.batch()).map(|(_, completion)| completion);
        let Some(completion) = latest.or_else(|| self.earlier.remove(&settled.batch())) else { return };
        if !self.watched.is_empty() {
            self.report(&completion, &settled, reports);
        }
        // A failure holds its messages, which must not outlive their receipts.
        let is_reusable = settled.error().is_none() && self.spent.len() < MAX_SPENT;
        completion.fill_and_gather(settled, wakers);
        if is_reusable {
            self.spent.push_back(completion);
        }
    }

    #[cold]
    fn report(&mut self, completion: &Completion, settled: &Settled, reports: &mut Vec<Report>) {
        for Watched { index, watch } in self.watched.remove(&Arc::as_ptr(completion).addr()).unwrap_or_default() {
            reports.push(Report::Sent(watch, settled.peek(index)));
        }
    }

    fn switch_to(&mut self, ticket: Ticket) -> Completion {
        // The first message of a batch needs no search.
        let known = if ticket.index() == 0 { None } else { self.earlier.remove(&ticket.batch()) };
        debug_assert_eq!(known.is_some(), ticket.index() > 0);
        let completion = known.unwrap_or_else(|| self.empty_promise());
        if let Some((batch, earlier)) = self.latest.replace((ticket.batch(), completion.clone())) {
            self.earlier.insert(batch, earlier);
        }
        completion
    }

    fn empty_promise(&mut self) -> Completion {
        if let Some(mut completion) = self.spent.pop_front()
            && let Some(promise) = Arc::get_mut(&mut completion)
        {
            promise.empty();
            return completion;
        }
        Completion::default()
    }
}

const MAX_SPENT: usize = 1024;

#[cfg(test)]
mod tests {
    use geminga_core::{Outgoing, TopicName};

    use super::*;
    use crate::driver::fixtures::OpenProducer;
    use crate::observe::{ObservedSend, Observers};

    /// The lock in a promise is shuttle's here, which works only under its scheduler.
    fn check(scenario: fn(&mut OpenProducer, &mut Completions)) {
        let mut config = shuttle::Config::new();
        config.stack_size = 1 << 20;
        shuttle::Runner::new(shuttle::scheduler::RoundRobinScheduler::new(1), config)
            .run(move || scenario(&mut OpenProducer::new(), &mut Completions::default()));
    }

    fn settle(completions: &mut Completions, outcomes: Vec<Settled>) -> Vec<Report> {
        let mut reports = Vec::new();
        for settled in outcomes {
            completions.settle(settled, &mut Wakers::new(), &mut reports);
        }
        reports
    }

    #[test]
    fn the_sends_of_a_batch_share_a_completion_even_if_another_batch_comes_between() {
        check(|producer, completions| {
            let tickets = ["a", "b", "a"].map(|key| producer.send(key));
            let [first, between, second] = tickets.map(|ticket| completions.of(ticket));
            assert!(Arc::ptr_eq(&first, &second));
            settle(completions, producer.flush());
            assert_eq!(first.get().unwrap().batch(), tickets[0].batch());
            assert_eq!(between.get().unwrap().batch(), tickets[1].batch());
            assert!(completions.latest.is_none() && completions.earlier.is_empty());
        });
    }

    #[test]
    fn a_completion_is_used_again_only_if_no_receipt_holds_it() {
        check(|producer, completions| {
            let kept = completions.of(producer.send("a"));
            settle(completions, producer.flush());
            let dropped = Arc::as_ptr(&completions.of(producer.send("a")));
            settle(completions, producer.flush());
            assert_ne!(dropped, Arc::as_ptr(&kept));
            assert_eq!(completions.spent.len(), 1);

            let next = completions.of(producer.send("a"));
            assert_eq!(Arc::as_ptr(&next), dropped);
            assert!(next.get().is_none() && kept.get().is_some());
        });
    }

    #[test]
    fn a_failure_is_kept_by_its_receipts_alone() {
        check(|producer, completions| {
            let failed = completions.of(producer.send("a"));
            settle(completions, producer.abandon());
            assert!(failed.get().unwrap().error().is_some());
            assert_eq!(Arc::strong_count(&failed), 1);
        });
    }

    #[test]
    fn a_watched_send_is_reported_when_it_is_settled_or_at_once_if_it_has_been() {
        check(|producer, completions| {
            let observers = Observers::default();
            let topic = TopicName::parse("t").unwrap();
            let watch = || ObservedSend::begin(&observers, &topic, &Outgoing::new("x")).into_watch();
            let ticket = producer.send("a");
            let receipt = Receipt::new(completions.of(ticket), ticket.index());

            assert!(completions.watch(&receipt, watch()).is_none());
            assert!(matches!(settle(completions, producer.flush())[..], [Report::Sent(_, Ok(_))]));
            assert!(matches!(completions.watch(&receipt, watch()), Some(Report::Sent(_, Ok(_)))));
            assert!(completions.watched.is_empty());
        });
    }
}
