//! Acks.

use geminga_proto::MessageId;
use geminga_proto::internal::direct::Position;

use super::{Source, Step};
use crate::Error;
use crate::consumer::Common;
use crate::consumer::acks::{Ack, Through};
use crate::consumer::cursor::{position_of, previous};
use crate::consumer::held::{Held, Member};
use crate::context::Cx;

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
        match (self.held.named_by_mut(id), id.batch_index()) {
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
        if let (Through::Member { index, .. }, Some(held)) = (through, self.held.named_by_mut(id)) {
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
        if let Some(held) = self.held.entries.get(&position)
            && held.has_withheld()
            && common.reader.is_none()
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
            let at = cx.io.now() + common.options.ack_delay;
            cx.io.timers().set(&mut self.ack_timer, at, self.target);
        }
    }

    /// Sends the group, or keeps it for the next attachment.
    pub(in crate::consumer) fn flush_acks(&mut self, cx: &mut Cx<'_>) {
        cx.io.timers().cancel(&mut self.ack_timer);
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
}

/// An id's batch size decides how large its ack is, and ids can be read from anywhere.
const MAX_BATCH: u32 = 1 << 24;
