//! One link's life: dialling, output, keep-alive and loss.

use std::collections::VecDeque;
use std::mem;

use geminga_proto::Address;

use super::handshake::Handshake;
use super::keep_alive::{KeepAlive, PingNumber};
use super::peer::Peer;
use super::{Lane, Route, Transmit};
use crate::context::Cx;
use crate::ids::WireId;
use crate::signal::{Signal, Target};
use crate::time::Time;
use crate::timers::{Alarm, Timer};
use crate::{Dial, Error, ErrorKind, LinkId, Request};

pub(super) struct Link {
    pub(super) route: Route,
    pub(super) lane: Lane,
    pub(super) phase: Phase,
    pub(super) handshake: Handshake,
    #[cfg(feature = "http-lookup")]
    pub(super) exchanges: super::http::Exchanges,
    pub(super) peer: Peer,
    /// Frames of the link's own: they go first, and before the handshake is over nothing else does.
    pub(super) urgent: Vec<u8>,
    pub(super) keep_alive: KeepAlive,
    /// Every other command, in order. They overtake sends.
    control: Vec<u8>,
    /// Partitions with something to send, served in turn.
    senders: VecDeque<Target>,
    write_requested: bool,
    /// Whether output was handed out and has not been reported as written.
    unwritten: bool,
    await_written: Vec<Target>,
    /// The connect deadline, then the keep-alive tick.
    pub(super) timer: Timer,
    /// Bound ids and open calls.
    pub(super) users: usize,
    pub(super) last_used: Time,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Dialing,
    /// Connected, and waiting for the credentials to greet with.
    Connected,
    Greeting,
    Ready,
}

impl Cx<'_> {
    /// A link on which a producer or consumer can reach that broker. It may still be connecting.
    pub(crate) fn link_to(&mut self, route: Route) -> LinkId {
        self.net.next_lane = (self.net.next_lane + 1) % self.options.connections_per_broker;
        self.pooled(route, Lane::Traffic(self.net.next_lane))
    }

    pub(super) fn pooled(&mut self, route: Route, lane: Lane) -> LinkId {
        let key = (route, lane);
        if let Some(&link) = self.net.pool.get(&key) {
            return link;
        }
        let (id, now, route) = (LinkId(self.io.serial()), self.io.now(), key.0.clone());
        let dial = Dial {
            link: id,
            address: route.dial.clone(),
            tls: route.tls,
            for_listings: lane == Lane::Listings,
            #[cfg(feature = "http-lookup")]
            http: route.http,
        };
        let (mut timer, deadline) = (Timer::default(), now + self.options.connect_timeout);
        self.io.timers().set(&mut timer, deadline, Target::Link(id));
        let link = Link {
            route,
            lane,
            phase: Phase::Dialing,
            handshake: Handshake::default(),
            #[cfg(feature = "http-lookup")]
            exchanges: Default::default(),
            peer: Peer::default(),
            urgent: Vec::new(),
            keep_alive: KeepAlive::default(),
            control: Vec::new(),
            senders: VecDeque::new(),
            write_requested: false,
            unwritten: false,
            await_written: Vec::new(),
            timer,
            users: 0,
            last_used: now,
        };
        self.net.links.insert(id, link);
        self.net.pool.insert(key, id);
        self.io.request(Request::Dial(dial));
        id
    }

    pub(crate) fn link_alarm(&mut self, id: LinkId, alarm: Alarm) {
        let now = self.io.now();
        let Some(link) = self.net.links.get_mut(&id) else { return };
        if !link.timer.rang(alarm) {
            return;
        }
        if link.lane == Lane::Retired && link.users == 0 {
            return self.remove_link(id, &Error::new(ErrorKind::Connection, "the connection was idle"));
        }
        let waited_for = match link.phase {
            Phase::Dialing => "connecting",
            _ if link.handshake.awaits_credentials() && link.phase != Phase::Ready => "waiting for credentials",
            Phase::Connected | Phase::Greeting => "waiting for the handshake's answer",
            #[cfg(feature = "http-lookup")]
            Phase::Ready if link.route.http => return self.http_tick(id),
            Phase::Ready => {
                let Some(next_tick) = link.keep_alive.tick(now, self.options.keep_alive) else {
                    return self.fail_link(id, Error::timeout("waiting for an answer to a keep-alive ping"));
                };
                let idle = self.options.idle_timeout.is_some_and(|limit| now.since(link.last_used) >= limit);
                if idle && link.users == 0 {
                    return self.remove_link(id, &Error::new(ErrorKind::Connection, "the connection was idle"));
                }
                self.io.timers().set(&mut link.timer, next_tick, Target::Link(id));
                link.keep_alive.ping();
                return self.request_write(id);
            }
        };
        self.fail_link(id, Error::timeout(waited_for));
    }

    /// Ends a link because something went wrong with it.
    pub(crate) fn fail_link(&mut self, id: LinkId, error: Error) {
        let Some(link) = self.net.links.get(&id) else { return };
        let (route, was_ready) = (link.route.clone(), link.phase == Phase::Ready);
        let error = error.at(&route.dial);
        let logged = error.clone();
        self.io.log(move || tracing::debug!(link = id.0, error = %logged, "connection ended"));
        self.remove_link(id, &error);
        self.service_failed(&route, was_ready);
    }

    pub(crate) fn remove_all_links(&mut self, error: &Error) {
        let mut links: Vec<_> = self.net.links.keys().copied().collect();
        links.sort_unstable();
        links.into_iter().for_each(|id| self.remove_link(id, error));
    }

    /// Forgets a link, and fails all that depends on it.
    pub(super) fn remove_link(&mut self, id: LinkId, error: &Error) {
        let Some(mut link) = self.net.links.remove(&id) else { return };
        self.io.timers().cancel(&mut link.timer);
        self.net.pool.remove(&(link.route, link.lane));
        self.io.request(Request::Close(id));
        let mut lost: Vec<_> = self.net.bindings.extract_if(|_, (own, _)| *own == id).collect();
        lost.sort_unstable_by_key(|(wire, _)| *wire);
        for (wire, (_, target)) in lost {
            self.io.signal(target, Signal::Detached { wire, error: error.clone(), next: None });
        }
        self.fail_calls_on(id, error);
    }

    /// Takes a new id whose frames go to `target`.
    pub(crate) fn bind(&mut self, link: LinkId, target: Target) -> WireId {
        let wire = WireId(self.io.serial());
        self.net.bindings.insert(wire, (link, target));
        self.acquire(link);
        wire
    }

    pub(crate) fn unbind(&mut self, wire: WireId) {
        if let Some((link, _)) = self.net.bindings.remove(&wire) {
            self.release(link);
        }
    }

    pub(super) fn acquire(&mut self, link: LinkId) {
        if let Some(link) = self.net.links.get_mut(&link) {
            link.users += 1;
        }
    }

    pub(super) fn release(&mut self, id: LinkId) {
        let now = self.io.now();
        let Some(link) = self.net.links.get_mut(&id) else { return };
        link.users -= 1;
        link.last_used = now;
        if link.lane == Lane::Retired && link.users == 0 {
            // The caller may still name the link in an error, so its next tick closes it.
            self.io.timers().set(&mut link.timer, now, Target::Link(id));
        }
    }

    /// Takes a link that is in use out of the pool, so that the next to want such a link dials a new one.
    pub(super) fn retire(&mut self, id: LinkId) {
        let net = &mut self.net;
        if let Some(link) = net.links.get_mut(&id) {
            net.pool.remove(&(link.route.clone(), mem::replace(&mut link.lane, Lane::Retired)));
        }
    }
}

