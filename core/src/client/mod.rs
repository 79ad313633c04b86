//! The client's calls.

mod consumer;
mod io;
mod parts;
mod producer;
mod producer_set;
mod quiet;
#[cfg(test)]
mod receive_paths;
#[cfg(test)]
mod send_paths;
mod table_view;
mod waiting;

use std::fmt;
use std::time::{Duration, Instant};

use geminga_proto::TopicName;

pub use self::consumer::ConsumerRef;
use self::parts::{Parts, sorted};
pub use self::producer::ProducerRef;
pub use self::table_view::TableViewRef;
use crate::consumer::{Consumer, Kind};
use crate::context::{Cx, Shared};
use crate::entry::Outgoing;
use crate::error::Error;
use crate::event::{Event, Status};
use crate::ids::{ConsumerId, Handle, OperationId, ProducerId, TransactionId};
use crate::net::Lookup;
use crate::options::{ClientOptions, ConsumerOptions, ProducerOptions, ReaderOptions, TopicDomains};
use crate::query::Query;
use crate::request::Request;
use crate::signal::Signal;
use crate::target::Target;
use crate::time::Clock;
use crate::transaction::Action;

/// A whole Pulsar client, without any I/O.
///
/// Commands are plain verbs, `handle_*` takes input, and `poll_*` gives output. After any call, take all
/// [requests](Self::poll_request) and [events](Self::poll_event), then sleep until a socket is ready or the
/// [timeout](Self::poll_timeout) has passed. Calls may come in any order: a wrong one gives an error or does nothing.
pub struct Client {
    shared: Shared,
    parts: Parts,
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

    /// Asks for a topic's partition count, as [`Output::Partitions`](crate::Output::Partitions). With `create`, the broker may create a topic
    /// that is missing, as it would for a producer; without, that is `TopicNotFound`.
    pub fn partitions(&mut self, clock: &impl Clock, topic: &str, create: bool) -> Result<OperationId, Error> {
        self.query(clock, Lookup::Partitions { topic: TopicName::parse(topic)?, create })
    }

    /// Lists the topics of `tenant/namespace`, as [`Output::Topics`](crate::Output::Topics).
    pub fn topics(&mut self, clock: &impl Clock, namespace: &str, domains: TopicDomains) -> Result<OperationId, Error> {
        if !TopicName::parse(&format!("{namespace}/topic")).is_ok_and(|topic| topic.namespace() == namespace) {
            return Err(Error::settings(format_args!("{namespace:?} is not of the form tenant/namespace")));
        }
        let (persistent, non_persistent) =
            (domains != TopicDomains::NonPersistent, domains != TopicDomains::Persistent);
        self.query(clock, Lookup::Topics { namespace: namespace.to_owned(), persistent, non_persistent })
    }

    /// Fetches a topic's schema of that version, or its latest, as [`Output::Schema`](crate::Output::Schema).
    pub fn schema(&mut self, clock: &impl Clock, topic: &str, version: Option<&[u8]>) -> Result<OperationId, Error> {
        let version = version.filter(|version| !version.is_empty()).map(bytes::Bytes::copy_from_slice);
        self.query(clock, Lookup::Schema { topic: TopicName::parse(topic)?.base(), version })
    }

    /// Starts a transaction, which its coordinator aborts unless it is committed within `timeout`.
    /// [`Event::Opened`] follows. Every transaction that opens must be committed or aborted.
    pub fn begin(&mut self, clock: &impl Clock, timeout: Duration) -> Result<TransactionId, Error> {
        self.start(clock, |cx, parts| {
            crate::options::require(cx.options.transactions, "transactions must be turned on in the client's options")?;
            crate::options::require(!timeout.is_zero(), "a transaction's timeout must be more than zero")?;
            Ok(parts.transactions.begin(cx, timeout))
        })
    }

    /// Waits for the transaction's sends and acks, and commits it. If one of them failed, it is aborted instead.
    ///
    /// Of the errors, only [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) leaves it open whether it was committed.
    pub fn commit(&mut self, clock: &impl Clock, id: TransactionId) -> Result<OperationId, Error> {
        self.end_transaction(clock, id, Action::Commit)
    }

    /// Aborts the transaction: its sends are never delivered, and the messages that it acknowledged come again.
    pub fn abort(&mut self, clock: &impl Clock, id: TransactionId) -> Result<OperationId, Error> {
        self.end_transaction(clock, id, Action::Abort)
    }

