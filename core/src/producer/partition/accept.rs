//! Taking a message into an open batch, or into the queue alone.

use std::sync::Arc;

use geminga_proto::Compression;
use geminga_proto::internal::batch::member_len;
use geminga_proto::internal::metadata::Fields;

use super::{MAX_SEQUENCE_ID, Partition};
use crate::context::Cx;
use crate::entry::Label;
use crate::entry::too_large;
use crate::producer::Common;
use crate::producer::batcher::{Place, Terms};
use crate::producer::body::Body;
use crate::producer::pending::{ENTRY_OVERHEAD, Pending, Stage};
use crate::producer::slab::Slab;
use crate::time::{Time, millis};
use crate::{BatchId, Chunking, Error, ErrorKind, KeyBatching, NotAccepted, Outgoing, Ticket};

/// A message with what has been worked out about it.
struct Offer<'a> {
    message: &'a Outgoing<'a>,
    fields: Fields<'a>,
    payload: &'a [u8],
    sequence_id: u64,
    pinned: bool,
    /// Its size as a batch member.
    len: usize,
}

impl Partition {
    #[inline]
    pub(in crate::producer) fn accept(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        message: &Outgoing<'_>,
    ) -> Result<Ticket, NotAccepted> {
        if self.attachment.binding().is_none() {
            self.accept_while_detached(cx, common)?;
        }
        if let Some(transaction) = message.envelope.as_ref().and_then(|envelope| envelope.transaction) {
            cx.check_transaction(transaction)?;
        }
        if let Some(envelope) = &message.envelope
            && (envelope.encoding.label == Label::Unknown && envelope.schema.is_none())
            && common.options.schema.is_some()
        {
            let text = "the copy was written with a schema that is not known, and may not be the producer's: receive it \
                        with `fetch_schemas`, or name its schema with `Outgoing::schema`";
            return Err(Error::new(ErrorKind::Schema, text).into());
        }
        let (fields, payload) = (message.fields(), message.payload().unwrap_or_default());
        let sequence_id = message.sequence_id.unwrap_or(self.next_sequence);
        if sequence_id > MAX_SEQUENCE_ID {
            return Err(Error::call("a sequence id must be below 2^63").into());
        }
        let pinned = message.sequence_id.is_some() || common.options.first_sequence_id.is_some();
        let offer = Offer {
            len: member_len(&fields, sequence_id, payload.len()),
            message,
            fields,
            payload,
            sequence_id,
            pinned,
        };
        // The broker keeps or drops a batch by its first id, so an id that may be a repeat must not lead fresh ones.
        let may_repeat = pinned && (sequence_id < self.next_sequence.max(self.fresh_from) || !self.known);
        let limit = self.batch_limit(common);
        let ticket = if offer.len > limit
            || may_repeat
            || message.envelope.as_ref().is_some_and(|envelope| envelope.travels_alone())
        {
            self.accept_alone(cx, common, &offer)?
        } else {
            self.accept_batched(cx, common, &offer, limit)?
        };
        self.next_sequence = self.next_sequence.max(sequence_id + 1);
        Ok(ticket)
    }

    /// The usual case of [`accept`](Self::accept), for a message with no envelope and no sequence id of its own.
    #[inline(always)]
    pub(in crate::producer) fn append(&mut self, common: &mut Common, message: &Outgoing<'_>) -> Option<Ticket> {
        let (terms, sequence_id) = (&self.batcher.terms, self.next_sequence);
        let joins = !self.batcher.is_empty()
            && self.batcher.messages + 1 < common.batch_messages
            && !terms.pinned
            && !terms.placed
            && terms.envelope.is_none();
        if !joins || self.attachment.binding().is_none() || sequence_id > MAX_SEQUENCE_ID {
            return None;
        }
        let (fields, payload) = (message.fields(), message.payload().unwrap_or_default());
        let (len, limit) = (member_len(&fields, sequence_id, payload.len()), self.batch_limit(common));
        let place @ Place::In(index) = self.batcher.place(common.key_batching, &fields) else { return None };
        if self.batcher.bytes + len > limit || self.batcher.growth(place, len, limit).0 > 0 {
            return None;
        }
        let (batch, index) = self.batcher.append(index, &fields, sequence_id, payload);
        common.pending += 1;
        self.next_sequence += 1;
        Some(Ticket { batch, index })
    }

