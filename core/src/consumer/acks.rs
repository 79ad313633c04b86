//! Acks that wait to go out together.

use geminga_proto::internal::direct::{AckHead, AckId, Position, write_ack};

use super::held::{HeldEntries, ack_set};

#[derive(Default)]
pub(super) struct AckGroup {
    pub(super) whole: Vec<Position>,
    /// Held batches whose state the broker is to hear, as it stands when the group is sent.
    pub(super) partial: Vec<Position>,
    /// Members of batches that are not held.
    pub(super) strays: Vec<Ack>,
    cumulative: Option<(Position, Through)>,
}

/// How much of an entry a cumulative ack covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Through {
    Member { index: u32, size: u32 },
    All,
}

/// One id of an ACK.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Ack {
    pub(super) position: Position,
    /// Empty for the whole entry.
    pub(super) set: Vec<u64>,
    pub(super) batch_size: Option<u32>,
}

impl AckGroup {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.whole.len() + self.partial.len() + self.strays.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0 && self.cumulative.is_none()
    }

    /// Only the highest is kept.
    #[inline]
    pub(super) fn add_cumulative(&mut self, position: Position, through: Through) {
        self.cumulative = self.cumulative.max(Some((position, through)));
    }

    pub(super) fn take_cumulative(&mut self) -> Option<Ack> {
        self.cumulative.take().map(|(position, through)| Ack::through(position, through))
    }

    pub(super) fn take_individual(&mut self, held: &mut HeldEntries) -> Vec<Ack> {
        self.resolve_partial(held);
        self.whole.drain(..).map(Ack::whole).chain(self.strays.drain(..)).collect()
    }

    /// Empties the group into frames.
    pub(super) fn write(&mut self, consumer_id: u64, held: &mut HeldEntries, out: &mut Vec<u8>) {
        let head = AckHead { consumer_id, ..AckHead::default() };
        if let Some(ack) = self.take_cumulative() {
            write_ack(&AckHead { cumulative: true, ..head }, [ack.id()].into_iter(), out);
        }
        self.resolve_partial(held);
        for acks in self.strays.chunks(IDS_PER_FRAME) {
            write_ack(&head, acks.iter().map(Ack::id), out);
        }
        for positions in self.whole.chunks(IDS_PER_FRAME) {
            write_ack(&head, positions.iter().map(|&position| AckId { position, ack_set: &[], batch_size: None }), out);
        }
        self.strays.clear();
        self.whole.clear();
        self.whole.shrink_to(2 * IDS_PER_FRAME);
    }

    /// A batch that is no longer held was completed, and is among the whole ones.
    fn resolve_partial(&mut self, held: &mut HeldEntries) {
        // A broker drops every id that follows one beyond the topic's end, so any such id must come last.
        self.whole.sort_unstable();
        for position in self.partial.drain(..) {
            if let Some(held) = held.entries.get_mut(&position) {
                held.listed = false;
                self.strays.push(Ack { position, set: held.ack_set(), batch_size: None });
            }
        }
        self.strays.sort_by_key(|ack| ack.position);
    }
}

impl Ack {
    pub(super) fn whole(position: Position) -> Self {
        Self { position, set: Vec::new(), batch_size: None }
    }

    /// Only this member, whatever else is acknowledged.
    pub(super) fn member(position: Position, index: u32, size: u32) -> Self {
        Self { position, set: ack_set(size, |other| other != index), batch_size: None }
    }

    pub(super) fn through(position: Position, through: Through) -> Self {
        match through {
            Through::Member { index, size } => {
                Self { position, set: ack_set(size, |other| other > index), batch_size: None }
            }
            Through::All => Self::whole(position),
        }
    }

    pub(super) fn id(&self) -> AckId<'_> {
        AckId { position: self.position, ack_set: &self.set, batch_size: self.batch_size }
    }
}

pub(super) const IDS_PER_FRAME: usize = 1000;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consumer::held::Member;

    fn at(entry: i64) -> Position {
        Position { ledger: 1, entry }
    }

    #[test]
    fn only_the_highest_cumulative_ack_is_kept() {
        let mut group = AckGroup::default();
        group.add_cumulative(at(2), Through::Member { index: 2, size: 5 });
        group.add_cumulative(at(2), Through::Member { index: 1, size: 5 });
        group.add_cumulative(at(1), Through::All);
        assert_eq!(group.take_cumulative().map(|ack| (ack.position, ack.set)), Some((at(2), vec![24])));
        assert!(group.is_empty());
    }

    #[test]
    fn every_kind_of_ack_counts_toward_the_group() {
        let mut group = AckGroup::default();
        group.whole.extend([at(1), at(2)]);
        group.partial.extend([at(3), at(4), at(5)]);
        group.strays.extend([Ack::member(at(6), 1, 3), Ack::member(at(7), 0, 3)]);
        assert_eq!((group.len(), &group.strays[0].set), (7, &vec![5]));
    }

    #[test]
    fn a_batch_goes_out_as_it_stands_when_the_group_is_sent() {
        let (mut group, mut held) = (AckGroup::default(), HeldEntries::default());
        group.partial.extend([at(1), at(2)]);
        group.whole.push(at(2));
        let (batch, _) = held.arrive(at(1), Some(5), 0);
        batch.set(1, Member::Acked);
        batch.set(3, Member::Acked);
        let acks = group.take_individual(&mut held);
        assert_eq!(acks, [Ack::whole(at(2)), Ack { position: at(1), set: vec![21], batch_size: None }]);
    }
}
