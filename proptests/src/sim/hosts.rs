//! A client with its event loop, and the operations that it owes an answer to.

use std::collections::BTreeMap;

use geminga_core::{
    Backoff, BatchId, Client, ClientOptions, Credentials, Error, ErrorKind, Event, Handle, KeyFault, LinkId,
    OperationId, Output, Request,
};

use super::consumers::{Ack, Question};
use super::counters::Seen;
use super::excuses::{Check, Excuse};
use super::{Due, World, keys, ms};

pub(super) struct Host {
    pub(super) client: Client,
    /// How often it has been killed.
    pub(super) life: u32,
    pub(super) timeout: u64,
    pub(super) keep_alive: u64,
    pub(super) send_budget: usize,
    pub(super) receive_budget: usize,
    pub(super) wires: BTreeMap<LinkId, usize>,
    pub(super) has_lost_receipt: bool,
    /// Whether it still held received bytes when all its applications had finished.
    pub(super) is_charged_at_rest: bool,
    pub(super) permits_moved: bool,
    /// Each with the time by which it must end.
    pub(super) operations: BTreeMap<OperationId, (Operation, u64)>,
    pub(super) batches: BTreeMap<BatchId, Vec<usize>>,
    /// The payloads of the sends that are not settled.
    pub(super) unsettled_bytes: usize,
    pub(super) transaction: Option<usize>,
}

#[derive(Debug)]
pub(super) enum Operation {
    /// With the producer, its sends that were not settled at the call, and the number of all sends so far.
    Flush(usize, Vec<usize>, usize),
    FlushWritten(usize),
    CloseProducer(usize, Vec<usize>),
    CloseConsumer(usize),
    Seek(usize),
    /// A consumer's confirmed ack.
    Ack(usize, Ack),
    Available(usize, Question),
    Refresh(usize, Question),
    /// With the least that the answer may be.
    Partitions(u32),
    EndTransaction(usize),
    CloseClient,
    /// Only its deadline is checked.
    Other,
}

impl World {
    pub(super) fn add_host(&mut self) {
        let host = self.new_host(0);
        self.hosts.push(host);
    }

