//! Acks, nacks and redelivery.

use std::time::Duration;

use geminga_proto::MessageId;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::direct::Position;
use geminga_proto::internal::pb;

use super::{Source, Step, to_wire};
use crate::Error;
use crate::consumer::acks::{Ack, IDS_PER_FRAME, Through};
use crate::consumer::cursor::{position_of, previous};
use crate::consumer::held::{Held, Member};
use crate::consumer::letters::Letter;
use crate::consumer::message::Form;
use crate::consumer::redelivery::Attempt;
use crate::consumer::{Common, Note};
use crate::context::Cx;
use crate::time::Time;

impl Source {
    /// Refuses an id whose ack the broker would ignore, or apply to too little.
    #[inline]
    pub(in crate::consumer) fn check_ack(&self, id: MessageId) -> Result<(), Error> {
        let position = position_of(id);
        let why = match (id.batch_index(), id.batch_size()) {
            _ if id.first_chunk().is_some()
                && self.tracked
                && !self.chunks.spans.contains_key(&position)
                && !self.chunks.was_acked(position) =>
            {
                "this consumer does not hold that chunked message, so it does not know all its chunks"
            }
            (Some(index), Some(size)) if index < size && size <= MAX_BATCH => return Ok(()),
            (Some(index), None) if self.held.entries.get(&position).is_some_and(|held| index < held.size()) => {
                return Ok(());
            }
            (Some(_), _) => "this consumer does not hold that batch, and the id does not say how large it is",
            _ if position.ledger < 0 || position.entry < 0 || id == MessageId::LATEST => {
                "it is not the id of a message"
            }
            _ => return Ok(()),
        };
        Err(Error::call(format_args!("{id} cannot be acknowledged: {why}")))
    }

    /// Marks a [checked](Self::check_ack) id, and adds to the group what the broker is to hear. With `tell`, that
    /// includes a batch that is not complete.
    #[inline]
    pub(in crate::consumer) fn ack(&mut self, cx: &mut Cx<'_>, common: &Common, id: MessageId, tell: bool) {
        if !self.tracked {
            return;
        }
        let position = position_of(id);
        match (self.held.entries.get_mut(&position).filter(|held| describes(id, held)), id.batch_index()) {
            (Some(held), Some(index)) => {
                held.set(index, Member::Acked);
                held.has_plain_acks = true;
                if held.is_acked() {
                    self.entry_acked(cx, common, position);
                } else if (tell || common.options.batch_index_acks) && !std::mem::replace(&mut held.listed, true) {
                    self.acks.partial.push(position);
                    self.acks_added(cx, common);
                }
            }
            (None, Some(index)) if id.batch_size() != Some(1) => {
                if let Some(size) = id.batch_size().filter(|_| common.reader.is_none()) {
                    self.acks.strays.push(Ack::member(position, index, size));
                    self.acks_added(cx, common);
                }
            }
            _ => self.entry_acked(cx, common, position),
        }
    }

    /// Marks all up to a checked id, and adds what the broker is to hear to the group.
    pub(in crate::consumer) fn ack_cumulative(&mut self, cx: &mut Cx<'_>, common: &Common, id: MessageId, tell: bool) {
        if !self.tracked {
            return;
        }
        let position = position_of(id);
        let mut through = match (id.batch_index(), id.batch_size().or(self.held.entries.get(&position).map(Held::size)))
        {
            (Some(index), Some(size)) if index + 1 < size => Through::Member { index, size },
            _ => Through::All,
        };
        if let (Through::Member { index, .. }, Some(held)) =
            (through, self.held.entries.get_mut(&position).filter(|held| describes(id, held)))
        {
            (0..=index).for_each(|member| held.set(member, Member::Acked));
            held.has_plain_acks = true;
            through = if held.is_acked() && !held.has_withheld() { Through::All } else { through };
        }
        let whole = if through == Through::All { position } else { previous(position) };
        // Chunks interleave, and the ack must stop short of any message that is not finished yet.
        let floor = self.chunks.floor(whole).filter(|&floor| floor <= whole);
        while let Some(last) = self.held.first().filter(|&last| last <= whole) {
            self.held.finish(last);
            let chunks = self.chunks.settle(last);
            if let Some(floor) = floor.filter(|&floor| last >= floor) {
                self.acks
                    .whole
                    .extend(chunks.unwrap_or_else(|| vec![last]).into_iter().filter(|&position| position >= floor));
            }
        }
        match floor {
            Some(floor) => self.acks.add_cumulative(previous(floor), Through::All),
            None if tell || common.options.batch_index_acks => self.acks.add_cumulative(position, through),
            None => self.acks.add_cumulative(whole, Through::All),
        }
        // Only withheld members are left, so no later ack would finish it.
        if self.held.entries.get(&position).is_some_and(|held| held.is_acked() && held.has_withheld()) {
            self.entry_acked(cx, common, position);
        }
        self.acks_added(cx, common);
    }

