//! A consumer on a connection of its own.

use std::collections::HashMap;
use std::time::Duration;

use super::numbers::{id, kind, meta, subscribe};
use super::pb::Value;
use super::{Dialer, Entry, Link, Pb, Position, QUIET, Record};
use crate::outcome::{Expecting as _, Outcome, eventually, holds, same};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Exclusive = 0,
    Shared = 1,
    Failover = 2,
    KeyShared = 3,
}

/// The body of SUBSCRIBE. By default it is for the durable subscription `s`, from the earliest message.
#[derive(Clone)]
pub(crate) struct Subscribe(pub(crate) Pb);

impl Subscribe {
    pub(crate) fn new(topic: &str, mode: Mode) -> Self {
        Self(Pb::new().set(subscribe::TOPIC, topic).set(subscribe::MODE, mode as u32).set(subscribe::ID, Consumer::ID))
            .with(subscribe::NAME, "check")
            .with(subscribe::EARLIEST, true)
            .named("s")
    }

    /// A subscription that is not durable, under a name of its own.
    pub(crate) fn reader(topic: &str, start: Pb) -> Self {
        let reader = Self::new(topic, Mode::Exclusive).named(&format!("reader-{}", crate::unique()));
        reader.with(subscribe::DURABLE, false).with(subscribe::START, start).with(subscribe::EARLIEST, false)
    }

    pub(crate) fn named(self, subscription: &str) -> Self {
        self.with(subscribe::SUBSCRIPTION, subscription)
    }

    pub(crate) fn with(self, field: u32, value: impl Into<Value>) -> Self {
        Self(self.0.set(field, value))
    }

    /// Subscribes, and grants no permits.
    pub(crate) fn attach(&self, dialer: &Dialer) -> Outcome<Consumer> {
        let (link, _) = dialer.open(&self.0.text(subscribe::TOPIC).unwrap_or_default(), kind::SUBSCRIBE, &self.0)?;
        Ok(Consumer { link })
    }

    /// Subscribes, and grants more permits than a check uses.
    pub(crate) fn open(&self, dialer: &Dialer) -> Outcome<Consumer> {
        let mut consumer = self.attach(dialer)?;
        consumer.flow(Consumer::PLENTY)?;
        Ok(consumer)
    }
}

pub(crate) struct Consumer {
    pub(crate) link: Link,
}

impl Consumer {
    pub(crate) const ID: u64 = 1;
    pub(crate) const PLENTY: i64 = 100_000;

    /// Most commands start with the consumer's id.
    pub(crate) fn command() -> Pb {
        Pb::new().set(1, Self::ID)
    }

    pub(crate) fn flow(&mut self, permits: i64) -> Outcome {
        self.link.send(kind::FLOW, Self::command().set(2, permits))
    }

    pub(crate) fn poll(&mut self, within: Duration) -> Outcome<Option<Delivery>> {
        let Some(frame) = self.link.poll(within, |frame| frame.kind == kind::MESSAGE)? else { return Ok(None) };
        Ok(Some(Delivery {
            at: Position::of(frame.body.message(2))?,
            redeliveries: frame.body.number(3).unwrap_or(0),
            ack_set: frame.body.numbers(4).collect(),
            epoch: frame.body.number(5),
            entry: Entry::decode(&frame.trailer)?,
            bytes: frame.trailer,
        }))
    }

    pub(crate) fn next(&mut self) -> Outcome<Delivery> {
        self.poll(self.link.patience)?.expecting("a message")
    }

    /// The entries that come until it is quiet, given time for `expected` of them.
    pub(crate) fn drain(&mut self, expected: usize) -> Outcome<Vec<Delivery>> {
        self.gather(|seen| seen.len() >= expected)
    }

    /// Succeeds if exactly these one-letter messages come, in this order.
    pub(crate) fn expect(&mut self, expected: &str) -> Outcome<Vec<Delivery>> {
        let seen = self.gather(|seen| letters(seen).len() >= expected.len())?;
        same("the messages delivered", letters(&seen), expected)?;
        Ok(seen)
    }

    /// Like [`expect`](Self::expect), without waiting to see that no more come.
    pub(crate) fn take(&mut self, expected: &str) -> Outcome<Vec<Delivery>> {
        let mut seen = Vec::new();
        while letters(&seen).len() < expected.len() && seen.len() < 1000 {
            let Some(delivery) = self.poll(self.link.patience)? else { break };
            seen.push(delivery);
        }
        same("the messages delivered", letters(&seen), expected)?;
        Ok(seen)
    }

    fn gather(&mut self, enough: impl Fn(&[Delivery]) -> bool) -> Outcome<Vec<Delivery>> {
        let mut seen = Vec::new();
        while let Some(delivery) = self.poll(if enough(&seen) { QUIET } else { self.link.patience })? {
            seen.push(delivery);
            holds(seen.len() < 5000, "an end to the messages", seen.len())?;
        }
        Ok(seen)
    }

    /// The body of an individual ACK.
    pub(crate) fn acking(ids: impl IntoIterator<Item = Pb>) -> Pb {
        Self::command().set(2, 0).all(3, ids)
    }

