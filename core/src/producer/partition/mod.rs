//! One broker-side producer: a partition, or a whole plain topic.

mod accept;
mod answers;
mod transmit;
mod watchdog;

use bytes::Bytes;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::entry::DEFAULT_MAX_MESSAGE_SIZE;
use geminga_proto::internal::pb;
use geminga_proto::{ErrorCode, TopicName};

use self::watchdog::{Verdict, Watchdog};
use super::Common;
use super::batcher::Batcher;
use super::pending::{PendingQueue, Stage};
use super::slab::Slab;
use crate::attachment::{Attachment, Change, Role};
use crate::context::Cx;
use crate::ids::CallId;
use crate::options::to_pairs;
use crate::signal::{Signal, Target};
use crate::timers::{Alarm, Timer};
use crate::{AccessMode, Error, LinkId, OperationId, SchemaInfo};

pub(super) struct Partition {
    target: Target,
    index: Option<u32>,
    persistent: bool,
    pub(super) attachment: Attachment,
    identity: Identity,
    /// Whether it has ever been attached, and so knows its name, its limit and the broker's last sequence id.
    pub(super) known: bool,
    max_message_size: usize,
    schema_version: Bytes,
    schema_call: Option<(CallId, SchemaInfo)>,
    next_sequence: u64,
    /// The broker may already have the ids below this.
    fresh_from: u64,
    /// The highest id handed out on this attachment.
    last_handed: u64,
    last_was_transactional: bool,
    pub(super) last_stored: Option<u64>,
    batcher: Batcher,
    slab: Option<Box<Slab>>,
    queue: PendingQueue,
    /// The link whose turn it is waiting for.
    scheduled: Option<LinkId>,
    /// Whether the client's list of open batches has it.
    listed: bool,
    /// An entry was refused for a passing reason, so nothing more goes out until all answers are in.
    draining: Option<Error>,
    watchdog: Watchdog,
    marks: Vec<Mark>,
    /// All entries before it have reached a socket.
    written: u64,
    expiry_cursor: u64,
    batch_timer: Timer,
    expiry_timer: Timer,
    watchdog_timer: Timer,
}

/// What makes a later attachment the same producer.
struct Identity {
    name: Option<String>,
    attempts: u64,
    topic_epoch: Option<u64>,
}

impl Identity {
    /// The next PRODUCER, less its ids.
    fn request(&self, topic: &TopicName, common: &Common, transactions: bool) -> pb::CommandProducer {
        let options = &common.options;
        pb::CommandProducer {
            topic: topic.to_string(),
            producer_name: self.name.clone(),
            encrypted: Some(options.encryption.is_some()),
            metadata: to_pairs(&options.properties),
            schema: options.schema.as_ref().map(SchemaInfo::to_wire),
            epoch: Some(self.attempts),
            user_provided_producer_name: Some(options.name.is_some()),
            producer_access_mode: Some(access_mode(options.access_mode).into()),
            topic_epoch: self.topic_epoch,
            txn_enabled: Some(transactions),
            initial_subscription_name: options.initial_subscription.clone(),
            ..Default::default()
        }
    }
}

/// A flush waits for the entries before `end`.
struct Mark {
    operation: OperationId,
    end: u64,
    written_is_enough: bool,
}

impl Partition {
    pub(super) fn new(common: &Common, topic: TopicName, slot: u32) -> Self {
        let target = Target::Partition(common.id, slot);
        Self {
            target,
            index: topic.partition_index(),
            persistent: topic.is_persistent(),
            attachment: Attachment::new(topic, target, Role::Producer),
            identity: Identity { name: common.options.name.clone(), attempts: 0, topic_epoch: None },
            known: false,
            max_message_size: DEFAULT_MAX_MESSAGE_SIZE,
            schema_version: Bytes::new(),
            schema_call: None,
            next_sequence: common.options.first_sequence_id.unwrap_or(0),
            fresh_from: 0,
            last_handed: 0,
            last_was_transactional: false,
            last_stored: None,
            batcher: Batcher::default(),
            slab: None,
            queue: PendingQueue::default(),
            scheduled: None,
            listed: false,
            draining: None,
            watchdog: Watchdog::default(),
            marks: Vec::new(),
            written: 0,
            expiry_cursor: 0,
            batch_timer: Timer::default(),
            expiry_timer: Timer::default(),
            watchdog_timer: Timer::default(),
        }
    }

