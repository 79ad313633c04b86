//! Putting chunked messages together, and remembering where their chunks lie.

use std::collections::{BTreeMap, VecDeque};

use geminga_proto::internal::direct::Position;
use geminga_proto::internal::pb::command_ack::ValidationError;

use crate::entry::Damage;
use crate::entry::MAX_CHUNKS;
use crate::entry::Stored;
use crate::time::Time;
use crate::{Error, ErrorKind};

#[derive(Default)]
pub(super) struct Reassembler {
    /// Oldest first.
    partial: Vec<Partial>,
    /// The chunks of messages that are whole or given up, by the last, until they are acknowledged. Copies that a
    /// producer resent are among them, so that they go when the message does and not before.
    pub(super) spans: BTreeMap<Position, Vec<Position>>,
    /// The latest messages that were completed, to know the tail of a resend.
    completed: VecDeque<(Vec<u8>, u64, Position)>,
    /// The latest messages that were acknowledged, so that a second ack is no error.
    acked: VecDeque<Position>,
}

pub(super) struct Partial {
    uuid: Vec<u8>,
    /// Empty once the message is known to be unreadable.
    pub(super) pieces: Vec<Stored>,
    /// The latest chunk's metadata.
    pub(super) sample: Stored,
    pub(super) positions: Vec<Position>,
    /// Where chunk 0 of the copy being assembled lies.
    pub(super) first: Option<Position>,
    pub(super) bytes: usize,
    pub(super) damage: Option<Damage>,
    last_heard: Time,
}

impl Reassembler {
    /// Takes a chunk. Gives its message once the last chunk is in, whether or not it can be read.
    pub(super) fn add(
        &mut self,
        position: Position,
        chunk: Stored,
        retained: usize,
        damage: Option<Damage>,
        max_size: usize,
        now: Time,
    ) -> Option<Partial> {
        let metadata = chunk.metadata();
        let (uuid, id, count) = (
            metadata.uuid.unwrap_or_default().as_bytes(),
            metadata.chunk_id.unwrap_or(-1),
            metadata.num_chunks.unwrap_or(0),
        );
        // What lies before a run's first chunk is left from an earlier attempt to send the message.
        let belongs = |partial: &Partial| partial.uuid == uuid && (id == 0 || partial.first <= Some(position));
        let index = self.partial.iter().position(belongs).unwrap_or_else(|| {
            let (uuid, sample) = (uuid.to_owned(), chunk.without_payload());
            self.partial.push(Partial {
                uuid,
                pieces: Vec::new(),
                sample,
                positions: Vec::new(),
                first: None,
                bytes: 0,
                damage: None,
                last_heard: now,
            });
            self.partial.len() - 1
        });
        let partial = &mut self.partial[index];
        partial.last_heard = now;
        if let Err(place) = partial.positions.binary_search(&position) {
            partial.positions.insert(place, position);
        }
        if id == 0 {
            (partial.pieces, partial.bytes, partial.damage) = (Vec::new(), 0, None);
            (partial.first, partial.sample) = (Some(position), chunk.without_payload());
        }
        let (held, claimed) = (partial.pieces.len() as i64, metadata.total_chunk_size.unwrap_or(0) as u32 as usize);
        let problem = if !(0..count).contains(&id) {
            Some(Damage::corrupt(
                ValidationError::BatchDeSerializeError,
                format_args!("it claims to be chunk {id} of {count}"),
            ))
        } else if claimed.max(partial.bytes / 2) > max_size || partial.positions.len() > MAX_CHUNKS {
            Some(Damage::too_large(claimed.max(partial.bytes), max_size))
        } else {
            (i64::from(id) > held).then(|| incomplete(format_args!("chunk {held} of its {count} is missing")))
        };
        if let Some(damage) = damage.or(problem).filter(|_| partial.damage.is_none()) {
            (partial.pieces, partial.bytes, partial.damage) = (Vec::new(), 0, Some(damage));
        }
        let is_last = id >= count.saturating_sub(1) || partial.positions.len() > MAX_CHUNKS;
        if partial.damage.is_none() && i64::from(id) == held {
            partial.bytes += retained + size_of::<Stored>();
            partial.pieces.push(chunk.clone());
        }
        let partial = is_last.then(|| self.partial.remove(index))?;
        if partial.damage.is_none() {
            remember(&mut self.completed, (partial.uuid.clone(), metadata.publish_time, position));
        }
        Some(partial)
    }

    /// Gives up the oldest incomplete message, while there are more than `count` or they hold more than `bytes`.
    pub(super) fn evict(&mut self, count: usize, bytes: usize) -> Option<Partial> {
        let over = self.partial.len() > count || (self.partial.len() > 1 && self.bytes() > bytes);
        over.then(|| self.partial.remove(0).given_up("too many messages were incomplete at once"))
    }

