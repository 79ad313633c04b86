//! The state of each message of the entries that a source has begun to hand over, until all are acknowledged.

use std::collections::BTreeMap;

use geminga_proto::MessageId;
use geminga_proto::internal::direct::Position;
use smallvec::{SmallVec, smallvec};

use super::cursor::position_of;
use super::original::Original;
use super::position_map::PositionMap;
use crate::entry::Message;

#[derive(Default)]
pub(super) struct HeldEntries {
    pub(super) entries: PositionMap<Held>,
    /// How many there were after the last sweep.
    survivors: usize,
    /// Entries that were acknowledged while copies of them were on their way, and how many. Those are passed over.
    overtaken: BTreeMap<Position, u32>,
    /// Bytes of originals that have come since they were last thinned.
    unthinned: usize,
}

pub(super) struct Held {
    states: SmallVec<[Member; 16]>,
    /// Members that are neither acknowledged nor withheld.
    unacked: u32,
    withheld: u32,
    pub(super) is_batch: bool,
    /// Whether the ack group already lists it as partly acknowledged.
    pub(super) listed: bool,
    /// Whether a member was acknowledged outside a transaction.
    pub(super) has_plain_acks: bool,
    /// Copies that are on their way because we asked. In those, messages that are being worked on are passed over.
    expected: u32,
    /// The broker's redelivery count as it would be if only we had asked.
    accounted: u32,
    /// Failures that others have counted. The broker counts per entry, so for a batch its count is of no use: it may all
    /// be another member's doing.
    base: u32,
    /// Failures here, by member. Empty until the first.
    failures: Box<[u32]>,
    pub(super) original: Original,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Member {
    /// To be handed over when the entry comes.
    Open,
    /// The application has it.
    Working,
    /// The application has it from an attachment that has ended. It can still ack or nack it, and otherwise gets it again.
    Recalled,
    /// Nacked, and waiting out its delay.
    Waiting,
    /// On its way to the retry topic.
    Retrying,
    /// On its way to the dead-letter topic.
    GivenUp,
    /// The broker left it out. It may be acknowledged, or only held by a transaction that can still abort.
    Withheld,
    Acked,
}

impl HeldEntries {
    /// The entry that an id from the application speaks of, if it is held.
    pub(super) fn named_by(&self, id: MessageId) -> Option<&Held> {
        self.entries.get(&position_of(id)).filter(|held| held.fits(id))
    }

    #[inline]
    pub(super) fn named_by_mut(&mut self, id: MessageId) -> Option<&mut Held> {
        self.entries.get_mut(&position_of(id)).filter(|held| held.fits(id))
    }

    /// Notes that an entry has come. Gives its state, and whether members that are being worked on are passed over.
    #[inline]
    pub(super) fn arrive(
        &mut self,
        position: Position,
        batch: Option<u32>,
        redelivery_count: u32,
    ) -> (&mut Held, bool) {
        let fresh = || Held::new(batch, redelivery_count);
        let held = self.entries.get_or_insert_with(position, fresh);
        // An entry that could not be read was held as one message.
        if held.is_batch.then_some(held.size()) != batch {
            *held = fresh();
        } else if held.is_acked() {
            // It was kept for this copy, which says anew what is withheld.
            (0..held.size()).for_each(|index| held.set(index, Member::Open));
        }
        if held.size() == 1 {
            held.base = held.base.saturating_add(redelivery_count.saturating_sub(held.accounted));
        }
        let expected = held.expected > 0;
        held.expected = held.expected.saturating_sub(1);
        held.accounted = redelivery_count.saturating_add(held.expected);
        (held, expected)
    }

    /// Whether an entry lies beyond all that are held, with no copy to pass over and no sweep due.
    #[inline]
    pub(super) fn is_fresh(&self, position: Position) -> bool {
        // A peer can name any position, and a real one lies beyond the place where a cursor starts.
        position.ledger >= 0 && self.entries.ends_before(position) && self.overtaken.is_empty() && !self.is_sweep_due()
    }

