//! The handle to a running broker, with the controls that tests use.

use std::io;
use std::net::SocketAddr;
use std::thread::JoinHandle;
use std::time::Duration;

use geminga_proto::ErrorCode;
use geminga_proto::internal::direct::Position;

use crate::engine::Engine;
use crate::server::{Control, Server};
use crate::{Builder, CommandKind, ConnectionStats, Error, FunctionStats, StoredMessage, TopicStats, Totals};

/// A running broker. Dropping it stores what is pending, closes its connections and ends its thread.
///
/// Every method waits for the broker's own thread, which takes microseconds and never depends on the caller's
/// runtime, so they can be called from async code too. A topic is named in full or in short, and the name of a
/// partitioned topic stands for all its partitions.
#[derive(Debug)]
pub struct Broker {
    pub(crate) url: String,
    pub(crate) address: Option<SocketAddr>,
    pub(crate) tls_url: Option<String>,
    pub(crate) http_url: Option<String>,
    pub(crate) metrics_url: Option<String>,
    #[cfg(feature = "http")]
    pub(crate) http: Option<crate::http::Http>,
    pub(crate) control: Control,
    pub(crate) thread: Option<JoinHandle<()>>,
}

impl Broker {
    /// Starts a broker on a free loopback port, with its data in memory.
    pub fn start() -> io::Result<Self> {
        Self::builder().start()
    }

    /// Settings for a broker that is not the default one.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The service URL to give to clients, such as `pulsar://127.0.0.1:40123`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The `pulsar+ssl://` URL, if the broker listens for TLS.
    pub fn tls_url(&self) -> Option<&str> {
        self.tls_url.as_deref()
    }

    /// The `http://` URL of lookups and admin routes, if they are served. They go on during a [`stop`](Self::stop).
    pub fn http_url(&self) -> Option<&str> {
        self.http_url.as_deref()
    }

    /// The `http://` URL of the metrics port, without the page's path, if metrics are served.
    pub fn metrics_url(&self) -> Option<&str> {
        self.metrics_url.as_deref()
    }

