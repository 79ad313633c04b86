//! The queue that owns a partition's entries from sealing until the broker has answered.

use std::collections::{BTreeSet, VecDeque};
use std::ops::{Range, RangeInclusive};

use geminga_proto::internal::direct::Position;

use super::batcher::Terms;
use super::body::Body;
use crate::entry::Packed;
use crate::ids::CallId;
use crate::shrink::Peak;
use crate::time::Time;
use crate::{BatchId, Error, Fate, TransactionId};

/// One batch or one message, with all its chunks.
pub(super) struct Pending {
    pub(super) id: BatchId,
    pub(super) body: Body,
    /// The sequence ids that it is labelled with.
    pub(super) first: u64,
    pub(super) last: u64,
    pub(super) pinned: bool,
    pub(super) placed: bool,
    pub(super) deadline: Time,
    /// Set when it is first handed out, and then kept.
    pub(super) publish_time: Option<u64>,
    pub(super) charge: usize,
    pub(super) stage: Stage,
    /// Frames handed out on this attachment, and how many of them the broker has answered.
    pub(super) handed: u32,
    pub(super) answered: u32,
    /// Whether the broker may have stored it without our knowing.
    pub(super) uncertain: bool,
    /// Whether it was refused on this attachment and waits to be sent again.
    pub(super) refused: bool,
    pub(super) refusal: Option<Error>,
    /// A settled entry stays in the queue until it reaches the front and has no answer due, so that none is misread.
    pub(super) settled: bool,
}

pub(super) enum Stage {
    Raw,
    Working(CallId),
    /// It goes as it is.
    Plain,
    Packed(Box<Chunks>),
}

pub(super) struct Chunks {
    pub(super) packed: Packed,
    pub(super) first_position: Option<Position>,
    pub(super) duplicate: bool,
}

impl Pending {
    #[inline]
    pub(super) fn new(id: BatchId, body: Body, ids: RangeInclusive<u64>, terms: &Terms, charge: usize) -> Self {
        Self {
            id,
            body,
            first: *ids.start(),
            last: *ids.end(),
            pinned: terms.pinned,
            placed: terms.placed,
            deadline: terms.deadline,
            publish_time: None,
            charge,
            stage: Stage::Raw,
            handed: 0,
            answered: 0,
            uncertain: false,
            refused: false,
            refusal: None,
            settled: false,
        }
    }

    #[inline]
    pub(super) fn frames(&self) -> u32 {
        match &self.stage {
            Stage::Packed(chunks) => chunks.packed.pieces.len() as u32,
            _ => 1,
        }
    }

    #[inline]
    pub(super) fn awaits_answer(&self) -> bool {
        self.answered < self.handed
    }

    /// What is known of it if it fails now.
    pub(super) fn fate(&self) -> Fate {
        match (self.uncertain || self.awaits_answer(), &self.refusal) {
            (true, _) => Fate::Unknown,
            (false, Some(_)) => Fate::Refused,
            (false, None) => Fate::NeverSent,
        }
    }

    #[inline]
    pub(super) fn transaction(&self) -> Option<TransactionId> {
        self.body.envelope.as_ref()?.transaction
    }

    #[inline]
    fn has_own_timeout(&self) -> bool {
        self.body.envelope.as_ref().is_some_and(|envelope| envelope.timeout.is_some())
    }
}

/// Entries in wire order. Each has a serial number that never changes, and the cursors are serial numbers too.
#[derive(Default)]
pub(super) struct PendingQueue {
    entries: VecDeque<Pending>,
    peak: Peak,
    front: u64,
    /// All before it are settled.
    pub(super) oldest_live: u64,
    /// All before it are handed out whole on this attachment, or settled.
    pub(super) unsent: u64,
    /// All before it are packed, being packed, or settled.
    pub(super) unpacked: u64,
    /// Frames that the broker has not answered yet.
    pub(super) in_flight: u32,
    /// Sends with their own timeout. All others expire in queue order.
    own_deadlines: BTreeSet<(Time, u64)>,
}

impl PendingQueue {
    #[inline(always)]
    pub(super) fn push(&mut self, entry: Pending) {
        if entry.has_own_timeout() {
            self.own_deadlines.insert((entry.deadline, self.end()));
        }
        self.entries.push_back(entry);
        self.peak.note(&self.entries);
    }

