//! The verbs' session on the core alone.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use geminga_core::{
    BatchId, Client, ClientOptions, ConsumerId, ConsumerOptions, ConsumerRef, Error, Event, Handle, Message, MessageId,
    NotAccepted, OperationId, Outgoing, Output, ProducerId, ProducerOptions, ProducerRef, ReaderOptions, Sent, Settled,
    Ticket, TopicName, TransactionId,
};

use super::Failure;
use super::poller::{Poller, clock};
use super::security::Security;
use super::session::{Session, Settle, opened};

pub(super) struct OnLoop {
    client: Client,
    poller: Poller,
    security: Security,
    producer: Option<ProducerId>,
    consumer: Option<ConsumerId>,
    transaction: Option<TransactionId>,
    /// The transaction's acks are made together at its end, so that a batch is named whole and needs no later ack.
    transaction_acks: Vec<MessageId>,
    tickets: Vec<Ticket>,
    settled: HashMap<BatchId, Settled>,
}

impl OnLoop {
    pub(super) fn new(options: ClientOptions, security: &Security) -> Result<Self, Failure> {
        Ok(Self {
            client: Client::new(&clock, options, RandomState::new().hash_one(0))?,
            poller: Poller::new()?,
            security: security.clone(),
            producer: None,
            consumer: None,
            transaction: None,
            transaction_acks: Vec::new(),
            tickets: Vec::new(),
            settled: HashMap::new(),
        })
    }

    /// Runs the loop until `pick` takes an event, or until `limit`.
    fn until<T>(
        &mut self,
        limit: Option<Instant>,
        mut pick: impl FnMut(Event) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        loop {
            while let Some(request) = self.client.poll_request() {
                if let Some(request) = self.poller.serve(&mut self.client, request) {
                    self.security.serve(&mut self.client, &clock, request);
                }
            }
            while let Some(event) = self.client.poll_event() {
                if let Event::Settled(settled) = event {
                    self.settled.insert(settled.batch(), settled);
                } else if let Some(picked) = pick(event) {
                    return Ok(Some(picked));
                }
            }
            if limit.is_some_and(|limit| Instant::now() >= limit) {
                return Ok(None);
            }
            self.poller.turn(&mut self.client, limit)?;
        }
    }

    fn outcome(&mut self, operation: OperationId, limit: Option<Instant>) -> Result<Output, Error> {
        let own = |event| {
            if let Event::Done(done) = event { Some(done).filter(|done| done.operation() == operation) } else { None }
        };
        self.until(limit, own)?.map_or(Ok(Output::Nothing), |done| done.into_result())
    }

    fn await_open(&mut self, handle: Handle) -> Result<(), Error> {
        let own = |event| {
            if let Event::Opened(opened) = event {
                Some(opened).filter(|opened| opened.handle() == handle)
            } else {
                None
            }
        };
        self.until(None, own)?.map_or(Ok(()), |opened| opened.result())
    }

    fn producer(&mut self) -> Result<ProducerRef<'_>, Error> {
        self.client.producer(opened(self.producer)?)
    }

    fn consumer(&mut self) -> Result<ConsumerRef<'_>, Error> {
        self.client.consumer(opened(self.consumer)?)
    }
}

impl Session for OnLoop {
    fn partitions(&mut self, topic: &str) -> Result<u32, Error> {
        let operation = self.client.partitions(&clock, topic, true)?;
        Ok(if let Output::Partitions(count) = self.outcome(operation, None)? { count } else { 0 })
    }

    fn open_producer(&mut self, options: ProducerOptions) -> Result<(), Error> {
        let id = *self.producer.insert(self.client.open_producer(&clock, options)?);
        self.await_open(Handle::Producer(id))
    }

    fn enqueue(&mut self, message: Outgoing<'_>) -> Result<(), Error> {
        let message = match self.transaction {
            Some(transaction) => message.transaction(transaction),
            None => message,
        };
        let waiter = self.producer()?.join_line();
        loop {
            match self.client.send_in_turn(&clock, waiter, &message) {
                Ok(ticket) => {
                    self.tickets.push(ticket);
                    return Ok(());
                }
                Err(NotAccepted::Failed(error)) => return Err(error),
                Err(_) => {
                    self.until(None, |event| matches!(event, Event::Turn(_)).then_some(()))?;
                }
            }
        }
    }