    /// Acknowledges, and waits for the confirmation.
    pub(crate) fn ack(&mut self, ids: impl IntoIterator<Item = Pb>) -> Outcome {
        self.link.request(kind::ACK, Self::acking(ids)).map(drop)
    }

    pub(crate) fn ack_through(&mut self, ids: impl IntoIterator<Item = Pb>) -> Outcome {
        self.link.request(kind::ACK, Self::acking(ids).set(2, 1)).map(drop)
    }

    /// Asks for these entries again; for all if there are none.
    pub(crate) fn redeliver(&mut self, positions: &[Position]) -> Outcome {
        self.link.send(kind::REDELIVER, Self::command().all(2, positions.iter().map(|at| at.id())))
    }

    pub(crate) fn seek(&mut self, id: Pb) -> Outcome {
        self.link.request(kind::SEEK, Self::command().set(3, id)).map(drop)
    }

    /// The topic's last position, and the batch index there or -1.
    pub(crate) fn last_id(&mut self) -> Outcome<(Position, i64)> {
        let last = self.link.request(kind::LAST_ID, Self::command())?.message(1);
        Ok((Position::of(last.clone())?, last.and_then(|last| last.signed(id::BATCH_INDEX)).unwrap_or(-1)))
    }

    pub(crate) fn mark_delete(&mut self) -> Outcome<Position> {
        Position::of(self.link.request(kind::LAST_ID, Self::command())?.message(3))
    }

    /// Succeeds once the subscription's backlog, in entries, is this.
    pub(crate) fn expect_backlog(&mut self, entries: i64) -> Outcome {
        eventually(self.link.patience, "the backlog", entries, || self.statistic(15))
    }

    /// Succeeds once the broker's balance of permits is this.
    pub(crate) fn expect_permits(&mut self, permits: i64) -> Outcome {
        eventually(self.link.patience, "the balance of permits", permits, || self.statistic(8))
    }

    fn statistic(&mut self, field: u32) -> Outcome<i64> {
        self.link.request(kind::STATS, Pb::new().set(4, Self::ID))?.signed(field).expecting("a consumer's statistic")
    }

    /// Waits for the broker's CLOSE_CONSUMER.
    pub(crate) fn expect_detach(&mut self) -> Outcome {
        self.link.wait("CLOSE_CONSUMER", |frame| frame.kind == kind::CLOSE_CONSUMER).map(drop)
    }

    pub(crate) fn close(mut self) -> Outcome {
        self.link.request(kind::CLOSE_CONSUMER, Self::command()).map(drop)
    }
}

/// One MESSAGE.
#[derive(Clone, Debug)]
pub(crate) struct Delivery {
    pub(crate) at: Position,
    pub(crate) redeliveries: u64,
    pub(crate) ack_set: Vec<u64>,
    pub(crate) epoch: Option<u64>,
    pub(crate) entry: Entry,
    /// All that followed the command.
    pub(crate) bytes: Vec<u8>,
}

impl Delivery {
    fn is_pending(&self, member: usize) -> bool {
        self.ack_set.is_empty() || self.ack_set.get(member / 64).is_some_and(|word| word >> (member % 64) & 1 == 1)
    }
}

/// The values that an application would get, joined; `?` for an entry that cannot be read.
pub(crate) fn letters(deliveries: &[Delivery]) -> String {
    let mut values = Vec::new();
    for delivery in deliveries {
        let records = delivery.entry.records().unwrap_or_else(|_| vec![Some(Record::new("?"))]);
        let pending = records.into_iter().enumerate().filter(|(member, _)| delivery.is_pending(*member));
        values.extend(pending.filter_map(|(_, record)| record).flat_map(|record| record.value));
    }
    String::from_utf8_lossy(&values).into()
}

/// A message under the id that the contract gives it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stored {
    pub(crate) id: String,
    pub(crate) record: Record,
}

impl Stored {
    /// Splits batches and joins chunks.
    pub(crate) fn from_entries(deliveries: &[Delivery], partition: i64) -> Outcome<Vec<Self>> {
        let mut messages = Vec::new();
        let mut partial: HashMap<String, Vec<&Delivery>> = HashMap::new();
        for delivery in deliveries {
            let (mut entry, mut first) = (delivery.entry.clone(), String::new());
            if let Some(count @ 2..) = entry.metadata.number(meta::CHUNKS) {
                let chunks = partial.entry(entry.metadata.text(meta::UUID).expecting("a chunk's uuid")?).or_default();
                same("the chunk's number", entry.metadata.number(meta::CHUNK), Some(chunks.len() as u64))?;
                chunks.push(delivery);
                if (chunks.len() as u64) < count {
                    continue;
                }
                first = chunks[0].at.text(partition, -1) + ";";
                entry.payload = chunks.drain(..).map(|chunk| &chunk.entry.payload[..]).collect::<Vec<_>>().concat();
                same(
                    "the chunks' total size",
                    entry.metadata.number(meta::TOTAL_SIZE),
                    Some(entry.payload.len() as u64),
                )?;
            }
            for (member, record) in entry.records()?.into_iter().enumerate() {
                let id = first.clone() + &delivery.at.text(partition, entry.count().map_or(-1, |_| member as i64));
                messages.extend(record.filter(|_| delivery.is_pending(member)).map(|record| Self { id, record }));
            }
        }
        Ok(messages)
    }
}
