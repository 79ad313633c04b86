//! A small blocking Pulsar client that does exactly what it is told.
//!
//! It shares no code with Geminga's client or broker, not even the schema, so that it cannot share their mistakes.

mod codec;
mod consumer;
mod crypto;
mod entry;
mod frame;
mod link;
pub(crate) mod numbers;
mod pb;
mod producer;
mod transaction;

pub(crate) use codec::Codec;
pub(crate) use consumer::{Consumer, Delivery, Mode, Stored, Subscribe, letters};
pub(crate) use crypto::KeyPair;
pub(crate) use entry::{Entry, Position, Record};
pub(crate) use frame::{Frame, Pipe, Stream};
pub(crate) use link::{Dialer, Link, QUIET, Route};
pub(crate) use pb::Pb;
#[cfg(test)]
pub(crate) use pb::Value;
pub(crate) use producer::Producer;
pub(crate) use transaction::{Coordinator, Txn};
