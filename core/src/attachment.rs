//! The one machine that attaches producers, consumers and transaction coordinators to their broker, again and again.

use std::mem;
use std::time::Duration;

use geminga_proto::internal::command::Command;
use geminga_proto::internal::pb;
use geminga_proto::{ErrorCode, ServiceUrl, TopicName};

use crate::backoff::Retry;
use crate::context::Cx;
use crate::ids::{CallId, WireId};
use crate::net::{Question, Route};
use crate::signal::{Reply, Signal, Target};
use crate::time::Time;
use crate::{Error, LinkId};

/// It is always attached, on its way there, waiting on a timer, or ended.
pub(crate) struct Attachment {
    topic: TopicName,
    target: Target,
    role: Role,
    /// The cluster that the topic has migrated to.
    cluster: Option<Box<ServiceUrl>>,
    state: State,
    retry: Retry,
    /// Whether a caller waits for the first attach, and so should hear of a refusal.
    awaited: bool,
    /// Whether a handle of this client was closing on this topic when the attempt began.
    contested: bool,
    /// Failed attempts in a row.
    attempts: u32,
    /// Attachments in a row that ended soon after they were made.
    flaps: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Producer,
    Consumer,
    /// A consumer whose topic a pattern found. Only discovery may remove it.
    MatchedConsumer,
    Coordinator,
}

enum State {
    Idle,
    Locating(CallId),
    Opening(Binding, CallId),
    Attached(Binding, Time),
    BackingOff,
    Closing(WireId, CallId),
    Ended,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Binding {
    pub(crate) link: LinkId,
    pub(crate) wire: WireId,
}

/// What the owner must know after a signal.
pub(crate) enum Change {
    None,
    /// The signal is not the attachment's.
    Foreign(Signal),
    Attached(Box<Command>),
    /// An attachment or an attempt ended, and another attempt follows.
    Detached(Error),
    /// No attempt follows.
    Failed(Error),
    Closed(Result<(), Error>),
}

impl Attachment {
    pub(crate) fn new(topic: TopicName, target: Target, role: Role) -> Self {
        let (state, retry) = (State::Idle, Retry::endless());
        Self {
            topic,
            target,
            role,
            cluster: None,
            state,
            retry,
            awaited: false,
            contested: false,
            attempts: 0,
            flaps: 0,
        }
    }

    /// Starts attaching. With a deadline, a refusal that will not pass ends it; without one, it tries for ever.
    pub(crate) fn start(&mut self, cx: &mut Cx<'_>, deadline: Option<Time>) {
        if matches!(self.state, State::Idle) {
            self.awaited = deadline.is_some();
            self.retry = Retry::until(deadline.unwrap_or(Time::NEVER));
            self.locate(cx);
        }
    }

    /// `open` makes the command that attaches, from the id to attach and the request's id.
    pub(crate) fn handle(
        &mut self,
        cx: &mut Cx<'_>,
        signal: Signal,
        open: impl FnOnce(WireId, u64) -> Command,
    ) -> Change {
        match (signal, &self.state) {
            (Signal::Reply(call, reply), &State::Locating(own)) if call == own => match reply {
                Ok(Reply::Route(route)) => self.open(cx, route, open),
                Ok(_) => self.failed(cx, Error::protocol("a lookup got the wrong kind of answer")),
                Err(error) => self.failed(cx, error),
            },
            (Signal::Reply(call, reply), &State::Opening(binding, own)) if call == own => match reply {
                Ok(Reply::Command(reply)) => {
                    self.state = State::Attached(binding, cx.io.now());
                    self.retry.succeeded(cx);
                    (self.awaited, self.attempts) = (false, 0);
                    let topic = self.topic.clone();
                    cx.io.log(move || tracing::debug!(%topic, "attached"));
                    Change::Attached(reply)
                }
                // Waiting for exclusive access has no deadline, and neither has what follows a lost link meanwhile.
                Ok(_) => {
                    self.retry.succeeded(cx);
                    Change::None
                }
                Err(error) => {
                    // A refusal leaves nothing behind, but after a timeout the broker may still complete the open.
                    self.leave(cx, error.code().is_none());
                    self.failed(cx, error)
                }
            },
            (Signal::Reply(call, reply), &State::Closing(_, own)) if call == own => {
                self.abandon(cx);
                Change::Closed(reply.map(drop))
            }
            // The broker let go first. It will confirm the close, but has dropped what came just ahead of it.
            (Signal::Detached { wire, error, .. }, &State::Closing(own, _)) if wire == own => {
                self.abandon(cx);
                Change::Closed(Err(error))
            }
            (Signal::Detached { wire, error, .. }, State::Opening(binding, _)) if wire == binding.wire => {
                self.leave(cx, false);
                self.failed(cx, error)
            }
            (Signal::Detached { wire, error, next }, State::Attached(binding, _)) if wire == binding.wire => {
                self.count_flap(cx);
                self.leave(cx, false);
                match next.filter(|_| self.flaps <= 1) {
                    Some(route) => {
                        self.retry.note(error.clone());
                        self.open(cx, route, open);
                    }
                    None => self.again(cx, error.clone()),
                }
                Change::Detached(error)
            }
            (Signal::Alarm(alarm), State::BackingOff) => match self.retry.rang(cx, alarm) {
                None => Change::Foreign(Signal::Alarm(alarm)),
                Some(Ok(())) => {
                    self.locate(cx);
                    Change::None
                }
                Some(Err(error)) => self.end(error),
            },
            (signal, _) => Change::Foreign(signal),
        }
    }

