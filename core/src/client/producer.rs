use geminga_proto::TopicName;

use super::Client;
use crate::context::Cx;
use crate::producer::{FlushUntil, Producer};
use crate::{Clock, Error, NotAccepted, OperationId, Outgoing, ProducerId, Status, Ticket};

/// One producer's operations, from [`Client::producer`].
#[derive(Debug)]
pub struct ProducerRef<'a> {
    client: &'a mut Client,
    id: ProducerId,
}

impl<'a> ProducerRef<'a> {
    #[inline]
    pub(super) fn new(client: &'a mut Client, id: ProducerId) -> Result<Self, Error> {
        if client.parts.producers.contains_key(&id) { Ok(Self { client, id }) } else { Err(Error::closed("producer")) }
    }

    /// Accepts a message, which fixes its place in the order. [`Event::Settled`](crate::Event::Settled) follows for the
    /// ticket's batch.
    #[inline]
    pub fn send(&mut self, clock: &impl Clock, message: &Outgoing<'_>) -> Result<Ticket, NotAccepted> {
        if let Some(ticket) = self.client.send_quietly(clock, self.id, message) {
            return Ok(ticket);
        }
        self.run(clock, |cx, producer| producer.send(cx, message))
            .unwrap_or_else(|| Err(Error::closed("producer").into()))
    }

    /// Sends the open batches, and waits until all that was accepted so far is settled. The operation fails with
    /// [`Undelivered`](crate::ErrorKind::Undelivered) if any send has failed since the last flush.
    pub fn flush(&mut self, clock: &impl Clock) -> OperationId {
        self.operate(clock, |cx, producer, operation| producer.flush(cx, operation, FlushUntil::Settled))
    }

    /// As [`flush`](Self::flush), but only waits until the messages are written to a socket. They can still be lost.
    pub fn flush_written(&mut self, clock: &impl Clock) -> OperationId {
        self.operate(clock, |cx, producer, operation| producer.flush(cx, operation, FlushUntil::Written))
    }

    /// Takes no more sends, waits for those that are pending, and detaches, all within the operation timeout. The
    /// operation fails with [`Undelivered`](crate::ErrorKind::Undelivered) if any of them does.
    pub fn close(&mut self, clock: &impl Clock) -> OperationId {
        self.operate(clock, |cx, producer, operation| producer.close(cx, Some(operation)))
    }

    /// What state it is in.
    pub fn status(&self) -> Status {
        self.get().map_or(Status::CLOSED, Producer::status)
    }

    /// Whether it is not open yet.
    #[doc(hidden)]
    pub fn is_opening(&self) -> bool {
        self.get().is_some_and(Producer::is_opening)
    }

    /// Whether it takes sends, now or once it is open. One that has failed or is closing does not.
    #[doc(hidden)]
    pub fn takes_sends(&self) -> bool {
        self.get().is_some_and(Producer::is_usable)
    }

    /// The topic.
    pub fn topic(&self) -> Option<&TopicName> {
        self.get().map(Producer::topic)
    }

    /// Its name, once that is known. The broker names each partition's producer apart; this is the first.
    pub fn name(&self) -> Option<&str> {
        self.get()?.name()
    }

    /// The PRODUCER of each partition in use.
    #[doc(hidden)]
    pub fn requests(&self) -> Vec<geminga_proto::internal::pb::CommandProducer> {
        self.get().into_iter().flat_map(|producer| producer.requests(self.client.shared.options.transactions)).collect()
    }

    /// How many partitions it routes to; 0 for a plain topic.
    pub fn partitions(&self) -> u32 {
        self.get().map_or(0, Producer::partition_count)
    }

    /// The highest sequence id that the broker is known to have from this producer's name.
    pub fn last_sequence_id(&self) -> Option<u64> {
        self.get()?.last_sequence_id()
    }

    /// How many sends are not settled.
    pub fn pending(&self) -> usize {
        self.get().map_or(0, Producer::pending)
    }

    fn get(&self) -> Option<&Producer> {
        self.client.parts.producers.get(&self.id)
    }

    #[inline(never)]
    fn run<T>(&mut self, clock: &dyn Clock, call: impl FnOnce(&mut Cx<'_>, &mut Producer) -> T) -> Option<T> {
        self.client.run(clock, |cx, parts| parts.with_producer(self.id, |producer| call(cx, producer)))
    }

    /// A producer that is gone has nothing left to wait for.
    fn operate(
        &mut self,
        clock: &dyn Clock,
        call: impl FnOnce(&mut Cx<'_>, &mut Producer, OperationId),
    ) -> OperationId {
        let operation = self.client.shared.outbox.operation();
        if self.run(clock, |cx, producer| call(cx, producer, operation)).is_none() {
            self.client.shared.outbox.done(operation, Ok(crate::Output::Nothing));
        }
        operation
    }
}
