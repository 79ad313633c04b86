//! The whole broker as a state machine: bytes and time in, bytes out.
//!
//! It has no socket, clock, thread or lock, and iterates only over ordered collections, so a run can be replayed. A
//! driver calls [`Engine::set_time`], hands in what connections sent, calls [`Engine::settle`], and writes out what
//! [`Engine::poll_touched`] names. Commands change the state at once and note what must be stored; `settle` stores
//! all of it in one commit, and only then releases the replies that promise it.

mod ack_set;
mod acks;
pub(crate) mod admin;
mod avro;
mod commands;
mod commit;
mod compaction;
mod connection;
mod consumers;
mod contests;
mod cursor;
mod discovery;
mod dispatch;
mod entry;
pub(crate) mod functions;
mod handshake;
pub(crate) mod inspect;
mod key_ring;
mod log;
mod maintenance;
mod meter;
pub(crate) mod namespaces;
mod nodes;
mod outbox;
mod positions;
mod producers;
mod records;
pub(crate) mod schemas;
mod subscription;
mod timers;
mod topic;
mod transactions;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub use commands::CommandKind;
pub use connection::ConnId;
pub(crate) use connection::Peer;
#[cfg(feature = "functions")]
pub(crate) use entry::UNPACK_LIMIT;
pub(crate) use entry::{Entry, Unpacked};
use geminga_proto::{ErrorCode, TopicName};
pub use nodes::Features;
pub(crate) use timers::{Now, millis};
#[cfg(feature = "http")]
pub(crate) use transactions::is_coordinator_topic;

use self::timers::{Alarm, Tick, Timers};
use crate::settings::Settings;
use crate::stats::Totals;
use crate::store::{LogId, Store, StoreError, TxnId};

pub(crate) struct Engine {
    settings: Settings,
    store: Box<dyn Store>,
    now: Now,
    timers: Timers,
    journal: commit::Journal,
    counters: records::Counters,
    totals: Totals,

    tenants: BTreeMap<String, namespaces::Tenant>,
    namespaces: BTreeMap<String, namespaces::Policies>,
    partitioned: BTreeMap<String, records::Partitioned>,
    names: BTreeMap<String, LogId>,
    topics: BTreeMap<LogId, topic::Topic>,
    schemas: BTreeMap<String, BTreeMap<u64, records::SchemaVersion>>,
    transactions: BTreeMap<TxnId, transactions::Transaction>,

    cluster: nodes::Cluster,
    conns: connection::Connections,
    watchers: BTreeMap<connection::Handle, discovery::Watcher>,
    /// Topics that have come or gone since watchers were last told.
    unannounced: BTreeMap<TopicName, bool>,
    contests: Vec<contests::Contest>,
    /// Subscriptions that may have something to deliver.
    runnable: BTreeSet<(LogId, Arc<str>)>,
    flows: functions::Flows,
    injected: BTreeMap<CommandKind, VecDeque<ErrorCode>>,
    /// How many more commits a test wants to fail.
    failing_commits: u32,
    /// The driver moves no bytes for now, so silence is not a client's fault.
    pub(crate) frozen: bool,
}

impl Engine {
    /// Starts from what `store` holds.
    pub(crate) fn open(settings: Settings, store: Box<dyn Store>, now: Now) -> Result<Self, StoreError> {
        let mut engine = Self {
            settings,
            store,
            now,
            timers: Timers::default(),
            journal: commit::Journal::default(),
            counters: records::Counters::default(),
            totals: Totals::default(),
            tenants: BTreeMap::new(),
            namespaces: BTreeMap::new(),
            partitioned: BTreeMap::new(),
            names: BTreeMap::new(),
            topics: BTreeMap::new(),
            schemas: BTreeMap::new(),
            transactions: BTreeMap::new(),
            cluster: nodes::Cluster::default(),
            conns: connection::Connections::default(),
            watchers: BTreeMap::new(),
            unannounced: BTreeMap::new(),
            contests: Vec::new(),
            runnable: BTreeSet::new(),
            flows: functions::Flows::default(),
            injected: BTreeMap::new(),
            failing_commits: 0,
            frozen: false,
        };
        engine.load()?;
        Ok(engine)
    }