    /// Gives up the attachment because it is not working, and makes a new one.
    pub(crate) fn restart(&mut self, cx: &mut Cx<'_>, cause: Error) {
        if self.is_active() {
            self.count_flap(cx);
            self.leave(cx, true);
            self.again(cx, cause);
        }
    }

    /// Attaches afresh after a wait, even if it was suspended.
    pub(crate) fn defer(&mut self, cx: &mut Cx<'_>, cause: Error) {
        if self.is_active() || self.is_idle() {
            self.leave(cx, true);
            self.flaps = self.flaps.saturating_add(1).max(2);
            self.again(cx, cause);
        }
    }

    /// Lets go without attaching again until [`start`](Self::start).
    pub(crate) fn suspend(&mut self, cx: &mut Cx<'_>) {
        if self.is_active() {
            self.leave(cx, true);
            self.flaps = 0;
        }
    }

    /// Sends all later lookups to another cluster, or with `None` to the client's own.
    pub(crate) fn move_to(&mut self, cluster: Option<ServiceUrl>) {
        self.cluster = cluster.map(Box::new);
    }

    /// Real traffic shows that the attachment works.
    #[inline]
    pub(crate) fn proved(&mut self) {
        self.flaps = self.flaps.min(1);
    }

    /// Ends the attachment. Gives `true` if it is over; otherwise [`Change::Closed`] follows.
    pub(crate) fn close(&mut self, cx: &mut Cx<'_>, deadline: Time) -> bool {
        if matches!(self.state, State::Closing(..)) {
            return false;
        }
        let Some(binding) = self.held().filter(|held| cx.peer(held.link).is_some() && self.role != Role::Coordinator)
        else {
            self.abandon(cx);
            return true;
        };
        let call = self.send_close(cx, binding, self.target, deadline);
        self.stop_waiting(cx);
        self.state = State::Closing(binding.wire, call);
        false
    }

    /// Ends the attachment without waiting for the broker.
    pub(crate) fn abandon(&mut self, cx: &mut Cx<'_>) {
        self.leave(cx, true);
        self.state = State::Ended;
    }

    #[inline]
    pub(crate) fn binding(&self) -> Option<Binding> {
        match self.state {
            State::Attached(binding, _) => Some(binding),
            _ => None,
        }
    }

    /// Whether the broker may know this id, as attached or as being opened.
    pub(crate) fn holds(&self, wire: WireId) -> bool {
        self.held().is_some_and(|binding| binding.wire == wire)
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        matches!(self.state, State::Idle)
    }

    /// Whether it should be attached and is not.
    #[inline]
    pub(crate) fn is_detached(&self) -> bool {
        matches!(self.state, State::Locating(_) | State::Opening(..) | State::BackingOff)
    }

    /// Why it is not attached.
    pub(crate) fn cause(&self) -> Option<&Error> {
        self.retry.last_error()
    }

    pub(crate) fn topic(&self) -> &TopicName {
        &self.topic
    }

    pub(crate) fn cluster(&self) -> Option<&ServiceUrl> {
        self.cluster.as_deref()
    }

    fn is_active(&self) -> bool {
        self.is_detached() || self.binding().is_some()
    }

    fn held(&self) -> Option<Binding> {
        match self.state {
            State::Opening(binding, _) | State::Attached(binding, _) => Some(binding),
            _ => None,
        }
    }

    fn locate(&mut self, cx: &mut Cx<'_>) {
        self.contested = self.awaited && cx.departures.is_closing(&self.topic);
        let deadline = self.retry.attempt_deadline(cx);
        self.state =
            State::Locating(cx.ask(self.target, self.cluster(), deadline, Question::Locate(self.topic.clone())));
    }

