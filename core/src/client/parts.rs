//! Everything that a client owns, and the delivery of signals to it.

use rustc_hash::FxHashMap;

use super::waiting::Waiting;
use crate::consumer::Consumer;
use crate::context::Cx;
use crate::error::{Error, ErrorKind};
use crate::event::{Done, Event, Output};
use crate::ids::{ConsumerId, OperationId, ProducerId, ProducerSetId};
use crate::options::ProducerOptions;
use crate::producer::{Producer, ProducerSet};
use crate::query::{Progress, Query};
use crate::registry::Registry;
use crate::signal::{Reply, Signal};
use crate::target::Target;
use crate::transaction::TransactionClient;

#[derive(Default)]
pub(super) struct Parts {
    pub(super) producers: Registry<ProducerId, Producer>,
    pub(super) consumers: Registry<ConsumerId, Consumer>,
    pub(super) sets: FxHashMap<ProducerSetId, ProducerSet>,
    pub(super) queries: FxHashMap<OperationId, Query>,
    pub(super) waiting: Waiting,
    pub(super) transactions: TransactionClient,
    pub(super) closing: Option<Closing>,
}

#[derive(Default)]
pub(super) struct Closing {
    pub(super) operations: Vec<OperationId>,
    /// The closes of the handles, whose outcomes become the client's.
    parts: rustc_hash::FxHashSet<OperationId>,
    /// The outcomes of those that have ended.
    ended: Vec<Done>,
    /// Why the client was abandoned, if it was.
    pub(super) error: Option<Error>,
    pub(super) done: bool,
}

impl Parts {
    pub(super) fn check_open(&self) -> Result<(), Error> {
        self.closing.as_ref().map_or(Ok(()), |_| Err(Error::closed("client")))
    }

    pub(super) fn open_producer(&mut self, cx: &mut Cx<'_>, options: ProducerOptions) -> Result<ProducerId, Error> {
        let id = ProducerId(cx.io.serial());
        self.producers.insert(id, Box::new(Producer::open(cx, id, options, None)?));
        Ok(id)
    }

    #[inline]
    pub(super) fn with_producer<T>(&mut self, id: ProducerId, call: impl FnOnce(&mut Producer) -> T) -> Option<T> {
        let producer = self.producers.get_mut(&id)?;
        let result = call(producer);
        if producer.is_gone() {
            self.producers.remove(&id);
        }
        Some(result)
    }