    /// Aborts every open transaction, closes every handle, and then every link. The operation fails if one of the
    /// closes does, or if a send of a producer that is already gone has failed and nothing has shown that.
    pub fn close(&mut self, clock: &impl Clock) -> OperationId {
        self.run(clock, |cx, parts| {
            let operation = cx.io.operation();
            match &mut parts.closing {
                Some(closing) if closing.done => {
                    let unseen = cx.sending.losses.unseen();
                    cx.io.done_reporting(operation, unseen);
                }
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
                parts.with_producer(id, |producer| {
                    producer.fail(cx, error.clone());
                    if !producer.is_owned() {
                        cx.sending.losses.absorb(producer.take_losses());
                    }
                });
            }
            for id in sorted(parts.consumers.keys()) {
                parts.with_consumer(cx, id, |cx, consumer| consumer.abandon(cx, error.clone()));
            }
            parts.transactions.orphan_all(cx, error);
            parts.deliver_all(cx);
            parts.finish_closing(cx);
        });
    }

    /// Whether a [close](Self::close) is over. The event loop can end once it has taken the last requests and events.
    pub fn is_closed(&self) -> bool {
        self.parts.closing.as_ref().is_some_and(|closing| closing.done)
    }

    /// Tells of a send that `producer` did not accept, and whose error the application will never get, as when the
    /// call that collected it was cancelled. The next flush or close reports it.
    pub fn record_failed_send(&mut self, producer: ProducerId, error: &Error) {
        match self.parts.producers.get_mut(&producer) {
            Some(producer) => producer.record_failed_send(error),
            None => {
                self.shared.sending.losses.record(1, error);
            }
        }
    }

    /// What state a producer or consumer is in.
    pub fn status(&self, handle: Handle) -> Status {
        match handle {
            Handle::Producer(id) => self.parts.producers.get(&id).map(|producer| producer.status()),
            Handle::Consumer(id) => self.parts.consumers.get(&id).map(|consumer| consumer.status()),
            Handle::Transaction(id) => self.parts.transactions.status(&self.shared.transactions, id),
        }
        .unwrap_or(Status::CLOSED)
    }

    /// What the client holds.
    pub fn usage(&self) -> Usage {
        let Self { shared, parts } = self;
        Usage {
            send_bytes: shared.memory.send.used(),
            receive_bytes: shared.memory.receive.used(),
            links: shared.net.link_count(),
            handles: parts.producers.len() + parts.consumers.len() + shared.transactions.len(),
            waiting: shared.net.open_calls() + shared.outbox.timers().len().saturating_sub(shared.net.link_count()),
        }
    }

    /// The next thing that the event loop must do.
    #[inline]
    pub fn poll_request(&mut self) -> Option<Request> {
        self.shared.outbox.poll_request()
    }

    /// The next thing that has happened.
    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        self.shared.outbox.poll_event()
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). While requests or events wait, that time has passed.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.shared.outbox.poll_timeout()
    }

    /// Does all that is due. Calling it early does no harm.
    pub fn handle_timeout(&mut self, clock: &impl Clock) {
        self.run(clock, |cx, parts| {
            let now = cx.io.now();
            let round = cx.io.timers().round(now);
            while let Some((alarm, target)) = cx.io.timers().pop_due(round) {
                parts.deliver(cx, target, Signal::Alarm(alarm));
                parts.settle(cx);
            }
        });
    }

    /// Whether a [request](Self::poll_request) or an [event](Self::poll_event) waits. Most sends, receives and acks set
    /// nothing off, and this finds that out in a few instructions.
    #[inline(always)]
    pub fn has_output(&self) -> bool {
        self.shared.outbox.has_output()
    }

    /// Tells of a message that the application meant to send, and that failed before it was offered to a producer, as when
    /// it could not be encoded. If it belongs to a transaction, that is aborted rather than committed without it.
    pub fn handle_unsent(&mut self, clock: &impl Clock, message: &Outgoing<'_>, error: &Error) {
        self.run(clock, |cx, _| cx.send_failed(message, error));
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
            let id = ConsumerId(cx.io.serial());
            parts.consumers.insert(id, Box::new(Consumer::open(cx, id, kind)?));
            Ok(id)
        })
    }

    fn query(&mut self, clock: &dyn Clock, question: Lookup) -> Result<OperationId, Error> {
        self.start(clock, |cx, parts| {
            let (operation, deadline) = (cx.io.operation(), cx.operation_deadline());
            parts.queries.insert(operation, Query::start(cx, Target::Query(operation), deadline, question));
            Ok(operation)
        })
    }

    fn end_transaction(&mut self, clock: &dyn Clock, id: TransactionId, action: Action) -> Result<OperationId, Error> {
        self.run(clock, |cx, parts| {
            let operation = cx.io.operation();
            parts.transactions.end(cx, id, action, operation)?;
            Ok(operation)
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
