//! The client: it owns every part, and delivers the signals between them.

mod consumer;
mod io;
mod producer;
pub(crate) mod registry;
mod table_view;

use std::fmt;
use std::time::{Duration, Instant};

use geminga_proto::TopicName;
use rustc_hash::FxHashMap;

pub use self::consumer::ConsumerRef;
pub use self::producer::ProducerRef;
use self::registry::Registry;
pub use self::table_view::TableViewRef;
use crate::consumer::{Consumer, Kind};
use crate::context::{Cx, Shared};
use crate::net::Question;
use crate::producer::{Producer, ProducerSet};
use crate::query::{Progress, Query};
use crate::signal::{Reply, Signal, Target};
use crate::transaction::{Coordinators, Transaction};
use crate::{
    ClientOptions, Clock, ConsumerId, ConsumerOptions, Error, ErrorKind, Event, Handle, OperationId, Outgoing, Output,
    ProducerId, ProducerOptions, ProducerSetId, ReaderOptions, Request, Status, TopicDomains, TransactionId,
};

/// A whole Pulsar client, without any I/O.
///
/// Commands are plain verbs, `handle_*` takes input, and `poll_*` gives output. After any call, take all
/// [requests](Self::poll_request) and [events](Self::poll_event), then sleep until a socket is ready or the
/// [timeout](Self::poll_timeout) has passed. Calls may come in any order: a wrong one gives an error or does nothing.
pub struct Client {
    shared: Shared,
    parts: Parts,
}

#[derive(Default)]
struct Parts {
    producers: Registry<ProducerId, Producer>,
    consumers: Registry<ConsumerId, Consumer>,
    sets: FxHashMap<ProducerSetId, ProducerSet>,
    queries: FxHashMap<OperationId, Query>,
    coordinators: Coordinators,
    closing: Option<Closing>,
}

#[derive(Default)]
struct Closing {
    operations: Vec<OperationId>,
    /// The closes of the handles, whose outcomes become the client's.
    parts: rustc_hash::FxHashSet<OperationId>,
    error: Option<Error>,
    done: bool,
}

impl Client {
    /// Makes a client. It connects when something needs a connection.
    ///
    /// `seed` fixes all its random choices: jitter, default names and the first partition. Give each client its own.
    pub fn new(clock: &impl Clock, options: impl Into<ClientOptions>, seed: u64) -> Result<Self, Error> {
        let options = options.into();
        options.check()?;
        Ok(Self { shared: Shared::new(clock.now(), options, seed)?, parts: Parts::default() })
    }

    /// Starts opening a producer. [`Event::Opened`] follows.
    pub fn open_producer(
        &mut self,
        clock: &impl Clock,
        options: impl Into<ProducerOptions>,
    ) -> Result<ProducerId, Error> {
        let options = options.into();
        self.start(clock, |cx, parts| parts.open_producer(cx, options))
    }

    /// Starts opening a consumer. [`Event::Opened`] follows, once it is attached to every partition.
    pub fn open_consumer(&mut self, clock: &impl Clock, options: ConsumerOptions) -> Result<ConsumerId, Error> {
        self.open(clock, Kind::Consumer(options))
    }

    /// Starts opening a reader: a consumer that keeps its own position and leaves no subscription behind.
    /// [`Event::Opened`] follows.
    pub fn open_reader(&mut self, clock: &impl Clock, options: impl Into<ReaderOptions>) -> Result<ConsumerId, Error> {
        self.open(clock, Kind::Reader(options.into()))
    }

    /// Starts opening a table view. [`Event::Opened`] follows, once it has read all that its topics had.
    pub fn open_table_view(
        &mut self,
        clock: &impl Clock,
        options: impl Into<ReaderOptions>,
    ) -> Result<ConsumerId, Error> {
        self.open(clock, Kind::TableView(options.into()))
    }