    #[inline]
    pub(super) fn with_consumer<T>(
        &mut self,
        cx: &mut Cx<'_>,
        id: ConsumerId,
        call: impl FnOnce(&mut Cx<'_>, &mut Consumer) -> T,
    ) -> Option<T> {
        let consumer = self.consumers.get_mut(&id)?;
        let result = call(cx, consumer);
        consumer.finish_call(cx);
        if consumer.is_gone() {
            self.consumers.remove(&id);
        }
        Some(result)
    }

    #[inline]
    pub(super) fn settle(&mut self, cx: &mut Cx<'_>) {
        if cx.io.has_signals() || cx.sending.room.is_made() || self.closing.is_some() {
            self.deliver_all(cx);
        }
    }

    pub(super) fn deliver_all(&mut self, cx: &mut Cx<'_>) {
        loop {
            while let Some((target, signal)) = cx.io.next_signal() {
                self.deliver(cx, target, signal);
            }
            self.waiting.announce_room(cx, &self.producers);
            self.continue_closing(cx);
            if !cx.io.has_signals() {
                break;
            }
        }
    }

    pub(super) fn deliver(&mut self, cx: &mut Cx<'_>, target: Target, signal: Signal) {
        match (target, signal) {
            (Target::Link(id), Signal::Alarm(alarm)) => {
                // Keep-alive is rare enough to let go of a burst's buffers.
                cx.memory.spares.clear();
                cx.link_alarm(id, alarm);
            }
            (Target::Link(id), _) => cx.refresh_again(id),
            (Target::Call(id), Signal::Alarm(alarm)) => cx.call_alarm(id, alarm),
            (Target::Cluster, Signal::Alarm(alarm)) => cx.cluster_alarm(alarm),
            (Target::Cluster, _) => self.cluster_changed(cx),
            (Target::Line, Signal::Alarm(alarm)) => self.waiting.on_alarm(cx, &self.producers, alarm),
            (Target::Producer(id), Signal::Close) => drop(self.with_producer(id, |producer| producer.dismiss(cx))),
            (Target::Producer(id), signal) => drop(self.with_producer(id, |producer| producer.handle(cx, signal))),
            (Target::Partition(id, slot), signal) => {
                self.with_producer(id, |producer| producer.handle_partition(cx, slot, signal));
            }
            (Target::Consumer(id), signal) => {
                self.with_consumer(cx, id, |cx, consumer| consumer.handle(cx, signal));
            }
            (Target::Source(id, source), signal) => {
                self.with_consumer(cx, id, |cx, consumer| consumer.handle_source(cx, source, signal));
            }
            (Target::DeadLetters(id), signal) => {
                if let Some(consumer) = self.consumers.get_mut(&id) {
                    consumer.handle_dead_letters(cx, &mut self.producers, signal);
                }
                self.with_consumer(cx, id, |_, _| {});
            }
            (Target::Transaction(id), signal) => self.transactions.handle(cx, id, signal),
            (Target::Coordinators, signal) => self.transactions.handle_discovery(cx, signal),
            (Target::Coordinator(index), signal) => self.transactions.handle_coordinator(cx, index, signal),
            (Target::Query(operation), signal) => self.query_signalled(cx, operation, signal),
            (Target::Nobody | Target::Call(_) | Target::Line, _) => {}
        }
    }

    fn query_signalled(&mut self, cx: &mut Cx<'_>, operation: OperationId, signal: Signal) {
        let Some(Progress::Ended(answer)) = self.queries.get_mut(&operation).map(|query| query.handle(cx, signal))
        else {
            return;
        };
        self.queries.remove(&operation);
        let output = answer.map(|reply| match reply {
            Reply::Partitions(count) => Output::Partitions(count),
            Reply::Topics(topics, _) => Output::Topics(topics),
            Reply::Schema(schema) => Output::Schema(schema),
            _ => Output::Nothing,
        });
        cx.io.done(operation, output);
    }

    pub(super) fn fail_queries(&mut self, cx: &mut Cx<'_>, error: &Error) {
        for operation in sorted(self.queries.keys()) {
            self.queries.remove(&operation).into_iter().for_each(|mut query| query.stop(cx));
            cx.io.done(operation, Err(error.clone()));
        }
    }

    fn cluster_changed(&mut self, cx: &mut Cx<'_>) {
        self.transactions.leave_coordinators(cx);
        let error = Error::new(ErrorKind::Connection, "the client has switched to another cluster");
        self.transactions.orphan_all(cx, &error);
        sorted(self.producers.keys())
            .into_iter()
            .for_each(|id| cx.io.signal(Target::Producer(id), Signal::ClusterChanged));
        sorted(self.consumers.keys())
            .into_iter()
            .for_each(|id| cx.io.signal(Target::Consumer(id), Signal::ClusterChanged));
    }

    pub(super) fn start_closing(&mut self, cx: &mut Cx<'_>, operation: OperationId) {
        let mut closing = Closing { operations: vec![operation], ..Closing::default() };
        for id in sorted(self.sets.keys()) {
            if let Some(set) = self.sets.remove(&id) {
                cx.sending.losses.absorb(set.into_losses());
            }
        }
        self.fail_queries(cx, &Error::closed("client"));
        self.transactions.abort_all(cx);
        for id in sorted(self.producers.keys()) {
            let part = cx.io.operation();
            closing.parts.extend(
                self.with_producer(id, |producer| (!producer.is_owned()).then(|| producer.close(cx, Some(part))))
                    .flatten()
                    .map(|()| part),
            );
        }
        for id in sorted(self.consumers.keys()) {
            let part = cx.io.operation();
            closing
                .parts
                .extend(self.with_consumer(cx, id, |cx, consumer| consumer.close(cx, Some(part), None)).map(|()| part));
        }
        self.closing = Some(closing);
    }

    fn continue_closing(&mut self, cx: &mut Cx<'_>) {
        let Some(closing) = self.closing.as_mut().filter(|closing| !closing.done) else { return };
        cx.io.retain_events(|event| match event {
            Event::Done(done) if closing.parts.remove(&done.operation()) => {
                closing.ended.push(done.clone());
                false
            }
            _ => true,
        });
        if self.producers.is_empty() && self.consumers.is_empty() && cx.transactions.is_empty() {
            self.finish_closing(cx);
        }
    }

    pub(super) fn finish_closing(&mut self, cx: &mut Cx<'_>) {
        if let Some(closing) = &mut self.closing {
            closing.done = true;
            self.transactions.leave_coordinators(cx);
            cx.stop_probing();
            cx.memory.spares.clear();
            cx.remove_all_links(&Error::closed("client"));
            let result = closing.error.take().map_or(Ok(Output::Nothing), Err);
            let ended = std::mem::take(&mut closing.ended).into_iter().reduce(Done::and);
            for operation in closing.operations.drain(..) {
                let own = Done::new(operation, result.clone());
                let all = ended.iter().cloned().fold(own, Done::and).reporting(cx.sending.losses.unseen());
                cx.io.event(Event::Done(all));
            }
        }
    }
}

pub(super) fn sorted<'a, K: Copy + Ord + 'a>(keys: impl Iterator<Item = &'a K>) -> Vec<K> {
    let mut keys: Vec<_> = keys.copied().collect();
    keys.sort_unstable();
    keys
}
