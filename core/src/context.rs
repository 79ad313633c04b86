//! What the client's coordinators share: producers, partitions, consumers, sources and attachments.
//!
//! Mechanisms never see it. They take the time and values from their coordinator, and give back a verdict.

use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::departures::Departures;
use crate::error::Error;
use crate::ids::{CallId, TransactionId};
use crate::io::{Io, Outbox};
use crate::job::{Job, Work};
use crate::losses::Ledger;
use crate::memory::{Line, Memory, Room};
use crate::net::Net;
use crate::options::ClientOptions;
use crate::random::Random;
use crate::request::Request;
use crate::signal::Target;
use crate::time::{Clock, Time};
use crate::transaction::Transaction;

/// The shared parts, borrowed for the length of one public call, together with that call's clock.
pub(crate) struct Cx<'a> {
    pub(crate) io: Io<'a>,
    pub(crate) net: &'a mut Net,
    pub(crate) memory: &'a mut Memory,
    pub(crate) sending: &'a mut Sending,
    pub(crate) transactions: &'a mut FxHashMap<TransactionId, Transaction>,
    pub(crate) departures: &'a mut Departures,
    pub(crate) options: &'a ClientOptions,
}

impl<'a> Cx<'a> {
    #[inline]
    pub(crate) fn new(shared: &'a mut Shared, clock: &'a dyn Clock) -> Self {
        let Shared { outbox, net, memory, sending, transactions, departures, options } = shared;
        Self { io: Io::new(outbox, clock), net, memory, sending, transactions, departures, options }
    }

    /// When an operation that starts now must end.
    pub(crate) fn operation_deadline(&mut self) -> Time {
        self.io.deadline_after(self.options.operation_timeout)
    }

    /// Hands the work to the event loop. The reply is an error if the loop declines it or is late.
    pub(crate) fn start_job(&mut self, target: Target, work: Work) -> CallId {
        // Half the time, so that a send that waited for a lost job can still go out within its own.
        let deadline = self.io.now() + self.options.operation_timeout / 2;
        self.request(target, deadline, "a job", |call| Request::Job(Job::new(call, work)))
    }
}

/// What a [`Cx`] borrows. The client owns it.
pub(crate) struct Shared {
    pub(crate) outbox: Outbox,
    pub(crate) net: Net,
    pub(crate) memory: Memory,
    pub(crate) sending: Sending,
    pub(crate) transactions: FxHashMap<TransactionId, Transaction>,
    pub(crate) departures: Departures,
    pub(crate) options: ClientOptions,
}

impl Shared {
    pub(crate) fn new(origin: Instant, options: ClientOptions, seed: u64) -> Result<Self, Error> {
        let mut random = Random::new(seed);
        let net = Net::new(&options, &mut random)?;
        let mut outbox = Outbox::new(origin, random);
        if options.behind_lock {
            outbox.put_behind_lock();
        }
        Ok(Self {
            net,
            outbox,
            memory: Memory::new(options.send_budget, options.receive_budget),
            sending: Sending::default(),
            transactions: FxHashMap::default(),
            departures: Departures::default(),
            options,
        })
    }
}

/// What all producers of a client have in common.
#[derive(Default)]
pub(crate) struct Sending {
    /// The failed sends of producers that are gone, for the client's close to report.
    pub(crate) losses: Ledger,
    pub(crate) room: Room,
    pub(crate) line: Line,
}
