//! A producer: its life, and the choice among its partitions.

mod batcher;
mod body;
mod flush;
mod partition;
mod pending;
mod receipt;
mod router;
mod sealing;
mod set;
mod slab;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_proto::internal::direct::ReceiptHead;
use geminga_proto::{Compression, ErrorCode, TopicName};
use rustc_hash::FxHashMap;

use self::flush::Flushes;
use self::partition::Partition;
pub use self::receipt::{Fate, NotAccepted, SendError, Sent, Settled, Ticket};
pub use self::router::{KeyHash, Router, Routing};
use self::sealing::Sealing;
pub(crate) use self::set::ProducerSet;
use crate::attachment::Change;
use crate::context::Cx;
use crate::entry::Outgoing;
use crate::event::Opened;
use crate::losses::{Ledger, Loss, Report};
use crate::partition_count::{Counted, PartitionCount};
use crate::signal::{Signal, Target};
use crate::time::Time;
use crate::timers::Timer;
use crate::{
    Chunking, Error, ErrorKind, Event, Handle, KeyBatching, LinkId, OperationId, ProducerId, ProducerOptions,
    SchemaInfo, State, Status, Transmit,
};

pub(crate) struct Producer {
    common: Common,
    phase: Phase,
    count: PartitionCount,
    /// One for a plain topic. A partition that is not in use yet takes no more room than a pointer.
    partitions: Vec<Option<Box<Partition>>>,
    partitioned: bool,
    /// How many partitions messages are routed to. Added ones count once they are all attached.
    routable: u32,
    /// Partitions whose first attach is awaited, before the producer is open or `routable` grows.
    awaited: usize,
    /// Where messages without a key go.
    turn: u32,
    open_deadline: Time,
}

/// What a producer's partitions share.
struct Common {
    id: ProducerId,
    options: ProducerOptions,
    /// Who gets the events instead of the event loop.
    owner: Option<Target>,
    /// Unsettled messages.
    pending: usize,
    /// Whether a room event is owed.
    blocked: bool,
    flushes: Flushes,
    /// What has failed since closing began.
    undelivered: Option<Report>,
    losses: Ledger,
    sealing: Option<Sealing>,
    schema_versions: FxHashMap<SchemaInfo, Bytes>,
    /// How many copies of a payload are kept: 2 with compression or encryption.
    weight: usize,
    /// 0 if batching is off.
    batch_bytes: usize,
    batch_messages: u32,
    batch_delay: Duration,
    key_batching: KeyBatching,
    chunk_size: usize,
}

enum Phase {
    Opening,
    Open,
    Failed(Error),
    Closing(Box<Closing>),
    Gone,
}

struct Closing {
    operations: Vec<OperationId>,
    deadline: Time,
    timer: Timer,
    /// Partitions whose close the broker has not answered. `None` while sends are still being flushed.
    detaching: Option<usize>,
}

impl Producer {
    pub(crate) fn open(
        cx: &mut Cx<'_>,
        id: ProducerId,
        options: ProducerOptions,
        owner: Option<Target>,
    ) -> Result<Self, Error> {
        options.check()?;
        let (topic, target, deadline) = (options.check_topic()?, Target::Producer(id), cx.operation_deadline());
        let batching = options.batching.clone().unwrap_or_default();
        let chunk_size = if let Chunking::AtSize(size) = options.chunking { size } else { usize::MAX };
        Ok(Self {
            count: PartitionCount::start(cx, topic, target, options.discovery_poll, deadline),
            common: Common {
                id,
                owner,
                pending: 0,
                blocked: false,
                flushes: Flushes::default(),
                undelivered: None,
                losses: Ledger::default(),
                sealing: options.encryption.clone().map(|settings| Sealing::start(cx, settings, target, deadline)),
                schema_versions: FxHashMap::default(),
                weight: 1 + usize::from(options.compression != Compression::None || options.encryption.is_some()),
                batch_bytes: options.batching.as_ref().map_or(0, |batching| batching.max_bytes.min(chunk_size)),
                batch_messages: batching.max_messages,
                batch_delay: batching.max_delay,
                key_batching: batching.keys,
                chunk_size,
                options,
            },
            phase: Phase::Opening,
            partitions: Vec::new(),
            partitioned: false,
            routable: 0,
            awaited: 0,
            turn: 0,
            open_deadline: deadline,
        })
    }

