//! Settling entries: by receipt, by refusal, or because the attachment ended.

use std::mem;
use std::sync::Arc;

use geminga_proto::internal::direct::{Position, ReceiptHead};
use geminga_proto::{ErrorCode, MessageId};

use super::Partition;
use crate::context::Cx;
use crate::losses::ReadMarks;
use crate::producer::Common;
use crate::producer::pending::{ENTRY_OVERHEAD, Pending, Stage};
use crate::producer::receipt::Failure;
use crate::signal::Target;
use crate::{Error, ErrorKind, Event, Sent, Settled};

impl Partition {
    /// The caller must [advance](Self::advance).
    #[inline]
    pub(in crate::producer) fn receipt(&mut self, cx: &mut Cx<'_>, common: &mut Common, receipt: &ReceiptHead) {
        if self.attachment.binding().is_none_or(|binding| binding.wire.0 != receipt.producer_id) {
            return;
        }
        let position = receipt.position.filter(|position| position.ledger >= 0 || position.entry >= 0);
        if let Some(position) = position.filter(|_| self.persistent)
            && let Some(entry) = self.queue.pop_answered(receipt.sequence_id)
        {
            return self.stored_in_turn(cx, common, entry, position);
        }
        let Some(serial) = self.queue.awaiting(|entry| entry.first == receipt.sequence_id) else { return };
        if position.is_some() && self.queue.oldest_live < serial {
            self.overtaken(cx, common, serial);
        }
        self.attachment.proved();
        self.watchdog.send_answered();
        self.queue.in_flight -= 1;
        let Some(entry) = self.queue.get_mut(serial) else { return };
        entry.answered += 1;
        let (mut position, mut first_chunk) = (position, None);
        if let (2.., Stage::Packed(chunks)) = (entry.frames(), &mut entry.stage) {
            // Only the last chunk is tested for being a duplicate, and that answer can overtake the others.
            chunks.duplicate |= position.is_none();
            chunks.first_position = chunks.first_position.or(position);
            (position, first_chunk) = (position.filter(|_| !chunks.duplicate), chunks.first_position);
        }
        if entry.settled || entry.answered < entry.frames() {
            return;
        }
        self.last_stored = self.last_stored.max(Some(entry.last));
        let (partition, is_batch) = (self.index, entry.body.is_batch());
        let outcome = match position {
            Some(Position { ledger, entry }) if self.persistent => {
                let mut id = MessageId::new(ledger, entry).with_partition(partition);
                // A batch of one must have the id that consumers see. Larger ones get theirs member by member.
                if is_batch {
                    id = id.with_batch(0, 1);
                }
                Ok(Sent::Stored(first_chunk.map_or(id, |first| id.with_first_chunk(first.ledger, first.entry))))
            }
            None if self.persistent => Ok(Sent::Duplicate { partition }),
            Some(_) => Ok(Sent::Accepted { partition }),
            None => {
                let error =
                    Error::new(ErrorKind::Dropped, "the broker was too busy to pass a non-persistent message on");
                entry.refusal = Some(error.clone());
                Err(error)
            }
        };
        self.settle(cx, common, serial, outcome);
        // The next receipt of this run then finds its entry at the front.
        self.trim(cx);
    }

    /// The usual case of a receipt.
    #[inline(always)]
    fn stored_in_turn(&mut self, cx: &mut Cx<'_>, common: &mut Common, entry: Pending, position: Position) {
        self.attachment.proved();
        self.watchdog.send_answered();
        cx.sending.room_made = true;
        self.last_stored = self.last_stored.max(Some(entry.last));
        let (batch, count) = (entry.id, entry.body.count);
        common.pending -= count as usize;
        cx.memory.send.release(entry.charge);
        entry.body.release(cx);
        let outcome = Ok(Sent::Stored(MessageId::new(position.ledger, position.entry).with_partition(self.index)));
        common.emit(cx, Event::Settled(Settled { producer: common.id, batch, count, outcome }));
    }

    /// A later entry is stored. Sending the earlier ones again would reorder them, or have them dropped as duplicates.
    #[cold]
    fn overtaken(&mut self, cx: &mut Cx<'_>, common: &mut Common, stored: u64) {
        if !self.persistent {
            return;
        }
        for serial in self.queue.oldest_live..stored {
            let Some(entry) = self.queue.get(serial).filter(|entry| !entry.settled) else { continue };
            let skipped =
                || self.blame(cx, Error::protocol("the broker stored a later entry without answering for this one"));
            let error = entry.refusal.clone().filter(|_| entry.refused).unwrap_or_else(skipped);
            self.fail(cx, common, serial, error);
            if let Some(entry) = self.queue.get_mut(serial) {
                self.queue.in_flight -= entry.handed - mem::replace(&mut entry.answered, entry.handed);
            }
        }
    }