    /// The address of the plain listener.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// False once the broker's thread has ended, which only a fault in it causes.
    pub fn is_running(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// Drops every connection and starts again from the store, on the same port. It ends a [`stop`](Self::stop) too.
    ///
    /// It loses what an [`unload`](Self::unload) loses.
    pub fn restart(&self) -> Result<(), Error> {
        self.control.call(Server::restart)??;
        self.resume()
    }

    /// Drops every connection, and refuses new ones until [`resume`](Self::resume). The port and the data are kept.
    pub fn stop(&self) -> Result<(), Error> {
        self.control.call(|server| {
            server.refuse_connections();
            server.restart()
        })?
    }

    /// Takes connections again after a [`stop`](Self::stop).
    pub fn resume(&self) -> Result<(), Error> {
        self.control.call(Server::listen)?.map_err(|error| Error::Listen(error.to_string()))
    }

    /// Closes every socket without a word. New connections are taken at once.
    pub fn cut_connections(&self) {
        self.run(Server::cut_connections);
    }

    /// While stalled, the broker neither reads nor writes, on old connections or new ones.
    pub fn stall(&self, stalled: bool) {
        self.run(move |server| server.stall(stalled));
    }

    /// Makes the broker slow: after it has read from its clients, it waits for `delay` before it reads again.
    pub fn slow_down(&self, delay: Duration) {
        self.run(move |server| server.delay = delay);
    }

    /// Makes the next command of a kind fail with `code`. Calls queue up, and each fails one command.
    pub fn fail_next(&self, kind: CommandKind, code: ErrorCode) {
        self.run(move |server| server.engine.fail_next(kind, code));
    }

    /// Forgets the failures from [`fail_next`](Self::fail_next) that have not happened yet.
    pub fn clear_failures(&self) {
        self.run(|server| server.engine.clear_failures());
    }

    /// Moves the broker's calendar ahead, and does what falls due.
    ///
    /// That is delayed delivery, transaction and ack timeouts, token expiry, retention and subscription expiry.
    /// Keep-alive follows the real clock, so no connection is lost to a jump.
    pub fn advance_clock(&self, by: Duration) {
        self.run(move |server| server.advance_clock(by));
    }

    /// Creates a topic without partitions.
    pub fn create_topic(&self, topic: &str) -> Result<(), Error> {
        self.on(topic, |engine, topic| engine.create_topic(topic, None))
    }

    /// Creates a topic with `partitions` partitions.
    pub fn create_partitioned_topic(&self, topic: &str, partitions: u32) -> Result<(), Error> {
        self.on(topic, move |engine, topic| engine.create_topic(topic, Some(partitions)))
    }

    /// Raises a topic's partition count to `partitions`. The new ones get the topic's durable subscriptions.
    pub fn grow_partitions(&self, topic: &str, partitions: u32) -> Result<(), Error> {
        self.on(topic, move |engine, topic| engine.grow_partitions(topic, partitions))
    }

    /// Creates a durable subscription at the earliest message.
    pub fn create_subscription(&self, topic: &str, subscription: &str) -> Result<(), Error> {
        let name = subscription.to_owned();
        self.on(topic, move |engine, topic| {
            engine.create_subscription(topic, &name, Position { ledger: -1, entry: -1 })
        })
    }

    /// Deletes a topic with its subscriptions and schemas, closing its producers and consumers.
    pub fn delete_topic(&self, topic: &str) -> Result<(), Error> {
        self.on(topic, |engine, topic| engine.delete_topic(topic, true))
    }

    /// Closes a topic's producers and consumers but not their connections, as when it moves to another broker.
    ///
    /// As on Apache Pulsar, redelivery counts, readers' cursors and acks of single batch members are lost.
    pub fn unload(&self, topic: &str) -> Result<(), Error> {
        self.on(topic, Engine::unload)
    }

    /// Seals a topic: producers are refused for good, and consumers are told when they have acknowledged it all.
    pub fn terminate(&self, topic: &str) -> Result<(), Error> {
        self.on(topic, Engine::terminate)
    }

    /// Compacts a topic, so that compacted reads see only the latest message of each key.
    pub fn compact(&self, topic: &str) -> Result<(), Error> {
        self.on(topic, Engine::compact)
    }

    /// Removes all of a topic's messages as retention would, moving its subscriptions past them.
    pub fn truncate(&self, topic: &str) -> Result<(), Error> {
        self.on(topic, Engine::truncate)
    }

    /// Closes a topic's producers and refuses new ones with `code`, as a backlog quota does. `None` lifts it.
    pub fn block_producers(&self, topic: &str, code: Option<ErrorCode>) -> Result<(), Error> {
        self.on(topic, move |engine, topic| engine.block_producers(topic, code))
    }

    /// The messages that a topic holds, partition by partition, without those of aborted transactions.
    ///
    /// A topic that does not exist holds none. Panics if the name is not valid.
    #[track_caller]
    pub fn stored(&self, topic: &str) -> Vec<StoredMessage> {
        or_empty(self.on(topic, Engine::stored))
    }

    /// Those of the [`stored`](Self::stored) messages that a subscription has acknowledged.
    ///
    /// Panics if the subscription does not exist.
    #[track_caller]
    pub fn acked(&self, topic: &str, subscription: &str) -> Vec<StoredMessage> {
        let name = subscription.to_owned();
        expect(self.on(topic, move |engine, topic| engine.stored_by_ack(topic, &name, true)))
    }

    /// Those of the [`stored`](Self::stored) messages that a subscription has not acknowledged.
    ///
    /// Panics if the subscription does not exist.
    #[track_caller]
    pub fn unacked(&self, topic: &str, subscription: &str) -> Vec<StoredMessage> {
        let name = subscription.to_owned();
        expect(self.on(topic, move |engine, topic| engine.stored_by_ack(topic, &name, false)))
    }

    /// How many entries a subscription has not wholly acknowledged. As on Apache Pulsar, a batch counts once.
    ///
    /// Panics if the subscription does not exist, so that a mistyped name cannot pass for an empty backlog.
    #[track_caller]
    pub fn backlog(&self, topic: &str, subscription: &str) -> u64 {
        let name = subscription.to_owned();
        expect(self.on(topic, move |engine, topic| engine.backlog(topic, &name)))
    }

    /// A topic's producers, subscriptions and consumers.
    ///
    /// A topic that does not exist has none. Panics if the name is not valid.
    #[track_caller]
    pub fn stats(&self, topic: &str) -> TopicStats {
        or_empty(self.on(topic, Engine::stats))
    }

    /// The [`stats`](Self::stats) of every plain topic and every partition, in order of name.
    pub fn topics(&self) -> Vec<TopicStats> {
        self.run(|server| server.engine.all_stats())
    }

    /// The open connections.
    pub fn connections(&self) -> Vec<ConnectionStats> {
        self.run(|server| server.engine.connections())
    }

    /// How many connections are open.
    pub fn connection_count(&self) -> usize {
        self.connections().len()
    }

    /// Counts over the whole broker.
    pub fn totals(&self) -> Totals {
        self.run(|server| server.totals())
    }

    /// What each of the policy's bindings has done.
    pub fn functions(&self) -> Vec<FunctionStats> {
        self.run(|server| server.functions.clone())
    }

    #[track_caller]
    fn run<T: Send + 'static>(&self, call: impl FnOnce(&mut Server) -> T + Send + 'static) -> T {
        expect(self.control.call(call))
    }

    fn on<T: Send + 'static>(
        &self,
        topic: &str,
        call: impl FnOnce(&mut Engine, &str) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let topic = topic.to_owned();
        self.control.call(move |server| call(&mut server.engine, &topic))?
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        #[cfg(feature = "http")]
        drop(self.http.take());
        self.control.post(Server::shut_down);
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

#[track_caller]
fn expect<T>(outcome: Result<T, Error>) -> T {
    match outcome {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

#[track_caller]
fn or_empty<T: Default>(outcome: Result<T, Error>) -> T {
    if matches!(outcome, Err(Error::NotFound(_))) { T::default() } else { expect(outcome) }
}
