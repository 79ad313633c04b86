//! What the verbs need of a driver, so that each verb is written once.

use std::time::Duration;

use geminga::{ConsumerOptions, Error, Message, MessageId, Outgoing, ProducerOptions, ReaderOptions, Sent, TopicName};

/// A client with at most one producer, one consumer or reader, and one transaction. Every call blocks.
pub(super) trait Session {
    fn partitions(&mut self, topic: &str) -> Result<u32, Error>;
    fn open_producer(&mut self, options: ProducerOptions) -> Result<(), Error>;
    /// Waits only for room. The send joins the transaction, if one has begun.
    fn enqueue(&mut self, message: Outgoing<'_>) -> Result<(), Error>;
    /// The outcomes of all sends so far, in order.
    fn receipts(&mut self) -> Vec<Result<Sent, Error>>;
    fn flush_written(&mut self) -> Result<(), Error>;
    /// Keeps the connections open until all sends are settled, or for this long.
    fn linger(&mut self, time: Duration);
    fn open_consumer(&mut self, options: ConsumerOptions) -> Result<(), Error>;
    fn open_reader(&mut self, options: ReaderOptions) -> Result<(), Error>;
    fn receive(&mut self, wait: Duration) -> Result<Option<Message>, Error>;
    /// An ack joins the transaction, if one has begun.
    fn settle(&mut self, id: MessageId, how: Settle) -> Result<(), Error>;
    fn last_ids(&mut self) -> Result<Vec<(TopicName, Option<MessageId>)>, Error>;
    fn has_available(&mut self) -> Result<bool, Error>;
    fn begin(&mut self, timeout: Duration) -> Result<(), Error>;
    fn end(&mut self, commit: bool) -> Result<(), Error>;
    fn close(&mut self) -> Result<(), Error>;
}

#[derive(Clone, Copy)]
pub(super) enum Settle {
    Ack,
    Cumulative,
    Nack,
}

pub(super) fn opened<T>(handle: Option<T>) -> Result<T, Error> {
    handle.ok_or_else(|| Error::new(geminga::ErrorKind::InvalidCall, "the verb has not opened what it uses"))
}