    /// Gives the attachment's change, for the producer to act on.
    pub(super) fn handle(&mut self, cx: &mut Cx<'_>, common: &mut Common, signal: Signal) -> Change {
        let (topic, identity, transactions) =
            (self.attachment.topic().clone(), &mut self.identity, cx.options.transactions);
        let change = self.attachment.handle(cx, signal, |wire, request_id| {
            let request = identity.request(&topic, common, transactions);
            identity.attempts += 1;
            Command::from(pb::CommandProducer { producer_id: wire.0, request_id, ..request })
        });
        match change {
            Change::Foreign(signal) => {
                self.handle_own(cx, common, signal);
                self.advance(cx, common);
                return Change::None;
            }
            Change::Attached(ref reply) => self.attached(cx, common, reply),
            Change::Detached(ref error) => {
                self.detached(cx, common, error);
                // Under this policy the broker wants sends to fail rather than wait for the backlog to shrink.
                if error.code() == Some(ErrorCode::ProducerBlockedQuotaExceededException) {
                    self.fail_all(cx, common, error);
                }
            }
            Change::None | Change::Failed(_) | Change::Closed(_) => {}
        }
        self.advance(cx, common);
        change
    }

    pub(super) fn request(&self, common: &Common, transactions: bool) -> pb::CommandProducer {
        self.identity.request(self.attachment.topic(), common, transactions)
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.identity.name.as_deref()
    }

    /// Makes the newest flush wait for what the partition holds.
    pub(super) fn mark(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        operation: OperationId,
        written_is_enough: bool,
    ) {
        self.seal(cx, common);
        if !self.queue.is_settled() {
            common.flushes.add_part();
            self.marks.push(Mark { operation, end: self.queue.end(), written_is_enough });
            self.note_written(cx);
            self.advance(cx, common);
        }
    }

    /// Fails every send that is not settled.
    pub(super) fn fail_all(&mut self, cx: &mut Cx<'_>, common: &mut Common, error: &Error) {
        self.seal(cx, common);
        self.queue.all().for_each(|serial| self.fail(cx, common, serial, error.clone()));
        self.advance(cx, common);
    }

    /// Fails what is left and lets go of all but the attachment, which must be ended first.
    pub(super) fn stop(&mut self, cx: &mut Cx<'_>, common: &mut Common, error: &Error) {
        self.fail_all(cx, common, error);
        self.detached(cx, common, error);
        self.advance(cx, common);
    }

    /// The topic is now on another cluster, which knows nothing of this one's epochs and schema versions.
    pub(super) fn change_cluster(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        cluster: Option<geminga_proto::ServiceUrl>,
    ) {
        self.identity.topic_epoch = None;
        common.schema_versions.clear();
        self.attachment.move_to(cluster);
        self.restart(cx, common, Error::new(crate::ErrorKind::Connection, "the topic has moved to another cluster"));
        self.advance(cx, common);
    }

    fn handle_own(&mut self, cx: &mut Cx<'_>, common: &mut Common, signal: Signal) {
        match signal {
            Signal::Alarm(alarm) => self.alarm(cx, common, alarm),
            Signal::Reply(call, reply) => match self.schema_call.take_if(|(own, _)| *own == call) {
                Some((_, schema)) => self.schema_registered(cx, common, schema, reply),
                None => self.job_ended(cx, common, call, reply),
            },
            Signal::Pushed(wire, command) if self.attachment.holds(wire) => {
                if let Command::SendError(error) = *command {
                    self.refused(cx, common, error.sequence_id, Error::refused(error.error, &error.message));
                }
            }
            Signal::Migrated(wire, url) if self.attachment.holds(wire) => self.change_cluster(cx, common, Some(url)),
            Signal::Written => self.note_written(cx),
            Signal::Seal => {
                self.listed = false;
                self.seal(cx, common);
            }
            Signal::Wake => self.transaction_changed(cx, common),
            _ => {}
        }
    }