    /// [`send`](Self::send) where that sets nothing off: the message joins an open batch that has room, or, without
    /// batching, a queue that waits for its turn. A result that is passed up through several enums is copied at each,
    /// which costs more than the work itself.
    #[inline(always)]
    pub(crate) fn send_quietly(&mut self, cx: &mut Cx<'_>, message: &Outgoing<'_>) -> Option<Ticket> {
        let options = &self.common.options;
        let plain = message.envelope.is_none() && message.sequence_id.is_none() && message.partition.is_none();
        if !matches!(self.phase, Phase::Open)
            || !plain
            || options.max_pending.is_some_and(|limit| self.common.pending >= limit)
        {
            return None;
        }
        let slot = match (&options.routing, &message.key) {
            _ if !self.partitioned => 0,
            (Routing::Custom(_), _) => return None,
            (Routing::Partition(slot), _) => *slot,
            (_, Some(key)) => options.key_hash.partition(key, self.routable),
            (_, None) => self.turn,
        };
        let partition = self.partitions.get_mut(slot as usize)?.as_mut()?;
        if self.common.batch_bytes > 0 {
            return partition.append(&mut self.common, message);
        }
        let takes_turns = self.partitioned && message.key.is_none() && matches!(options.routing, Routing::RoundRobin);
        if takes_turns { None } else { partition.append_alone(cx, &mut self.common, message) }
    }

    /// `routed` is the custom router's answer, if the caller has already asked it.
    #[inline]
    pub(crate) fn send(
        &mut self,
        cx: &mut Cx<'_>,
        message: &Outgoing<'_>,
        routed: Option<u32>,
    ) -> Result<Ticket, NotAccepted> {
        let result = match &self.phase {
            Phase::Open if self.common.options.max_pending.is_none_or(|limit| self.common.pending < limit) => {
                match self.route(message, routed) {
                    Ok(slot) => {
                        let (partition, common) = self.partition(slot);
                        partition.accept(cx, common, message)
                    }
                    Err(error) => Err(error.into()),
                }
            }
            Phase::Open | Phase::Opening => Err(NotAccepted::ProducerFull),
            Phase::Failed(error) => Err(error.clone().into()),
            Phase::Closing(_) | Phase::Gone => Err(Error::closed("producer").into()),
        };
        match &result {
            Ok(_) => {}
            Err(NotAccepted::Failed(error)) => cx.send_failed(message, error),
            Err(full) => self.turned_away(cx, matches!(full, NotAccepted::BudgetFull)),
        }
        result
    }

    #[inline]
    pub(crate) fn receipt(&mut self, cx: &mut Cx<'_>, slot: u32, receipt: &ReceiptHead) {
        if let Some(Some(partition)) = self.partitions.get_mut(slot as usize) {
            partition.receipt(cx, &mut self.common, receipt);
        }
    }

    /// Acts on the receipts that came.
    pub(crate) fn advance(&mut self, cx: &mut Cx<'_>, slot: u32) {
        let (partition, common) = self.partition(slot);
        partition.advance(cx, common);
        self.check_closing(cx);
    }

    pub(crate) fn transmit(&mut self, cx: &mut Cx<'_>, slot: u32, link: LinkId, out: &mut Transmit) {
        let (partition, common) = self.partition(slot);
        partition.transmit(cx, common, link, out);
        self.check_closing(cx);
    }

    pub(crate) fn flush(&mut self, cx: &mut Cx<'_>, operation: OperationId, written_is_enough: bool) {
        self.common.flushes.start(operation, self.common.losses.unreported());
        self.each(|partition, common| partition.mark(cx, common, operation, written_is_enough));
        self.common.end_flush_part(cx, operation);
    }