    /// As [`append`](Self::append) without batching, behind an entry that has armed the timer and asked for a turn.
    #[inline]
    pub(in crate::producer) fn append_alone(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        message: &Outgoing<'_>,
    ) -> Option<Ticket> {
        let (sequence_id, timeout) = (self.next_sequence, common.options.send_timeout);
        let waits =
            self.scheduled.is_some() && self.attachment.binding().is_some_and(|it| Some(it.link) == self.scheduled);
        let timed = timeout.is_none() || (self.expiry_timer.is_armed() && self.queue.expires_in_order());
        let pinned = common.options.first_sequence_id.is_some();
        if !waits || !timed || pinned || self.queue.unpacked != self.queue.end() || sequence_id > MAX_SEQUENCE_ID {
            return None;
        }
        let len = member_len(&message.fields(), sequence_id, message.payload().map_or(0, <[u8]>::len));
        if !self.goes_as_it_is(common, len) || !cx.memory.send.has_spare(len + ENTRY_OVERHEAD) {
            return None;
        }
        cx.memory.send.charge(len + ENTRY_OVERHEAD);
        let terms =
            Terms { deadline: timeout.map_or(Time::NEVER, |timeout| cx.io.now() + timeout), ..Terms::default() };
        let body = match Slab::suits(len, self.queue.end() - self.queue.oldest_live) {
            true => Body::member(self.slab.get_or_insert_default().write(message, sequence_id, len)),
            false => Body::single(message, sequence_id),
        };
        let batch = BatchId(cx.io.serial());
        let entry = Pending::new(batch, body, sequence_id..=sequence_id, &terms, len + ENTRY_OVERHEAD);
        self.queue.push(Pending { stage: Stage::Plain, ..entry });
        self.queue.unpacked += 1;
        common.pending += 1;
        self.next_sequence += 1;
        Some(Ticket { batch, index: 0 })
    }

    #[inline]
    fn batch_limit(&self, common: &Common) -> usize {
        common.batch_bytes.min(self.max_message_size / 2)
    }

    #[inline]
    pub(in crate::producer) fn has_open_batch(&self) -> bool {
        !self.batcher.is_empty()
    }

    /// Closes the open batches. The caller must [advance](Self::advance).
    #[inline]
    pub(in crate::producer) fn seal(&mut self, cx: &mut Cx<'_>, common: &Common) {
        if !self.batcher.is_empty() {
            cx.io.timers().cancel(&mut self.batch_timer);
            self.queue_batches(cx, common);
        }
    }

    #[cold]
    fn accept_while_detached(&mut self, cx: &mut Cx<'_>, common: &Common) -> Result<(), Error> {
        self.attachment.start(cx, None);
        match self.attachment.cause().filter(|_| common.options.fail_when_detached) {
            Some(cause) => {
                let text = format_args!("the producer is not attached to {}", self.attachment.topic());
                Err(Error::new(ErrorKind::Detached, text).because(cause.clone()))
            }
            None => Ok(()),
        }
    }

    #[inline]
    fn accept_batched(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        offer: &Offer<'_>,
        limit: usize,
    ) -> Result<Ticket, NotAccepted> {
        let terms = &self.batcher.terms;
        let fits = self.batcher.bytes + offer.len <= limit
            && terms.pinned == offer.pinned
            && terms.placed == offer.message.partition.is_some()
            && terms.envelope == offer.message.envelope;
        let place = if fits { self.batcher.place(common.key_batching, &offer.fields) } else { Place::AfterSealing };
        let index = match (place, self.batcher.growth(place, offer.len, limit)) {
            (Place::In(index), (0, _)) => index,
            _ => self.make_room(cx, common, offer, place, limit)?,
        };
        let (batch, index) = self.batcher.append(index, &offer.fields, offer.sequence_id, offer.payload);
        common.pending += 1;
        if self.batcher.messages >= common.batch_messages {
            self.seal(cx, common);
            self.advance(cx, common);
        }
        Ok(Ticket { batch, index })
    }

    /// Grows a batch or opens one, and gives its index.
    fn make_room(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        offer: &Offer<'_>,
        place: Place,
        limit: usize,
    ) -> Result<usize, NotAccepted> {
        if place == Place::AfterSealing && !self.batcher.is_empty() {
            // The timer stays armed for the batch that follows, which at worst leaves early.
            self.queue_batches(cx, common);
            self.advance(cx, common);
        }
        let overhead = if matches!(place, Place::In(_)) { 0 } else { ENTRY_OVERHEAD };
        let (least, ample) = self.batcher.growth(place, offer.len, limit);
        let spare = if matches!(place, Place::In(_)) { Vec::new() } else { cx.memory.spares.take(ample) };
        let ample = ample.max(spare.capacity());
        let (bytes, buffer) = if cx.memory.send.has_spare(ample * common.weight + overhead) {
            (ample, spare)
        } else {
            (least, Vec::new())
        };
        let charge = bytes * common.weight + overhead;
        if !cx.memory.send.admits(charge) {
            if self.batcher.is_empty() {
                cx.io.timers().cancel(&mut self.batch_timer);
            }
            return Err(NotAccepted::BudgetFull);
        }
        cx.memory.send.charge(charge);
        let (index, bytes) = match place {
            Place::In(index) => (index, bytes),
            _ => {
                let more = bytes - buffer.capacity();
                (self.open_batch(cx, common, offer, buffer), more)
            }
        };
        self.batcher.grow(index, bytes, charge);
        Ok(index)
    }

