//! The usual receive and ack, which read no clock and set nothing off.
//!
//! A result that is passed up through several enums is copied at each, which costs more than the work itself. So these
//! are short enough to inline into the caller, and leave all else to the general paths.

use std::sync::Arc;

use geminga_proto::internal::batch::MemberSpan;
use geminga_proto::internal::direct::Position;

use super::arrive::Content;
use super::deliver::TURN;
use super::{Origin, Source};
use crate::consumer::Common;
use crate::consumer::cursor::Mark;
use crate::consumer::held::Member;
use crate::entry::{Entry, Form};
use crate::memory::ReceiveBudget;
use crate::{ConsumerOptions, Message};

impl Source {
    /// The usual cases of [`next`](Self::next).
    #[inline(always)]
    pub(in crate::consumer) fn next_quietly(&mut self, budget: &mut ReceiveBudget, common: &Common) -> Option<Message> {
        let has_rivals = common.ready.len() > 1;
        match self.current {
            _ if !self.reports.is_empty() || !self.again.is_empty() => None,
            Some(_) => self.next_member(has_rivals),
            None if has_rivals => None,
            None => self.next_alone(budget, common),
        }
    }

    /// A fresh member from the middle of a batch.
    #[inline(always)]
    fn next_member(&mut self, has_rivals: bool) -> Option<Message> {
        let current = self.current.as_mut()?;
        let (index, position) = (current.next, current.position);
        let ends_turn = index + 1 == current.size || (has_rivals && (index + 1) % TURN == 0);
        if ends_turn || index < current.skip || current.permits == 0 || !current.ack_set.is_empty() {
            return None;
        }
        let span = current.entry.span_at(current.offset);
        let held = if self.tracked { Some(self.held.entries.get_mut(&position)?) } else { None };
        if span.compacted_out
            || held.as_ref().is_some_and(|held| held.state(index) != Member::Open)
            || !self.permits.dequeue_quietly()
        {
            return None;
        }
        let failures = held.map_or(0, |held| held.hand_over(index));
        (current.next, current.offset, current.permits) = (index + 1, span.payload.end, current.permits - 1);
        self.cursor.pass(Mark { position, index: index + 1 });
        Some(Message::new(current.entry.clone(), index, &span, failures))
    }

    /// A fresh message that is an entry of its own, on a durable subscription, with more behind it.
    #[inline]
    fn next_alone(&mut self, budget: &mut ReceiveBudget, common: &Common) -> Option<Message> {
        let head = self.queue.front().filter(|_| self.queue.len() > 1)?;
        let position = head.position;
        let plain = matches!(head.content, Content::Ready(None))
            && head.shape.batch.is_none()
            && !head.shape.delayed
            && !(head.shape.has_schema && common.fetch_schemas)
            && self.origin != Origin::Retry;
        let options = &common.options;
        let usual = self.tracked && options.durable && !self.keeps_originals && self.cursor.has_no_floor();
        if !plain || !usual || !self.held.is_fresh(position) || !self.permits.dequeue_quietly() {
            return None;
        }
        let head = self.queue.pop_front()?;
        self.permits.dequeue(budget, 0, head.bytes);
        self.held.hand_over_fresh(position, head.redelivery_count);
        self.cursor.pass(Mark::after(position));
        let span = MemberSpan { payload: 0..head.stored.payload().len(), ..MemberSpan::default() };
        let entry = Arc::new(Entry {
            topic: self.topic().clone(),
            id: self.message_id(position),
            stored: head.stored,
            unpacked: None,
            batch: None,
            redelivery_count: head.redelivery_count,
            schema: None,
            form: Form::Readable,
            from_retry_topic: false,
            early_by: 0,
            repaired: Default::default(),
        });
        Some(Message::new(entry, 0, &span, head.redelivery_count))
    }

    /// A usual case of [`ack`](Self::ack): a member that does not complete its batch, and that adds nothing to the
    /// ack group: either the broker hears only of whole batches, or the group lists this one already.
    #[inline(always)]
    pub(in crate::consumer) fn ack_member(
        &mut self,
        options: &ConsumerOptions,
        position: Position,
        index: u32,
        size: u32,
    ) -> bool {
        let Some(held) = self.held.entries.get_mut(&position) else { return false };
        let quiet =
            held.size() == size && index < size && held.unacked() > 1 && (held.listed || !options.batch_index_acks);
        if quiet {
            held.set(index, Member::Acked);
            held.has_plain_acks = true;
        }
        quiet
    }

    /// The other: a message that is an entry of its own, and joins a group that waits.
    #[inline]
    pub(in crate::consumer) fn ack_alone(&mut self, options: &ConsumerOptions, position: Position) -> bool {
        let joins = options.durable && self.ack_timer.is_armed() && self.acks.len() + 1 < options.ack_group_size;
        let quiet = joins
            && self.chunks.spans.is_empty()
            && self.held.entries.get(&position).is_some_and(|held| !held.is_batch && !held.has_withheld());
        if quiet {
            self.held.finish(position);
            self.acks.whole.push(position);
        }
        quiet
    }
}