    /// A refusal names a batch by its highest id, and can overtake the receipts of earlier entries.
    pub(super) fn refused(&mut self, cx: &mut Cx<'_>, common: &mut Common, sequence_id: u64, error: Error) {
        let Some(serial) = self.queue.awaiting(|entry| entry.last == sequence_id || entry.first == sequence_id) else {
            return;
        };
        let error = self.blame(cx, error);
        self.watchdog.send_answered();
        self.queue.in_flight -= 1;
        let Some(entry) = self.queue.get_mut(serial) else { return };
        entry.answered += 1;
        // A write that failed may still be recovered, and this is also the answer while a first copy is being stored.
        entry.uncertain |=
            matches!(error.code(), Some(ErrorCode::PersistenceError | ErrorCode::UnknownError | ErrorCode::Other(_)));
        (entry.refusal, entry.refused) = (Some(error.clone()), true);
        // A stored last chunk would make the whole look like a duplicate when it came again. That is no harm if the
        // broker had taken a whole copy before this attachment.
        let torn = entry.frames() > 1 && entry.first >= self.fresh_from;
        let hopeless = !error.is_retryable() || torn || (entry.uncertain && entry.transaction().is_some());
        if hopeless {
            self.fail(cx, common, serial, error.clone());
        }
        if error.is_retryable()
            || matches!(error.code(), Some(ErrorCode::TopicTerminatedError | ErrorCode::ProducerFenced))
        {
            self.draining.get_or_insert(error);
        }
    }

    /// Sorts the entries of an attachment that has ended into those to send again and those to fail.
    pub(super) fn detached(&mut self, cx: &mut Cx<'_>, common: &mut Common, cause: &Error) {
        self.draining = None;
        self.schema_call.take().inspect(|&(call, _)| cx.forget(call));
        let fenced_at = self.queue.handed().find(|&serial| self.queue.get(serial).is_some_and(met_closing_topic));
        // A fence can be lifted again. Only the broker's close shows that it was not, and that no receipt was lost.
        let fenced_at = fenced_at.filter(|_| cause.is_let_go());
        let mut later_may_be_stored = false;
        for serial in self.queue.handed().rev() {
            let Some(entry) = self.queue.get_mut(serial).filter(|entry| entry.handed > 0) else { continue };
            let (unanswered, refusal) = (entry.awaits_answer(), entry.refusal.clone().filter(|_| entry.refused));
            entry.uncertain |= unanswered || (refusal.is_none() && entry.answered == entry.frames());
            // Without de-duplication a second copy would be committed too, and the transaction can simply be repeated.
            let in_doubt = (entry.uncertain && entry.transaction().is_some()).then(|| cause.clone());
            let may_be_stored = unanswered || (refusal.is_none() && !entry.settled);
            if let Some(error) = refusal.filter(|_| later_may_be_stored).or(in_doubt) {
                self.fail(cx, common, serial, error);
            }
            later_may_be_stored |= may_be_stored && fenced_at.is_none_or(|fenced| serial < fenced);
        }
        self.queue.rewind();
    }

    pub(super) fn fail(&mut self, cx: &mut Cx<'_>, common: &mut Common, serial: u64, error: Error) {
        self.settle(cx, common, serial, Err(error));
    }

    #[inline]
    fn settle(&mut self, cx: &mut Cx<'_>, common: &mut Common, serial: u64, outcome: Result<Sent, Error>) {
        let Some(entry) = self.queue.settle(serial) else { return };
        if let Some(transaction) = entry.transaction() {
            cx.leave_transaction(transaction, outcome.as_ref().err());
        }
        match mem::replace(&mut entry.stage, Stage::Plain) {
            Stage::Working(call) => cx.forget(call),
            Stage::Packed(chunks) if chunks.packed.key.is_some() => {
                chunks.packed.pieces.into_iter().for_each(|piece| cx.memory.spares.keep(piece));
            }
            _ => {}
        }
        let (fate, body) = (entry.fate(), mem::take(&mut entry.body));
        let freed = entry.charge.saturating_sub(ENTRY_OVERHEAD);
        entry.charge -= freed;
        cx.memory.send.release(freed);
        cx.sending.room_made = true;
        let count = body.count;
        common.pending -= count as usize;
        let outcome = match outcome {
            Ok(sent) => {
                body.release(cx);
                Ok(sent)
            }
            Err(error) => {
                let marks = Some(ReadMarks::new(common.failed(count, &error)));
                let chosen_partition = match self.target {
                    Target::Partition(_, slot) if entry.placed => Some(slot),
                    _ => None,
                };
                Err(Arc::new(Failure { error, fate, body, pinned: entry.pinned, chosen_partition, marks }))
            }
        };
        common.emit(cx, Event::Settled(Settled { producer: common.id, batch: entry.id, count, outcome }));
    }
}

/// A topic that is closing stores nothing more from this attachment.
fn met_closing_topic(entry: &Pending) -> bool {
    let refusal = entry.refusal.as_ref().filter(|_| entry.refused);
    refusal.is_some_and(crate::quirks::topic_is_closing)
}