    /// Hands the failed sends over to whoever reports them from now on.
    pub(crate) fn take_losses(&mut self) -> Ledger {
        std::mem::take(&mut self.common.losses)
    }

    /// Enters a send that was refused, and whose caller is gone.
    pub(crate) fn record_failed_send(&mut self, error: &Error) {
        self.common.failed(1, error);
    }

    pub(crate) fn close(&mut self, cx: &mut Cx<'_>, operation: Option<OperationId>) {
        if let Phase::Closing(closing) = &mut self.phase {
            return closing.operations.extend(operation);
        }
        if matches!(self.phase, Phase::Opening) {
            self.common.opened(cx, Err(Error::closed("producer")));
        }
        let (deadline, mut timer) = (cx.operation_deadline(), Timer::default());
        cx.io.timers().set(&mut timer, deadline, Target::Producer(self.common.id));
        self.phase = Phase::Closing(Box::new(Closing {
            operations: operation.into_iter().collect(),
            deadline,
            timer,
            detaching: None,
        }));
        self.common.undelivered = Some(Report::default());
        self.count.stop(cx);
        cx.departures.close_started(self.count.topic());
        cx.sending.room_made = true;
        self.common.state_changed(cx);
        self.seal_all(cx);
        self.check_closing(cx);
    }

    /// Closes for an owner or a set that has no more use for it. An owner has given its pending sends up, and its own
    /// close has a deadline that a second wait would break.
    pub(crate) fn dismiss(&mut self, cx: &mut Cx<'_>) {
        self.close(cx, None);
        if self.is_owned()
            && let Phase::Closing(closing) = &mut self.phase
        {
            closing.detaching = Some(0);
            self.stop(cx, &Error::closed("producer"));
            self.check_closing(cx);
        }
    }

    pub(crate) fn handle(&mut self, cx: &mut Cx<'_>, signal: Signal) {
        if let (Phase::Closing(closing), Signal::Alarm(alarm)) = (&mut self.phase, &signal)
            && closing.timer.rang(*alarm)
        {
            return self.give_up_closing(cx);
        }
        let signal = match self.count.handle(cx, signal) {
            Counted::Foreign(signal) => signal,
            Counted::Same => return,
            Counted::Changed(_, count) => return self.grow(cx, count),
            Counted::Failed(error) => return self.fail(cx, error),
        };
        if matches!(signal, Signal::ClusterChanged) {
            self.each(|partition, common| partition.change_cluster(cx, common, None));
        } else if let Some(Ok(step)) = self.common.sealing.as_mut().map(|sealing| sealing.handle(cx, signal)) {
            match step {
                Ok(()) => self.each(|partition, common| partition.advance(cx, common)),
                Err(error) => return self.fail(cx, error),
            }
            self.check_attached(cx);
        }
        self.check_closing(cx);
    }

    pub(crate) fn handle_partition(&mut self, cx: &mut Cx<'_>, slot: u32, signal: Signal) {
        let Some(Some(partition)) = self.partitions.get_mut(slot as usize) else { return };
        let was_known = partition.known;
        match partition.handle(cx, &mut self.common, signal) {
            Change::Attached(_) => {
                if !was_known && slot >= self.routable {
                    self.awaited = self.awaited.saturating_sub(1);
                }
                self.common.state_changed(cx);
                self.check_attached(cx);
            }
            Change::Detached(_) => self.common.state_changed(cx),
            Change::Failed(error) => self.fail(cx, error),
            Change::Closed(_) => {
                if let Phase::Closing(closing) = &mut self.phase {
                    closing.detaching = closing.detaching.map(|left| left - 1);
                }
            }
            Change::None | Change::Foreign(_) => {}
        }
        self.check_closing(cx);
    }

