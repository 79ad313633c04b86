//! Connections: what each has opened, what waits to be written to it, and how it ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use geminga_proto::FrameParser;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::pb;

use super::Engine;
use super::outbox::Outbox;
use super::timers::{Alarm, Tick, after};
use crate::settings::Identity;
use crate::store::LogId;

/// Names a connection. Ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(pub(crate) u64);

/// A producer, consumer or watcher: its connection, and the id that the client chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Handle {
    pub(super) conn: ConnId,
    pub(super) id: u64,
}

impl Handle {
    pub(super) const MIN: Self = Self { conn: ConnId(0), id: 0 };
}

/// What the driver knows about a new connection.
#[derive(Clone, Debug, Default)]
pub(crate) struct Peer {
    /// Which broker of the cluster it reached.
    pub(crate) node: usize,
    pub(crate) address: String,
    pub(crate) tls: bool,
    /// The broker's URLs, as seen from this client.
    pub(crate) url: Option<String>,
    pub(crate) tls_url: Option<String>,
}

#[derive(Default)]
pub(super) struct Connections {
    pub(super) all: BTreeMap<ConnId, Connection>,
    /// Those with new output, or that are closing.
    pub(super) touched: BTreeSet<ConnId>,
    last_id: u64,
    pub(super) producer_count: usize,
    pub(super) consumer_count: usize,
}

pub(super) struct Connection {
    pub(super) peer: Peer,
    pub(super) phase: Phase,
    pub(super) parser: FrameParser,
    pub(super) outbox: Outbox,
    pub(super) client_version: String,
    pub(super) protocol_version: i32,
    pub(super) flags: pb::FeatureFlags,
    pub(super) identity: Identity,
    /// When the token expires, or an unanswered challenge does.
    pub(super) credentials_due: Option<u64>,
    pub(super) challenged: bool,
    keep_alive_at: u64,
    /// A PING went out, and nothing has come in since.
    pub(super) pinged: bool,
    /// Delivery stopped because the outbox was full.
    pub(super) congested: bool,
    pub(super) producers: BTreeMap<u64, ProducerSlot>,
    /// Producers that the broker closed, and until when their sends are dropped in silence.
    pub(super) closed_producers: BTreeMap<u64, u64>,
    pub(super) consumers: BTreeMap<u64, (LogId, Arc<str>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Handshake,
    Open,
    /// Everything is detached; the driver writes what is left and closes the socket.
    Closing,
}

#[derive(Clone, Debug)]
pub(super) struct ProducerSlot {
    pub(super) topic: LogId,
    pub(super) name: Arc<str>,
    /// Whether it has been told that it may send.
    pub(super) ready: bool,
}

impl Connections {
    pub(super) fn get(&mut self, id: ConnId) -> Option<&mut Connection> {
        self.all.get_mut(&id).filter(|conn| conn.phase != Phase::Closing)
    }

    /// The outbox of a connection that is about to be written to.
    pub(super) fn outbox(&mut self, id: ConnId) -> Option<&mut Outbox> {
        let conn = self.all.get_mut(&id).filter(|conn| conn.phase != Phase::Closing)?;
        if conn.outbox.is_empty() {
            self.touched.insert(id);
        }
        Some(&mut conn.outbox)
    }

    pub(super) fn send(&mut self, id: ConnId, command: impl Into<Command>) {
        if let Some(outbox) = self.outbox(id) {
            command.into().write_frame(outbox.tail());
        }
    }

