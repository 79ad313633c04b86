//! A partition's open batches.

use std::mem;
use std::sync::Arc;

use geminga_proto::internal::batch::write_member;
use geminga_proto::internal::metadata::Fields;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::body::Body;
use super::pending::Pending;
use crate::entry::Envelope;
use crate::time::Time;
use crate::{BatchId, KeyBatching};

/// One open batch, or one per key. The limits apply to their sum, and all are sealed together.
#[derive(Default)]
pub(super) struct Batcher {
    open: Vec<Open>,
    /// The dispatch key of the run, or of the message being placed.
    key: Key,
    by_key: FxHashMap<Key, usize>,
    pub(super) messages: u32,
    pub(super) bytes: usize,
    /// What all open batches agree on.
    pub(super) terms: Terms,
    /// The size of the last batch, as a guess at the next.
    hint: usize,
}

/// A [dispatch key](dispatch_key), with its kind in the first byte.
type Key = SmallVec<[u8; 24]>;

#[derive(Clone, Default)]
pub(super) struct Terms {
    pub(super) envelope: Option<Arc<Envelope>>,
    /// Whether the caller chose the sequence ids.
    pub(super) pinned: bool,
    /// Whether the caller chose the partition.
    pub(super) placed: bool,
    pub(super) deadline: Time,
}

struct Open {
    id: BatchId,
    members: Vec<u8>,
    count: u32,
    first: u64,
    last: u64,
    charge: usize,
}

/// Where a message can go.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Place {
    In(usize),
    /// In a new batch beside any others.
    New,
    /// In a new batch, once the others are sealed.
    AfterSealing,
}

impl Batcher {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    #[inline]
    pub(super) fn place(&mut self, mode: KeyBatching, fields: &Fields<'_>) -> Place {
        if self.open.is_empty() {
            return Place::New;
        }
        match mode {
            KeyBatching::Mixed => Place::In(0),
            KeyBatching::Runs => {
                let (kind, key) = dispatch_key(fields);
                if self.key[0] == kind && (kind == 0 || self.key[1..] == *key) {
                    Place::In(0)
                } else {
                    Place::AfterSealing
                }
            }
            KeyBatching::Grouped => {
                self.remember_key(fields);
                self.by_key.get(&self.key).map_or(Place::New, |&index| Place::In(index))
            }
        }
    }

    /// How much more capacity the batch needs for a member of `len` bytes: the least, and what saves growing again.
    #[inline]
    pub(super) fn growth(&self, place: Place, len: usize, max_bytes: usize) -> (usize, usize) {
        let Place::In(index) = place else {
            return (len, if self.open.is_empty() { self.hint.min(max_bytes).max(len) } else { len });
        };
        let members = &self.open[index].members;
        let least = (members.len() + len).saturating_sub(members.capacity());
        (
            least,
            if least == 0 {
                0
            } else {
                members.capacity().min(max_bytes.saturating_sub(members.capacity())).max(least)
            },
        )
    }

    pub(super) fn start(
        &mut self,
        id: BatchId,
        mode: KeyBatching,
        fields: &Fields<'_>,
        sequence_id: u64,
        members: Vec<u8>,
    ) -> usize {
        self.remember_key(fields);
        if mode == KeyBatching::Grouped {
            self.by_key.insert(Key::from_slice(&self.key), self.open.len());
        }
        self.open.reserve_exact(usize::from(self.open.capacity() == 0));
        self.open.push(Open { id, members, count: 0, first: sequence_id, last: sequence_id, charge: 0 });
        self.open.len() - 1
    }

    pub(super) fn grow(&mut self, index: usize, bytes: usize, charge: usize) {
        let batch = &mut self.open[index];
        batch.members.reserve_exact(batch.members.capacity() - batch.members.len() + bytes);
        batch.charge += charge;
    }

    /// Appends a member, and gives its batch and its index there.
    #[inline(always)]
    pub(super) fn append(
        &mut self,
        index: usize,
        fields: &Fields<'_>,
        sequence_id: u64,
        payload: &[u8],
    ) -> (BatchId, u32) {
        let batch = &mut self.open[index];
        let before = batch.members.len();
        write_member(fields, sequence_id, payload, &mut batch.members);
        self.bytes += batch.members.len() - before;
        self.messages += 1;
        batch.last = sequence_id;
        batch.count += 1;
        (batch.id, batch.count - 1)
    }

