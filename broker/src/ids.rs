//! The ids that are stored, and so mean the same to the engine, to the store, and after a restart.

use std::fmt;

/// Names a log. A topic is known by the id of its log. Ids are never reused, so a topic that is deleted and created
/// again is another topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LogId(pub(crate) u64);

/// Names a transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TxnId {
    /// The coordinator that began it: `txnid_most_bits` on the wire.
    pub(crate) coordinator: u64,
    /// The number that the coordinator gave it: `txnid_least_bits` on the wire.
    pub(crate) number: u64,
}

impl TxnId {
    /// The id in a command's two optional fields. It is their presence that counts, since (0, 0) is a valid id.
    pub(crate) fn from_wire(most: Option<u64>, least: Option<u64>) -> Option<Self> {
        Some(Self { coordinator: most?, number: least? })
    }
}

impl fmt::Display for TxnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({},{})", self.coordinator, self.number)
    }
}

/// How a transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TxnOutcome {
    Commit,
    Abort,
}
