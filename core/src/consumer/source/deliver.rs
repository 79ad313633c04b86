//! Handing messages over: unpacking the entry at the head of the queue, splitting it, and skipping what is not due.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_proto::internal::direct::{AckHead, Position, write_ack};
use geminga_proto::internal::pb::command_ack::ValidationError;

use super::arrive::{Content, Queued};
use super::seek::verifies;
use super::{Origin, Source};
use crate::consumer::Common;
use crate::consumer::acks::{Ack, IDS_PER_FRAME};
use crate::consumer::cursor::Mark;
use crate::consumer::held::{Member, is_unacked};
use crate::consumer::original::Original;
use crate::consumer::redelivery::Attempt;
use crate::context::Cx;
use crate::entry::Stored;
use crate::entry::WriterSchema;
use crate::entry::{Damage, Unpack};
use crate::entry::{Entry, Form};
use crate::ids::CallId;
use crate::job::{Finished, Work};
use crate::signal::{Reply, Target};
use crate::{DecryptionFailure, Error, ErrorKind, KeyFault, Message, SubscriptionType};

/// The entry that is being handed over.
pub(super) struct Splitting {
    pub(super) position: Position,
    pub(super) entry: Arc<Entry>,
    pub(super) next: u32,
    pub(super) size: u32,
    pub(super) offset: usize,
    /// Leading members that lie before the source's start, or were handed over before.
    pub(super) skip: u32,
    pub(super) ack_set: Vec<u64>,
    /// Whether members that the application already has are passed over.
    skip_working: bool,
    /// Why it is reported rather than delivered.
    problem: Option<Error>,
    pub(super) permits: u32,
    pub(super) bytes: usize,
}

impl Source {
    /// The next message, or the report of one that cannot be read.
    #[inline]
    pub(in crate::consumer) fn next(&mut self, cx: &mut Cx<'_>, common: &mut Common) -> Option<Result<Message, Error>> {
        let next = if let Some(message) = self.next_again(cx, common) {
            Some(Ok(message))
        } else if self.reports.is_empty() {
            self.walk(cx, common, true).flatten()
        } else {
            self.permits.dequeue(&mut cx.memory.receive, 1, 0);
            self.reports.pop_front().map(Err)
        };
        common.wanted &= next.is_none();
        if !self.has_queued() {
            self.permits.ran_dry();
            if next.is_some() {
                self.peak.fit(&mut self.queue);
            }
        }
        self.top_up(cx, common);
        next
    }

    /// Whether [`next`](Self::next) would give something.
    pub(in crate::consumer) fn peek(&mut self, cx: &mut Cx<'_>, common: &mut Common) -> bool {
        let found = !self.reports.is_empty() || self.walk(cx, common, false).is_some();
        self.top_up(cx, common);
        found
    }

    /// Whether the next message starts an entry or a long stretch of one, where other sources should get a turn.
    #[inline]
    pub(in crate::consumer) fn is_at_turn(&self) -> bool {
        self.current.as_ref().is_none_or(|current| current.next % TURN == 0)
    }