    fn open(&mut self, cx: &mut Cx<'_>, route: Route, open: impl FnOnce(WireId, u64) -> Command) -> Change {
        let (link, deadline) = (cx.link_to(route), self.retry.attempt_deadline(cx));
        let wire = cx.bind(link, self.target);
        self.state = State::Opening(Binding { link, wire }, cx.call(link, self.target, deadline, |id| open(wire, id)));
        Change::None
    }

    /// Drops whatever the state holds. With `tell`, the broker hears that the id is closed.
    fn leave(&mut self, cx: &mut Cx<'_>, tell: bool) {
        if let Some(binding) = self.held() {
            cx.unbind(binding.wire);
            if tell && self.role != Role::Coordinator {
                let deadline = cx.operation_deadline();
                self.send_close(cx, binding, Target::Nobody, deadline);
            }
        } else if let State::Closing(wire, _) = self.state {
            cx.unbind(wire);
        }
        self.stop_waiting(cx);
    }

    fn stop_waiting(&mut self, cx: &mut Cx<'_>) {
        self.retry.cancel(cx);
        if let State::Locating(call) | State::Opening(_, call) | State::Closing(_, call) =
            mem::replace(&mut self.state, State::Idle)
        {
            cx.forget(call);
        }
    }

    fn send_close(&self, cx: &mut Cx<'_>, Binding { link, wire }: Binding, target: Target, deadline: Time) -> CallId {
        if matches!(self.state, State::Opening(..)) {
            let now = cx.io.now();
            cx.departures.open_withdrawn(now, self.topic.clone());
        }
        cx.call(link, target, deadline, |request_id| match self.role {
            Role::Producer => {
                Command::from(pb::CommandCloseProducer { producer_id: wire.0, request_id, ..Default::default() })
            }
            _ => Command::from(pb::CommandCloseConsumer { consumer_id: wire.0, request_id, ..Default::default() }),
        })
    }

    fn count_flap(&mut self, cx: &mut Cx<'_>) {
        if let State::Attached(_, since) = self.state {
            self.flaps = if cx.io.now().since(since) < SETTLED { self.flaps.saturating_add(1) } else { 1 };
        }
    }

    /// Attaches again: at once, unless attachments keep ending as soon as they are made.
    fn again(&mut self, cx: &mut Cx<'_>, cause: Error) {
        let (topic, logged) = (self.topic.clone(), cause.clone());
        cx.io.log(move || tracing::info!(%topic, cause = %logged, "attaching again"));
        self.retry.resume_at(self.flaps.saturating_sub(2));
        if self.flaps > 1 && self.retry.wait(cx, self.target, cause.clone()).is_ok() {
            self.state = State::BackingOff;
        } else {
            self.retry.note(cause);
            self.locate(cx);
        }
    }

    fn failed(&mut self, cx: &mut Cx<'_>, error: Error) -> Change {
        let (topic, logged) = (self.topic.clone(), error.clone());
        cx.io.log(move || tracing::debug!(%topic, error = %logged, "could not attach"));
        self.attempts = self.attempts.saturating_add(1);
        if self.is_final(cx, &error) || cx.options.max_attempts.is_some_and(|limit| self.attempts >= limit) {
            return self.end(error);
        }
        match self.retry.wait(cx, self.target, error.clone()) {
            Ok(()) => {
                self.state = State::BackingOff;
                Change::Detached(error)
            }
            Err(error) => self.end(error),
        }
    }

    fn is_final(&self, cx: &mut Cx<'_>, error: &Error) -> bool {
        use ErrorCode::*;
        let now = cx.io.now();
        match error.code() {
            Some(ProducerBusy | ConsumerBusy | ProducerFenced | ConsumerAssignError) if self.contested => false,
            Some(ProducerBusy | ConsumerBusy) if cx.departures.withdrawn_open_may_linger(now, &self.topic) => false,
            _ if self.awaited => !error.is_retryable(),
            Some(TopicNotFound) => matches!(self.role, Role::Producer | Role::Consumer),
            Some(TopicTerminatedError | ProducerFenced) => self.role == Role::Producer,
            // "Busy" is usually our own dead connection, and rights or credentials can come back.
            _ => false,
        }
    }

    fn end(&mut self, error: Error) -> Change {
        self.state = State::Ended;
        self.retry.note(error.clone());
        Change::Failed(error)
    }
}

/// An attachment that lasts this long was a success, even without traffic.
const SETTLED: Duration = Duration::from_secs(1);