    /// Whether messages may be queued for a connection. If not, its consumers run again once it has drained.
    pub(super) fn has_room(&mut self, id: ConnId) -> bool {
        let Some(conn) = self.get(id) else { return false };
        conn.congested |= conn.outbox.len() >= DELIVERY_LIMIT;
        !conn.congested
    }
}

impl Engine {
    pub(crate) fn accept(&mut self, peer: Peer) -> ConnId {
        self.conns.last_id += 1;
        self.totals.connections += 1;
        let id = ConnId(self.conns.last_id);
        let keep_alive_at = after(self.now.steady, self.settings.keep_alive);
        self.timers.set_tick(keep_alive_at, Tick::KeepAlive(id));
        tracing::debug!(connection = id.0, peer = peer.address, "connection accepted");
        let conn = Connection {
            peer,
            phase: Phase::Handshake,
            parser: FrameParser::new(HANDSHAKE_FRAME_LIMIT),
            outbox: Outbox::default(),
            client_version: String::new(),
            protocol_version: 0,
            flags: pb::FeatureFlags::default(),
            identity: Identity::default(),
            credentials_due: None,
            challenged: false,
            keep_alive_at,
            pinged: false,
            congested: false,
            producers: BTreeMap::new(),
            closed_producers: BTreeMap::new(),
            consumers: BTreeMap::new(),
        };
        self.conns.all.insert(id, conn);
        id
    }

    /// Takes bytes from a connection, and acts on every frame that they complete.
    pub(crate) fn handle_input(&mut self, id: ConnId, bytes: &[u8]) {
        let Some(conn) = self.conns.get(id) else { return };
        conn.parser.extend(bytes);
        self.handle_frames(id);
    }