    /// Forgets all that is not in the store, as a crash would, and starts again from it.
    pub(crate) fn reload(&mut self) -> Result<(), StoreError> {
        self.cut_connections(None);
        self.timers = Timers::default();
        self.journal = commit::Journal::default();
        self.counters = records::Counters::default();
        self.tenants.clear();
        self.namespaces.clear();
        self.partitioned.clear();
        self.names.clear();
        self.schemas.clear();
        self.transactions.clear();
        self.runnable.clear();
        self.flows.clear();
        let before = std::mem::take(&mut self.topics);
        self.load()?;
        // A quota that a test has put on a topic stands for a policy, which a restart keeps.
        for (id, topic) in &mut self.topics {
            topic.blocked = before.get(id).and_then(|topic| topic.blocked);
        }
        Ok(())
    }

    fn load(&mut self) -> Result<(), StoreError> {
        self.load_records()?;
        self.add_standard_namespaces();
        for id in self.topics.keys().copied().collect::<Vec<_>>() {
            self.bind_functions(id);
        }
        self.timers.set_tick(timers::after(self.now.steady, self.settings.maintenance_interval), Tick::Maintenance);
        self.timers.set_tick(self.now.steady + 1000, Tick::Tidy);
        if self.settings.ack_timeout.is_some() {
            self.timers.set_tick(self.now.steady, Tick::AckTimeouts);
        }
        Ok(())
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn now(&self) -> Now {
        self.now
    }

    pub(crate) fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    /// Fires due timers, commits what is waiting, and delivers what can be delivered.
    pub(crate) fn settle(&mut self) {
        self.store_what_is_due();
        self.dispatch();
    }

    /// The first half of [`Self::settle`]. A driver may write the receipts before it asks for the deliveries.
    pub(crate) fn store_what_is_due(&mut self) {
        self.fire_timers();
        self.commit_if_due();
    }

    /// The steady time at which [`Self::settle`] has work to do.
    pub(crate) fn poll_timeout(&self) -> Option<u64> {
        if !self.runnable.is_empty() || !self.unannounced.is_empty() {
            return Some(self.now.steady);
        }
        self.timers.next(self.now).into_iter().chain(self.journal.due(self.now.steady)).min()
    }

    fn fire_timers(&mut self) {
        while let Some(tick) = self.timers.due_tick(self.now) {
            match tick {
                Tick::KeepAlive(conn) => self.keep_alive(conn),
                Tick::Contest(holder) => self.contest_timed_out(holder),
                Tick::Maintenance => {
                    self.timers.set_tick(timers::after(self.now.steady, self.settings.maintenance_interval), tick);
                    self.maintain();
                }
                Tick::AckTimeouts => {
                    self.timers.set_tick(timers::after(self.now.steady, self.settings.ack_timeout_interval), tick);
                    self.redeliver_overdue();
                }
                Tick::Tidy => {
                    if self.store.tidy() {
                        self.timers.set_tick(self.now.steady + 10, tick);
                    }
                }
                Tick::Dispatch(topic, subscription) => _ = self.runnable.insert((topic, subscription)),
            }
        }
        while let Some(alarm) = self.timers.due_alarm(self.now) {
            match alarm {
                Alarm::Delayed(topic, subscription) => _ = self.runnable.insert((topic, subscription)),
                Alarm::Transaction(id) => self.finish_transaction(id, false),
                Alarm::Credentials(conn) => self.credentials_expired(conn),
            }
        }
    }
}

/// A request that is turned down, in Pulsar's terms.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) code: ErrorCode,
    pub(crate) message: String,
}

fn refuse<T>(code: ErrorCode, message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal { code, message: message.into() })
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self { code: ErrorCode::PersistenceError, message: error.0 }
    }
}
