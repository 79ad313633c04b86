//! The thread that moves bytes between sockets and the engine.
//!
//! Each turn reads what has come, lets the engine commit all of it at once, and writes the replies. While a commit
//! waits for the disk the next one gathers in the sockets, so commits grow with the load and need no timer.

mod clock;
mod control;
mod link;
pub(crate) mod listener;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
mod tls;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Token, Waker};

pub(crate) use self::clock::Clock;
use self::control::Call;
pub(crate) use self::control::Control;
use self::link::Link;
use self::listener::Listener;
pub(crate) use self::tls::Acceptor;
use crate::engine::functions::Job;
use crate::engine::{ConnId, Engine, Peer, millis};
use crate::{Error, FunctionStats, Latency, Totals};

pub(crate) struct Server {
    pub(crate) engine: Engine,
    clock: Clock,
    poll: Poll,
    calls: mpsc::Receiver<Call>,
    /// The plain listener and the TLS one, whose tokens are their indexes.
    listeners: [Option<Listener>; 2],
    tls: Option<Acceptor>,
    /// When to accept again, after the process ran out of descriptors.
    accept_at: Option<u64>,
    links: BTreeMap<ConnId, Link>,
    /// Links to read from, in turn, and links to write to.
    to_read: VecDeque<ConnId>,
    to_write: BTreeSet<ConnId>,
    timeouts: Timeouts,
    sweep_at: u64,
    /// Whether the last turn left calls in the queue.
    more_calls: bool,
    stalled: bool,
    /// How long to rest after each turn that read something, and the steady time at which the present rest ends.
    pub(crate) delay: Duration,
    rest_until: u64,
    running: bool,
    /// Where the workers that run functions take their jobs from.
    pub(crate) jobs: Option<mpsc::Sender<Job>>,
    /// By binding.
    pub(crate) functions: Vec<FunctionStats>,
    turn_started: Instant,
    commit_latency: Latency,
    publish_latency: Latency,
}

/// How long a client may pause in the middle of a frame, and how long it may take nothing of what waits for it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timeouts {
    pub(crate) read: Option<Duration>,
    pub(crate) write: Option<Duration>,
}

impl Server {
    pub(crate) fn new(
        engine: Engine,
        clock: Clock,
        listeners: [Option<Listener>; 2],
        tls: Option<Acceptor>,
        timeouts: Timeouts,
    ) -> io::Result<(Self, Control)> {
        let poll = Poll::new()?;
        let (sender, calls) = mpsc::channel();
        let control = Control { calls: sender, waker: Arc::new(Waker::new(poll.registry(), WAKER)?) };
        let functions = engine.settings().policy.bindings.iter().map(|binding| FunctionStats {
            function: binding.function.clone(),
            source: binding.source.to_string(),
            target: binding.target.to_string(),
            ..FunctionStats::default()
        });
        let functions = functions.collect();
        let mut server = Self {
            engine,
            clock,
            poll,
            calls,
            listeners,
            tls,
            accept_at: None,
            links: BTreeMap::new(),
            to_read: VecDeque::new(),
            to_write: BTreeSet::new(),
            timeouts,
            sweep_at: 0,
            more_calls: false,
            stalled: false,
            delay: Duration::ZERO,
            rest_until: 0,
            running: true,
            jobs: None,
            functions,
            turn_started: Instant::now(),
            commit_latency: Latency::default(),
            publish_latency: Latency::default(),
        };
        server.listen()?;
        Ok((server, control))
    }

    pub(crate) fn spawn(mut self) -> io::Result<JoinHandle<()>> {
        std::thread::Builder::new().name("geminga-broker".into()).spawn(move || {
            let mut events = Events::with_capacity(256);
            while self.running {
                if let Err(error) = self.turn(&mut events) {
                    tracing::error!(%error, "the broker cannot wait for its sockets");
                    self.shut_down();
                }
            }
        })
    }

    fn turn(&mut self, events: &mut Events) -> io::Result<()> {
        match self.poll.poll(events, self.timeout()) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        self.turn_started = Instant::now();
        let now = self.tick();
        for event in events.iter() {
            match event.token() {
                WAKER => {}
                Token(index @ (0 | 1)) => self.accept(index, now),
                Token(token) => {
                    let id = ConnId((token - FIRST_LINK) as u64);
                    let Some(link) = self.links.get_mut(&id) else { continue };
                    if (event.is_readable() || event.is_read_closed() || event.is_error()) && !link.readable {
                        link.readable = true;
                        self.to_read.push_back(id);
                    }
                    if link.stuck_since.is_some() {
                        self.to_write.insert(id);
                    }
                }
            }
        }
        if self.accept_at.take_if(|at| *at <= now).is_some() {
            (0..2).for_each(|index| self.accept(index, now));
        }
        self.read_links(now);
        self.sweep(now);
        self.settle();
        self.more_calls = (0..CALLS_PER_TURN).all(|_| self.run_call());
        Ok(())
    }

