//! A run of one log's entries as a single blob, so that a commit costs a few rows and not one for each message.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Buf, Bytes};
use prost::encoding::{decode_varint, encode_varint};

use super::LogId;
use crate::engine::Entry;

pub(super) struct Segment {
    pub(super) blob: Bytes,
    /// Never empty. Their data points into the blob.
    pub(super) entries: Vec<Entry>,
}

impl Segment {
    /// Each entry is five varints and its bytes. The first four count from the entry before.
    pub(super) fn encode(entries: &[&Entry]) -> Self {
        let mut blob = Vec::with_capacity(entries.iter().map(|entry| entry.data.len() + 16).sum::<usize>() + 32);
        let mut starts = Vec::with_capacity(entries.len());
        let mut before = [0; 4];
        for entry in entries {
            let numbers = [entry.offset, entry.stored_at, entry.messages_before, entry.bytes_before];
            for (number, before) in numbers.iter().zip(before) {
                encode_varint(number.wrapping_sub(before), &mut blob);
            }
            before = numbers;
            encode_varint(entry.data.len() as u64, &mut blob);
            starts.push(blob.len());
            blob.extend_from_slice(&entry.data);
        }
        let blob = Bytes::from(blob);
        let entries = entries.iter().zip(starts);
        let entries =
            entries.map(|(&entry, start)| Entry { data: blob.slice(start..start + entry.data.len()), ..*entry });
        Self { entries: entries.collect(), blob }
    }

    pub(super) fn decode(blob: Bytes) -> Option<Self> {
        let (mut rest, mut entries, mut numbers) = (blob.clone(), Vec::new(), [0_u64; 4]);
        while rest.has_remaining() {
            for number in &mut numbers {
                *number = number.wrapping_add(decode_varint(&mut rest).ok()?);
            }
            let length = usize::try_from(decode_varint(&mut rest).ok()?).ok().filter(|length| *length <= rest.len())?;
            let [offset, stored_at, messages_before, bytes_before] = numbers;
            entries.push(Entry {
                offset,
                stored_at,
                messages_before,
                bytes_before,
                ..Entry::new(rest.split_to(length)).ok()?
            });
        }
        (!entries.is_empty()).then_some(Self { blob, entries })
    }

    pub(super) fn last(&self) -> u64 {
        self.entries[self.entries.len() - 1].offset
    }

    pub(super) fn find(&self, offset: u64) -> Option<&Entry> {
        self.entries.get(self.entries.partition_point(|entry| entry.offset < offset))
    }

    fn weight(&self) -> usize {
        self.blob.len() + self.entries.len() * size_of::<Entry>() + 256
    }
}

/// The segments most recently written or read, so that consumers which keep up never wait for the disk.
#[derive(Default)]
pub(super) struct Cache {
    /// By log and last offset, with the lowest offset that each is known to answer for.
    segments: BTreeMap<(LogId, u64), (u64, Segment)>,
    order: VecDeque<(LogId, u64)>,
    weight: usize,
}

impl Cache {
    pub(super) fn get(&self, log: LogId, offset: u64) -> Option<&Entry> {
        let (&(found, _), (from, segment)) = self.segments.range((log, offset)..).next()?;
        (found == log && *from <= offset).then(|| segment.find(offset))?
    }

    pub(super) fn insert(&mut self, log: LogId, from: u64, segment: Segment) {
        while self.weight + segment.weight() > CACHE_BYTES {
            let Some(oldest) = self.order.pop_front() else { break };
            self.weight -= self.segments.remove(&oldest).map_or(0, |(_, segment)| segment.weight());
        }
        let key = (log, segment.last());
        self.weight += segment.weight();
        match self.segments.insert(key, (from.min(segment.entries[0].offset), segment)) {
            Some((_, replaced)) => self.weight -= replaced.weight(),
            None => self.order.push_back(key),
        }
    }
}

const CACHE_BYTES: usize = 8 * 1024 * 1024;