    /// Notes that a [fresh](Self::is_fresh) entry that is no batch has come, and is handed over.
    #[inline]
    pub(super) fn hand_over_fresh(&mut self, position: Position, redelivery_count: u32) {
        self.entries.push(position, Held::new(None, redelivery_count)).hand_over(0);
    }

    /// Forgets an entry that is acknowledged.
    #[inline]
    pub(super) fn finish(&mut self, position: Position) {
        let expected = self.entries.get(&position).map_or(0, |held| held.expected);
        self.entries.remove(&position);
        if expected > 0 {
            // The ack can reach the broker first, and then no copy comes.
            if self.overtaken.len() == MAX_OVERTAKEN {
                self.overtaken.pop_first();
            }
            self.overtaken.insert(position, expected);
        }
    }

    /// Forgets a batch of which only withheld members are left. A copy that is on its way may bring one of those back,
    /// so it cannot be dropped whole, and the batch is kept to tell its members apart.
    pub(super) fn finish_but_for_withheld(&mut self, position: Position) {
        match self.entries.get_mut(&position) {
            Some(held) if held.expected > 0 => held.original.release(),
            _ => self.entries.remove(&position),
        }
    }

    #[inline]
    pub(super) fn is_overtaken(&self, position: Position) -> bool {
        self.overtaken.contains_key(&position)
    }

    /// A copy of the entry has come and is dropped.
    pub(super) fn drop_copy(&mut self, position: Position) {
        match self.overtaken.get_mut(&position) {
            Some(copies @ 2..) => *copies -= 1,
            _ => drop(self.overtaken.remove(&position)),
        }
    }

    /// No copy that was asked for will come any more.
    pub(super) fn forget_copies(&mut self) {
        self.overtaken.clear();
        self.entries.retain(|held| !held.is_acked());
    }

    /// The broker sends everything unacknowledged again, and the application is to get it again. What the application
    /// has now becomes `reopened`.
    pub(super) fn reopen_all(&mut self, reopened: Member) {
        for held in self.entries.values_mut() {
            // A nacked member may be handed over from the consumer's own copy first, and must then not come twice.
            held.expected = u32::from(held.states.contains(&Member::Waiting));
            for state in held.states.iter_mut().filter(|state| state.is_with_application()) {
                *state = reopened;
            }
        }
    }

    /// The broker sends everything unacknowledged again, because of messages that failed.
    pub(super) fn expect_all(&mut self) {
        self.entries.values_mut().for_each(|held| held.expected = 1);
    }

    pub(super) fn has_work(&self) -> bool {
        self.entries.iter().any(|(_, held)| held.states.iter().any(|state| state.is_with_application()))
    }

    pub(super) fn work_count(&self) -> usize {
        self.entries.iter().flat_map(|(_, held)| &held.states).filter(|state| state.is_with_application()).count()
    }

    /// Whether the entries have this many messages in all, acknowledged or not.
    pub(super) fn has_at_least(&self, count: u32) -> bool {
        let sizes = self.entries.iter().take(count as usize).map(|(_, held)| held.size());
        sizes.fold(0, u32::saturating_add) >= count
    }

    /// Notes that an original of this size has come. Once enough have to pay for a look at all that are held, it lets
    /// go of their acknowledged members, and of entries that are with the broker again.
    pub(super) fn thin_originals(&mut self, bytes: usize) {
        self.unthinned += bytes;
        if self.unthinned < THIN_EVERY + THIN_PER_ENTRY * self.entries.len() {
            return;
        }
        self.unthinned = 0;
        for held in self.entries.values_mut() {
            if held.is_given_back() {
                // Another consumer may have got it, and then nothing here would ever finish it.
                held.original.release();
            } else if held.unacked < held.size() {
                let states = &held.states;
                held.original.thin(|index| states.get(index as usize).is_some_and(|&state| state != Member::Acked));
            }
        }
    }

    pub(super) fn first(&self) -> Option<Position> {
        self.entries.iter().next().map(|(position, _)| position)
    }

    /// The oldest message that is not acknowledged.
    pub(super) fn oldest(&self) -> Option<(Position, u32)> {
        let (position, held) = self.entries.iter().next()?;
        Some((position, held.states.iter().position(|&state| state != Member::Acked)? as u32))
    }