    fn alarm(&mut self, cx: &mut Cx<'_>, common: &mut Common, alarm: Alarm) {
        if self.batch_timer.rang(alarm) {
            self.seal(cx, common);
        } else if self.expiry_timer.rang(alarm) {
            self.expire(cx, common);
        } else if self.watchdog_timer.rang(alarm) && self.queue.in_flight > 0 {
            self.watch_receipts(cx, common);
        }
    }

    fn watch_receipts(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        let Some(binding) = self.attachment.binding() else { return };
        match self.watchdog.tick(|ping| cx.is_ping_answered(binding.link, ping)) {
            Verdict::Wait => {}
            Verdict::Ping => {
                if let Some(ping) = cx.ping(binding.link) {
                    self.watchdog.pinged(ping);
                }
            }
            Verdict::GiveUp => {
                return self.restart(cx, common, self.blame(cx, Error::timeout("waiting for a receipt")));
            }
        }
        self.arm_watchdog(cx);
    }

    fn expire(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        while let Some((deadline, serial)) = self.queue.next_to_expire(&mut self.expiry_cursor) {
            if deadline > cx.io.now() {
                return cx.io.timers().set(&mut self.expiry_timer, deadline, self.target);
            }
            let refusal = self.queue.get(serial).and_then(|entry| entry.refusal.as_ref());
            let cause =
                self.attachment.cause().or(refusal).or(common.sealing.as_ref().and_then(|sealing| sealing.cause()));
            let error = Error::timeout(format_args!("sending to {}", self.attachment.topic())).because(cause.cloned());
            self.fail(cx, common, serial, self.blame(cx, error));
        }
    }

    fn attached(&mut self, cx: &mut Cx<'_>, common: &mut Common, reply: &Command) {
        let (Command::ProducerSuccess(reply), Some(binding)) = (reply, self.attachment.binding()) else { return };
        let limit = cx.peer(binding.link).map_or(DEFAULT_MAX_MESSAGE_SIZE, |peer| peer.max_message_size);
        let repack = limit < self.max_message_size;
        self.identity.name = Some(reply.producer_name.clone());
        self.identity.topic_epoch = reply.topic_epoch.or(self.identity.topic_epoch);
        self.schema_version = reply.schema_version.clone().unwrap_or_default();
        (self.max_message_size, self.known) = (limit, true);
        let stored = u64::try_from(reply.last_sequence_id()).ok().map(|id| id.min(MAX_SEQUENCE_ID));
        self.last_stored = self.last_stored.max(stored);
        self.fresh_from = stored.map_or(0, |id| id + 1);
        self.seal(cx, common);
        self.renumber(cx, repack);
        if common.options.first_sequence_id.is_none() {
            self.next_sequence = self.next_sequence.max(self.fresh_from);
        }
    }

    /// Lifts the ids that the client chose above what the broker has, unless the broker may have those very entries.
    fn renumber(&mut self, cx: &mut Cx<'_>, repack: bool) {
        let mut next = self.fresh_from;
        for serial in self.queue.all() {
            let Some(entry) = self.queue.get_mut(serial).filter(|entry| !entry.settled) else { continue };
            let lift = entry.first < next && !entry.pinned && !entry.uncertain;
            if lift {
                entry.body.renumber(next);
                (entry.first, entry.last) = (next, next + u64::from(entry.body.count) - 1);
                self.next_sequence = self.next_sequence.max(entry.last + 1);
            }
            next = next.max(entry.last + 1);
            if lift || repack {
                if let Stage::Working(call) = std::mem::replace(&mut entry.stage, Stage::Raw) {
                    cx.forget(call);
                }
                self.queue.unpacked = self.queue.unpacked.min(serial);
            }
        }
    }

    fn restart(&mut self, cx: &mut Cx<'_>, common: &mut Common, cause: Error) {
        self.attachment.restart(cx, cause.clone());
        self.detached(cx, common, &cause);
        common.state_changed(cx);
    }