    /// A producer's operations.
    #[inline]
    pub fn producer(&mut self, id: ProducerId) -> Result<ProducerRef<'_>, Error> {
        ProducerRef::new(self, id)
    }

    /// A consumer's or reader's operations.
    #[inline]
    pub fn consumer(&mut self, id: ConsumerId) -> Result<ConsumerRef<'_>, Error> {
        ConsumerRef::new(self, id)
    }

    /// A table view's contents. Its status and its closing are those of [a consumer](Self::consumer).
    pub fn table_view(&mut self, id: ConsumerId) -> Result<TableViewRef<'_>, Error> {
        TableViewRef::new(self, id)
    }

    /// Makes a set of producers that share `options` and take their topic from each call of
    /// [`producer_for`](Self::producer_for). Beyond `capacity`, the idle one that was used longest ago is closed.
    pub fn open_producer_set(&mut self, options: ProducerOptions, capacity: usize) -> Result<ProducerSetId, Error> {
        self.parts.check_open()?;
        options.check()?;
        let id = ProducerSetId(self.shared.serial());
        self.parts.sets.insert(id, ProducerSet::new(options, capacity.max(1)));
        Ok(id)
    }

    /// The set's producer for `topic`. If it has none that works, it starts opening one, and [`Event::Opened`] follows.
    pub fn producer_for(
        &mut self,
        clock: &impl Clock,
        set: ProducerSetId,
        topic: &TopicName,
    ) -> Result<ProducerId, Error> {
        self.start(clock, |cx, parts| {
            let own = parts.sets.get_mut(&set).ok_or_else(|| Error::closed("set of producers"))?;
            if let Some(id) =
                own.get(topic).filter(|id| parts.producers.get(id).is_some_and(|producer| producer.is_usable()))
            {
                return Ok(id);
            }
            let options = own.template.clone().topic(topic.as_str());
            let id = parts.open_producer(cx, options)?;
            let Parts { sets, producers, .. } = parts;
            let own = sets.get_mut(&set).ok_or_else(|| Error::closed("set of producers"))?;
            let replaced = own.insert(topic.clone(), id);
            let evicted =
                std::iter::from_fn(|| own.evict(|id| producers.get(&id).is_none_or(|producer| producer.is_idle())));
            evicted.chain(replaced).for_each(|id| cx.signal(Target::Producer(id), Signal::Close));
            Ok(id)
        })
    }

    /// The producers that a set has now.
    pub fn producers_of(&self, set: ProducerSetId) -> Vec<ProducerId> {
        self.parts.sets.get(&set).map(ProducerSet::producers).unwrap_or_default()
    }

    /// Ends a set, and closes its producers. Each of the operations is one [close](ProducerRef::close).
    pub fn close_producer_set(&mut self, clock: &impl Clock, set: ProducerSetId) -> Vec<OperationId> {
        let producers = self.producers_of(set);
        self.parts.sets.remove(&set);
        producers.into_iter().filter_map(|id| Some(self.producer(id).ok()?.close(clock))).collect()
    }

    /// Asks for a topic's partition count, as [`Output::Partitions`]. With `create`, the broker may create a topic
    /// that is missing, as it would for a producer; without, that is `TopicNotFound`.
    pub fn partitions(&mut self, clock: &impl Clock, topic: &str, create: bool) -> Result<OperationId, Error> {
        self.query(clock, Question::Partitions { topic: TopicName::parse(topic)?, create })
    }

    /// Lists the topics of `tenant/namespace`, as [`Output::Topics`].
    pub fn topics(&mut self, clock: &impl Clock, namespace: &str, domains: TopicDomains) -> Result<OperationId, Error> {
        if !TopicName::parse(&format!("{namespace}/topic")).is_ok_and(|topic| topic.namespace() == namespace) {
            return Err(Error::settings(format_args!("{namespace:?} is not of the form tenant/namespace")));
        }
        let (persistent, non_persistent) =
            (domains != TopicDomains::NonPersistent, domains != TopicDomains::Persistent);
        self.query(clock, Question::Topics { namespace: namespace.to_owned(), persistent, non_persistent })
    }

    /// Fetches a topic's schema of that version, or its latest, as [`Output::Schema`].
    pub fn schema(&mut self, clock: &impl Clock, topic: &str, version: Option<&[u8]>) -> Result<OperationId, Error> {
        let version = version.filter(|version| !version.is_empty()).map(bytes::Bytes::copy_from_slice);
        self.query(clock, Question::Schema { topic: TopicName::parse(topic)?.base(), version })
    }

    /// Starts a transaction, which its coordinator aborts unless it is committed within `timeout`.
    /// [`Event::Opened`] follows. Every transaction that opens must be committed or aborted.
    pub fn begin(&mut self, clock: &impl Clock, timeout: Duration) -> Result<TransactionId, Error> {
        self.start(clock, |cx, parts| {
            crate::options::require(cx.options.transactions, "transactions must be turned on in the client's options")?;
            crate::options::require(!timeout.is_zero(), "a transaction's timeout must be more than zero")?;
            let id = TransactionId(cx.serial());
            let transaction = Transaction::begin(cx, &mut parts.coordinators, id, timeout);
            cx.transactions.insert(id, transaction);
            Ok(id)
        })
    }

    /// Waits for the transaction's sends and acks, and commits it. If one of them failed, it is aborted instead.
    ///
    /// Of the errors, only [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) leaves it open whether it was committed.
    pub fn commit(&mut self, clock: &impl Clock, id: TransactionId) -> Result<OperationId, Error> {
        self.end_transaction(clock, id, true)
    }

    /// Aborts the transaction: its sends are never delivered, and the messages that it acknowledged come again.
    pub fn abort(&mut self, clock: &impl Clock, id: TransactionId) -> Result<OperationId, Error> {
        self.end_transaction(clock, id, false)
    }

    /// Aborts every open transaction, closes every handle, and then every link. The operation fails if one of the
    /// closes does.
    pub fn close(&mut self, clock: &impl Clock) -> OperationId {
        self.run(clock, |cx, parts| {
            let operation = cx.operation();
            match &mut parts.closing {
                Some(closing) if closing.done => cx.done(operation, Ok(Output::Nothing)),
                Some(closing) => closing.operations.push(operation),
                None => parts.start_closing(cx, operation),
            }
            operation
        })
    }

    /// Ends everything at once, for an event loop that cannot go on. Every pending send and operation fails with
    /// `error`, and each send's [fate](crate::Fate) is still true.
    pub fn abandon(&mut self, clock: &impl Clock, error: &Error) {
        self.run(clock, |cx, parts| {
            parts.closing.get_or_insert_default().error.get_or_insert_with(|| error.clone());
            parts.fail_queries(cx, error);
            for id in sorted(parts.producers.keys()) {
                parts.with_producer(id, |producer| producer.fail(cx, error.clone()));
            }
            for id in sorted(parts.consumers.keys()) {
                parts.with_consumer(cx, id, |cx, consumer| consumer.abandon(cx, error.clone()));
            }
            each_transaction(cx, |cx, own| own.orphan(cx, error.clone()));
            parts.deliver_all(cx);
            parts.finish_closing(cx);
        });
    }

    /// Whether a [close](Self::close) is over. The event loop can end once it has taken the last requests and events.
    pub fn is_closed(&self) -> bool {
        self.parts.closing.as_ref().is_some_and(|closing| closing.done)
    }

    /// What state a producer or consumer is in.
    pub fn status(&self, handle: Handle) -> Status {
        match handle {
            Handle::Producer(id) => self.parts.producers.get(&id).map(|producer| producer.status()),
            Handle::Consumer(id) => self.parts.consumers.get(&id).map(|consumer| consumer.status()),
            Handle::Transaction(id) => self.shared.transactions.get(&id).map(Transaction::status),
        }
        .unwrap_or(Status::CLOSED)
    }

    /// What the client holds.
    pub fn usage(&self) -> Usage {
        let Self { shared, parts } = self;
        Usage {
            send_bytes: shared.send_budget.used(),
            receive_bytes: shared.receive_budget.held,
            links: shared.net.link_count(),
            handles: parts.producers.len() + parts.consumers.len() + shared.transactions.len(),
            waiting: shared.net.open_calls() + shared.timers.len().saturating_sub(shared.net.link_count()),
        }
    }

    /// The next thing that the event loop must do.
    #[inline]
    pub fn poll_request(&mut self) -> Option<Request> {
        self.shared.requests.pop_front()
    }

    /// The next thing that has happened.
    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        let event = self.shared.events.pop_front()?;
        if let Event::State(handle) = &event {
            self.shared.changed.remove(handle);
        }
        Some(event)
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). While requests or events wait, that time has passed.
    pub fn poll_timeout(&self) -> Option<Instant> {
        if self.has_output() { self.shared.latest.to_instant(self.shared.origin) } else { self.next_deadline() }
    }

    /// Does all that is due. Calling it early does no harm.
    pub fn handle_timeout(&mut self, clock: &impl Clock) {
        self.run(clock, |cx, parts| {
            let now = cx.now();
            let round = cx.timers.round(now);
            while let Some((alarm, target)) = cx.timers.pop_due(round) {
                parts.deliver(cx, target, Signal::Alarm(alarm));
                parts.settle(cx);
            }
        });
    }

    /// Whether a request or an event waits.
    #[doc(hidden)]
    #[inline]
    pub fn has_output(&self) -> bool {
        !self.shared.requests.is_empty() || !self.shared.events.is_empty()
    }

    /// The earliest timer, whatever else waits.
    #[doc(hidden)]
    pub fn next_deadline(&self) -> Option<Instant> {
        self.shared.timers.next()?.to_instant(self.shared.origin)
    }

    /// Tells of a send that failed before it reached a producer, so that its transaction cannot commit.
    #[doc(hidden)]
    pub fn send_failed(&mut self, clock: &impl Clock, message: &Outgoing<'_>, error: &Error) {
        self.run(clock, |cx, _| cx.send_failed(message, error));
    }

    /// Changes whenever the earliest timer may have moved earlier, so that a driver need not ask after every call.
    #[doc(hidden)]
    #[inline]
    pub fn timer_generation(&self) -> u64 {
        self.shared.timers.generation()
    }

    /// Makes one call, and then delivers all that it set off.
    #[inline]
    fn run<T>(&mut self, clock: &dyn Clock, call: impl FnOnce(&mut Cx<'_>, &mut Parts) -> T) -> T {
        let mut cx = Cx::new(&mut self.shared, clock);
        let result = call(&mut cx, &mut self.parts);
        self.parts.settle(&mut cx);
        result
    }

    /// As [`run`](Self::run), for a call that a closing client refuses.
    fn start<T>(
        &mut self,
        clock: &dyn Clock,
        call: impl FnOnce(&mut Cx<'_>, &mut Parts) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.parts.check_open()?;
        self.run(clock, call)
    }

    fn open(&mut self, clock: &dyn Clock, kind: Kind) -> Result<ConsumerId, Error> {
        self.start(clock, |cx, parts| {
            let id = ConsumerId(cx.serial());
            parts.consumers.insert(id, Box::new(Consumer::open(cx, id, kind)?));
            Ok(id)
        })
    }

    fn query(&mut self, clock: &dyn Clock, question: Question) -> Result<OperationId, Error> {
        self.start(clock, |cx, parts| {
            let (operation, deadline) = (cx.operation(), cx.operation_deadline());
            parts.queries.insert(operation, Query::start(cx, Target::Query(operation), deadline, question));
            Ok(operation)
        })
    }

    fn end_transaction(&mut self, clock: &dyn Clock, id: TransactionId, commit: bool) -> Result<OperationId, Error> {
        self.run(clock, |cx, _| {
            let operation = cx.operation();
            let ended = with_transaction(cx, id, |cx, transaction| transaction.end(cx, commit, Some(operation)));
            ended.unwrap_or_else(|| Err(Error::closed("transaction"))).map(|()| operation)
        })
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("usage", &self.usage()).finish_non_exhaustive()
    }
}

/// What a client holds. All of it is 0 once the client is closed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes charged to the send budget.
    pub send_bytes: usize,
    /// Bytes charged to the receive budget.
    pub receive_bytes: usize,
    /// Connections, open or being made.
    pub links: usize,
    /// Producers, consumers and transactions.
    pub handles: usize,
    /// Attachments, unanswered calls, and timers other than keep-alive.
    pub waiting: usize,
}

