//! A producer on a connection of its own.

use std::time::{SystemTime, UNIX_EPOCH};

use super::numbers::{kind, meta, producer};
use super::{Dialer, Entry, Frame, Link, Pb, Position, Record};
use crate::outcome::{Expecting as _, Outcome};

pub(crate) struct Producer {
    pub(crate) link: Link,
    /// The body of PRODUCER_SUCCESS.
    opened: Pb,
    next_sequence: u64,
}

impl Producer {
    pub(crate) const ID: u64 = 1;

    /// `settings` holds further fields of PRODUCER.
    pub(crate) fn open(dialer: &Dialer, topic: &str, settings: Pb) -> Outcome<Self> {
        let body = settings.set(producer::TOPIC, topic).set(producer::ID, Self::ID);
        let (link, opened) = dialer.open(topic, kind::PRODUCER, &body)?;
        Ok(Self { link, opened, next_sequence: 0 })
    }

    /// The calendar time, as metadata has it.
    pub(crate) fn now() -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
    }

    pub(crate) fn last_sequence(&self) -> i64 {
        self.opened.signed(3).unwrap_or(-1)
    }

    pub(crate) fn schema_version(&self) -> Vec<u8> {
        self.opened.blob(4).unwrap_or_default().to_vec()
    }

    pub(crate) fn topic_epoch(&self) -> Option<u64> {
        self.opened.number(5)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.opened.number(6) != Some(0)
    }

    /// Waits for the second answer to a producer that was told to wait.
    pub(crate) fn wait_until_ready(&mut self) -> Outcome {
        self.opened = self.link.reply(kind::PRODUCER, self.opened.number(1).expecting("a request id")?)?;
        Ok(())
    }

    /// The SEND for an entry, whose command repeats what the metadata says.
    pub(crate) fn frame(&mut self, mut entry: Entry) -> Frame {
        let sequence = entry.metadata.number(meta::SEQUENCE).unwrap_or(self.next_sequence);
        let highest = entry.count().map(|count| sequence + count - 1);
        self.next_sequence = highest.unwrap_or(sequence) + 1;
        let time = entry.metadata.number(meta::PUBLISH_TIME).unwrap_or_else(Self::now);
        entry.metadata = (entry.metadata.set(meta::PRODUCER, self.opened.text(2).unwrap_or_default()))
            .set(meta::SEQUENCE, sequence)
            .set(meta::PUBLISH_TIME, time)
            .set_some(meta::HIGHEST_SEQUENCE, highest);
        let body = (Pb::new().set(1, Self::ID).set(2, sequence).set_some(3, entry.count()))
            .set_some(4, entry.metadata.number(meta::TXN_LEAST))
            .set_some(5, entry.metadata.number(meta::TXN_MOST))
            .set_some(6, highest)
            .set_some(7, entry.metadata.number(meta::CHUNK).map(|_| true));
        Frame { kind: kind::SEND, body, trailer: entry.encode() }
    }

    /// Writes a SEND without waiting.
    pub(crate) fn push(&mut self, entry: Entry) -> Outcome {
        let frame = self.frame(entry);
        self.link.write(&frame.encode())
    }

    /// The next SEND_RECEIPT or SEND_ERROR.
    pub(crate) fn response(&mut self) -> Outcome<Frame> {
        self.link.wait("a receipt", |frame| matches!(frame.kind, kind::SEND_RECEIPT | kind::SEND_ERROR))
    }

    pub(crate) fn receipt(&mut self) -> Outcome<Position> {
        Position::of(self.response()?.accepted()?.message(3))
    }

    pub(crate) fn send_frame(&mut self, frame: &Frame) -> Outcome<Position> {
        self.link.write(&frame.encode())?;
        self.receipt()
    }

    pub(crate) fn send(&mut self, entry: Entry) -> Outcome<Position> {
        self.push(entry)?;
        self.receipt()
    }

    /// Sends the entries pipelined, and waits for every receipt.
    pub(crate) fn send_all(&mut self, entries: impl IntoIterator<Item = Entry>) -> Outcome<Vec<Position>> {
        let pushed: Vec<()> = entries.into_iter().map(|entry| self.push(entry)).collect::<Outcome<_>>()?;
        pushed.iter().map(|()| self.receipt()).collect()
    }

    /// Sends one plain message for each letter.
    pub(crate) fn publish(&mut self, letters: &str) -> Outcome<Vec<Position>> {
        self.send_all(Record::each(letters).iter().map(Entry::plain))
    }

    pub(crate) fn close(mut self) -> Outcome {
        self.link.request(kind::CLOSE_PRODUCER, Pb::new().set(1, Self::ID)).map(drop)
    }
}
