//! Where the chunks of each chunked message lie, for as long as the message is unacknowledged.

use std::collections::{BTreeMap, VecDeque};

use geminga_proto::internal::direct::Position;

/// A broker knows nothing of chunked messages: each chunk is an entry, which must be acknowledged and asked for again
/// by itself. A message's id names only its first and last chunk, and chunks of other messages lie between them.
#[derive(Default)]
pub(super) struct ChunkSpans {
    /// All chunks of a message in order, by its last. Chunks that a producer sent twice are among them, so that they
    /// are acknowledged with the message and not before.
    by_last: BTreeMap<Position, Vec<Position>>,
    /// The latest messages that were acknowledged, oldest first, so that a second ack of one is no error.
    acked: VecDeque<Position>,
}

impl ChunkSpans {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_last.is_empty()
    }

    pub(super) fn insert(&mut self, last: Position, chunks: Vec<Position>) {
        debug_assert!(chunks.is_sorted());
        self.by_last.insert(last, chunks);
    }

    pub(super) fn get(&self, last: Position) -> Option<&[Position]> {
        self.by_last.get(&last).map(Vec::as_slice)
    }

    /// Whether the message is here, or was acknowledged not long ago.
    pub(super) fn knows(&self, last: Position) -> bool {
        self.by_last.contains_key(&last) || self.acked.contains(&last)
    }

    /// Forgets a message that is acknowledged, and gives its chunks if it has any.
    pub(super) fn finish(&mut self, last: Position) -> Option<Vec<Position>> {
        let chunks = self.by_last.remove(&last)?;
        if self.acked.len() == ACKS_REMEMBERED {
            self.acked.pop_front();
        }
        self.acked.push_back(last);
        Some(chunks)
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(Position) -> bool) {
        self.by_last.retain(|&last, _| keep(last));
    }

    /// The earliest chunk of any message that ends after `position`.
    #[inline]
    pub(super) fn earliest_chunk_after(&self, position: Position) -> Option<Position> {
        if self.by_last.is_empty() {
            return None;
        }
        let later = self.by_last.range(position..).filter(|(last, _)| **last != position);
        later.filter_map(|(_, chunks)| chunks.first().copied()).min()
    }
}

const ACKS_REMEMBERED: usize = 256;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consumer::testing::at;

    #[test]
    fn only_a_message_that_ends_later_reaches_back() {
        let mut spans = ChunkSpans::default();
        spans.insert(at(4), vec![at(2), at(4)]);
        spans.insert(at(5), vec![at(3), at(5)]);
        assert_eq!([3, 4, 5].map(|entry| spans.earliest_chunk_after(at(entry))), [Some(at(2)), Some(at(3)), None]);
    }

    #[test]
    fn only_the_latest_acks_are_remembered() {
        let mut spans = ChunkSpans::default();
        for entry in 0..=ACKS_REMEMBERED as i64 {
            spans.insert(at(entry), vec![at(-1), at(entry)]);
            assert_eq!(spans.finish(at(entry)).unwrap().len(), 2);
        }
        assert_eq!([0, 1].map(|entry| spans.knows(at(entry))), [false, true]);
    }
}
