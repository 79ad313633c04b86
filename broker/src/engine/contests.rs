//! A name that is in use may be held by a client that is gone.
//!
//! So, like Apache Pulsar, the broker pings the holder before it refuses a newcomer. Any frame from the holder confirms
//! the refusal; five seconds of silence close its connection, and the newcomer gets in.

use geminga_proto::ErrorCode;
use geminga_proto::internal::command::Command;

use super::commands::{CommandKind, Request};
use super::timers::Tick;
use super::{ConnId, Engine, Refusal, admin, refuse};
use crate::stats::SubscriptionType;

/// An open whose answer waits for a sign of life.
pub(super) struct Contest {
    request: Request,
    /// The id of the producer or consumer that it opens.
    id: u64,
    open: Command,
    holder: ConnId,
    deadline: u64,
}

impl Engine {
    /// Handles PRODUCER or SUBSCRIBE.
    pub(super) fn open_or_contest(&mut self, request: Request, id: u64, open: Command) -> Result<(), Refusal> {
        if self.contests.iter().any(|contest| contest.is_for(request.conn, request.kind, id)) {
            return refuse(ErrorCode::ServiceNotReady, "This id is still being opened");
        }
        let Err(refusal) = self.open_handle(request, open.clone()) else { return Ok(()) };
        let holder = self.holder(&open, refusal.code).filter(|&holder| holder != request.conn);
        let Some(holder) = holder.filter(|_| self.contests.len() < MAX_CONTESTS) else { return Err(refusal) };
        let deadline = self.now.steady + PATIENCE;
        self.conns.send(holder, Command::Ping);
        self.timers.set_tick(deadline, Tick::Contest(holder));
        self.contests.push(Contest { request, id, open, holder, deadline });
        Ok(())
    }

    fn open_handle(&mut self, request: Request, open: Command) -> Result<(), Refusal> {
        match open {
            Command::Producer(open) => self.open_producer(request, open),
            Command::Subscribe(open) => self.subscribe(request, open),
            other => unreachable!("{} opens nothing", other.name()),
        }
    }

    /// The connection that has what `open` was refused for.
    fn holder(&self, open: &Command, code: ErrorCode) -> Option<ConnId> {
        let topic = |name: &str| self.topics.get(self.names.get(admin::parse(name).ok()?.as_str())?);
        let handle = match (open, code) {
            (Command::Producer(open), ErrorCode::ProducerBusy) => {
                topic(&open.topic)?.producers.iter().find(|it| Some(&*it.name) == open.producer_name.as_deref())?.handle
            }
            (Command::Subscribe(open), ErrorCode::ConsumerBusy) => {
                let sub = topic(&open.topic)?.subscriptions.get(&*open.subscription)?;
                sub.active.filter(|_| sub.kind == SubscriptionType::Exclusive && open.sub_type == 0)?
            }
            (Command::Subscribe(open), ErrorCode::ConsumerAssignError) => {
                let ring = &topic(&open.topic)?.subscriptions.get(&*open.subscription)?.shared.ring;
                open.key_shared_meta.as_ref()?.hash_ranges.iter().find_map(|range| ring.holder_in(range))?
            }
            _ => return None,
        };
        Some(handle.conn)
    }

    /// Answers the opens that wait for `holder`, which has spoken or has been closed.
    pub(super) fn decide_contests(&mut self, holder: ConnId) {
        for Contest { request, open, .. } in self.contests.extract_if(.., |it| it.holder == holder).collect::<Vec<_>>()
        {
            if self.conns.get(request.conn).is_some()
                && let Err(refusal) = self.open_handle(request, open)
            {
                self.answer_refusal(request, refusal);
            }
        }
    }

    pub(super) fn contest_timed_out(&mut self, holder: ConnId) {
        if !self.contests.iter().any(|contest| contest.holder == holder && contest.deadline <= self.now.steady) {
            return;
        }
        if self.frozen {
            return self.decide_contests(holder);
        }
        self.close_for_fault(holder, "another client wants its place, and it did not answer a ping");
    }

    /// Refuses the open of a producer or consumer that its client has closed meanwhile.
    pub(super) fn withdraw_contest(&mut self, conn: ConnId, kind: CommandKind, id: u64) {
        if let Some(index) = self.contests.iter().position(|contest| contest.is_for(conn, kind, id)) {
            let (request, message) = (self.contests.remove(index).request, "It was closed while it was being opened");
            self.answer_refusal(request, Refusal { code: ErrorCode::ServiceNotReady, message: message.into() });
        }
    }

    pub(super) fn drop_contests_of(&mut self, conns: &[ConnId]) {
        self.contests.retain(|contest| !conns.contains(&contest.request.conn));
    }
}

impl Contest {
    fn is_for(&self, conn: ConnId, kind: CommandKind, id: u64) -> bool {
        (self.request.conn, self.request.kind, self.id) == (conn, kind, id)
    }
}

const PATIENCE: u64 = 5000;
const MAX_CONTESTS: usize = 1000;