impl Parts {
    fn check_open(&self) -> Result<(), Error> {
        self.closing.as_ref().map_or(Ok(()), |_| Err(Error::closed("client")))
    }

    fn open_producer(&mut self, cx: &mut Cx<'_>, options: ProducerOptions) -> Result<ProducerId, Error> {
        let id = ProducerId(cx.serial());
        self.producers.insert(id, Box::new(Producer::open(cx, id, options, None)?));
        Ok(id)
    }

    #[inline]
    fn with_producer<T>(&mut self, id: ProducerId, call: impl FnOnce(&mut Producer) -> T) -> Option<T> {
        let producer = self.producers.get_mut(&id)?;
        let result = call(producer);
        if producer.is_gone() {
            self.producers.remove(&id);
        }
        Some(result)
    }

    #[inline]
    fn with_consumer<T>(
        &mut self,
        cx: &mut Cx<'_>,
        id: ConsumerId,
        call: impl FnOnce(&mut Cx<'_>, &mut Consumer) -> T,
    ) -> Option<T> {
        let consumer = self.consumers.get_mut(&id)?;
        let result = call(cx, consumer);
        consumer.settle(cx);
        if consumer.is_gone() {
            self.consumers.remove(&id);
        }
        Some(result)
    }

    #[inline]
    fn settle(&mut self, cx: &mut Cx<'_>) {
        if !cx.signals.is_empty() || cx.room_made || self.closing.is_some() {
            self.deliver_all(cx);
        }
    }

    fn deliver_all(&mut self, cx: &mut Cx<'_>) {
        loop {
            while let Some((target, signal)) = cx.signals.pop_front() {
                self.deliver(cx, target, signal);
            }
            if std::mem::take(&mut cx.room_made) {
                let mut blocked = std::mem::take(&mut cx.blocked);
                blocked.drain(..).for_each(|id| {
                    self.producers.get_mut(&id).into_iter().for_each(|producer| producer.announce_room(cx))
                });
                cx.blocked = blocked;
            }
            self.continue_closing(cx);
            if cx.signals.is_empty() {
                break;
            }
        }
    }

    fn deliver(&mut self, cx: &mut Cx<'_>, target: Target, signal: Signal) {
        match (target, signal) {
            (Target::Link(id), Signal::Alarm(alarm)) => cx.link_alarm(id, alarm),
            (Target::Link(id), _) => cx.refresh_again(id),
            (Target::Call(id), Signal::Alarm(alarm)) => cx.call_alarm(id, alarm),
            (Target::Cluster, Signal::Alarm(alarm)) => cx.cluster_alarm(alarm),
            (Target::Cluster, _) => self.cluster_changed(cx),
            (Target::Producer(id), Signal::Close) => drop(self.with_producer(id, |producer| producer.close(cx, None))),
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
            (Target::Letters(id), signal) => {
                if let Some(consumer) = self.consumers.get_mut(&id) {
                    consumer.handle_letters(cx, &mut self.producers, signal);
                }
                self.with_consumer(cx, id, |_, _| {});
            }
            (Target::Transaction(id), signal) => {
                with_transaction(cx, id, |cx, own| own.handle(cx, &mut self.coordinators, signal));
            }
            (Target::Coordinators, signal) => {
                if let Err(error) = self.coordinators.handle(cx, signal) {
                    each_transaction(cx, |cx, own| own.orphan(cx, error.clone()));
                }
            }
            (Target::Coordinator(index), signal) => match self.coordinators.handle_one(cx, index, signal) {
                Ok(false) => {}
                Ok(true) => each_transaction(cx, |cx, own| own.handle(cx, &mut self.coordinators, Signal::Wake)),
                Err(error) => each_transaction(cx, |cx, own| own.orphan(cx, error.clone())),
            },
            (Target::Query(operation), signal) => self.query_signalled(cx, operation, signal),
            (Target::Nobody | Target::Call(_), _) => {}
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
        cx.done(operation, output);
    }

    fn fail_queries(&mut self, cx: &mut Cx<'_>, error: &Error) {
        for operation in sorted(self.queries.keys()) {
            self.queries.remove(&operation).into_iter().for_each(|mut query| query.stop(cx));
            cx.done(operation, Err(error.clone()));
        }
    }

    fn cluster_changed(&mut self, cx: &mut Cx<'_>) {
        self.coordinators.stop(cx);
        each_transaction(cx, |cx, own| {
            own.orphan(cx, Error::new(ErrorKind::Connection, "the client has switched to another cluster"))
        });
        sorted(self.producers.keys())
            .into_iter()
            .for_each(|id| cx.signal(Target::Producer(id), Signal::ClusterChanged));
        sorted(self.consumers.keys())
            .into_iter()
            .for_each(|id| cx.signal(Target::Consumer(id), Signal::ClusterChanged));
    }

    fn start_closing(&mut self, cx: &mut Cx<'_>, operation: OperationId) {
        let mut closing = Closing { operations: vec![operation], ..Closing::default() };
        self.sets.clear();
        self.fail_queries(cx, &Error::closed("client"));
        each_transaction(cx, |cx, own| drop(own.end(cx, false, None)));
        for id in sorted(self.producers.keys()) {
            let part = cx.operation();
            closing.parts.extend(
                self.with_producer(id, |producer| (!producer.is_owned()).then(|| producer.close(cx, Some(part))))
                    .flatten()
                    .map(|()| part),
            );
        }
        for id in sorted(self.consumers.keys()) {
            let part = cx.operation();
            closing
                .parts
                .extend(self.with_consumer(cx, id, |cx, consumer| consumer.close(cx, Some(part), None)).map(|()| part));
        }
        self.closing = Some(closing);
    }

    fn continue_closing(&mut self, cx: &mut Cx<'_>) {
        let Some(closing) = self.closing.as_mut().filter(|closing| !closing.done) else { return };
        cx.events.retain(|event| match event {
            Event::Done(done) if closing.parts.remove(&done.operation) => {
                closing.error = closing.error.take().or(done.result.as_ref().err().cloned());
                false
            }
            _ => true,
        });
        if self.producers.is_empty() && self.consumers.is_empty() && cx.transactions.is_empty() {
            self.finish_closing(cx);
        }
    }

    fn finish_closing(&mut self, cx: &mut Cx<'_>) {
        if let Some(closing) = &mut self.closing {
            closing.done = true;
            self.coordinators.stop(cx);
            cx.stop_probing();
            cx.remove_all_links(&Error::closed("client"));
            let result = closing.error.take().map_or(Ok(Output::Nothing), Err);
            closing.operations.drain(..).for_each(|operation| cx.done(operation, result.clone()));
        }
    }
}

/// Producers and consumers reach transactions through the shared state, so one is taken out of it to be driven.
fn with_transaction<T>(
    cx: &mut Cx<'_>,
    id: TransactionId,
    call: impl FnOnce(&mut Cx<'_>, &mut Transaction) -> T,
) -> Option<T> {
    let mut transaction = cx.transactions.remove(&id)?;
    let result = call(cx, &mut transaction);
    if !transaction.is_ended() {
        cx.transactions.insert(id, transaction);
    }
    Some(result)
}

fn each_transaction(cx: &mut Cx<'_>, mut call: impl FnMut(&mut Cx<'_>, &mut Transaction)) {
    for id in sorted(cx.transactions.keys()) {
        with_transaction(cx, id, &mut call);
    }
}

fn sorted<'a, K: Copy + Ord + 'a>(keys: impl Iterator<Item = &'a K>) -> Vec<K> {
    let mut keys: Vec<_> = keys.copied().collect();
    keys.sort_unstable();
    keys
}