    fn receipts(&mut self) -> Vec<Result<Sent, Error>> {
        let flushed =
            self.producer().map(|mut producer| producer.flush(&clock)).and_then(|flush| self.outcome(flush, None));
        let outcome = |ticket: Ticket| match self.settled.get(&ticket.batch()) {
            Some(settled) => Ok(settled.result(ticket.index())?),
            None => flushed.clone().and(opened(None)),
        };
        self.tickets.drain(..).map(outcome).collect()
    }

    fn flush_written(&mut self) -> Result<(), Error> {
        let flush = self.producer()?.flush_written(&clock);
        self.outcome(flush, None).map(drop)
    }

    fn linger(&mut self, time: Duration) {
        let _ = self
            .producer()
            .map(|mut producer| producer.flush(&clock))
            .and_then(|flush| self.outcome(flush, Some(Instant::now() + time)));
    }

    fn open_consumer(&mut self, options: ConsumerOptions) -> Result<(), Error> {
        let id = *self.consumer.insert(self.client.open_consumer(&clock, options)?);
        self.await_open(Handle::Consumer(id))
    }

    fn open_reader(&mut self, options: ReaderOptions) -> Result<(), Error> {
        let id = *self.consumer.insert(self.client.open_reader(&clock, options)?);
        self.await_open(Handle::Consumer(id))
    }

    fn receive(&mut self, wait: Duration) -> Result<Option<Message>, Error> {
        // Acks and permits must not wait for the queue to run dry.
        self.poller.turn(&mut self.client, Some(Instant::now()))?;
        self.until(Some(Instant::now()), |_| None::<()>)?;
        let limit = Instant::now().checked_add(wait);
        loop {
            let message = self.consumer()?.recv(&clock)?;
            if message.is_some()
                || self.until(limit, |event| matches!(event, Event::Readable(_)).then_some(()))?.is_none()
            {
                return Ok(message);
            }
        }
    }

    fn settle(&mut self, id: MessageId, how: Settle) -> Result<(), Error> {
        match (how, self.transaction, self.consumer()?) {
            (Settle::Ack, None, mut consumer) => consumer.ack(&clock, id),
            (Settle::Ack, Some(_), _) => {
                self.transaction_acks.push(id);
                Ok(())
            }
            (Settle::Cumulative, None, mut consumer) => consumer.ack_cumulative(&clock, id),
            (Settle::Cumulative, Some(transaction), mut consumer) => {
                consumer.ack_cumulative_in(&clock, transaction, id).map(drop)
            }
            (Settle::Nack, _, mut consumer) => consumer.nack(&clock, id),
        }
    }

    fn last_ids(&mut self) -> Result<Vec<(TopicName, Option<MessageId>)>, Error> {
        let operation = self.consumer()?.last_ids(&clock)?;
        Ok(if let Output::LastIds(ids) = self.outcome(operation, None)? { ids } else { Vec::new() })
    }

    fn has_available(&mut self) -> Result<bool, Error> {
        let operation = self.consumer()?.has_available(&clock)?;
        Ok(matches!(self.outcome(operation, None)?, Output::Available(true)))
    }

    fn begin(&mut self, timeout: Duration) -> Result<(), Error> {
        let id = *self.transaction.insert(self.client.begin(&clock, timeout)?);
        self.await_open(Handle::Transaction(id))
    }

    fn end(&mut self, commit: bool) -> Result<(), Error> {
        let id = opened(self.transaction.take())?;
        let acks = std::mem::take(&mut self.transaction_acks);
        if !acks.is_empty() {
            self.consumer()?.ack_in(&clock, id, &acks)?;
        }
        let operation = if commit { self.client.commit(&clock, id) } else { self.client.abort(&clock, id) }?;
        self.outcome(operation, None).map(drop)
    }

    fn close(&mut self) -> Result<(), Error> {
        let operation = self.client.close(&clock);
        self.outcome(operation, None).map(drop)
    }
}
