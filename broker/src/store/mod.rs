//! Where entries and records are kept.
//!
//! A store holds *logs* of entries, which it reads back on demand, and small *records*, which the engine loads once.
//! Every change arrives as one [`Commit`], so a store that syncs once per commit has group commit.

#[cfg(feature = "sqlite")]
mod database;
mod memory;
#[cfg(feature = "sqlite")]
mod segment;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::fmt;

pub(crate) use memory::MemoryStore;
#[cfg(feature = "sqlite")]
pub(crate) use sqlite::SqliteStore;

use crate::engine::Entry;

pub(crate) trait Store: Send {
    /// Every record, in key order.
    fn records(&mut self) -> Result<Vec<(Key, Vec<u8>)>, StoreError>;

    /// The first entry of `log` whose offset is `offset` or higher.
    fn read(&mut self, log: LogId, offset: u64) -> Result<Option<Entry>, StoreError>;

    /// How many messages and bytes a log had taken before the entry at `offset`.
    fn totals_before(&mut self, log: LogId, offset: u64) -> Option<(u64, u64)> {
        self.read(log, offset).ok()?.map(|entry| (entry.messages_before, entry.bytes_before))
    }

    /// Applies all of `commit` durably, or none of it.
    fn commit(&mut self, commit: &Commit) -> Result<(), StoreError>;

    /// Whether new messages may be stored. A store says no while it still has room for acks and deletions.
    fn has_room(&mut self) -> bool {
        true
    }

    /// Gives a bounded amount of unused space back, and says whether more work remains.
    fn tidy(&mut self) -> bool {
        false
    }
}

/// Changes that are applied together, in the order of the fields.
#[derive(Debug, Default)]
pub(crate) struct Commit {
    /// Entries to add. Within a log their offsets rise.
    pub(crate) appends: Vec<(LogId, Entry)>,
    /// Logs whose entries below an offset are no longer needed. `u64::MAX` removes the log.
    pub(crate) trims: Vec<(LogId, u64)>,
    /// Records to write, or with `None` to delete.
    pub(crate) records: Vec<(Key, Option<Vec<u8>>)>,
}

impl Commit {
    pub(crate) fn is_empty(&self) -> bool {
        self.appends.is_empty() && self.trims.is_empty() && self.records.is_empty()
    }
}

/// Names a log. A topic is known by the id of its log, and ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LogId(pub(crate) u64);

/// Names a record. Owners sort before what they own, so records can be loaded in key order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Counters,
    Tenant(String),
    Namespace(String),
    Partitioned(String),
    Topic(LogId),
    Cursor(LogId, std::sync::Arc<str>),
    Sequence(LogId, std::sync::Arc<str>),
    Aborted(LogId, TxnId),
    Schema(String, u64),
    Transaction(TxnId),
}

/// A transaction: its coordinator, and a number that the coordinator chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TxnId(pub(crate) u64, pub(crate) u64);

impl TxnId {
    /// Presence counts, since (0, 0) is a valid id.
    pub(crate) fn from_halves(most: Option<u64>, least: Option<u64>) -> Option<Self> {
        Some(Self(most?, least?))
    }
}

impl fmt::Display for TxnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({},{})", self.0, self.1)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct StoreError(pub(crate) String);