    /// Every message of an entry is acknowledged.
    #[inline]
    pub(super) fn entry_acked(&mut self, cx: &mut Cx<'_>, common: &Common, position: Position) {
        // An ack of the whole entry would also cover members that a transaction may yet give back.
        if let Some(held) =
            self.held.entries.get(&position).filter(|held| held.has_withheld() && common.reader.is_none())
        {
            self.acks.strays.push(Ack { position, set: held.ack_set(), batch_size: None });
            self.held.finish_but_for_withheld(position);
            return self.acks_added(cx, common);
        }
        self.held.finish(position);
        let chunks = self.chunks.settle(position);
        if self.tracked && common.reader.is_none() {
            match chunks {
                Some(all) => self.acks.whole.extend(all),
                None => self.acks.whole.push(position),
            }
            self.acks_added(cx, common);
        }
    }

    /// A reader acknowledges as it reads, which keeps the broker's backlog figure true.
    pub(super) fn ack_read(&mut self, cx: &mut Cx<'_>, common: &Common, position: Position) {
        if self.topic().is_persistent() {
            let floor = self.chunks.floor(position).filter(|&floor| floor <= position);
            self.acks.add_cumulative(floor.map_or(position, previous), Through::All);
            self.acks_added(cx, common);
        }
    }

    #[inline]
    pub(super) fn acks_added(&mut self, cx: &mut Cx<'_>, common: &Common) {
        if common.confirming {
            return;
        }
        if self.acks.len() >= common.options.ack_group_size || common.options.ack_delay.is_zero() {
            self.flush_acks(cx);
        } else if !self.ack_timer.is_armed() {
            let at = cx.now() + common.options.ack_delay;
            cx.timers.set(&mut self.ack_timer, at, self.target);
        }
    }

    /// Sends the group, or keeps it for the next attachment.
    pub(in crate::consumer) fn flush_acks(&mut self, cx: &mut Cx<'_>) {
        cx.timers.cancel(&mut self.ack_timer);
        if let Some(binding) =
            self.attachment.binding().filter(|_| !self.acks.is_empty() && matches!(self.step, Step::Live))
        {
            cx.write(binding.link, |out| self.acks.write(binding.wire.0, &mut self.held, out));
            self.acks_sent = true;
        }
    }

    /// Whether some ack has not left, or awaits its confirmation.
    pub(in crate::consumer) fn owes_acks(&self) -> bool {
        !self.acks.is_empty() || self.asks.iter().any(|ask| ask.is_ack())
    }

    /// Counts a failure of a message that the application has. `delay` stands in for the consumer's own.
    pub(in crate::consumer) fn nack(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        id: MessageId,
        delay: Option<Duration>,
    ) {
        let position = position_of(id);
        let Some(size) = self.held.entries.get(&position).filter(|held| describes(id, held)).map(Held::size) else {
            return;
        };
        for index in id.batch_index().map_or(0..size, |index| index..index + 1) {
            self.failed(cx, common, position, index, delay);
        }
        self.arm_redelivery(cx);
    }

    /// Gives up a message that the application has, whatever attempts it has left.
    pub(in crate::consumer) fn dead_letter(&mut self, common: &mut Common, id: MessageId) -> Result<(), Error> {
        let position = position_of(id);
        let Some(held) = self.held.entries.get(&position).filter(|held| describes(id, held)) else { return Ok(()) };
        if held.entry.as_ref().is_some_and(|entry| entry.form == Form::Partial) {
            return Err(Error::call("a message that lacks chunks cannot be copied to the dead-letter topic"));
        }
        let members = id.batch_index().map_or(0..held.size(), |index| index..index + 1);
        let working: Vec<_> = members.filter(|&index| held.state(index) == Member::Working).collect();
        working.into_iter().for_each(|index| self.forward(common, position, index, None));
        Ok(())
    }

    fn failed(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        position: Position,
        index: u32,
        delay: Option<Duration>,
    ) {
        let Some(held) = self.held.entries.get_mut(&position).filter(|held| held.state(index) == Member::Working)
        else {
            return;
        };
        let copyable = held.entry.as_ref().filter(|entry| entry.form != Form::Partial);
        let attempt = copyable.map(|entry| entry.message(index, held.failures(index)).attempt());
        let delay = delay.unwrap_or_else(|| {
            common.options.nack_delay.delay(attempt.map_or(held.failures(index), |attempt| attempt - 1))
        });
        match common.options.dead_letter.as_ref().zip(attempt) {
            Some((policy, attempt)) if attempt >= policy.max_attempts => self.forward(common, position, index, None),
            Some((policy, _)) if policy.through_retry_topic => self.forward(common, position, index, Some(delay)),
            _ => {
                held.count_failure(index);
                held.set(index, Member::Waiting);
                self.clocks.nack(cx.now(), delay, position, index);
            }
        }
    }