    /// Goes to the next member that is due, and with `take` hands it over.
    #[inline]
    fn walk(&mut self, cx: &mut Cx<'_>, common: &mut Common, take: bool) -> Option<Option<Result<Message, Error>>> {
        loop {
            if self.current.is_none() {
                self.open_next(cx, common)?;
            }
            let Some(current) = &mut self.current else { continue };
            let (index, position) = (current.next, current.position);
            let span = current.entry.span_at(current.offset);
            let charged = is_unacked(&current.ack_set, index);
            let unwanted = span.compacted_out || index < current.skip;
            let gone = !charged || unwanted;
            let held = if self.tracked { self.held.entries.get_mut(&position) } else { None };
            let state =
                held.as_ref().map_or(if self.tracked { Member::Acked } else { Member::Open }, |held| held.state(index));
            let open = matches!(state, Member::Open | Member::Recalled | Member::Withheld);
            let due = !gone && (open || (state == Member::Working && !current.skip_working));
            if due && !take {
                return Some(None);
            }
            let (mut failures, mut complete) = (0, false);
            if let Some(held) = held.filter(|_| due || gone) {
                let passed = if unwanted { Member::Acked } else { Member::Withheld };
                held.set(index, if due { Member::Working } else { passed });
                (failures, complete) = (held.failures(index), held.is_acked());
            }
            (current.next, current.offset) = (index + 1, span.payload.end);
            let (entry, problem) = if current.next < current.size {
                let permits = current.permits.min(charged.into());
                current.permits -= permits;
                self.permits.dequeue(&mut cx.memory.receive, permits, 0);
                self.cursor.pass(Mark { position, index: index + 1 });
                (due.then(|| current.entry.clone()), None)
            } else {
                let done = self.current.take()?;
                self.permits.dequeue(&mut cx.memory.receive, done.permits, done.bytes);
                self.passed(cx, common, position);
                (due.then_some(done.entry), done.problem)
            };
            if complete {
                self.entry_acked(cx, common, position);
            }
            let Some(entry) = entry else { continue };
            if let Some(timeout) = common.options.ack_timeout.filter(|_| self.tracked) {
                self.start_ack_timeout(cx, timeout, Attempt { position, index, failures });
            }
            let message = Message::new(entry, index, &span, failures);
            return Some(Some(match problem {
                None => Ok(message),
                Some(problem) => Err(unreadable(&problem, message)),
            }));
        }
    }

    /// Takes the head of the queue, which may leave nothing to split. Gives `None` if it must wait, or there is none.
    #[inline]
    fn open_next(&mut self, cx: &mut Cx<'_>, common: &mut Common) -> Option<()> {
        let head = self.queue.front()?;
        let position = head.position;
        if self.end.is_some_and(|end| position > end) {
            return None;
        }
        if !verifies(&common.options) {
            self.cursor.follow(position);
        }
        let skip = self.skip(common, position);
        let skip_all = skip >= head.shape.batch.unwrap_or(1) || self.held.is_overtaken(position);
        let plain = matches!(head.content, Content::Ready(_))
            && self.origin != Origin::Retry
            && !(head.shape.has_schema && common.fetch_schemas);
        let schema = if plain || skip_all { None } else { self.prepare(cx, common)? };
        let mut head = self.queue.pop_front()?;
        if !head.ack_set.is_empty() && self.may_have_stale_ack_set(&head.stored) {
            head.ack_set.clear();
        }
        if common.options.durable && !skip_all {
            self.cursor.release_floor();
        } else if !common.options.durable && cx.options.failover.is_some() {
            self.last_publish_time = Some(head.stored.metadata().publish_time);
        }
        // Compaction rewrites batches, and a chunked message is more than one entry.
        if !common.options.durable && !common.options.intake.read_compacted && head.chunks.is_none() {
            self.cursor.note_fingerprint(position, head.stored.fingerprint());
        }
        let (mut unpacked, mut form, mut problem) = (None, Form::Readable, None);
        match &head.content {
            _ if skip_all => {
                self.held.drop_copy(position);
                self.pass_over(cx, common, head, None);
                return Some(());
            }
            Content::Ready(body) => unpacked.clone_from(body),
            Content::Damaged(damage) => match treatment(common, damage, head.chunks.is_some()) {
                Treatment::Discard => {
                    let (code, error) = (damage.code, damage.error.clone());
                    let topic = self.topic().clone();
                    cx.io.log(move || tracing::warn!(%topic, %error, "discarding an unreadable entry"));
                    self.pass_over(cx, common, head, Some(code));
                    return Some(());
                }
                Treatment::Report(as_form) => (form, problem) = (as_form, Some(damage.error.clone())),
                Treatment::Deliver => form = Form::Ciphertext,
            },
            Content::Packed | Content::Working(_) => {}
        }
        let batch = head.shape.batch.filter(|_| form == Form::Readable);
        let id = self.message_id(position);
        let early_by = if head.shape.delayed { self.early_by(cx, &head.stored) } else { 0 };
        let mut entry = Entry {
            topic: self.topic().clone(),
            id: head.chunks.map_or(id, |chunks| id.with_first_chunk(chunks.0.ledger, chunks.0.entry)),
            stored: head.stored,
            unpacked,
            batch,
            redelivery_count: head.redelivery_count,
            schema,
            form,
            from_retry_topic: self.origin == Origin::Retry,
            early_by,
            repaired: Default::default(),
        };
        if head.shape.has_schema && common.fetch_schemas && entry.schema.is_none() {
            entry.schema = entry.carried_schema().map(|schema| Arc::new(WriterSchema::of(Ok(Some(schema)))));
        }
        if self.keeps_originals {
            entry.copy_out_of_read_buffer();
            self.rewind_pace.handed_over(head.bytes);
        }
        let entry = Arc::new(entry);
        let skip_working = self.tracked && self.hold(cx, common, position, &entry, &head.ack_set);
        let (ack_set, skip) = if batch.is_some() { (head.ack_set, skip) } else { (Vec::new(), 0) };
        let (size, permits, bytes) = (batch.unwrap_or(1), head.permits, head.bytes);
        self.current = Some(Splitting {
            position,
            entry,
            next: 0,
            size,
            offset: 0,
            skip,
            ack_set,
            skip_working,
            problem,
            permits,
            bytes,
        });
        Some(())
    }

