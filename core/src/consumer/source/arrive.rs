//! Taking MESSAGE frames into the queue.

use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::internal::direct::Position;

use super::{Source, Step};
use crate::consumer::Common;
use crate::consumer::chunks::Partial;
use crate::consumer::cursor::Mark;
use crate::consumer::held::Member;
use crate::context::Cx;
use crate::entry::Damage;
use crate::entry::{Arrival, Shape, Stored};
use crate::entry::{Entry, Form};
use crate::ids::CallId;
use crate::{Error, ErrorKind};

/// An entry, or a chunked message, that has come whole.
pub(super) struct Queued {
    pub(super) position: Position,
    pub(super) redelivery_count: u32,
    pub(super) ack_set: Vec<u64>,
    pub(super) stored: Stored,
    pub(super) shape: Shape,
    pub(super) chunks: Option<Box<(Position, Vec<Stored>)>>,
    pub(super) content: Content,
    pub(super) permits: u32,
    pub(super) bytes: usize,
}

pub(super) enum Content {
    Packed,
    Working(CallId),
    /// With the payload, if that is not what was stored.
    Ready(Option<Bytes>),
    Damaged(Box<Damage>),
}

impl Queued {
    /// Gives the permits and bytes that it held.
    pub(super) fn release(self, cx: &mut Cx<'_>) -> (u32, usize) {
        if let Content::Working(call) = self.content {
            cx.forget(call);
        }
        (self.permits, self.bytes)
    }
}

impl Source {
    /// An error ends the link. The caller must [top up](Self::top_up) and [offer](Self::offer) afterwards.
    #[inline]
    pub(in crate::consumer) fn arrive(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        arrival: Arrival,
    ) -> Result<(), Error> {
        let Arrival { head, stored, shape, retained, damage } = arrival;
        if self.attachment.binding().is_none_or(|binding| binding.wire.0 != head.consumer_id) {
            return Ok(());
        }
        self.attachment.proved();
        // The broker charges what the metadata claims, less the members that it knows to be acknowledged.
        let permits = match shape.batch {
            Some(size) if !head.ack_set.is_empty() => {
                head.ack_set.iter().map(|word| word.count_ones()).sum::<u32>().min(size)
            }
            size => size.unwrap_or(1),
        };
        let bytes = retained + 2 * size_of::<Queued>();
        self.permits.charge(&mut cx.memory.receive, permits, bytes);
        let position = head.position;
        let stale = head.consumer_epoch.is_some_and(|epoch| epoch < self.epoch) && !common.options.kind.is_shared();
        if stale || common.draining || !matches!(self.step, Step::Live) {
            return Ok(());
        }
        if self.queue.len() + self.reports.len() > self.permits.most_entries() {
            return Err(Error::protocol("the broker sends far more messages than it has permits for"));
        }
        if self.first_entry.is_some() && !self.first_arrived(cx, common, position, stored.fingerprint()) {
            return Ok(());
        }
        self.arrived = self.arrived.max(Some(position));
        self.terminated = false;
        self.cursor.arrive(position);
        if shape.marker && damage.is_none() {
            return Ok(());
        }
        if shape.chunk {
            self.chunk_arrived(
                cx,
                common,
                position,
                head.redelivery_count,
                stored,
                shape,
                retained,
                damage.map(|damage| *damage),
            );
            return Ok(());
        }
        let content = match damage {
            Some(damage) => Content::Damaged(damage),
            None if shape.needs_unpacking() => Content::Packed,
            None => Content::Ready(None),
        };
        let (redelivery_count, ack_set) = (head.redelivery_count, head.ack_set);
        // A count that the payload does not bear out must not hold up the permits for all that follows.
        let permits = if matches!(content, Content::Damaged(_)) { 1 } else { permits.min(MAX_PERMITS_HELD) };
        self.enqueue(
            cx,
            Queued { position, redelivery_count, ack_set, stored, shape, chunks: None, content, permits, bytes },
        );
        Ok(())
    }

    #[inline]
    fn enqueue(&mut self, cx: &mut Cx<'_>, queued: Queued) {
        self.permits.enqueue(&mut cx.memory.receive, queued.permits, queued.bytes);
        self.queue.push_back(queued);
    }

