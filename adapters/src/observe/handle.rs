//! Says which handle something happened to, for interceptors, spans and changes of state. It is a description only, and
//! does not keep the handle open.

use std::fmt;
use std::sync::Arc;

use geminga_core::{Handle, ProducerId, TopicName};

/// Describes a producer, consumer, reader or table view. Cloning is cheap. Within one client, two are equal if they
/// describe the same handle.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct HandleInfo(Arc<Inner>);

#[derive(PartialEq, Eq, Hash)]
struct Inner {
    handle: Handle,
    kind: HandleKind,
    destination: String,
    subscription: Option<String>,
}

impl HandleInfo {
    pub(crate) fn new(handle: Handle, kind: HandleKind, destination: String, subscription: Option<String>) -> Self {
        Self(Arc::new(Inner { handle, kind, destination, subscription }))
    }

    pub(crate) fn of_producer(id: ProducerId, topic: &TopicName) -> Self {
        Self::new(Handle::Producer(id), HandleKind::Producer, topic.to_string(), None)
    }

    /// What kind of handle it is.
    pub fn kind(&self) -> HandleKind {
        self.0.kind
    }

    /// What it was opened on: a topic's full name, several with commas between them, or a pattern.
    pub fn destination(&self) -> &str {
        &self.0.destination
    }

    /// The subscription, if it is a consumer.
    pub fn subscription(&self) -> Option<&str> {
        self.0.subscription.as_deref()
    }

    pub(crate) fn handle(&self) -> Handle {
        self.0.handle
    }
}

impl fmt::Display for HandleInfo {
    /// Such as `consumer of persistent://public/default/orders through billing`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind() {
            HandleKind::Producer => "producer",
            HandleKind::Consumer => "consumer",
            HandleKind::Reader => "reader",
            HandleKind::TableView => "table view",
        };
        write!(f, "{kind} of {}", self.destination())?;
        if let Some(subscription) = self.subscription() {
            write!(f, " through {subscription}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for HandleInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HandleInfo({self})")
    }
}

/// The kinds of handle that have a state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HandleKind {
    /// A producer, perhaps one of a set.
    Producer,
    /// A consumer.
    Consumer,
    /// A reader.
    Reader,
    /// A table view.
    TableView,
}