    /// Seals or fails what belongs to a transaction that is ending.
    fn transaction_changed(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        let open = self.batcher.terms.envelope.as_ref().and_then(|envelope| envelope.transaction);
        if open.is_some_and(|id| cx.check_transaction(id).is_err()) {
            self.seal(cx, common);
        }
        for serial in self.queue.unsent..self.queue.end() {
            let transaction =
                self.queue.get(serial).filter(|entry| entry.handed == 0).and_then(|entry| entry.transaction());
            if let Some(error) = transaction.and_then(|id| cx.transaction_doom(id)) {
                self.fail(cx, common, serial, error);
            }
        }
    }

    fn note_written(&mut self, cx: &mut Cx<'_>) {
        match self.attachment.binding() {
            Some(binding) if cx.is_written(binding.link) => self.written = self.written.max(self.queue.unsent),
            Some(binding) if self.wants_written() => cx.signal_when_written(binding.link, self.target),
            _ => {}
        }
    }

    fn wants_written(&self) -> bool {
        self.marks.iter().any(|mark| mark.written_is_enough)
    }

    /// Does all that the state allows: frees what is finished, packs, ends flushes, and asks for a turn on the link.
    #[inline]
    pub(super) fn advance(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        self.pack(cx, common);
        self.trim(cx);
        if self.queue.in_flight == 0 {
            cx.io.timers().cancel(&mut self.watchdog_timer);
            if let Some(refusal) = self.draining.take() {
                self.restart(cx, common, refusal);
                self.trim(cx);
            }
        }
        if self.queue.is_settled() {
            cx.io.timers().cancel(&mut self.expiry_timer);
            self.slab = None;
        }
        if !self.marks.is_empty() {
            let (settled, written) = (self.queue.oldest_live, self.written);
            for mark in
                self.marks.extract_if(.., |mark| mark.end <= settled || (mark.written_is_enough && mark.end <= written))
            {
                common.end_flush_part(cx, mark.operation);
            }
        }
        self.ask_for_turn(cx, common);
    }

    /// An entry that timed out in flight keeps a little of the budget until it is answered, long after it was settled.
    #[inline]
    fn trim(&mut self, cx: &mut Cx<'_>) {
        let freed = self.queue.trim();
        cx.memory.send.release(freed);
        cx.sending.room_made |= freed > 0;
    }

    #[inline]
    fn ask_for_turn(&mut self, cx: &mut Cx<'_>, common: &Common) {
        let Some(binding) = self.attachment.binding().filter(|binding| self.scheduled != Some(binding.link)) else {
            return;
        };
        let packed = self
            .queue
            .get(self.queue.unsent)
            .is_some_and(|entry| entry.settled || !matches!(entry.stage, Stage::Raw | Stage::Working(_)));
        if (packed && self.draining.is_none()) || self.can_send_open_batch(common) {
            self.scheduled = Some(binding.link);
            cx.schedule(binding.link, self.target);
        }
    }

    /// With nothing in flight, waiting for more messages would only add delay.
    #[inline]
    fn can_send_open_batch(&self, common: &Common) -> bool {
        !self.batcher.is_empty()
            && self.queue.is_settled()
            && common.options.batching.as_ref().is_some_and(|batching| !batching.linger)
    }

    fn arm_watchdog(&mut self, cx: &mut Cx<'_>) {
        let at = cx.io.now() + Watchdog::period(cx.options.operation_timeout);
        cx.io.timers().set(&mut self.watchdog_timer, at, self.target);
    }

    fn blame(&self, cx: &Cx<'_>, error: Error) -> Error {
        match self.attachment.binding() {
            Some(binding) => cx.blame(binding.link, error),
            None => error,
        }
    }
}

fn access_mode(mode: AccessMode) -> pb::ProducerAccessMode {
    match mode {
        AccessMode::Shared => pb::ProducerAccessMode::Shared,
        AccessMode::Exclusive => pb::ProducerAccessMode::Exclusive,
        AccessMode::WaitForExclusive => pb::ProducerAccessMode::WaitForExclusive,
        AccessMode::ExclusiveWithFencing => pb::ProducerAccessMode::ExclusiveWithFencing,
    }
}

/// Brokers read sequence ids as signed.
const MAX_SEQUENCE_ID: u64 = i64::MAX as u64;
