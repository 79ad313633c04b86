//! Which consumer of a Key_Shared subscription owns each hash slot.

use std::collections::BTreeMap;

use geminga_proto::internal::{hash, pb};

use super::connection::Handle;

#[derive(Debug, Default)]
pub(super) struct KeyRing {
    /// Consumers name their ranges, instead of being given points on a ring.
    pub(super) sticky: bool,
    /// A slot may move while its earlier entries are unacknowledged.
    pub(super) out_of_order: bool,
    /// A range's last slot, its first slot and its owner. On the ring a point owns the slots up to it.
    points: BTreeMap<(u16, Handle), u16>,
}

impl KeyRing {
    pub(super) fn new(meta: Option<&pb::KeySharedMeta>) -> Self {
        Self {
            sticky: meta.is_some_and(|meta| meta.key_shared_mode == pb::KeySharedMode::Sticky as i32),
            out_of_order: meta.is_some_and(|meta| meta.allow_out_of_order_delivery()),
            points: BTreeMap::new(),
        }
    }

    /// Adds a consumer. `twin` counts those already there with the same name.
    pub(super) fn add(
        &mut self,
        owner: Handle,
        name: &str,
        twin: usize,
        ranges: &[pb::IntRange],
    ) -> Result<(), String> {
        if !self.sticky {
            for point in 0..POINTS {
                self.points.insert((self.slot(format!("{name}\0{twin}\0{point}").as_bytes()), owner), 0);
            }
            return Ok(());
        }
        if ranges.is_empty() {
            return Err("Ranges for KeyShared policy must not be empty".into());
        }
        let added = ranges.iter().try_for_each(|range| self.claim(owner, range));
        if added.is_err() {
            self.remove(owner);
        }
        added
    }

    fn claim(&mut self, owner: Handle, range: &pb::IntRange) -> Result<(), String> {
        if range.start > range.end {
            return Err(format!("Range [{}, {}] starts after it ends", range.start, range.end));
        }
        let Some((start, end)) = slots_of(range) else { return Ok(()) };
        if self.holder_in(range).is_some() {
            return Err(format!("Range [{}, {}] overlaps a range that is taken", range.start, range.end));
        }
        self.points.insert((end, owner), start);
        Ok(())
    }

    /// A consumer that has claimed some of a sticky range.
    pub(super) fn holder_in(&self, range: &pb::IntRange) -> Option<Handle> {
        let (start, end) = slots_of(range).filter(|(start, end)| start <= end)?;
        self.points
            .range((start, Handle::MIN)..)
            .next()
            .filter(|(_, first)| **first <= end)
            .map(|((_, holder), _)| *holder)
    }

    /// Apache Pulsar's ring has one slot fewer than its sticky ranges, and in both it moves slot 0 to 1.
    pub(super) fn slot(&self, key: &[u8]) -> u16 {
        if self.sticky { hash::sticky_slot(key) } else { (((hash::murmur3(key) & 0x7fff_ffff) % 65_535) as u16).max(1) }
    }

    pub(super) fn remove(&mut self, owner: Handle) {
        self.points.retain(|&(_, holder), _| holder != owner);
    }

    pub(super) fn owner(&self, slot: u16) -> Option<Handle> {
        match self.points.range((slot, Handle::MIN)..).next() {
            Some((&(_, owner), &first)) => (first <= slot).then_some(owner),
            None if self.sticky => None,
            None => self.points.keys().next().map(|&(_, owner)| owner),
        }
    }
}

/// The part of a range that has slots.
fn slots_of(range: &pb::IntRange) -> Option<(u16, u16)> {
    Some((u16::try_from(range.start.max(0)).ok()?, u16::try_from(range.end.max(0)).unwrap_or(u16::MAX)))
}

const POINTS: usize = 100;