impl Cx<'_> {
    /// Queues frames that need no reply. They are dropped if the link is gone: its users hear of that by a signal.
    #[inline]
    pub(crate) fn write(&mut self, id: LinkId, frames: impl FnOnce(&mut Vec<u8>)) {
        let Some(link) = self.net.links.get_mut(&id) else { return };
        frames(&mut link.control);
        if link.phase == Phase::Ready && !mem::replace(&mut link.write_requested, true) {
            self.io.request(Request::Write(id));
        }
    }

    /// Gives a partition a turn on the link.
    pub(crate) fn schedule(&mut self, id: LinkId, partition: Target) {
        if let Some(link) = self.net.links.get_mut(&id) {
            link.senders.push_back(partition);
            self.request_write(id);
        }
    }

    pub(super) fn request_write(&mut self, id: LinkId) {
        if self.net.links.get_mut(&id).is_some_and(|link| !mem::replace(&mut link.write_requested, true)) {
            self.io.request(Request::Write(id));
        }
    }

    /// Sends a ping behind all that the link has handed out.
    pub(crate) fn ping(&mut self, id: LinkId) -> Option<PingNumber> {
        self.request_write(id);
        Some(self.net.links.get_mut(&id)?.keep_alive.ping())
    }

    pub(crate) fn is_ping_answered(&self, id: LinkId, ping: PingNumber) -> bool {
        self.net.links.get(&id).is_some_and(|link| link.keep_alive.is_answered(ping))
    }

    /// Moves the link's commands into `transmit`.
    pub(crate) fn take_commands(&mut self, id: LinkId, transmit: &mut Transmit) {
        let Some(link) = self.net.links.get_mut(&id) else { return };
        link.keep_alive.write(&mut link.urgent);
        transmit.take(&mut link.urgent);
        if link.phase == Phase::Ready {
            transmit.take(&mut link.control);
        }
    }

    pub(crate) fn next_sender(&mut self, id: LinkId) -> Option<Target> {
        self.net.links.get_mut(&id)?.senders.pop_front()
    }

    /// Records whether a pull gave anything. After one that did not, new output needs a new request.
    pub(crate) fn pulled(&mut self, id: LinkId, any: bool) {
        if let Some(link) = self.net.links.get_mut(&id) {
            link.write_requested = any;
            link.unwritten |= any;
        }
    }

    /// Whether the link has written all that it handed out.
    pub(crate) fn is_written(&self, id: LinkId) -> bool {
        self.net.links.get(&id).is_some_and(|link| !link.unwritten)
    }

    pub(crate) fn signal_when_written(&mut self, id: LinkId, target: Target) {
        if let Some(link) = self.net.links.get_mut(&id) {
            link.await_written.push(target);
        }
    }

    pub(crate) fn written(&mut self, id: LinkId) {
        let Some(link) = self.net.links.get_mut(&id) else { return };
        link.unwritten = false;
        for target in link.await_written.drain(..) {
            self.io.signal(target, Signal::Written);
        }
    }

    /// What the broker said of itself, once the link is ready.
    pub(crate) fn peer(&self, id: LinkId) -> Option<Peer> {
        self.net.links.get(&id).filter(|link| link.phase == Phase::Ready).map(|link| link.peer)
    }

    pub(crate) fn address_of(&self, id: LinkId) -> Option<&Address> {
        self.net.links.get(&id).map(|link| link.route.broker())
    }

    /// Names the link's broker in the error.
    pub(crate) fn blame(&self, id: LinkId, error: Error) -> Error {
        match self.address_of(id) {
            Some(address) => error.at(address),
            None => error,
        }
    }
}
