//! One broker-side consumer: a partition, or a whole plain topic.

mod arrive;
mod asks;
mod blocked;
mod deliver;
mod redeliver;
mod seek;
mod settle;
mod usual;
mod verify;

use std::collections::VecDeque;
use std::time::Duration;

use geminga_proto::internal::command::Command;
use geminga_proto::internal::direct::{Position, write_flow};
use geminga_proto::internal::{pb, with_source};
use geminga_proto::{MessageId, ServiceUrl, TopicName};

use self::arrive::Queued;
use self::asks::{Ask, InTransaction};
pub(super) use self::asks::{AskKind, LastId, Part};
use self::deliver::Splitting;
use self::seek::Step;
use super::acks::AckGroup;
use super::block_watch::BlockWatch;
use super::chunks::Reassembler;
use super::cursor::{Cursor, Mark, Place, Start, position_of};
use super::held::{HeldEntries, Member};
use super::permits::Permits;
use super::redelivery::RedeliveryClocks;
use super::resume::{FirstEntry, Resuming};
use super::rewind_pace::RewindPace;
use super::{Common, Note};
use crate::attachment::{Attachment, Change, Role};
use crate::context::Cx;
use crate::ids::{CallId, SourceId, WireId};
use crate::options::to_pairs;
use crate::shrink::Peak;
use crate::signal::{Reply, Signal, Target};
use crate::time::Time;
use crate::timers::{Alarm, Timer};
use crate::{Error, ErrorKind, InitialPosition, Message, OperationId, SchemaInfo, SubscriptionType};

pub(super) struct Source {
    id: SourceId,
    target: Target,
    /// The id of the topic's messages, less their position.
    blank_id: MessageId,
    base_topic: TopicName,
    pub(super) origin: Origin,
    pub(super) attachment: Attachment,
    /// Where a new durable subscription starts.
    initial_position: InitialPosition,
    /// Whether messages are followed from hand-over to ack.
    tracked: bool,
    /// Whether it has been ready to deliver.
    pub(super) started: bool,
    step: Step,
    step_call: Option<CallId>,
    /// Where a seek by time seemed to end, while it is made again to be sure.
    doubted: Option<Position>,
    seek: Option<OperationId>,
    /// When a shared subscription was last moved from here, in milliseconds since 1970.
    sought_at: Option<u64>,
    cursor: Cursor,
    /// What the next arrival is checked against.
    first_entry: Option<FirstEntry>,
    /// The furthest entry that has come on this attachment.
    arrived: Option<Position>,
    /// When permits last went out or messages last came, for a source that keeps its own place.
    last_traffic: Option<Time>,
    /// The last entry to hand over.
    pub(super) end: Option<Position>,
    epoch: u64,
    permits: Permits,
    queue: VecDeque<Queued>,
    peak: Peak,
    current: Option<Splitting>,
    /// Chunked messages that were given up, to be reported. Each holds a permit.
    reports: VecDeque<Error>,
    /// Whether the consumer's list of ready sources has it.
    pub(super) listed: bool,
    chunks: Reassembler,
    held: HeldEntries,
    acks: AckGroup,
    /// Whether acks have gone out on this attachment.
    acks_sent: bool,
    clocks: RedeliveryClocks,
    /// Whether the bytes of entries are kept from hand-over to ack.
    keeps_originals: bool,
    /// Nacked messages that are due, and are handed over again without the broker.
    again: VecDeque<Message>,
    rewind_pace: RewindPace,
    block_watch: BlockWatch,
    block_call: Option<CallId>,
    block_timer: Timer,
    asks: Vec<Ask>,
    in_transactions: Vec<InTransaction>,
    /// Whether the broker says that this is the active consumer.
    pub(super) active: Option<bool>,
    pub(super) terminated: bool,
    /// The latest entry's metadata is not kept, only this, to go on from in another cluster.
    last_publish_time: Option<u64>,
    ack_timer: Timer,
    /// The data keys found so far for the head of the queue.
    gathered_keys: Vec<(bytes::Bytes, crate::DataKey)>,
    /// Whether it has logged that delays are not honoured.
    warned_of_early: bool,
    redelivery_timer: Timer,
    chunk_timer: Timer,
    /// Holds back a retried message that the broker delivered early.
    delay_timer: Timer,
}