    /// How many milliseconds a delayed entry is ahead of its time.
    #[cold]
    fn early_by(&mut self, cx: &mut Cx<'_>, stored: &Stored) -> u64 {
        let millis = stored.metadata().deliver_at.map_or(0, |at| at.max(0) as u64).saturating_sub(cx.io.calendar());
        if millis > BROKER_TICK && !std::mem::replace(&mut self.warned_of_early, true) {
            let topic = self.topic().clone();
            let text =
                "a delayed message came early: only Shared and Key_Shared subscriptions of persistent topics wait";
            cx.io.log(move || tracing::warn!(%topic, millis, "{text}"));
        }
        millis
    }

    #[inline]
    fn skip(&self, common: &Common, position: Position) -> u32 {
        // Without a stored cursor the broker forgets our acks, and on Exclusive all that is not held was acknowledged.
        let strictly = !common.options.durable && common.options.kind == SubscriptionType::Exclusive;
        match self.cursor.skip(position, strictly) {
            0 => 0,
            _ if self.held.entries.contains_key(&position) || !self.topic().is_persistent() => 0,
            skip => skip,
        }
    }

    /// Starts following an entry's messages. Gives whether those that the application has are passed over.
    #[inline]
    fn hold(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        position: Position,
        entry: &Arc<Entry>,
        ack_set: &[u64],
    ) -> bool {
        if common.options.durable && self.held.sweep() {
            let (held, queue) = (&self.held.entries, &self.queue);
            self.chunks.spans.retain(|last, _| {
                *last == position || held.contains_key(last) || queue.iter().any(|queued| queued.position == *last)
            });
        }
        if self.keeps_originals {
            self.held.thin_originals(entry.retained());
        }
        let (held, expected) = self.held.arrive(position, entry.batch, entry.redelivery_count);
        if self.keeps_originals {
            // The earlier copy gives its share of the budget back first.
            held.original.release();
            held.original = Original::new(entry, &cx.memory.receive);
        }
        // A broker forgets the acks of single members when the topic is unloaded, so it is told again.
        let forgot_acks = held.has_plain_acks && ack_set.is_empty() && common.options.batch_index_acks;
        let lists = forgot_acks && common.reader.is_none() && !std::mem::replace(&mut held.listed, true);
        if let Some(policy) = common.options.dead_letter.as_ref().filter(|_| held.has_failures()) {
            let is_due = |message: &Message| {
                let index = message.index();
                held.state(index) == Member::Open && held.failures(index) > 0 && is_unacked(ack_set, index)
            };
            let due = entry.messages().filter(is_due).map(|it| it.after_failures(held.failures(it.index())));
            let exhausted: Vec<_> =
                due.filter(|it| it.attempt() > policy.max_attempts && it.why_not_copyable().is_none()).collect();
            for message in &exhausted {
                self.forward(common, message, None);
            }
        }
        if lists {
            self.acks.partial.push(position);
            self.acks_added(cx, common);
        }
        expected || common.reader.is_some()
    }

