//! Acks that wait to go out together, since one frame for each would cost more than the message did.

use geminga_proto::internal::direct::{AckHead, AckId, Position, write_ack};

use super::ack::{Ack, AcksToConfirm, IDS_PER_FRAME, Through};
use super::unacked::Unacked;

#[derive(Default)]
pub(super) struct AckGroup {
    /// Entries that are acknowledged whole.
    whole: Vec<Position>,
    /// Batches with some members acknowledged. Their sets are worked out only when the group is sent, so that many
    /// acks of one batch become one id.
    partly_acked: Vec<Position>,
    /// Batches whose sets are already worked out, because [`Unacked`] does not have them.
    with_sets: Vec<Ack>,
    /// The highest cumulative ack, which covers all lower ones.
    cumulative: Option<(Position, Through)>,
}

impl AckGroup {
    /// How many individual acks wait.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.whole.len() + self.partly_acked.len() + self.with_sets.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0 && self.cumulative.is_none()
    }

    #[inline]
    pub(super) fn add_whole(&mut self, position: Position) {
        self.whole.push(position);
    }

    pub(super) fn add_partly_acked(&mut self, position: Position) {
        self.partly_acked.push(position);
    }

    pub(super) fn add_with_set(&mut self, ack: Ack) {
        self.with_sets.push(ack);
    }

    #[inline]
    pub(super) fn add_cumulative(&mut self, position: Position, through: Through) {
        self.cumulative = self.cumulative.max(Some((position, through)));
    }

    /// Empties the group, for acks that are to be confirmed.
    pub(super) fn take(&mut self, unacked: &mut Unacked) -> AcksToConfirm {
        self.prepare(unacked);
        let individual = self.whole.drain(..).map(Ack::whole).chain(self.with_sets.drain(..)).collect();
        AcksToConfirm { cumulative: self.take_cumulative(), individual }
    }

    /// Empties the group into ACK frames.
    pub(super) fn write(&mut self, consumer_id: u64, unacked: &mut Unacked, out: &mut Vec<u8>) {
        let head = AckHead { consumer_id, ..AckHead::default() };
        if let Some(ack) = self.take_cumulative() {
            write_ack(&AckHead { cumulative: true, ..head }, [ack.id()].into_iter(), out);
        }
        self.prepare(unacked);
        for acks in self.with_sets.chunks(IDS_PER_FRAME) {
            write_ack(&head, acks.iter().map(Ack::id), out);
        }
        for positions in self.whole.chunks(IDS_PER_FRAME) {
            write_ack(&head, positions.iter().map(|&position| AckId { position, ack_set: &[], batch_size: None }), out);
        }
        self.with_sets.clear();
        self.whole.clear();
        // The group grows without bound while the source is detached, and need not keep that memory.
        self.whole.shrink_to(2 * IDS_PER_FRAME);
    }

    fn take_cumulative(&mut self) -> Option<Ack> {
        self.cumulative.take().map(|(position, through)| Ack::through(position, through))
    }

    /// Works out the sets of partly acknowledged batches, and puts the ids in order.
    fn prepare(&mut self, unacked: &mut Unacked) {
        for position in self.partly_acked.drain(..) {
            // A batch that is no longer there has been completed since, and is among the whole ones.
            if let Some(entry) = unacked.get_mut(position) {
                entry.leave_ack_group();
                self.with_sets.push(Ack::with_set(position, entry.ack_set()));
            }
        }
        // A broker drops every id that follows one beyond the topic's end, so any such id must come last.
        self.whole.sort_unstable();
        self.with_sets.sort_by_key(|ack| ack.position);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consumer::testing::at;

    #[test]
    fn only_the_highest_cumulative_ack_is_kept() {
        let mut group = AckGroup::default();
        group.add_cumulative(at(2), Through::Member { index: 2, size: 5 });
        group.add_cumulative(at(2), Through::Member { index: 1, size: 5 });
        group.add_cumulative(at(1), Through::All);
        assert_eq!((group.len(), group.is_empty()), (0, false));
        assert_eq!(group.take_cumulative(), Some(Ack::with_set(at(2), vec![24])));
        assert!(group.is_empty());
    }

    #[test]
    fn every_kind_of_individual_ack_counts_toward_the_group() {
        let mut group = AckGroup::default();
        for entry in 0..2 {
            group.add_whole(at(entry));
            group.add_with_set(Ack::member(at(entry), 1, 3));
        }
        for entry in 2..5 {
            group.add_partly_acked(at(entry));
        }
        assert_eq!(group.len(), 7);
    }

    #[test]
    fn a_batch_goes_out_as_it_stands_when_the_group_is_sent_and_ids_are_in_order() {
        let mut group = AckGroup::default();
        let mut unacked = Unacked::new(true);
        group.add_partly_acked(at(1));
        group.add_partly_acked(at(2));
        group.add_whole(at(3));
        group.add_whole(at(2));
        let (batch, _) = unacked.arrive(at(1), Some(5), 0);
        batch.ack(1);
        batch.ack(3);
        let acks = group.take(&mut unacked).individual;
        assert_eq!(acks, [Ack::whole(at(2)), Ack::whole(at(3)), Ack::with_set(at(1), vec![21])]);
    }
}