    /// Closes every batch, in the order to send them. Each comes with the capacity that it gave back.
    pub(super) fn seal(&mut self, mode: KeyBatching) -> impl Iterator<Item = (Pending, usize)> {
        // Ids interleave across grouped batches, and the broker tests only an entry's first. Labelled with its last
        // and sent in that order, none looks like a repeat.
        self.open.sort_unstable_by_key(|batch| batch.last);
        self.hint = if self.open.len() == 1 && self.messages > 1 { self.bytes + self.bytes / 64 } else { 0 };
        (self.messages, self.bytes) = (0, 0);
        self.by_key.clear();
        let terms = mem::take(&mut self.terms);
        self.open.drain(..).map(move |mut batch| {
            let spare = batch.members.capacity() - batch.members.len();
            let freed = if spare > batch.members.len() / 2 || spare < 64 { spare } else { 0 };
            if freed > 0 {
                batch.members.shrink_to_fit();
            }
            let first = if mode == KeyBatching::Grouped { batch.last } else { batch.first };
            let body = Body::batch(batch.members, batch.count, terms.envelope.clone());
            (Pending::new(batch.id, body, first..=batch.last, &terms, batch.charge - freed), freed)
        })
    }

    fn remember_key(&mut self, fields: &Fields<'_>) {
        let (kind, key) = dispatch_key(fields);
        self.key.clear();
        self.key.push(kind);
        self.key.extend_from_slice(key);
    }
}

/// What the broker dispatches by. An empty key is a key, and a binary key is not the text that it travels as.
#[inline]
fn dispatch_key<'a>(fields: &Fields<'a>) -> (u8, &'a [u8]) {
    match (fields.ordering_key, fields.key) {
        (Some(key), _) => (1, key),
        (None, Some(key)) => (1 + u8::from(fields.key_is_base64), key.as_bytes()),
        (None, None) => (0, &[]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batches(mode: KeyBatching, keys: &[Option<&str>]) -> Vec<(u64, u64, u32)> {
        let (mut batcher, mut sealed) = (Batcher::default(), Vec::new());
        for (id, &key) in (0..).zip(keys) {
            let fields = Fields { key: key.map(Into::into), ..Fields::default() };
            let place = batcher.place(mode, &fields);
            if place == Place::AfterSealing {
                sealed.extend(batcher.seal(mode));
            }
            let index = if let Place::In(index) = place {
                index
            } else {
                batcher.start(BatchId(id), mode, &fields, id, Vec::new())
            };
            batcher.grow(index, 64, 64);
            batcher.append(index, &fields, id, b"x");
        }
        sealed.extend(batcher.seal(mode));
        assert_eq!(sealed.iter().map(|(entry, freed)| entry.charge + freed).sum::<usize>(), 64 * keys.len());
        sealed.iter().map(|(entry, _)| (entry.first, entry.last, entry.body.count)).collect()
    }

    #[test]
    fn a_batch_starts_at_the_size_of_the_last_doubles_up_to_the_limit_and_gives_back_much_spare_room() {
        let (mut batcher, fields, mode) = (Batcher::default(), Fields::default(), KeyBatching::Runs);
        assert_eq!(batcher.growth(Place::New, 10, 5000), (10, 10));
        for (capacity, freed) in [(1280, 0), (1343, 63), (1344, 0), (1920, 0), (1921, 641)] {
            batcher.start(BatchId(0), mode, &fields, 0, Vec::new());
            batcher.grow(0, capacity, capacity);
            (0..10).for_each(|id| _ = batcher.append(0, &fields, id, &[0; 120]));
            let spare = capacity - 1280;
            assert_eq!(batcher.growth(Place::In(0), spare, 5000), (0, 0));
            assert_eq!(batcher.growth(Place::In(0), spare + 1, 5000), (1, capacity));
            assert_eq!(batcher.growth(Place::In(0), spare + 1, capacity + 7), (1, 7));
            assert_eq!((batcher.growth(Place::New, 10, 5000), batcher.messages, batcher.bytes), ((10, 10), 10, 1280));
            assert_eq!(batcher.seal(mode).map(|(_, freed)| freed).collect::<Vec<_>>(), [freed]);
            assert_eq!([5000, 100].map(|limit| batcher.growth(Place::New, 10, limit).1), [1300, 100]);
        }
    }

    #[test]
    fn a_binary_key_is_not_the_text_that_it_travels_as() {
        let text = Fields { key: Some("aa==".into()), ..Fields::default() };
        assert_ne!(dispatch_key(&text), dispatch_key(&Fields { key_is_base64: true, ..text }));
        let empty = Fields { key: Some("".into()), key_is_base64: true, ..text };
        assert_ne!(dispatch_key(&empty), dispatch_key(&Fields::default()));
        assert_eq!(dispatch_key(&text), dispatch_key(&Fields { key: None, ordering_key: Some(b"aa=="), ..text }));
    }

    #[test]
    fn the_three_ways_with_keys() {
        let keys = [Some("a"), Some("b"), Some("b"), Some("a"), None, Some("")];
        assert_eq!(batches(KeyBatching::Mixed, &keys), [(0, 5, 6)]);
        assert_eq!(batches(KeyBatching::Runs, &keys), [(0, 0, 1), (1, 2, 2), (3, 3, 1), (4, 4, 1), (5, 5, 1)]);
        assert_eq!(batches(KeyBatching::Grouped, &keys), [(2, 2, 2), (3, 3, 2), (4, 4, 1), (5, 5, 1)]);
    }
}