    /// Pays the room event that a refused send is owed.
    pub(crate) fn announce_room(&mut self, cx: &mut Cx<'_>) {
        self.common.blocked = false;
        self.common.emit(cx, Event::Room(self.common.id));
    }

    pub(crate) fn status(&self) -> Status {
        let detached = || {
            self.partitions
                .iter()
                .flatten()
                .map(|partition| &partition.attachment)
                .filter(|attachment| attachment.is_detached())
        };
        let sealing = self.common.sealing.as_ref().and_then(Sealing::cause);
        let cause = detached().find_map(|attachment| attachment.cause()).or(self.count.cause()).or(sealing);
        let (state, cause) = match &self.phase {
            Phase::Opening => (State::Opening, cause),
            Phase::Open if detached().next().is_some() => (State::Reconnecting, cause),
            Phase::Open => (State::Ready, cause),
            Phase::Failed(error) => (State::Failed, Some(error)),
            Phase::Closing(_) => (State::Closing, cause),
            Phase::Gone => (State::Closed, None),
        };
        Status {
            state,
            cause: cause.cloned(),
            detached: detached().map(|attachment| attachment.topic().clone()).collect(),
        }
    }

    pub(crate) fn topic(&self) -> &TopicName {
        self.count.topic()
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.partitions.iter().flatten().find_map(|partition| partition.name())
    }

    pub(crate) fn requests(
        &self,
        transactions: bool,
    ) -> impl Iterator<Item = geminga_proto::internal::pb::CommandProducer> {
        self.partitions.iter().flatten().map(move |partition| partition.request(&self.common, transactions))
    }

    pub(crate) fn partition_count(&self) -> u32 {
        if self.partitioned { self.routable } else { 0 }
    }

    pub(crate) fn last_sequence_id(&self) -> Option<u64> {
        self.partitions.iter().flatten().filter_map(|partition| partition.last_stored).max()
    }

    pub(crate) fn pending(&self) -> usize {
        self.common.pending
    }

    pub(crate) fn is_gone(&self) -> bool {
        matches!(self.phase, Phase::Gone)
    }

    pub(crate) fn is_opening(&self) -> bool {
        matches!(self.phase, Phase::Opening)
    }

    pub(crate) fn is_owned(&self) -> bool {
        self.common.owner.is_some()
    }

    /// Whether it can still take sends, now or once it is open.
    pub(crate) fn is_usable(&self) -> bool {
        matches!(self.phase, Phase::Opening | Phase::Open)
    }

    /// Whether closing it would take nothing from anyone.
    pub(crate) fn is_idle(&self) -> bool {
        !matches!(self.phase, Phase::Opening) && self.common.pending == 0 && !self.common.blocked
    }

    #[inline]
    fn route(&mut self, message: &Outgoing<'_>, routed: Option<u32>) -> Result<u32, Error> {
        if !self.partitioned && message.partition.is_none() {
            return Ok(0);
        }
        let options = &self.common.options;
        let slot = match (message.partition, &options.routing, &message.key) {
            (Some(slot), ..) | (None, &Routing::Partition(slot), _) => slot,
            (None, Routing::Custom(router), _) => routed.unwrap_or_else(|| router.route(message, self.routable)),
            (None, _, Some(key)) => options.key_hash.partition(key, self.routable),
            (None, Routing::SinglePartition, None) => self.turn,
            (None, Routing::RoundRobin, None) => self.next_turn(),
        };
        if slot >= self.partition_count() {
            let (topic, count) = (self.topic(), self.partition_count());
            return Err(Error::call(format_args!("there is no partition {slot}: {topic} has {count}")));
        }
        Ok(slot)
    }

    /// Stays with a partition while it has an open batch, so that batches fill.
    #[inline]
    fn next_turn(&mut self) -> u32 {
        let at = |slot: u32| self.partitions[slot as usize].as_deref();
        if !at(self.turn).is_some_and(Partition::has_open_batch) {
            let mut next = (1..=DETOUR).map(|step| (self.turn + step) % self.routable);
            let healthy = next.find(|&slot| at(slot).is_none_or(|partition| partition.attachment.cause().is_none()));
            self.turn = healthy.unwrap_or((self.turn + 1) % self.routable);
        }
        self.turn
    }