    /// Gives up a message whose last chunk so far came at or before `cutoff`.
    pub(super) fn expire(&mut self, cutoff: Time) -> Option<Partial> {
        let index = self.partial.iter().position(|partial| partial.last_heard <= cutoff)?;
        Some(self.partial.remove(index).given_up("its next chunk did not come in time"))
    }

    /// Restarts every clock, because it was we who held the chunks up.
    pub(super) fn excuse(&mut self, now: Time) {
        self.partial.iter_mut().for_each(|partial| partial.last_heard = now);
    }

    pub(super) fn longest_silence(&self) -> Option<Time> {
        self.partial.iter().map(|partial| partial.last_heard).min()
    }

    /// Whether it is the start of a resend of a message that came whole, and not that message's own chunks again.
    pub(super) fn is_resend(&self, partial: &Partial) -> bool {
        let time = partial.sample.metadata().publish_time;
        let copies = self.completed.iter().filter(|(uuid, own, _)| *uuid == partial.uuid && *own == time);
        let end = copies.map(|&(_, _, last)| last).max();
        partial.first.is_some() && end.is_some_and(|end| partial.positions.iter().all(|&position| position > end))
    }

    /// The earliest chunk of any message that is not complete at or before `position`.
    #[inline]
    pub(super) fn floor(&self, position: Position) -> Option<Position> {
        if self.partial.is_empty() && self.spans.is_empty() {
            return None;
        }
        let later = self.spans.range(position..).filter(|(last, _)| **last != position).map(|(_, all)| all);
        later.chain(self.partial.iter().map(|partial| &partial.positions)).filter_map(|all| all.first().copied()).min()
    }

    /// Forgets a message, and gives all its chunks if it has any.
    #[inline]
    pub(super) fn settle(&mut self, last: Position) -> Option<Vec<Position>> {
        if self.spans.is_empty() {
            return None;
        }
        self.spans.remove(&last).inspect(|_| remember(&mut self.acked, last))
    }

    pub(super) fn was_acked(&self, last: Position) -> bool {
        self.acked.contains(&last)
    }

    pub(super) fn drop_partial(&mut self) {
        self.partial = Vec::new();
        self.completed = VecDeque::new();
    }

    pub(super) fn bytes(&self) -> usize {
        self.partial.iter().map(|partial| partial.bytes).sum()
    }
}

impl Partial {
    fn given_up(mut self, why: &str) -> Self {
        self.damage.get_or_insert_with(|| incomplete(why));
        (self.pieces, self.bytes) = (Vec::new(), 0);
        self
    }
}

fn incomplete(why: impl std::fmt::Display) -> Damage {
    Damage { code: ValidationError::BatchDeSerializeError, error: Error::new(ErrorKind::Incomplete, why) }
}

fn remember<T>(latest: &mut VecDeque<T>, item: T) {
    if latest.len() == REMEMBERED {
        latest.pop_front();
    }
    latest.push_back(item);
}