/// Why a consumer reads a topic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Listed,
    Matched,
    Retry,
}

impl Source {
    pub(super) fn new(
        cx: &mut Cx<'_>,
        common: &Common,
        id: SourceId,
        topic: TopicName,
        origin: Origin,
        start: Start,
    ) -> Self {
        let (target, options) = (Target::Source(common.id, id), &common.options);
        let role = if origin == Origin::Matched { Role::MatchedConsumer } else { Role::Consumer };
        let has_cursor = !options.durable && topic.is_persistent();
        let (step, cursor) = seek::first_step(options, if has_cursor { start } else { Start::At(Place::START) });
        let permits = Permits::new(options.intake.queue_size, options.intake.auto_scale_queue);
        let permits = if topic.is_persistent() { permits } else { permits.without_slow_start() };
        cx.memory.receive.sources += 1;
        Self {
            id,
            target,
            blank_id: with_source(MessageId::EARLIEST.with_partition(topic.partition_index()), id.0),
            base_topic: topic.base(),
            origin,
            initial_position: if start == Start::Latest { InitialPosition::Latest } else { InitialPosition::Earliest },
            tracked: topic.is_persistent() && common.reader.is_none_or(|reader| reader.track_work),
            attachment: Attachment::new(topic, target, role),
            started: false,
            step,
            step_call: None,
            doubted: None,
            seek: None,
            sought_at: None,
            cursor,
            first_entry: None,
            arrived: None,
            last_traffic: None,
            end: None,
            epoch: 0,
            permits,
            queue: VecDeque::new(),
            peak: Peak::default(),
            current: None,
            reports: VecDeque::new(),
            listed: false,
            chunks: Reassembler::default(),
            held: HeldEntries::default(),
            acks: AckGroup::default(),
            acks_sent: false,
            clocks: RedeliveryClocks::default(),
            keeps_originals: options.dead_letter.is_some(),
            again: VecDeque::new(),
            rewind_pace: RewindPace::default(),
            block_watch: BlockWatch::default(),
            block_call: None,
            block_timer: Timer::default(),
            asks: Vec::new(),
            in_transactions: Vec::new(),
            active: None,
            terminated: false,
            last_publish_time: None,
            ack_timer: Timer::default(),
            gathered_keys: Vec::new(),
            warned_of_early: false,
            redelivery_timer: Timer::default(),
            chunk_timer: Timer::default(),
            delay_timer: Timer::default(),
        }
    }

    pub(super) fn handle(&mut self, cx: &mut Cx<'_>, common: &mut Common, signal: Signal) {
        // Only a route, or a close that names one, leads to a SUBSCRIBE.
        let may_open = matches!(signal, Signal::Reply(_, Ok(Reply::Route(_))) | Signal::Detached { next: Some(_), .. });
        if let Signal::Detached { wire, error, .. } = &signal
            && self.attachment.holds(*wire)
        {
            // The silence of a connection that has timed out says nothing about the topic.
            if error.kind() == ErrorKind::Timeout {
                self.last_traffic = None;
            }
            self.detached(cx, common);
        }
        let subscribe = if may_open { self.subscribe(common) } else { Default::default() };
        let open = |wire: WireId, request_id| {
            Command::from(pb::CommandSubscribe { consumer_id: wire.0, request_id, ..subscribe })
        };
        match self.attachment.handle(cx, signal, open) {
            Change::None => {}
            Change::Foreign(signal) => self.handle_own(cx, common, signal),
            Change::Attached(_) => {
                common.state_changed(cx);
                self.take_step(cx, common);
            }
            Change::Detached(_) => {
                common.state_changed(cx);
                self.await_seek(cx);
            }
            Change::Failed(error) => common.notes.push_back(Note::Failed(self.id, error)),
            Change::Closed(result) => {
                common.notes.push_back(Note::Closed(self.id, result.err().filter(|_| self.acks_sent)))
            }
        }
    }