    /// The process dies without closing anything, and starts again.
    pub(super) fn kill(&mut self, host: usize) {
        trace!(self, "host {host} is killed");
        self.hosts[host].wires.clone().into_values().for_each(|wire| self.hang_up(wire));
        self.producers.iter_mut().filter(|it| it.host == host).for_each(|it| it.abandon());
        (0..self.consumers.len())
            .filter(|&it| self.consumers[it].host == host)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| self.consumer_gone(it));
        (0..self.transactions.len()).for_each(|transaction| self.orphan_transaction(transaction, host));
        self.hosts[host] = self.new_host(self.hosts[host].life + 1);
    }

    /// Does what a client asks and takes its events. Gives when it next has work.
    pub(super) fn serve(&mut self, host: usize) -> u64 {
        let mut woken = false;
        loop {
            let client = &mut self.hosts[host].client;
            let Some(due) = client.poll_timeout() else { return u64::MAX };
            let due = due.duration_since(self.origin).as_nanos().div_ceil(1_000_000) as u64;
            if let Some(request) = client.poll_request() {
                self.request(host, request);
            } else if let Some(event) = client.poll_event() {
                self.event(host, event);
            } else if due <= self.now && !std::mem::replace(&mut woken, true) {
                let clock = self.clock();
                self.hosts[host].client.handle_timeout(&clock);
            } else {
                let (held, own) = (client.usage().send_bytes, self.hosts[host].unsettled_bytes);
                assert!(held >= own, "host {host} charges its budget {held} bytes for {own} bytes of unsettled sends");
                return due;
            }
        }
    }

    /// `limit` is how many milliseconds the operation may take.
    pub(super) fn expect(&mut self, host: usize, id: OperationId, operation: Operation, limit: u64) {
        trace!(self, "host {host} starts {id:?}: {operation:?}");
        self.hosts[host].operations.insert(id, (operation, self.now.saturating_add(limit).saturating_add(2)));
    }

    pub(super) fn answer(&mut self, host: usize, request: Request) {
        let clock = self.clock();
        let fails = self.now < self.weather.unreliable_requests_until && self.rng.one_in(3);
        self.saw_if(matches!(request, Request::Job(_)), Seen::JobRun);
        trace!(self, "host {host} answers {request:?}, failing: {fails}");
        let outcome = |kind| if fails { Err(Error::new(kind, "out of reach")) } else { Ok(()) };
        let (client, key) = (&mut self.hosts[host].client, outcome(ErrorKind::Key(KeyFault::Unavailable)));
        match request {
            Request::Credentials(request) => {
                let credentials = outcome(ErrorKind::CredentialsUnavailable).map(|()| Credentials::token("t"));
                client.handle_credentials(&clock, &request, credentials);
            }
            Request::WrapKey(request) => {
                client.handle_sealing_key(&clock, &request, key.map(|()| keys::fresh(&mut self.rng)))
            }
            Request::UnwrapKey(request) => {
                client.handle_data_key(&clock, &request, key.map(|()| keys::unwrap(&request)))
            }
            Request::Job(job) => client.handle_job(&clock, job.run()),
            other => panic!("the simulator does not know {other:?}"),
        }
    }

    fn new_host(&mut self, life: u32) -> Host {
        let rng = &mut self.rng;
        let (timeout, send_budget) = (rng.pick(&[1500, 5000, 30_000]), rng.pick(&[3000, 20_000, 64 << 20, 64 << 20]));
        let (keep_alive, receive_budget) = (rng.pick(&[2000, 30_000]), rng.pick(&[20_000, 64 << 20]));
        let mut options = ClientOptions::new(self.plan.url())
            .operation_timeout(ms(timeout))
            .connect_timeout(ms(rng.pick(&[1000, 10_000])))
            .keep_alive(ms(keep_alive))
            .idle_timeout(rng.one_in(2).then(|| ms(2000)))
            .backoff(Backoff::exponential(ms(rng.pick(&[10, 100])), ms(rng.pick(&[500, 5000]))))
            .connections_per_broker(rng.pick(&[1, 1, 2]))
            .send_budget(send_budget)
            .receive_budget(receive_budget)
            .offload(rng.one_in(3))
            .transactions(self.plan.transactions);
        if rng.one_in(3) {
            options = options.request_credentials();
        }
        trace!(self, "a host starts with {options:?}");
        Host {
            client: Client::new(&self.clock(), options, self.rng.next()).unwrap(),
            life,
            timeout,
            keep_alive,
            send_budget,
            receive_budget,
            wires: BTreeMap::new(),
            has_lost_receipt: false,
            is_charged_at_rest: false,
            permits_moved: false,
            operations: BTreeMap::new(),
            batches: BTreeMap::new(),
            unsettled_bytes: 0,
            transaction: None,
        }
    }

    fn request(&mut self, host: usize, request: Request) {
        let wire = |link| self.hosts[host].wires.get(&link).copied();
        match request {
            Request::Dial(dial) => self.dial(host, dial),
            Request::Write(link) => wire(link).into_iter().for_each(|wire| self.want_write(wire)),
            Request::Close(link) => wire(link).into_iter().for_each(|wire| self.hang_up(wire)),
            request => {
                let unreliable = self.now < self.weather.unreliable_requests_until;
                let delay = match self.rng.below(4) {
                    0 if unreliable => return self.saw(Seen::RequestLost),
                    1 if unreliable => {
                        self.saw(Seen::RequestDeclined);
                        let clock = self.clock();
                        return self.hosts[host].client.decline(&clock, request);
                    }
                    2 if unreliable => {
                        self.saw(Seen::RequestLate);
                        self.rng.up_to(4000)
                    }
                    _ => self.rng.up_to(3),
                };
                self.after(delay, Due::Request(host, self.hosts[host].life, request));
            }
        }
    }

    fn event(&mut self, host: usize, event: Event) {
        match &event {
            Event::State(_) => {}
            Event::Settled(it) => {
                trace!(self, "host {host}: {:?} is {:?}", self.hosts[host].batches.get(&it.batch()), it.peek(0))
            }
            event => trace!(self, "host {host}: {event:?}"),
        }
        if let Event::Opened(opened) = &event
            && let Err(error) = opened.result()
        {
            self.saw(Seen::OpenFailed);
            self.check_not_stricter(host, &error);
        }
        let producer = |id| self.producers.iter().rposition(|it| it.host == host && it.id == id && !it.gone);
        let consumer = |id| self.consumers.iter().rposition(|it| it.host == host && it.id == id && !it.gone);
        match event {
            Event::Opened(opened) => match opened.handle() {
                Handle::Producer(id) => self.producer_opened(producer(id).expect("it was opened"), opened.result()),
                Handle::Consumer(id) => self.consumer_opened(consumer(id).expect("it was opened"), opened.result()),
                _ => self.transaction_begun(host, opened.result()),
            },
            Event::Settled(settled) => self.settled(host, &settled),
            Event::Room(id) => producer(id).into_iter().for_each(|it| self.producers[it].blocked = false),
            Event::Readable(id) => consumer(id).into_iter().for_each(|it| self.consumers[it].readable = true),
            Event::Done(done) => {
                let id = done.operation();
                let Some((operation, deadline)) = self.hosts[host].operations.remove(&id) else {
                    panic!("{id:?} of host {host} ended twice, or never began");
                };
                assert!(self.now <= deadline, "{operation:?} of host {host} ended {} ms late", self.now - deadline);
                // The future of a flush or a close may have been dropped.
                match operation {
                    Operation::Flush(..) | Operation::FlushWritten(_) if self.rng.one_in(3) => {}
                    Operation::CloseProducer(producer, _) if self.rng.one_in(3) => self.producers[producer].gone = true,
                    _ => self.done(host, operation, done.into_result()),
                }
            }
            _ => {}
        }
    }

    fn done(&mut self, host: usize, operation: Operation, result: Result<Output, Error>) {
        if let Err(error) = &result {
            self.check_not_stricter(host, error);
        }
        match (operation, result) {
            (Operation::Flush(producer, sends, count), result) => {
                self.flushed(&sends, result.is_ok());
                self.check_losses_told(|_, own| own == producer, count, result.is_ok());
            }
            (Operation::FlushWritten(producer), result) => {
                self.check_losses_told(|_, own| own == producer, 0, result.is_ok());
            }
            (Operation::CloseProducer(producer, mut sends), result) => {
                // One that had failed before the close, and whose result has been read since, need not be told again.
                sends.retain(|&it| self.sends[it].is_untold || !matches!(self.sends[it].outcome, Some(Err(_))));
                self.flushed(&sends, result.is_ok());
                self.check_losses_told(|_, own| own == producer, usize::MAX, result.is_ok());
                self.producers[producer].gone = true;
            }
            (Operation::CloseConsumer(consumer), result) => self.consumer_closed(consumer, result.is_ok()),
            (Operation::Seek(consumer), result) => self.sought(consumer, result.is_ok()),
            (Operation::Ack(consumer, ack), Ok(_)) => self.ack_confirmed(consumer, ack),
            (Operation::Ack(consumer, _), Err(_)) => self.consumers[consumer].last_failed_ack = self.stamp(),
            (Operation::Available(consumer, question), Ok(Output::Available(false))) => {
                self.check_read(consumer, &question)
            }
            (Operation::Refresh(consumer, question), Ok(_)) => self.check_table(consumer, &question),
            (Operation::Partitions(least), Ok(output)) => {
                assert!(matches!(output, Output::Partitions(count) if count >= least), "{output:?} is not {least}");
            }
            (Operation::EndTransaction(transaction), result) => self.transaction_ended(transaction, result.err()),
            (Operation::CloseClient, result) => {
                let life = self.hosts[host].life;
                let is_own = |world: &Self, producer: usize| {
                    world.producers[producer].host == host && world.producers[producer].life == life
                };
                // A close reports the failed sends that nobody has been told of.
                let has_loss = self.sends.iter().any(|send| send.is_untold && is_own(self, send.producer));
                let excuse = self.hosts[host].is_charged_at_rest.then_some(Excuse::SettledElsewhere);
                let passes = self.tally.passes(Check::ClientCloses, result.is_ok() || has_loss, excuse);
                assert!(passes, "a close failed with no fault about: {result:?}");
                self.check_losses_told(is_own, usize::MAX, result.is_ok());
            }
            _ => {}
        }
    }
}
