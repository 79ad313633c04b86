//! What an ACK says of one entry, and the bit sets with which it speaks of a batch's members (PIP-54).

use geminga_proto::internal::direct::{AckId, Position};

/// One id of an ACK.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ack {
    pub(super) position: Position,
    /// The members that stay unacknowledged: see [`ack_set`]. It is empty to acknowledge the whole entry.
    pub(super) set: Vec<u64>,
    /// Only a transactional ack carries the size of its batch. Without it, a broker confirms the acks of two
    /// transactions for one member, where it should refuse the second.
    pub(super) batch_size: Option<u32>,
}

impl Ack {
    pub(crate) fn whole(position: Position) -> Self {
        Self::with_set(position, Vec::new())
    }

    pub(super) fn with_set(position: Position, set: Vec<u64>) -> Self {
        Self { position, set, batch_size: None }
    }

    /// Only this member, whatever else is acknowledged.
    pub(super) fn member(position: Position, index: u32, size: u32) -> Self {
        Self::with_set(position, ack_set(size, |other| other != index))
    }

    /// The id of a cumulative ack.
    pub(super) fn through(position: Position, through: Through) -> Self {
        match through {
            Through::Member { index, size } => Self::with_set(position, ack_set(size, |other| other > index)),
            Through::All => Self::whole(position),
        }
    }

    /// Makes it acknowledge one more member.
    pub(super) fn add_member(&mut self, index: u32) {
        if let Some(word) = self.set.get_mut(index as usize / 64) {
            *word &= !(1 << (index % 64));
        }
    }

    pub(crate) fn id(&self) -> AckId<'_> {
        AckId { position: self.position, ack_set: &self.set, batch_size: self.batch_size }
    }
}

/// How much of its last entry a cumulative ack covers. More compares as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Through {
    Member { index: u32, size: u32 },
    All,
}

/// Acks that are to be sent with a request id, so that the broker confirms them.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct AcksToConfirm {
    pub(crate) cumulative: Option<Ack>,
    pub(crate) individual: Vec<Ack>,
}

/// Whether an ack names one message, or all up to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AckType {
    Individual,
    Cumulative,
}

/// One bit per member, set while the member is unacknowledged. Trailing words of zeros are left out, as Java's `BitSet`
/// does. The first word always stays, since no set at all would acknowledge the whole batch for everyone.
pub(super) fn ack_set(size: u32, is_unacked: impl Fn(u32) -> bool) -> Vec<u64> {
    let mut words = vec![0; size.div_ceil(64) as usize];
    for index in 0..size {
        if is_unacked(index) {
            words[index as usize / 64] |= 1 << (index % 64);
        }
    }
    words.truncate(words.iter().rposition(|&word| word != 0).map_or(1, |last| last + 1));
    words
}

/// Whether the set in a MESSAGE leaves this member to be delivered. An empty set leaves all.
#[inline]
pub(super) fn is_unacked(set: &[u64], index: u32) -> bool {
    set.is_empty() || set.get(index as usize / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
}

/// The most ids that one ACK or one request for redelivery names, which keeps it far below any limit on frames.
pub(crate) const IDS_PER_FRAME: usize = 1000;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ack_sets_match_the_java_client() {
        assert_eq!(ack_set(5, |index| index != 1), [29]);
        assert_eq!(ack_set(5, |index| index > 2), [24]);
        assert_eq!(ack_set(65, |index| index != 0), [-2i64 as u64, 1]);
        assert_eq!(ack_set(65, |index| index != 64), [u64::MAX]);
        assert!(is_unacked(&[], 70) && is_unacked(&[29], 0) && !is_unacked(&[29], 1) && !is_unacked(&[29], 64));
    }

    #[test]
    fn members_are_added_in_any_word() {
        let mut ack = Ack::member(Position::default(), 0, 67);
        ack.add_member(65);
        ack.add_member(65);
        assert_eq!(ack.set, [u64::MAX - 1, 0b101]);
    }
}