    pub(super) fn topic(&self) -> &TopicName {
        self.attachment.topic()
    }

    /// Where to go on reading. `from_oldest` reaches back to the oldest message that is not acknowledged.
    pub(super) fn place(&self, from_oldest: bool) -> Place {
        let oldest = self.held.oldest().filter(|_| from_oldest).map(|(position, index)| Mark { position, index });
        // A chunked message that was given up must come again, for as long as the application has not been told.
        let untold =
            self.reports.iter().filter_map(|report| report.unreadable()?.id().first_chunk()).map(position_of).min();
        self.cursor.place(oldest, |position| self.chunks.floor(position).into_iter().chain(untold).min())
    }

    /// Whether all up to `mark` has been handed over, or has come and is not to be.
    pub(super) fn has_reached(&self, mark: Mark) -> bool {
        let waiting =
            self.current.as_ref().map(|current| current.position).or(self.queue.front().map(|queued| queued.position));
        let drained = waiting.is_none_or(|position| position > mark.position) && self.reports.is_empty();
        matches!(self.step, Step::Live)
            && (self.cursor.next() >= mark || (drained && self.arrived >= Some(mark.position)))
    }

    #[inline]
    pub(super) fn has_queued(&self) -> bool {
        self.current.is_some() || !self.queue.is_empty() || !self.reports.is_empty() || !self.again.is_empty()
    }

    pub(super) fn has_work(&self) -> bool {
        self.held.has_work()
    }

    /// How many messages the application has and has neither acked nor nacked.
    pub(super) fn work_count(&self) -> usize {
        self.held.work_count()
    }

    pub(super) fn permit_balance(&self) -> i64 {
        self.permits.balance()
    }

    /// Where the same reader starts in a cluster that has its messages under other ids.
    pub(super) fn start_elsewhere(&self) -> Option<Start> {
        self.last_publish_time.map(Start::Time)
    }

    #[inline]
    pub(super) fn note_traffic(&mut self, cx: &mut Cx<'_>, common: &Common) {
        if !common.options.durable {
            self.last_traffic = Some(cx.io.now());
        }
    }

    /// Grants the permits that are due.
    #[inline]
    pub(super) fn top_up(&mut self, cx: &mut Cx<'_>, common: &Common) {
        if self.permits.may_be_due() {
            self.grant(cx, common);
        }
    }

    /// Puts the source on the consumer's list if it has something.
    #[inline]
    pub(super) fn offer(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        self.peak.note(&self.queue);
        if !self.listed && self.has_queued() {
            self.listed = true;
            common.ready.push_back(self.id);
            common.announce(cx);
        }
    }

    /// Lets go of everything. Whoever waits for this source gets `error`.
    pub(super) fn stop(&mut self, cx: &mut Cx<'_>, common: &mut Common, error: &Error) {
        self.flush_acks(cx);
        self.attachment.abandon(cx);
        self.step_call.take().inspect(|&call| cx.forget(call));
        self.detached(cx, common);
        self.fail_asks(cx, common, error, |_| true);
        self.end_seek(common, Err(error.clone()));
        cx.io.timers().cancel(&mut self.ack_timer);
        cx.io.timers().cancel(&mut self.redelivery_timer);
        cx.memory.receive.sources -= 1;
    }

    /// Throws away what has come and is not handed over. The broker is about to send it again, or must not.
    pub(super) fn drop_queue(&mut self, cx: &mut Cx<'_>) {
        self.cursor.hold_back(Some(self.place(false).from));
        let queued = std::mem::take(&mut self.queue).into_iter().map(|queued| queued.release(cx));
        let (permits, bytes) =
            queued.fold((self.reports.len() as u32, self.chunks.bytes()), |sum, each| (sum.0 + each.0, sum.1 + each.1));
        self.permits.dequeue(&mut cx.memory.receive, permits, bytes);
        if let Some(current) = self.current.take() {
            self.permits.dequeue(&mut cx.memory.receive, current.permits, current.bytes);
        }
        // The application never had these, so they are reported again when their chunks come again.
        for report in self.reports.drain(..) {
            let held = report.unreadable().and_then(|message| self.held.entries.get_mut(&position_of(message.id())));
            held.into_iter().for_each(|held| held.set(0, Member::Open));
        }
        self.again.clear();
        self.chunks.drop_partial();
        self.chunks.spans.retain(|last, _| self.held.entries.contains_key(last));
        self.arrived = None;
        cx.io.timers().cancel(&mut self.chunk_timer);
        cx.io.timers().cancel(&mut self.delay_timer);
    }