    /// Entries that were given back may have gone to another consumer for good. Once many have piled up, this forgets
    /// the older ones, which at worst repeats their acknowledged members. Gives whether it did.
    #[inline]
    pub(super) fn sweep(&mut self) -> bool {
        if !self.is_sweep_due() {
            return false;
        }
        let given_back = |held: &Held| {
            held.states
                .iter()
                .all(|state| matches!(state, Member::Open | Member::Recalled | Member::Withheld | Member::Acked))
        };
        let mut excess =
            self.entries.iter().filter(|(_, held)| given_back(held)).count().saturating_sub(MAX_GIVEN_BACK / 2);
        self.entries.retain(|held| {
            let forget = excess > 0 && given_back(held);
            excess -= usize::from(forget);
            !forget
        });
        self.survivors = self.entries.len();
        true
    }

    #[inline]
    fn is_sweep_due(&self) -> bool {
        self.entries.len() >= MAX_GIVEN_BACK + self.survivors
    }
}

impl Held {
    #[inline(always)]
    fn new(batch: Option<u32>, redelivery_count: u32) -> Self {
        Self {
            states: match batch {
                Some(size) => smallvec![Member::Open; size as usize],
                None => SmallVec::from_buf_and_len([Member::Open; _], 1),
            },
            unacked: batch.unwrap_or(1),
            withheld: 0,
            is_batch: batch.is_some(),
            listed: false,
            has_plain_acks: false,
            expected: 0,
            accounted: redelivery_count,
            base: if batch.unwrap_or(1) == 1 { redelivery_count } else { 0 },
            failures: Box::default(),
            original: Original::default(),
        }
    }

    fn is_given_back(&self) -> bool {
        self.states.iter().all(|state| matches!(state, Member::Open | Member::Withheld | Member::Acked))
    }

    /// Gives an open member to the application, and says how often it has failed.
    #[inline(always)]
    pub(super) fn hand_over(&mut self, index: u32) -> u32 {
        self.states.get_mut(index as usize).into_iter().for_each(|state| *state = Member::Working);
        self.failures(index)
    }

    #[inline]
    pub(super) fn size(&self) -> u32 {
        self.states.len() as u32
    }

    /// An entry that could not be read is held as one message, which a member's id does not name.
    #[inline]
    fn fits(&self, id: MessageId) -> bool {
        id.batch_size().is_none_or(|size| size == self.size())
    }

    #[inline]
    pub(super) fn state(&self, index: u32) -> Member {
        self.states.get(index as usize).copied().unwrap_or(Member::Acked)
    }

    /// An acknowledged member stays so.
    #[inline]
    pub(super) fn set(&mut self, index: u32, state: Member) {
        if let Some(own) = self.states.get_mut(index as usize).filter(|own| **own != Member::Acked) {
            let was_withheld = u32::from(std::mem::replace(own, state) == Member::Withheld);
            self.withheld = self.withheld - was_withheld + u32::from(state == Member::Withheld);
            self.unacked = self.unacked + was_withheld - u32::from(matches!(state, Member::Withheld | Member::Acked));
        }
    }

    #[inline]
    pub(super) fn unacked(&self) -> u32 {
        self.unacked
    }

    /// Whether nothing of it is left for this consumer to do.
    #[inline]
    pub(super) fn is_acked(&self) -> bool {
        self.unacked == 0
    }

    #[inline]
    pub(super) fn has_withheld(&self) -> bool {
        self.withheld > 0
    }

    #[inline]
    pub(super) fn failures(&self, index: u32) -> u32 {
        self.base.saturating_add(self.failures.get(index as usize).copied().unwrap_or(0))
    }

    #[inline]
    pub(super) fn has_failures(&self) -> bool {
        self.base > 0 || !self.failures.is_empty()
    }

    /// A member as it stands now, if its bytes are at hand.
    pub(super) fn message(&self, index: u32) -> Option<Message> {
        self.original.message(index, self.failures(index))
    }

    pub(super) fn count_failure(&mut self, index: u32) {
        if self.failures.is_empty() {
            self.failures = vec![0; self.states.len()].into();
        }
        self.failures.get_mut(index as usize).into_iter().for_each(|count| *count = count.saturating_add(1));
    }