    #[inline]
    fn partition(&mut self, slot: u32) -> (&mut Partition, &mut Common) {
        let (common, topic, partitioned) = (&mut self.common, self.count.topic(), self.partitioned);
        let make =
            || Box::new(Partition::new(common, if partitioned { topic.partition(slot) } else { topic.clone() }, slot));
        (self.partitions[slot as usize].get_or_insert_with(make), common)
    }

    fn each(&mut self, mut action: impl FnMut(&mut Partition, &mut Common)) {
        self.partitions.iter_mut().flatten().for_each(|partition| action(partition, &mut self.common));
    }

    fn seal_all(&mut self, cx: &mut Cx<'_>) {
        self.each(|partition, common| {
            partition.seal(cx, common);
            partition.advance(cx, common);
        });
    }

    #[cold]
    fn turned_away(&mut self, cx: &mut Cx<'_>, by_budget: bool) {
        if std::mem::replace(&mut self.common.blocked, true) {
            return;
        }
        cx.sending.blocked.push(self.common.id);
        let own = |target: &mut Target| matches!(target, Target::Partition(id, _) if *id == self.common.id);
        let batching: Vec<_> = cx.sending.batching.extract_if(.., |target| by_budget || own(target)).collect();
        batching.into_iter().for_each(|target| cx.io.signal(target, Signal::Seal));
    }

    fn grow(&mut self, cx: &mut Cx<'_>, count: u32) {
        let (before, opening) = (self.partitions.len() as u32, matches!(self.phase, Phase::Opening));
        self.partitioned = count > 0;
        self.partitions.resize_with(count.max(1) as usize, || None);
        if opening {
            self.turn = cx.io.random().below(count);
        }
        let wanted = match self.common.options.routing {
            Routing::Partition(index) if index >= count && opening => {
                let text = format_args!("there is no partition {index}: {} has {count}", self.topic());
                return self.fail(cx, Error::new(ErrorKind::Refused(ErrorCode::TopicNotFound), text));
            }
            Routing::Partition(index) => index..index + u32::from(opening),
            _ if self.common.options.lazy => self.turn..self.turn + u32::from(opening),
            _ => before..count.max(1),
        };
        self.awaited += wanted.len();
        let deadline = opening.then_some(self.open_deadline);
        wanted.for_each(|slot| self.partition(slot).0.attachment.start(cx, deadline));
        self.check_attached(cx);
    }

    fn check_attached(&mut self, cx: &mut Cx<'_>) {
        let has_key = self.common.sealing.as_ref().is_none_or(Sealing::has_had_key);
        if self.awaited > 0 || !has_key || self.routable as usize == self.partitions.len() {
            return;
        }
        self.routable = self.partitions.len() as u32;
        self.common.state_changed(cx);
        if matches!(self.phase, Phase::Opening) {
            self.phase = Phase::Open;
            self.common.opened(cx, Ok(()));
        }
    }

    pub(crate) fn fail(&mut self, cx: &mut Cx<'_>, error: Error) {
        let (topic, logged) = (self.topic().clone(), error.clone());
        cx.io.log(move || tracing::warn!(%topic, error = %logged, "producer failed"));
        // The outcome goes ahead of the room event, or a sender would find the producer gone without knowing why.
        if self.is_opening() {
            self.common.opened(cx, Err(error.clone()));
        }
        self.stop(cx, &error);
        self.common.state_changed(cx);
        match &mut self.phase {
            Phase::Opening => self.phase = Phase::Gone,
            Phase::Open => self.phase = Phase::Failed(error),
            Phase::Closing(closing) => closing.detaching = Some(0),
            Phase::Failed(_) | Phase::Gone => {}
        }
        self.check_closing(cx);
    }

