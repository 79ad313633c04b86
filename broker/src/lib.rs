//! A small broker that speaks Apache Pulsar's protocol, for tests and for single machines.
//!
//! [`Broker::start`] runs one on a free port and a thread of its own, whatever runtime the caller uses. Any Pulsar
//! client can connect to its [`url`](Broker::url). A test can then break it in the ways that a real one breaks, and
//! read back what it stored:
//!
//! ```
//! use geminga_broker::{Broker, CommandKind, ErrorCode};
//!
//! let broker = Broker::start()?;
//! broker.create_partitioned_topic("orders", 3)?;
//! broker.fail_next(CommandKind::Producer, ErrorCode::ServiceNotReady);
//!
//! // ... run the code under test against `broker.url()` ...
//!
//! broker.restart()?;
//! assert!(broker.stored("orders").is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod broker;
mod builder;
#[allow(dead_code, reason = "some of it serves only optional features")]
mod engine;
mod error;
#[doc(hidden)]
pub mod internal;
#[allow(dead_code, reason = "some of it serves only optional features")]
mod policy;
mod server;
mod settings;
mod stats;
mod store;
mod stored;

pub use broker::Broker;
pub use builder::Builder;
pub use engine::CommandKind;
pub use error::Error;
pub use geminga_proto::{ErrorCode, MessageId};
pub use policy::Policy;
pub use stats::{
    AccessMode, ConnectionStats, ConsumerStats, ProducerStats, SubscriptionStats, SubscriptionType, TopicStats, Totals,
};
pub use stored::StoredMessage;