    /// Has a copy published: to the retry topic with a delay, or else to the dead-letter topic.
    pub(super) fn forward(&mut self, common: &mut Common, position: Position, index: u32, delay: Option<Duration>) {
        let Some(held) = self.held.entries.get_mut(&position) else { return };
        let Some(entry) = held.entry.as_ref().filter(|entry| entry.form != Form::Partial) else { return };
        common.notes.push_back(Note::Forward(Box::new(Letter::new(entry.message(index, held.failures(index)), delay))));
        held.set(index, Member::Forwarding);
    }

    /// The copy is stored, so the original can go, unless a seek has made it new again.
    pub(in crate::consumer) fn forwarded(&mut self, cx: &mut Cx<'_>, common: &Common, id: MessageId) {
        if self
            .held
            .entries
            .get(&position_of(id))
            .is_some_and(|held| held.state(id.batch_index().unwrap_or(0)) == Member::Forwarding)
        {
            self.ack(cx, common, id, false);
        }
    }

    pub(super) fn start_ack_timeout(&mut self, cx: &mut Cx<'_>, timeout: Duration, attempt: Attempt) {
        self.clocks.trim(|attempt| is_running(&self.held, attempt));
        self.clocks.hand_over(cx.now(), timeout, attempt);
        cx.timers.set_no_later(&mut self.redelivery_timer, self.clocks.next(), self.target);
    }

    pub(super) fn arm_redelivery(&mut self, cx: &mut Cx<'_>) {
        self.clocks.trim(|attempt| is_running(&self.held, attempt));
        match self.clocks.next() {
            Time::NEVER => cx.timers.cancel(&mut self.redelivery_timer),
            at => cx.timers.set_no_later(&mut self.redelivery_timer, at, self.target),
        }
    }

    pub(super) fn redeliver_due(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        let (now, mut due) = (cx.now(), Vec::new());
        while let Some(attempt) = self.clocks.pop_timeout(now) {
            if is_running(&self.held, &attempt) {
                self.failed(cx, common, attempt.position, attempt.index, Some(Duration::ZERO));
            }
        }
        while let Some((position, index)) = self.clocks.pop_nack(now) {
            if let Some(held) = self.held.entries.get_mut(&position).filter(|held| held.state(index) == Member::Waiting)
            {
                held.set(index, Member::Open);
                due.push(position);
            }
        }
        self.redeliver(cx, common, due);
        self.arm_redelivery(cx);
    }

    /// Asks for these entries again. While detached there is no need: the next attachment gets them anyway.
    pub(super) fn redeliver(&mut self, cx: &mut Cx<'_>, common: &mut Common, mut entries: Vec<Position>) {
        if entries.is_empty() || self.attachment.binding().is_none() || common.draining {
            return;
        }
        if !common.options.kind.is_shared() {
            self.held.expect_all();
            return self.rewind(cx, common);
        }
        entries.sort_unstable();
        entries.dedup();
        entries.iter().for_each(|position| self.held.entries.get_mut(position).into_iter().for_each(Held::expect));
        let all: Vec<_> = entries
            .iter()
            .flat_map(|last| self.chunks.spans.get(last).map_or(std::slice::from_ref(last), Vec::as_slice))
            .copied()
            .collect();
        self.flush_acks(cx);
        all.chunks(IDS_PER_FRAME).for_each(|some| self.request_redelivery(cx, some, None));
    }

    /// Has everything unacknowledged handed over again, whoever has it.
    pub(in crate::consumer) fn redeliver_all(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        if self.tracked {
            self.held.reopen_all();
            self.clocks.forget_timeouts();
            self.rewind(cx, common);
        }
    }

    /// A new epoch tells what was in flight from what comes after. A cumulative ack of the former would skip messages.
    fn rewind(&mut self, cx: &mut Cx<'_>, common: &Common) {
        let single = !common.options.kind.is_shared();
        self.flush_acks(cx);
        self.drop_queue(cx);
        if self.attachment.binding().is_some() {
            self.epoch += u64::from(single);
            self.request_redelivery(cx, &[], single.then_some(self.epoch));
            self.top_up(cx, common);
        }
    }

    /// No positions at all means everything.
    fn request_redelivery(&self, cx: &mut Cx<'_>, positions: &[Position], consumer_epoch: Option<u64>) {
        let Some(binding) = self.attachment.binding() else { return };
        let message_ids = positions.iter().copied().map(to_wire).collect();
        let command =
            pb::CommandRedeliverUnacknowledgedMessages { consumer_id: binding.wire.0, message_ids, consumer_epoch };
        cx.write(binding.link, |out| Command::from(command).write_frame(out));
    }
}

/// An entry that could not be read is held as one message, which a member's id does not name.
#[inline]
pub(super) fn describes(id: MessageId, held: &Held) -> bool {
    id.batch_size().is_none_or(|size| size == held.size())
}

fn is_running(held: &crate::consumer::held::HeldEntries, attempt: &Attempt) -> bool {
    let own = held.entries.get(&attempt.position);
    own.is_some_and(|held| {
        held.state(attempt.index) == Member::Working && held.failures(attempt.index) == attempt.failures
    })
}

/// An id's batch size decides how large its ack is, and ids can be read from anywhere.
const MAX_BATCH: u32 = 1 << 24;