    /// Drops a whole entry and acknowledges it, with the reason if it is being discarded.
    fn pass_over(&mut self, cx: &mut Cx<'_>, common: &mut Common, queued: Queued, damage: Option<ValidationError>) {
        let position = queued.position;
        let (permits, bytes) = queued.release(cx);
        self.permits.dequeue(&mut cx.memory.receive, permits, bytes);
        match (damage, self.attachment.binding().filter(|_| common.reader.is_none())) {
            (Some(code), Some(binding)) => {
                self.held.entries.remove(&position);
                let acks: Vec<_> = self
                    .chunks
                    .settle(position)
                    .unwrap_or_else(|| vec![position])
                    .into_iter()
                    .map(Ack::whole)
                    .collect();
                let head =
                    AckHead { consumer_id: binding.wire.0, validation_error: Some(code.into()), ..AckHead::default() };
                cx.write(binding.link, |out| {
                    acks.chunks(IDS_PER_FRAME).for_each(|acks| write_ack(&head, acks.iter().map(Ack::id), out))
                });
            }
            _ => self.entry_acked(cx, common, position),
        }
        self.passed(cx, common, position);
    }

    /// The last member of an entry is behind.
    #[inline]
    fn passed(&mut self, cx: &mut Cx<'_>, common: &Common, position: Position) {
        self.cursor.pass(Mark::after(position));
        if !self.tracked {
            self.chunks.settle(position);
        }
        if common.reader.is_some() {
            self.ack_read(cx, common, position);
        }
    }

    /// Makes the head ready or damaged, and gives its writer's schema. Gives `None` while it must wait.
    fn prepare(&mut self, cx: &mut Cx<'_>, common: &mut Common) -> Option<Option<Arc<WriterSchema>>> {
        let head = self.queue.front()?;
        if self.origin == Origin::Retry {
            let (due, now) = (head.stored.metadata().deliver_at.map_or(0, |at| at.max(0) as u64), cx.io.calendar());
            if due > now {
                // Calendar time can jump, so look again before long.
                let at = cx.io.now() + Duration::from_millis((due - now).min(10_000));
                cx.io.timers().set(&mut self.delay_timer, at, self.target);
                return None;
            }
        }
        if matches!(head.content, Content::Packed) {
            self.unpack(cx, common, cx.options.offload);
        }
        let head = self.queue.front().filter(|head| matches!(head.content, Content::Ready(_) | Content::Damaged(_)))?;
        match head.stored.metadata().schema_version.filter(|_| head.shape.has_schema && common.fetch_schemas) {
            Some(version @ [_, ..]) => {
                let (target, cluster) = (Target::Consumer(common.id), self.attachment.cluster());
                common.schemas.get(cx, target, cluster, &self.base_topic, version).map(Some)
            }
            _ => Some(None),
        }
    }