    fn stop(&mut self, cx: &mut Cx<'_>, error: &Error) {
        self.count.stop(cx);
        self.each(|partition, common| {
            partition.attachment.abandon(cx);
            partition.stop(cx, common, error);
        });
        self.common.sealing.iter_mut().for_each(|sealing| sealing.stop(cx));
        cx.sending.batching.retain(|target| !matches!(target, Target::Partition(id, _) if *id == self.common.id));
        if std::mem::take(&mut self.common.blocked) {
            cx.sending.blocked.retain(|id| *id != self.common.id);
            self.announce_room(cx);
        }
        cx.sending.room_made = true;
    }

    fn give_up_closing(&mut self, cx: &mut Cx<'_>) {
        let error =
            Error::timeout(format_args!("closing the producer of {}", self.topic())).because(self.status().cause);
        self.fail(cx, error);
    }

    #[inline]
    fn check_closing(&mut self, cx: &mut Cx<'_>) {
        if matches!(self.phase, Phase::Closing(_)) && self.common.pending == 0 {
            self.finish_closing(cx);
        }
    }

    fn finish_closing(&mut self, cx: &mut Cx<'_>) {
        let Phase::Closing(closing) = &mut self.phase else { return };
        let left = closing.detaching.get_or_insert_with(|| {
            let mut left = 0;
            for partition in self.partitions.iter_mut().flatten() {
                left += usize::from(!partition.attachment.close(cx, closing.deadline));
                partition.stop(cx, &mut self.common, &Error::closed("producer"));
            }
            left
        });
        if *left > 0 {
            return;
        }
        cx.io.timers().cancel(&mut closing.timer);
        let mut report = self.common.losses.unseen();
        report.merge(self.common.undelivered.take().unwrap_or_default());
        for &operation in &closing.operations {
            cx.io.done_reporting(operation, report.clone());
        }
        // The owner of a producer, such as a consumer with dead letters, reads every result and answers for it.
        if self.common.owner.is_none() {
            // There may be nobody to read the close, as when the handle was dropped.
            if let Some(error) = report.error() {
                let topic = self.topic().clone();
                cx.io.log(move || tracing::warn!(%topic, %error, "a producer has closed with messages undelivered"));
            }
            cx.sending.losses.absorb(self.take_losses());
        }
        self.stop(cx, &Error::closed("producer"));
        self.phase = Phase::Gone;
        cx.departures.close_ended(self.count.topic());
        self.common.state_changed(cx);
    }
}

impl Common {
    #[inline(always)]
    fn emit(&self, cx: &mut Cx<'_>, event: Event) {
        match self.owner {
            Some(owner) => cx.io.signal(owner, Signal::Owned(event)),
            None => cx.io.event(event),
        }
    }

    fn opened(&self, cx: &mut Cx<'_>, result: Result<(), Error>) {
        self.emit(cx, Event::Opened(Opened { handle: Handle::Producer(self.id), result }));
        cx.sending.room_made = true;
    }

    fn state_changed(&self, cx: &mut Cx<'_>) {
        if self.owner.is_none() {
            cx.io.state_changed(Handle::Producer(self.id));
        }
    }

    fn failed(&mut self, count: u32, error: &Error) -> Arc<Loss> {
        let loss = self.losses.record(count, error);
        self.flushes.failed(&loss);
        if let Some(undelivered) = &mut self.undelivered {
            undelivered.add(&loss);
        }
        loss
    }

    fn end_flush_part(&mut self, cx: &mut Cx<'_>, operation: OperationId) {
        if let Some(report) = self.flushes.end_part(operation) {
            cx.io.done_reporting(operation, report);
        }
    }

    /// Whether even a lone message leaves as a batch. Only the payload of an entry is encrypted, and properties are
    /// inside it only in a batch. If a lone message lost its wrapper, timing would decide what lies in the clear.
    fn always_batches(&self) -> bool {
        self.options.encryption.is_some() && self.options.batching.is_some()
    }
}

/// How many detached partitions round robin looks past.
const DETOUR: u32 = 16;
