//! The bitmap of a batch's members that are still unacknowledged.

/// Bit `i` is set while member `i` is unacknowledged. Trailing zero words are left out, as on the wire.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct AckSet(Vec<i64>);

impl AckSet {
    pub(super) fn full(members: u32) -> Self {
        // The count is the producer's claim.
        let members = members.min(1 << 20);
        let mut words = vec![-1; members as usize / 64];
        if !members.is_multiple_of(64) {
            words.push(((1_u64 << (members % 64)) - 1) as i64);
        }
        Self(words)
    }

    pub(super) fn from_words(words: &[i64]) -> Self {
        let length = words.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1);
        Self(words[..length].to_vec())
    }

    pub(super) fn words(&self) -> &[i64] {
        &self.0
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub(super) fn contains(&self, member: usize) -> bool {
        self.0.get(member / 64).is_some_and(|word| word >> (member % 64) & 1 == 1)
    }

    pub(super) fn and(&self, other: &Self) -> Self {
        Self::from_words(&self.0.iter().zip(&other.0).map(|(a, b)| a & b).collect::<Vec<_>>())
    }

    /// Whether some member is acknowledged in both sets.
    pub(super) fn overlaps(&self, other: &Self, members: u32) -> bool {
        let word = |set: &Self, index: usize| set.0.get(index).copied().unwrap_or(0);
        Self::full(members).0.iter().enumerate().any(|(i, all)| all & !word(self, i) & !word(other, i) != 0)
    }
}