    fn unpack(&mut self, cx: &mut Cx<'_>, common: &mut Common, offload: bool) {
        let Some(head) = self.queue.front_mut() else { return };
        let pieces = head.chunks.as_ref().map_or_else(|| vec![head.stored.clone()], |chunks| chunks.1.clone());
        let keys = match (head.shape.encrypted, common.options.intake.decryption) {
            (false, _) => Ok(Vec::new()),
            (true, Some(_)) => {
                let Some(keys) = common.keys.get_all(cx, Target::Consumer(common.id), &pieces, &mut self.gathered_keys)
                else {
                    return;
                };
                keys
            }
            (true, None) => {
                Err(Error::new(ErrorKind::Key(KeyFault::Missing), "it is encrypted, and decryption is not turned on"))
            }
        };
        let keys = match keys {
            Ok(keys) => keys,
            Err(error) => return self.unpacked(cx, Err(Damage::undecryptable(error))),
        };
        let unpack = Unpack { pieces, keys, max_size: common.options.intake.max_message_size };
        if offload {
            head.content = Content::Working(cx.start_job(self.target, Work::Unpack(unpack)));
        } else {
            self.unpacked(cx, unpack.run());
        }
    }

    pub(super) fn awaits_job(&self, call: CallId) -> bool {
        self.queue.front().is_some_and(|head| matches!(head.content, Content::Working(own) if own == call))
    }

    pub(super) fn job_ended(&mut self, cx: &mut Cx<'_>, common: &mut Common, reply: Result<Reply, Error>) {
        self.queue.front_mut().into_iter().for_each(|head| head.content = Content::Packed);
        match reply {
            Ok(Reply::Job(Finished::Unpacked(result))) => self.unpacked(cx, result),
            _ => self.unpack(cx, common, false),
        }
        self.offer(cx, common);
    }

    fn unpacked(&mut self, cx: &mut Cx<'_>, result: Result<Bytes, Damage>) {
        let Some(head) = self.queue.front_mut() else { return };
        let before = head.bytes;
        head.content = match result {
            Ok(body) => {
                // The payload replaces the chunks, which need not wait for the hand-over to be freed.
                let freed = head.chunks.as_mut().map(|chunks| chunks.1 = Vec::new()).map_or(0, |()| head.bytes);
                head.bytes = head.bytes - freed + body.len();
                Content::Ready(Some(body))
            }
            Err(damage) => Content::Damaged(Box::new(damage)),
        };
        self.permits.dequeue(&mut cx.memory.receive, 0, before);
        self.permits.enqueue(&mut cx.memory.receive, 0, head.bytes);
    }
}

enum Treatment {
    Report(Form),
    Discard,
    Deliver,
}

fn treatment(common: &Common, damage: &Damage, chunked: bool) -> Treatment {
    let (intake, encrypted) = (&common.options.intake, damage.code == ValidationError::DecryptionError);
    // A key file that is being replaced is malformed for a moment.
    let may_pass = damage.error.is_retryable() || damage.error.kind() == ErrorKind::Key(KeyFault::Malformed);
    match (encrypted, intake.decryption.filter(|_| !may_pass)) {
        (true, Some(DecryptionFailure::Discard)) => Treatment::Discard,
        (false, _) if intake.discard_corrupt && damage.error.kind() == ErrorKind::Corrupt => Treatment::Discard,
        // Each chunk has its own nonce, so their ciphertext is not one message.
        _ if chunked => Treatment::Report(Form::Partial),
        (true, Some(DecryptionFailure::Consume)) => Treatment::Deliver,
        (true, _) => Treatment::Report(Form::Ciphertext),
        (false, _) if damage.code == ValidationError::ChecksumMismatch => Treatment::Report(Form::Damaged),
        (false, _) => Treatment::Report(Form::Packed),
    }
}

#[cold]
pub(super) fn unreadable(problem: &Error, message: Message) -> Error {
    let text = format!("message {} of {} cannot be read", message.id(), message.topic());
    Error::new(problem.kind(), text).because(problem.clone()).about(message)
}

/// How many members of one batch are handed over before another source gets a turn.
pub(super) const TURN: u32 = 32;

/// A broker that honours delays still delivers this many milliseconds early.
const BROKER_TICK: u64 = 1000;