    /// [`Self::handle_input`] without the copy: `read` fills the start of a buffer, and says how much of it.
    pub(crate) fn read_input<E>(
        &mut self,
        id: ConnId,
        read: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<usize, E> {
        let Some(conn) = self.conns.get(id) else { return Ok(0) };
        let count = read(conn.parser.buffer())?;
        conn.parser.filled(count);
        self.handle_frames(id);
        Ok(count)
    }

    /// Acts on buffered frames, until the replies that the client has not read reach their limit.
    fn handle_frames(&mut self, id: ConnId) {
        while self.wants_input(id) {
            let Some(conn) = self.conns.get(id) else { return };
            match conn.parser.next_frame() {
                Ok(Some(frame)) => {
                    self.handle_frame(id, frame);
                    if !self.contests.is_empty() {
                        self.decide_contests(id);
                    }
                }
                Ok(None) => return,
                Err(error) => return self.close_for_fault(id, &error.to_string()),
            }
        }
    }

    /// False while the client leaves too much unread. The driver then stops reading from it.
    pub(crate) fn wants_input(&self, id: ConnId) -> bool {
        // Deliveries alone never reach this limit, so a slow consumer's acks and sends are still read.
        let limit = 4 * DELIVERY_LIMIT + self.settings.frame_limit();
        self.conns.all.get(&id).is_some_and(|conn| conn.phase != Phase::Closing && conn.outbox.len() < limit)
    }

    /// Whether the client is in the middle of its handshake or of a frame, where it has no reason to pause.
    pub(crate) fn is_mid_frame(&self, id: ConnId) -> bool {
        let mid_frame = |conn: &Connection| conn.phase == Phase::Handshake || conn.parser.pending() > 0;
        self.wants_input(id) && self.conns.all.get(&id).is_some_and(mid_frame)
    }

    /// A connection that has new output, or is closing.
    pub(crate) fn poll_touched(&mut self) -> Option<ConnId> {
        self.conns.touched.pop_first()
    }

    pub(crate) fn output(&self, id: ConnId) -> Option<&Outbox> {
        self.conns.all.get(&id).map(|conn| &conn.outbox)
    }

    pub(crate) fn handle_written(&mut self, id: ConnId, count: usize) {
        let was_reading = self.wants_input(id);
        let Some(conn) = self.conns.all.get_mut(&id) else { return };
        conn.outbox.advance(count);
        if conn.congested && conn.outbox.len() < DELIVERY_LIMIT / 2 {
            conn.congested = false;
            self.runnable.extend(conn.consumers.values().cloned());
        }
        if !was_reading {
            self.handle_frames(id);
        }
    }

    /// Whether the engine is done with a connection. The driver writes what it can, and calls [`Self::handle_closed`].
    pub(crate) fn is_closing(&self, id: ConnId) -> bool {
        self.conns.all.get(&id).is_none_or(|conn| conn.phase == Phase::Closing)
    }

    /// The socket is gone.
    pub(crate) fn handle_closed(&mut self, id: ConnId) {
        self.close(id);
        self.conns.all.remove(&id);
        self.conns.touched.remove(&id);
    }

    /// Drops the connections of one broker, or of all, with whatever they had not been sent.
    pub(crate) fn cut_connections(&mut self, node: Option<usize>) {
        let on_node = |conn: &Connection| node.is_none_or(|node| node == conn.peer.node);
        let ids: Vec<_> = self.conns.all.iter().filter(|(_, conn)| on_node(conn)).map(|(&id, _)| id).collect();
        // Waiting producers go first, or they would be promoted as the others leave.
        for topic in self.topics.values_mut() {
            topic.waiting.retain(|(producer, _)| !ids.contains(&producer.handle.conn));
        }
        self.drop_contests_of(&ids);
        for &id in &ids {
            self.close(id);
        }
        for conn in self.conns.all.values_mut().filter(|conn| on_node(conn)) {
            conn.outbox = Outbox::default();
        }
    }

    pub(crate) fn close_for_fault(&mut self, id: ConnId, reason: &str) {
        let Some(conn) = self.conns.get(id) else { return };
        tracing::warn!(connection = id.0, peer = conn.peer.address, reason, "closing a connection");
        self.totals.protocol_errors += 1;
        self.close(id);
    }

    pub(super) fn close(&mut self, id: ConnId) {
        let Some(conn) = self.conns.get(id) else { return };
        tracing::debug!(connection = id.0, peer = conn.peer.address, "connection closed");
        conn.phase = Phase::Closing;
        self.timers.cancel_tick(conn.keep_alive_at, Tick::KeepAlive(id));
        if let Some(due) = conn.credentials_due {
            self.timers.cancel_alarm(due, Alarm::Credentials(id));
        }
        // Those that only wait go first, so that none of them is handed the topic.
        let mut producers: Vec<_> = conn.producers.iter().map(|(&id, slot)| (slot.ready, id)).collect();
        producers.sort_unstable();
        let consumers: Vec<_> = conn.consumers.keys().copied().collect();
        self.conns.touched.insert(id);
        for (_, producer) in producers {
            self.detach_producer(Handle { conn: id, id: producer });
        }
        for consumer in consumers {
            self.detach_consumer(Handle { conn: id, id: consumer });
        }
        self.watchers.retain(|watcher, _| watcher.conn != id);
        self.drop_contests_of(&[id]);
        self.decide_contests(id);
    }

    pub(super) fn keep_alive(&mut self, id: ConnId) {
        let Some(conn) = self.conns.get(id) else { return };
        if conn.phase == Phase::Handshake && !self.frozen {
            return self.close_for_fault(id, "the handshake was not finished in time");
        }
        if conn.pinged && !self.frozen {
            return self.close_for_fault(id, "the client did not answer a ping");
        }
        conn.keep_alive_at = after(self.now.steady, self.settings.keep_alive);
        self.timers.set_tick(conn.keep_alive_at, Tick::KeepAlive(id));
        conn.parser.shrink();
        conn.closed_producers.retain(|_, until| *until > self.now.calendar);
        if conn.protocol_version >= 1 && !self.frozen {
            conn.pinged = true;
            self.conns.send(id, Command::Ping);
        }
    }
}

/// No message is queued for a connection that has this many bytes waiting.
const DELIVERY_LIMIT: usize = 512 * 1024;
/// A stranger cannot make the broker buffer more than this.
const HANDSHAKE_FRAME_LIMIT: usize = 64 * 1024;