const REMEMBERED: usize = 256;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use geminga_proto::internal::metadata::Metadata;

    use super::*;

    const HELD: usize = 10 + size_of::<Stored>();

    fn at(entry: i64) -> Position {
        Position { ledger: 1, entry }
    }

    fn second(count: u64) -> Time {
        Time::default() + Duration::from_secs(count)
    }

    /// Adds chunk `id` of three at this entry and second, where a message may have `limit` bytes and this one claims 30.
    fn add_within(all: &mut Reassembler, uuid: &str, id: i32, entry: i64, limit: usize) -> Option<Partial> {
        let (uuid, chunk_id, num_chunks, total_chunk_size) = (Some(uuid.into()), Some(id), Some(3), Some(30));
        let chunk = Stored::of(&Metadata { uuid, chunk_id, num_chunks, total_chunk_size, ..Metadata::default() });
        all.add(at(entry), chunk, 10, None, limit, second(entry as u64))
    }

    fn add(all: &mut Reassembler, uuid: &str, id: i32, entry: i64) -> Option<Partial> {
        add_within(all, uuid, id, entry, 1 << 20)
    }

    fn kind(partial: Option<Partial>) -> Option<ErrorKind> {
        partial.unwrap().damage.map(|damage| damage.error.kind())
    }

    #[test]
    fn the_redelivered_tail_of_an_earlier_attempt_does_not_join_a_later_one() {
        let all = &mut Reassembler::default();
        for (id, entry) in [(0, 2), (1, 3), (1, 0)] {
            assert!(add(all, "a", id, entry).is_none());
        }
        assert_eq!(kind(add(all, "a", 2, 1)), Some(ErrorKind::Incomplete));
        let whole = add(all, "a", 2, 4).unwrap();
        assert_eq!((whole.damage.is_none(), whole.positions), (true, vec![at(2), at(3), at(4)]));
    }

    #[test]
    fn a_message_is_whole_despite_repeats_and_a_restart_and_its_resend_is_known() {
        let all = &mut Reassembler::default();
        for (id, entry) in [(0, 0), (1, 1), (0, 2), (1, 3), (1, 4)] {
            assert!(add(all, "a", id, entry).is_none());
        }
        assert_eq!((all.bytes(), all.floor(at(9))), (2 * HELD, Some(at(0))));
        let whole = add(all, "a", 2, 5).unwrap();
        assert_eq!((whole.first, whole.pieces.len(), whole.positions.len(), all.bytes()), (Some(at(2)), 3, 6, 0));
        // The last is a redelivery, whose ack would lose the message.
        for (uuid, id, entry, is_resend) in
            [("a", 0, 6, true), ("a", 1, 6, false), ("b", 0, 6, false), ("a", 0, 2, false)]
        {
            add(all, uuid, id, entry);
            let partial = all.evict(0, 0).unwrap();
            assert_eq!(all.is_resend(&partial), is_resend);
        }
        all.drop_partial();
        add(all, "a", 0, 7);
        let partial = all.evict(0, 0).unwrap();
        assert!(!all.is_resend(&partial));
    }

    #[test]
    fn a_gap_a_wild_number_and_a_size_over_the_limit_each_spoil_it() {
        let all = &mut Reassembler::default();
        add(all, "a", 0, 0);
        assert_eq!(kind(add(all, "a", 2, 1)), Some(ErrorKind::Incomplete));
        assert_eq!(kind(add(all, "b", 3, 2)), Some(ErrorKind::Corrupt));
        for (limit, expected) in [(29, Some(ErrorKind::TooLarge)), (HELD - 1, Some(ErrorKind::TooLarge)), (HELD, None)]
        {
            assert_eq!(kind((0..3).filter_map(|id| add_within(all, "c", id, id.into(), limit)).last()), expected);
        }
    }

    #[test]
    fn the_oldest_is_evicted_and_the_silent_one_expires() {
        let all = &mut Reassembler::default();
        [("a", 1), ("b", 2), ("c", 3)].into_iter().for_each(|(uuid, entry)| drop(add(all, uuid, 0, entry)));
        assert!(all.evict(3, 3 * HELD).is_none() && all.expire(second(0)).is_none());
        assert_eq!(all.evict(3, 3 * HELD - 1).unwrap().positions, [at(1)]);
        assert_eq!(
            (all.longest_silence(), kind(all.expire(second(2)))),
            (Some(second(2)), Some(ErrorKind::Incomplete))
        );
        all.excuse(second(9));
        assert!(all.evict(1, 0).is_none() && all.longest_silence() == Some(second(9)));
    }

    #[test]
    fn only_the_latest_acks_are_remembered() {
        let all = &mut Reassembler::default();
        for entry in 0..=REMEMBERED as i64 {
            all.spans.insert(at(entry), vec![at(-1), at(entry)]);
            assert_eq!((all.floor(at(entry - 1)), all.floor(at(entry))), (Some(at(-1)), None));
            assert_eq!(all.settle(at(entry)).unwrap().len(), 2);
        }
        assert_eq!([0, 1].map(|entry| all.was_acked(at(entry))), [false, true]);
    }

    #[test]
    fn a_message_of_exactly_the_limit_is_taken_and_a_chunk_without_a_number_is_not() {
        for (limit, expected) in [(30, None), (29, Some(ErrorKind::TooLarge))] {
            let all = &mut Reassembler::default();
            let (uuid, chunk_id, num_chunks, total_chunk_size) = (Some("a".into()), Some(0), Some(1), Some(30));
            let whole = Metadata { uuid, chunk_id, num_chunks, total_chunk_size, ..Metadata::default() };
            assert_eq!(kind(all.add(at(0), Stored::of(&whole), 10, None, limit, second(0))), expected);
        }
        let all = &mut Reassembler::default();
        assert!(add(all, "a", 0, 0).is_none());
        let unnumbered = Metadata { uuid: Some("a".into()), num_chunks: Some(3), ..Metadata::default() };
        assert!(all.add(at(1), Stored::of(&unnumbered), 10, None, 1 << 20, second(1)).is_none());
        assert!(kind(add(all, "a", 2, 2)).is_some());
    }
}