    fn handle_own(&mut self, cx: &mut Cx<'_>, common: &mut Common, signal: Signal) {
        match signal {
            Signal::Alarm(alarm) => self.alarm(cx, common, alarm),
            Signal::Reply(call, reply) if self.step_call == Some(call) => self.step_answered(cx, common, reply),
            Signal::Reply(call, reply) if self.block_call == Some(call) => self.block_answered(cx, common, reply),
            Signal::Reply(call, reply) if self.awaits_job(call) => self.job_ended(cx, common, reply),
            Signal::Reply(call, reply) => self.ask_answered(cx, common, call, reply),
            Signal::Pushed(wire, command) if self.attachment.holds(wire) => {
                match *command {
                    Command::ActiveConsumerChange(change) => self.active = Some(change.is_active()),
                    Command::ReachedEndOfTopic(_) => self.terminated = true,
                    _ => return,
                }
                common.state_changed(cx);
                common.announce(cx);
            }
            Signal::Migrated(wire, url) if self.attachment.holds(wire) => {
                common.notes.push_back(Note::Migrated(self.id, Box::<ServiceUrl>::new(url)))
            }
            Signal::Wake => self.send_asks(cx, common),
            Signal::TransactionEnded(transaction, committed) => {
                self.transaction_ended(cx, common, transaction, committed)
            }
            _ => {}
        }
    }

    fn alarm(&mut self, cx: &mut Cx<'_>, common: &mut Common, alarm: Alarm) {
        if self.ack_timer.rang(alarm) {
            self.flush_acks(cx);
        } else if self.redelivery_timer.rang(alarm) {
            self.redeliver_due(cx, common);
        } else if self.chunk_timer.rang(alarm) {
            self.expire_chunks(cx, common);
        } else if self.delay_timer.rang(alarm) {
            self.offer(cx, common);
        } else if self.block_timer.rang(alarm) {
            self.look_for_block(cx, common);
        }
    }

    /// The attachment is over, and the broker will send all that is unacknowledged to the next.
    fn detached(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        let is_resumed_by_us = seek::verifies(&common.options) && self.topic().is_persistent();
        if is_resumed_by_us && matches!(self.step, Step::Live) && self.place(common.reader.is_none()).from.ledger >= 0 {
            // A broker that has had permits for a while and has sent nothing has nothing to send.
            let is_idle = self.last_traffic.is_some_and(|last| cx.io.now().since(last) >= IDLE);
            let was_caught_up = is_idle && self.permits.balance() > 0 && !self.has_queued();
            self.step = Step::Verify(Resuming::AfterOutage { since: cx.io.now(), was_caught_up });
        }
        self.first_entry = None;
        self.drop_queue(cx);
        self.permits.reset(&mut cx.memory.receive);
        self.held.forget_copies();
        self.rewind_pace.rewound(0);
        self.forget_block(cx);
        if common.reader.is_none() && !common.draining {
            self.held.reopen_all(Member::Recalled);
            self.clocks.forget_timeouts();
        }
        (self.active, self.acks_sent, self.terminated) = (None, false, false);
        self.recall_asks(cx, common);
        self.arm_redelivery(cx);
    }

    /// Gives up an attachment that is not working.
    fn restart(&mut self, cx: &mut Cx<'_>, common: &mut Common, cause: Error) {
        self.attachment.restart(cx, cause);
        self.detached(cx, common);
        common.state_changed(cx);
    }