    fn open_batch(&mut self, cx: &mut Cx<'_>, common: &Common, offer: &Offer<'_>, buffer: Vec<u8>) -> usize {
        if self.batcher.is_empty() {
            self.batcher.terms = terms(cx, common, offer);
            let due = (cx.io.now() + common.batch_delay).min(self.batcher.terms.deadline);
            cx.io.timers().set_no_later(&mut self.batch_timer, due, self.target);
            if !std::mem::replace(&mut self.listed, true) {
                cx.sending.batching.push(self.target);
            }
        }
        self.join_transaction(cx, offer);
        let index =
            self.batcher.start(BatchId(cx.io.serial()), common.key_batching, &offer.fields, offer.sequence_id, buffer);
        self.ask_for_turn(cx, common);
        index
    }

    fn accept_alone(&mut self, cx: &mut Cx<'_>, common: &mut Common, offer: &Offer<'_>) -> Result<Ticket, NotAccepted> {
        let options = &common.options;
        let can_shrink = options.compression != Compression::None || options.chunking != Chunking::Off || !self.known;
        let limit = if can_shrink { i32::MAX as usize / 2 } else { self.max_message_size };
        if offer.payload.len() > limit || offer.len > i32::MAX as usize {
            return Err(too_large(offer.payload.len(), limit).into());
        }
        let charge = offer.len * common.weight + ENTRY_OVERHEAD;
        if !cx.memory.send.admits(charge) {
            return Err(NotAccepted::BudgetFull);
        }
        cx.memory.send.charge(charge);
        self.seal(cx, common);
        // Consumers cannot put a batch together from chunks, and a verbatim payload has what wrapper it needs.
        let may_chunk = common.options.chunking != Chunking::Off && offer.len > self.batch_limit(common);
        let verbatim = offer.message.envelope.as_ref().is_some_and(|envelope| envelope.encoding.verbatim.is_some());
        let mut body = if common.always_batches() && !may_chunk && !verbatim {
            Body::batch_of_one(offer.message, offer.sequence_id)
        } else {
            Body::single(offer.message, offer.sequence_id)
        };
        if let Some(envelope) = body.envelope.as_mut().filter(|envelope| envelope.deliver_after.is_some()) {
            let envelope = Arc::make_mut(envelope);
            envelope.deliver_at =
                envelope.deliver_after.take().map(|delay| cx.io.calendar().saturating_add(millis(delay)));
        }
        self.join_transaction(cx, offer);
        let (batch, terms) = (BatchId(cx.io.serial()), terms(cx, common, offer));
        cx.io.timers().set_no_later(&mut self.expiry_timer, terms.deadline, self.target);
        self.queue.push(Pending::new(batch, body, offer.sequence_id..=offer.sequence_id, &terms, charge));
        common.pending += 1;
        self.advance(cx, common);
        Ok(Ticket { batch, index: 0 })
    }

    fn queue_batches(&mut self, cx: &mut Cx<'_>, common: &Common) {
        let mode: KeyBatching = common.key_batching;
        cx.io.timers().set_no_later(&mut self.expiry_timer, self.batcher.terms.deadline, self.target);
        for (mut entry, freed) in self.batcher.seal(mode) {
            if common.always_batches() {
                entry.body.keep_wrapper();
            }
            cx.memory.send.release(freed);
            cx.sending.room_made |= freed > 0;
            self.queue.push(entry);
        }
    }

    #[inline]
    fn join_transaction(&self, cx: &mut Cx<'_>, offer: &Offer<'_>) {
        if let Some(transaction) = offer.message.envelope.as_ref().and_then(|envelope| envelope.transaction) {
            cx.join_transaction(transaction, self.target, self.attachment.topic(), None);
        }
    }
}

#[inline]
fn terms(cx: &mut Cx<'_>, common: &Common, offer: &Offer<'_>) -> Terms {
    let timeout = offer.message.get_timeout().or(common.options.send_timeout);
    let deadline = timeout.map_or(Time::NEVER, |timeout| cx.io.now() + timeout);
    Terms {
        envelope: offer.message.envelope.clone(),
        pinned: offer.pinned,
        placed: offer.message.partition.is_some(),
        deadline,
    }
}
