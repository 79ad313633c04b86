//! How the engine's parts refer to each other's things: by id, never by reference.

use std::sync::Arc;

use crate::ids::LogId;
use crate::names::FUNCTION_PREFIX;
use crate::store::Key;

/// Names a connection. Ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(pub(crate) u64);

/// Names a producer, a consumer or a watcher: its connection, and the id that the client chose for it there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Handle {
    pub(crate) conn: ConnId,
    pub(crate) id: u64,
}

impl Handle {
    /// Sorts before every other, as the lower bound of a range.
    pub(crate) const MIN: Self = Self { conn: ConnId(0), id: 0 };

    /// The only handle of the connection with this number.
    #[cfg(test)]
    pub(crate) fn sample(number: u64) -> Self {
        Self { conn: ConnId(number), id: 0 }
    }
}

/// Names a subscription of one plain topic or partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SubscriptionId {
    pub(crate) topic: LogId,
    pub(crate) name: Arc<str>,
}

impl SubscriptionId {
    pub(crate) fn new(topic: LogId, name: impl Into<Arc<str>>) -> Self {
        Self { topic, name: name.into() }
    }

    /// Whether a function reads through it, in place of consumers.
    pub(crate) fn feeds_function(&self) -> bool {
        self.name.starts_with(FUNCTION_PREFIX)
    }

    /// The record that holds its cursor, if it is durable.
    pub(crate) fn key(&self) -> Key {
        Key::Cursor(self.topic, self.name.clone())
    }
}

/// What statistics say about the client behind a handle.
#[derive(Debug, Default)]
pub(crate) struct ClientLabel {
    pub(crate) address: String,
    pub(crate) version: String,
}
