//! Values for the unit tests of the consumer's mechanisms. All are in ledger 1 of the topic `t`.

use std::sync::Arc;
use std::time::Duration;

use geminga_proto::internal::batch::write_member;
use geminga_proto::internal::direct::{MessageHead, Position};
use geminga_proto::internal::entry::write_entry;
use geminga_proto::internal::metadata::{Fields, Metadata};
use geminga_proto::{FrameParser, MessageId, TopicName};

use super::identity::{Identity, Origin};
use super::settings::{ReaderMode, Settings};
use crate::entry::{Arrival, Entry};
use crate::ids::{ConsumerId, SourceId};
use crate::options::ConsumerOptions;
use crate::time::Time;

pub(super) fn at(entry: i64) -> Position {
    Position { ledger: 1, entry }
}

pub(super) fn id(entry: i64) -> MessageId {
    MessageId::new(1, entry)
}

pub(super) fn member(entry: i64, index: u32, size: u32) -> MessageId {
    id(entry).with_batch(index, size)
}

pub(super) fn second(count: u64) -> Time {
    Time::default() + Duration::from_secs(count)
}

pub(super) fn topic(name: &str) -> TopicName {
    TopicName::parse(name).unwrap()
}

pub(super) fn options() -> ConsumerOptions {
    ConsumerOptions::new("t", "s")
}

pub(super) fn settings(options: ConsumerOptions) -> Settings {
    Settings::new(ConsumerId(1), options, None, "c".into())
}

pub(super) fn reader_settings() -> Settings {
    let options = ConsumerOptions { durable: false, ..options() };
    Settings::new(ConsumerId(1), options, Some(ReaderMode::default()), "c".into())
}

pub(super) fn identity(id: u32, name: &str, origin: Origin) -> Identity {
    Identity::new(ConsumerId(1), SourceId(id), topic(name), origin, None)
}

/// A MESSAGE with this metadata and payload.
pub(super) fn arrival_of(entry: i64, metadata: &Metadata<'_>, payload: &[u8]) -> Arrival {
    let mut stored = Vec::new();
    write_entry(metadata, payload, &mut stored);
    let head = MessageHead { position: at(entry), ..MessageHead::default() };
    let mut bytes = Vec::new();
    head.write_head(stored.len(), &mut bytes);
    bytes.extend(stored);
    let mut parser = FrameParser::new(usize::MAX);
    parser.extend(&bytes);
    Arrival::new(head, parser.next_frame().unwrap().unwrap())
}

/// A MESSAGE of one message, or of a batch of that many. Each has 100 bytes.
pub(super) fn arrival(entry: i64, batch: Option<u32>) -> Arrival {
    let Some(size) = batch else { return arrival_of(entry, &Metadata::default(), &[7; 100]) };
    let mut members = Vec::new();
    for index in 0..size {
        write_member(&Fields::default(), index.into(), &[7; 100], &mut members);
    }
    arrival_of(entry, &Metadata { num_messages: Some(size as i32), ..Metadata::default() }, &members)
}

pub(super) fn chunk(entry: i64, number: i32, count: i32) -> Arrival {
    let metadata =
        Metadata { uuid: Some("a".into()), chunk_id: Some(number), num_chunks: Some(count), ..Metadata::default() };
    arrival_of(entry, &metadata, b"ab")
}

pub(super) fn entry_of(arrival: Arrival) -> Arc<Entry> {
    let entry = identity(1, "t", Origin::Listed).entry(arrival.head.position, arrival.stored.copied(), 0);
    Arc::new(Entry { batch: arrival.shape.batch, ..entry })
}

/// As [`arrival`], ready to be split.
pub(super) fn entry(entry: i64, batch: Option<u32>) -> Arc<Entry> {
    entry_of(arrival(entry, batch))
}