    /// A member that has failed starts waiting, or is being copied.
    pub(super) fn set_failed(&mut self, index: u32, state: Member) {
        // The new attachment is bringing the entry again, which is one more copy to pass over once it is acknowledged.
        if self.state(index) == Member::Recalled {
            self.expected = self.expected.max(1);
        }
        self.set(index, state);
    }

    /// We have asked a shared subscription for this entry again.
    pub(super) fn expect(&mut self) {
        self.expected = self.expected.saturating_add(1);
        self.accounted = self.accounted.saturating_add(1);
    }

    pub(super) fn ack_set(&self) -> Vec<u64> {
        ack_set(self.size(), |index| self.state(index) != Member::Acked)
    }
}

impl Member {
    fn is_with_application(self) -> bool {
        matches!(self, Self::Working | Self::Recalled)
    }
}

/// One bit per member, set while it is unacknowledged. Trailing zero words are left out, but for the first: no set
/// at all would acknowledge the whole batch for everyone.
pub(super) fn ack_set(size: u32, unacked: impl Fn(u32) -> bool) -> Vec<u64> {
    let mut words = vec![0; size.div_ceil(64) as usize];
    (0..size).filter(|&index| unacked(index)).for_each(|index| words[index as usize / 64] |= 1 << (index % 64));
    words.truncate(words.iter().rposition(|&word| word != 0).map_or(1, |last| last + 1));
    words
}

/// Whether a broker's set leaves this member to be delivered. An empty set leaves all.
#[inline]
pub(super) fn is_unacked(set: &[u64], index: u32) -> bool {
    set.is_empty() || set.get(index as usize / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
}

const MAX_GIVEN_BACK: usize = 1 << 16;
const MAX_OVERTAKEN: usize = 1 << 14;
const THIN_EVERY: usize = 256 << 10;
const THIN_PER_ENTRY: usize = 256;

#[cfg(test)]
mod tests {
    use super::*;

    fn at(entry: i64) -> Position {
        Position { ledger: 1, entry }
    }

    #[test]
    fn ack_sets_match_the_java_client() {
        assert_eq!(ack_set(5, |index| index != 1), [29]);
        assert_eq!(ack_set(5, |index| index > 2), [24]);
        assert_eq!(ack_set(65, |index| index != 0), [-2i64 as u64, 1]);
        assert_eq!(ack_set(65, |index| index != 64), [u64::MAX]);
        assert!(is_unacked(&[], 70) && is_unacked(&[29], 0) && !is_unacked(&[29], 1) && !is_unacked(&[29], 64));
    }

    #[test]
    fn only_a_messages_own_failures_raise_its_count() {
        let mut all = HeldEntries::default();
        let (held, _) = all.arrive(at(0), Some(2), 0);
        held.count_failure(1);
        held.expect();
        let (held, expected) = all.arrive(at(0), Some(2), 1);
        assert_eq!((expected, held.failures(0), held.failures(1)), (true, 0, 1));
        let (held, expected) = all.arrive(at(0), Some(2), 3);
        assert_eq!((expected, held.failures(0), held.failures(1)), (false, 0, 1));
        assert_eq!(all.arrive(at(1), Some(2), 2).0.failures(0), 0);
        assert_eq!(all.arrive(at(2), None, 2).0.failures(0), 2);
        assert_eq!(all.arrive(at(2), None, 3).0.failures(0), 3);
    }

    #[test]
    fn a_sweep_forgets_only_old_entries_that_were_given_back() {
        let mut all = HeldEntries::default();
        all.arrive(at(0), None, 0).0.set(0, Member::Working);
        for entry in 1..MAX_GIVEN_BACK as i64 {
            assert!(!all.sweep());
            all.arrive(at(entry), None, 0);
        }
        assert!(all.sweep());
        assert_eq!(all.entries.len(), MAX_GIVEN_BACK / 2 + 1);
        assert!(all.has_work() && !all.entries.contains_key(&at(1)));
        assert_eq!(all.oldest(), Some((at(0), 0)));
    }
}