    #[inline]
    pub(super) fn get(&self, serial: u64) -> Option<&Pending> {
        self.entries.get(serial.checked_sub(self.front)? as usize)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, serial: u64) -> Option<&mut Pending> {
        self.entries.get_mut(serial.checked_sub(self.front)? as usize)
    }

    #[inline]
    pub(super) fn end(&self) -> u64 {
        self.front + self.entries.len() as u64
    }

    pub(super) fn all(&self) -> Range<u64> {
        self.front..self.end()
    }

    /// The entries that may have been handed out.
    #[inline]
    pub(super) fn handed(&self) -> Range<u64> {
        self.front..self.end().min(self.unsent + 1)
    }

    /// Whether every send is settled.
    #[inline]
    pub(super) fn is_settled(&self) -> bool {
        self.oldest_live == self.end()
    }

    /// Whether no entry has a timeout of its own.
    #[inline]
    pub(super) fn expires_in_order(&self) -> bool {
        self.own_deadlines.is_empty()
    }

    /// Takes out the oldest entry, if it is a plain one whose one frame is the one with this sequence id.
    #[inline(always)]
    pub(super) fn pop_answered(&mut self, sequence_id: u64) -> Option<Pending> {
        // What follows it must be live, or there would be more to trim.
        let has_live_next = self.entries.get(1).is_some_and(|next| !next.settled);
        let entry = self.entries.pop_front_if(|entry| {
            let plain = matches!(entry.stage, Stage::Plain) && entry.body.envelope.is_none();
            has_live_next && plain && entry.first == sequence_id && entry.awaits_answer() && !entry.settled
        })?;
        self.front += 1;
        (self.oldest_live, self.in_flight) = (self.front, self.in_flight - 1);
        self.unpacked = self.unpacked.max(self.front);
        Some(entry)
    }

    /// The oldest entry with an answer due that `matches`.
    #[inline]
    pub(super) fn awaiting(&self, matches: impl Fn(&Pending) -> bool) -> Option<u64> {
        self.handed()
            .zip(&self.entries)
            .find(|(_, entry)| entry.awaits_answer() && matches(entry))
            .map(|(serial, _)| serial)
    }

    /// Marks an entry as settled and gives it, or `None` if it was settled before.
    #[inline]
    pub(super) fn settle(&mut self, serial: u64) -> Option<&mut Pending> {
        let entry = self.get_mut(serial).filter(|entry| !entry.settled)?;
        entry.settled = true;
        if entry.has_own_timeout() {
            let deadline = entry.deadline;
            self.own_deadlines.remove(&(deadline, serial));
        }
        while self.get(self.oldest_live).is_some_and(|entry| entry.settled) {
            self.oldest_live += 1;
        }
        self.get_mut(serial)
    }

    /// Drops finished entries from the front, and gives what they were still charged.
    #[inline]
    pub(super) fn trim(&mut self) -> usize {
        let (before, mut freed) = (self.front, 0);
        while let Some(entry) = self.entries.front().filter(|entry| entry.settled && !entry.awaits_answer()) {
            freed += entry.charge;
            self.entries.pop_front();
            self.front += 1;
        }
        self.unsent = self.unsent.max(self.front);
        self.unpacked = self.unpacked.max(self.front);
        if self.front > before {
            self.peak.fit(&mut self.entries);
        }
        freed
    }

    /// The unsettled entry that expires first, looking no further back than `from`, which it advances.
    pub(super) fn next_to_expire(&self, from: &mut u64) -> Option<(Time, u64)> {
        *from = (*from).max(self.oldest_live);
        while self.get(*from).is_some_and(|entry| entry.settled || entry.has_own_timeout()) {
            *from += 1;
        }
        let in_order = self.get(*from).map(|entry| (entry.deadline, *from));
        in_order.into_iter().chain(self.own_deadlines.first().copied()).min()
    }

    /// Starts again from the oldest entry, for a new attachment.
    pub(super) fn rewind(&mut self) {
        for entry in &mut self.entries {
            (entry.handed, entry.answered, entry.refused) = (0, 0, false);
            if let Stage::Packed(chunks) = &mut entry.stage {
                (chunks.first_position, chunks.duplicate) = (None, false);
            }
        }
        (self.unsent, self.in_flight) = (self.front, 0);
    }
}

/// What an entry costs beside its messages. The queue's buffer can be twice as large as its contents.
pub(super) const ENTRY_OVERHEAD: usize = 2 * size_of::<Pending>();