    fn run_call(&mut self) -> bool {
        let Ok(call) = self.calls.try_recv() else { return false };
        self.tick();
        call(self);
        true
    }

    fn tick(&mut self) -> u64 {
        let now = self.clock.now();
        self.engine.set_time(now);
        now.steady
    }

    fn timeout(&self) -> Option<Duration> {
        if self.more_calls {
            return Some(Duration::ZERO);
        }
        let sweep = self.sweep_interval().filter(|_| !self.links.is_empty()).map(|_| self.sweep_at);
        let read = (!self.stalled && !self.to_read.is_empty()).then_some(self.rest_until);
        let write = (!self.stalled && !self.to_write.is_empty()).then_some(0);
        let due = [self.engine.poll_timeout(), sweep, self.accept_at, read, write].into_iter().flatten().min()?;
        Some(Duration::from_millis(due.saturating_sub(self.clock.now().steady)))
    }

    fn accept(&mut self, index: usize, now: u64) {
        while let Some(listener) = &self.listeners[index] {
            let (mut socket, address) = match listener.accept() {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::ConnectionAborted) => continue,
                Err(error) => {
                    tracing::error!(%error, "cannot accept a connection");
                    self.accept_at = Some(now + 500);
                    return;
                }
            };
            let Ok(local) = socket.local_addr().and_then(|local| socket.set_nodelay(true).map(|()| local)) else {
                continue;
            };
            let Ok(tls) = self.tls.as_ref().filter(|_| index == 1).map(Acceptor::accept).transpose() else { continue };
            let (url, tls_url) = self.urls(local);
            let id = self.engine.accept(Peer {
                node: 0,
                address: SocketAddr::new(address.ip().to_canonical(), address.port()).to_string(),
                tls: index == 1,
                url,
                tls_url,
            });
            let token = Token(id.0 as usize + FIRST_LINK);
            match self.poll.registry().register(&mut socket, token, Interest::READABLE | Interest::WRITABLE) {
                Ok(()) => _ = self.links.insert(id, Link::new(socket, tls, now)),
                Err(_) => self.engine.handle_closed(id),
            }
        }
    }

    /// Reads from the links in turn, until none has more or there is enough for one commit.
    fn read_links(&mut self, now: u64) {
        if now < self.rest_until || self.to_read.is_empty() {
            return;
        }
        self.rest_until = now.saturating_add(millis(self.delay));
        let mut budget = READ_PER_TURN;
        while !self.stalled && budget > 0 && !self.engine.commit_is_full() {
            let Some(id) = self.to_read.pop_front() else { return };
            // A link that is held back stays readable, and is queued again when its output has drained.
            let Some(link) = self.links.get_mut(&id).filter(|_| self.engine.wants_input(id)) else { continue };
            match self.engine.read_input(id, |buffer| link.read(buffer)) {
                Ok(0) => self.drop_link(id),
                Ok(count) => {
                    link.read_at = now;
                    budget = budget.saturating_sub(count.max(4096));
                    self.to_read.push_back(id);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {
                    budget /= 2;
                    self.to_read.push_back(id);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    link.readable = false;
                    // TLS may have something of its own to say.
                    self.to_write.insert(id);
                }
                Err(error) => {
                    if error.kind() == ErrorKind::InvalidData {
                        self.engine.close_for_fault(id, &error.to_string());
                    }
                    self.drop_link(id);
                }
            }
        }
    }

    /// Lets the engine commit and deliver, and writes what it has to say.
    pub(crate) fn settle(&mut self) {
        let (started, (sends, commits)) = (Instant::now(), self.engine.commit_progress());
        self.engine.store_what_is_due();
        if self.engine.commit_progress().1 > commits {
            self.commit_latency.record(started.elapsed());
        }
        // Producers can go on while deliveries are prepared.
        self.write_links();
        self.publish_latency.record_many(self.turn_started.elapsed(), sends);
        self.engine.dispatch();
        self.write_links();
        while let Some(job) = self.engine.poll_job() {
            _ = self.jobs.as_ref().map(|jobs| jobs.send(job));
        }
    }

    #[cfg(feature = "functions")]
    pub(crate) fn finish_job(
        &mut self,
        job: Job,
        done: usize,
        outputs: Vec<crate::engine::Entry>,
        work: &FunctionStats,
    ) {
        let stats = &mut self.functions[job.binding];
        stats.written += work.written;
        stats.filtered += work.filtered;
        stats.failed += work.failed;
        stats.latency.absorb(&work.latency);
        self.engine.finish_job(job, done, outputs);
    }

    pub(crate) fn totals(&self) -> Totals {
        let (commit_latency, publish_latency) = (self.commit_latency.clone(), self.publish_latency.clone());
        Totals { commit_latency, publish_latency, ..self.engine.totals() }
    }

    /// The plain and the TLS URL, for a client that reached this machine at `local`.
    pub(crate) fn urls(&self, local: SocketAddr) -> (Option<String>, Option<String>) {
        let url = |index: usize, scheme: &str| {
            let listening = self.listeners[index].as_ref()?.address;
            let ip = if listening.ip().is_unspecified() { local.ip().to_canonical() } else { listening.ip() };
            Some(format!("{scheme}://{}", SocketAddr::new(ip, listening.port())))
        };
        (url(0, "pulsar"), url(1, "pulsar+ssl"))
    }

    fn write_links(&mut self) {
        while !self.stalled {
            let Some(id) = self.engine.poll_touched().or_else(|| self.to_write.pop_first()) else { return };
            let was_reading = self.engine.wants_input(id);
            match self.write_link(id) {
                Err(error) if error.kind() != ErrorKind::WouldBlock => self.drop_link(id),
                _ if self.engine.is_closing(id) => self.drop_link(id),
                _ if !was_reading && self.links.get(&id).is_some_and(|link| link.readable) => {
                    self.to_read.push_back(id)
                }
                _ => {}
            }
        }
    }

    fn write_link(&mut self, id: ConnId) -> io::Result<()> {
        let Some(link) = self.links.get_mut(&id) else { return Ok(()) };
        let now = self.engine.now().steady;
        loop {
            let outcome = match self.engine.output(id).filter(|outbox| !outbox.is_empty()) {
                Some(outbox) => link.write(&outbox.slices().take(WRITE_SLICES).collect::<Vec<_>>()).map(Some),
                None => link.flush().map(|()| None),
            };
            match outcome {
                Ok(Some(0)) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => {
                    link.stuck_since = None;
                    let Some(count) = written else { return Ok(()) };
                    self.engine.handle_written(id, count);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    link.stuck_since.get_or_insert(now);
                    return Err(error);
                }
            }
        }
    }

    fn drop_link(&mut self, id: ConnId) {
        self.engine.handle_closed(id);
        if let Some(mut link) = self.links.remove(&id) {
            _ = self.poll.registry().deregister(&mut link.socket);
        }
    }

    fn sweep_interval(&self) -> Option<u64> {
        self.timeouts.read.into_iter().chain(self.timeouts.write).min().map(|timeout| (millis(timeout) / 4).max(10))
    }

    /// Closes links that are past a timeout. Time between frames does not count.
    fn sweep(&mut self, now: u64) {
        let Some(interval) = self.sweep_interval().filter(|_| self.sweep_at <= now) else { return };
        self.sweep_at = now.saturating_add(interval);
        let is_past =
            |since: u64, limit: Option<Duration>| limit.is_some_and(|limit| now.saturating_sub(since) >= millis(limit));
        for (&id, link) in self.links.iter().filter(|_| !self.stalled) {
            if link.stuck_since.is_some_and(|since| is_past(since, self.timeouts.write)) {
                self.engine.close_for_fault(id, "the client has stopped reading");
            } else if !link.readable && self.engine.is_mid_frame(id) && is_past(link.read_at, self.timeouts.read) {
                self.engine.close_for_fault(id, "the client has paused in the middle of a frame");
            }
        }
    }

    pub(crate) fn listen(&mut self) -> io::Result<()> {
        let mut listeners = self.listeners.iter_mut().enumerate().filter_map(|(index, it)| Some((index, it.as_mut()?)));
        listeners.try_for_each(|(index, listener)| listener.listen(self.poll.registry(), Token(index)))
    }

    pub(crate) fn refuse_connections(&mut self) {
        self.listeners.iter_mut().flatten().for_each(Listener::park);
    }

    pub(crate) fn cut_connections(&mut self) {
        let now = self.engine.now().steady;
        (0..2).for_each(|index| self.accept(index, now));
        self.engine.cut_connections(None);
        for id in self.links.keys().copied().collect::<Vec<_>>() {
            self.drop_link(id);
        }
    }

    pub(crate) fn restart(&mut self) -> Result<(), Error> {
        self.cut_connections();
        self.engine.restart()
    }

    pub(crate) fn stall(&mut self, stalled: bool) {
        (self.stalled, self.engine.frozen) = (stalled, stalled);
    }

    pub(crate) fn advance_clock(&mut self, by: Duration) {
        self.clock.ahead = self.clock.ahead.saturating_add(millis(by));
        self.tick();
        self.engine.settle();
        self.engine.maintain();
        self.engine.redeliver_overdue();
    }

    pub(crate) fn shut_down(&mut self) {
        self.listeners = [None, None];
        self.engine.commit();
        self.write_links();
        self.cut_connections();
        self.running = false;
    }
}

const WAKER: Token = Token(2);
const FIRST_LINK: usize = 3;
const READ_PER_TURN: usize = 8 * 1024 * 1024;
const CALLS_PER_TURN: usize = 64;
const WRITE_SLICES: usize = 128;