    /// The source may deliver. Acks go before permits, so that what they cover does not come again.
    fn go_live(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        self.step = Step::Live;
        self.flush_acks(cx);
        self.send_asks(cx, common);
        self.grant(cx, common);
        self.end_seek(common, Ok(Part::Done));
        if !std::mem::replace(&mut self.started, true) {
            common.unstarted -= 1;
        }
    }

    fn grant(&mut self, cx: &mut Cx<'_>, common: &Common) {
        let stopped = common.paused || common.draining || common.letters_backed_up || !matches!(self.step, Step::Live);
        if let Some(binding) = self.attachment.binding().filter(|_| !stopped)
            && let Some(count) = self.permits.grant(&mut cx.memory.receive, common.wanted)
        {
            cx.write(binding.link, |out| write_flow(binding.wire.0, count, out));
            self.note_traffic(cx, common);
        }
    }

    #[inline]
    fn message_id(&self, position: Position) -> MessageId {
        with_source(
            MessageId::new(position.ledger, position.entry).with_partition(self.blank_id.partition()),
            self.id.0,
        )
    }

    pub(super) fn subscribe(&self, common: &Common) -> pb::CommandSubscribe {
        use pb::command_subscribe::{InitialPosition as Initial, SubType};
        let (options, intake) = (&common.options, &common.options.intake);
        let kind = match options.kind {
            SubscriptionType::Exclusive => SubType::Exclusive,
            SubscriptionType::Failover => SubType::Failover,
            SubscriptionType::Shared => SubType::Shared,
            SubscriptionType::KeyShared => SubType::KeyShared,
        };
        // On a non-durable subscription, Earliest would override a start at or beyond the end.
        let earliest = options.durable && self.initial_position == InitialPosition::Earliest;
        let ranges = options.sticky_ranges.iter().flatten();
        let mode =
            if options.sticky_ranges.is_some() { pb::KeySharedMode::Sticky } else { pb::KeySharedMode::AutoSplit };
        pb::CommandSubscribe {
            topic: self.topic().to_string(),
            subscription: options.subscription.clone(),
            sub_type: kind.into(),
            consumer_name: Some(common.name.clone()),
            priority_level: Some(options.priority as i32),
            durable: Some(options.durable),
            start_message_id: (!options.durable && self.topic().is_persistent())
                .then(|| to_wire(self.start_position(common))),
            metadata: to_pairs(&intake.properties),
            read_compacted: Some(intake.read_compacted && self.topic().is_persistent()),
            // A broker registers a consumer's schema on a topic that has none. On the retry topic, the reader's schema
            // would then stand in the way of the writers' schemas, which the copies need.
            schema: intake.schema.as_ref().filter(|_| self.origin != Origin::Retry).map(SchemaInfo::to_wire),
            initial_position: Some(if earliest { Initial::Earliest } else { Initial::Latest }.into()),
            replicate_subscription_state: options.replicated,
            force_topic_creation: Some(self.origin != Origin::Matched),
            key_shared_meta: (kind == SubType::KeyShared).then(|| pb::KeySharedMeta {
                key_shared_mode: mode.into(),
                hash_ranges: ranges
                    .map(|range| pb::IntRange { start: (*range.start()).into(), end: (*range.end()).into() })
                    .collect(),
                allow_out_of_order_delivery: Some(options.allow_out_of_order),
            }),
            subscription_properties: to_pairs(&intake.subscription_properties),
            consumer_epoch: Some(self.epoch),
            ..Default::default()
        }
    }

    /// Ends the attachment. Gives `true` if it is over; otherwise a note follows.
    pub(super) fn close(&mut self, cx: &mut Cx<'_>, deadline: Time) -> bool {
        self.flush_acks(cx);
        self.attachment.close(cx, deadline)
    }
}

/// How long a source must have had nothing, with permits out, to count as having read all that there is.
const IDLE: Duration = Duration::from_secs(1);

fn to_wire(position: Position) -> pb::MessageIdData {
    pb::MessageIdData { ledger_id: position.ledger as u64, entry_id: position.entry as u64, ..Default::default() }
}

fn from_wire(id: &pb::MessageIdData) -> Position {
    Position { ledger: id.ledger_id as i64, entry: id.entry_id as i64 }
}