    #[expect(clippy::too_many_arguments, reason = "the parts of one frame")]
    fn chunk_arrived(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        position: Position,
        redelivery_count: u32,
        chunk: Stored,
        shape: Shape,
        retained: usize,
        damage: Option<Damage>,
    ) {
        let (intake, now, before) = (&common.options.intake, cx.io.now(), self.chunks.bytes());
        let (max_incomplete, expiry) = (intake.max_incomplete, intake.chunk_expiry);
        match self.chunks.add(position, chunk, retained, damage, intake.max_message_size, now) {
            Some(Partial { first: Some(first), damage: None, pieces, positions, sample, bytes, .. }) => {
                self.chunks.spans.insert(position, positions);
                let (chunks, content, shape) =
                    (Some(Box::new((first, pieces))), Content::Packed, Shape { batch: None, ..shape });
                self.enqueue(
                    cx,
                    Queued {
                        position,
                        redelivery_count,
                        ack_set: Vec::new(),
                        stored: sample,
                        shape,
                        chunks,
                        content,
                        permits: 1,
                        bytes,
                    },
                );
            }
            Some(broken) => self.give_up(cx, common, broken),
            None => cx.io.timers().set_no_later(&mut self.chunk_timer, now + expiry, self.target),
        }
        while let Some(evicted) = self.chunks.evict(max_incomplete, cx.memory.receive.limit()) {
            self.give_up(cx, common, evicted);
        }
        self.book_chunks(cx, before);
    }

    pub(super) fn expire_chunks(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        let (now, expiry, before) = (cx.io.now(), common.options.intake.chunk_expiry, self.chunks.bytes());
        // Silence says nothing while the broker has no permit to send with.
        if self.permits.balance() <= 0 || self.has_queued() {
            self.chunks.excuse(now);
        }
        while let Some(expired) = self
            .chunks
            .longest_silence()
            .filter(|&heard| heard + expiry <= now)
            .and_then(|heard| self.chunks.expire(heard))
        {
            self.give_up(cx, common, expired);
        }
        if let Some(heard) = self.chunks.longest_silence() {
            cx.io.timers().set(&mut self.chunk_timer, heard + expiry, self.target);
        }
        self.book_chunks(cx, before);
        self.offer(cx, common);
    }

    fn book_chunks(&mut self, cx: &mut Cx<'_>, before: usize) {
        self.permits.dequeue(&mut cx.memory.receive, 0, before);
        self.permits.enqueue(&mut cx.memory.receive, 0, self.chunks.bytes());
        if self.chunks.longest_silence().is_none() {
            cx.io.timers().cancel(&mut self.chunk_timer);
        }
    }

    /// Reports a message that cannot be put together, or acknowledges its chunks where that is safe or was asked for.
    fn give_up(&mut self, cx: &mut Cx<'_>, common: &mut Common, partial: Partial) {
        let (Some(&first), Some(&last), Some(damage)) =
            (partial.positions.first(), partial.positions.last(), &partial.damage)
        else {
            return;
        };
        let (intake, incomplete) = (&common.options.intake, damage.error.kind() == ErrorKind::Incomplete);
        // A subscription without a stored cursor can begin in the middle of a message.
        // And a reader may be past all the chunks that have come of a message, without having had that message.
        let before_start = self.cursor.skip(last, common.reader.is_some() && !incomplete) == Mark::PAST
            || (partial.first.is_none() && !common.options.durable);
        let unwanted =
            if incomplete { intake.ack_incomplete || self.chunks.is_resend(&partial) } else { intake.discard_corrupt };
        if before_start || unwanted {
            if common.reader.is_none() {
                self.acks.whole.extend(&partial.positions);
                self.acks_added(cx, common);
            }
            return;
        }
        let mut failures = 0;
        if self.tracked {
            let (held, _) = self.held.arrive(last, None, 0);
            let was = held.state(0);
            failures = held.failures(0);
            self.chunks.spans.insert(last, partial.positions.clone());
            if !matches!(was, Member::Open | Member::Recalled) {
                return;
            }
            held.set(0, Member::Working);
        }
        let entry = Arc::new(Entry {
            topic: self.topic().clone(),
            id: self.message_id(last).with_first_chunk(first.ledger, first.entry),
            stored: partial.sample.clone(),
            unpacked: None,
            batch: None,
            redelivery_count: 0,
            schema: None,
            form: Form::Partial,
            from_retry_topic: false,
            early_by: 0,
            repaired: Default::default(),
        });
        self.reports.push_back(super::deliver::unreadable(&damage.error, entry.message(0, failures)));
        self.permits.enqueue(&mut cx.memory.receive, 1, 0);
    }
}

/// Keeps the sum over a queue within 32 bits, whatever entries claim.
const MAX_PERMITS_HELD: u32 = 1 << 20;
