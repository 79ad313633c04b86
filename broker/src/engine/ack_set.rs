//! The bitmap of a batch's members that are still unacknowledged: `ack_set` on the wire.

/// Bit `i` is set while member `i` is unacknowledged. Trailing zero words are left out, as on the wire, so two sets
/// with the same members are equal, and a set with none has no words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AckSet(Vec<i64>);

impl AckSet {
    pub(crate) fn from_words(words: &[i64]) -> Self {
        let length = words.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1);
        Self(words[..length].to_vec())
    }

    /// A client's bitmap, without any bits that lie beyond a batch of `members`.
    pub(crate) fn within(words: &[i64], members: u32) -> Self {
        Self::from_words(words).and(&Self::full(members))
    }

    fn full(members: u32) -> Self {
        // The count is only the producer's claim, so it must not decide how much is allocated.
        let members = members.min(1 << 20);
        let mut words = vec![-1; members as usize / 64];
        if !members.is_multiple_of(64) {
            words.push(((1_u64 << (members % 64)) - 1) as i64);
        }
        Self(words)
    }

    pub(crate) fn words(&self) -> &[i64] {
        &self.0
    }

    /// Whether every member is acknowledged.
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many members are unacknowledged.
    pub(crate) fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub(crate) fn contains(&self, member: usize) -> bool {
        self.word(member / 64) >> (member % 64) & 1 == 1
    }

    /// The members that both sets leave unacknowledged.
    pub(crate) fn and(&self, other: &Self) -> Self {
        Self::from_words(&self.0.iter().zip(&other.0).map(|(ours, theirs)| ours & theirs).collect::<Vec<_>>())
    }

    /// Whether some member of a batch of `members` is acknowledged in both sets.
    pub(crate) fn overlaps(&self, other: &Self, members: u32) -> bool {
        let all = Self::full(members);
        (0..all.0.len()).any(|index| all.word(index) & !self.word(index) & !other.word(index) != 0)
    }

    fn word(&self, index: usize) -> i64 {
        self.0.get(index).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_beyond_the_batch_do_not_count() {
        let set = AckSet::within(&[-1, -1, -1], 65);
        assert_eq!(set.words(), [-1, 1]);
        assert!(set.contains(64) && !set.contains(65));
        assert!(AckSet::within(&[0b1000], 3).is_empty());
    }

    #[test]
    fn sets_overlap_where_both_acknowledge_a_member() {
        let leaving = |bits| AckSet::from_words(&[bits]);
        assert!(!leaving(0b110).overlaps(&leaving(0b101), 3));
        assert!(leaving(0b110).overlaps(&leaving(0b100), 3));
        assert_eq!(leaving(0b110).and(&leaving(0b101)).count(), 1);
    }
}
