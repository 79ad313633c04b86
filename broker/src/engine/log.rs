//! The shape of a topic's log: which offsets exist, and the message ids they have on the wire.
//!
//! Inside the engine an entry is a dense offset. Clients see a ledger and an entry in it, and a new ledger starts
//! whenever the topic is loaded again, so they meet the same gaps in ids as on Apache Pulsar.

use std::collections::BTreeMap;

use geminga_proto::internal::direct::Position;
use geminga_proto::internal::pb;

use crate::store::{LogId, TxnId};

#[derive(Clone, Debug, Default)]
pub(super) struct Log {
    /// The first retained offset.
    pub(super) start: u64,
    /// The offset that the next entry gets.
    pub(super) end: u64,
    /// Messages ever appended, counting each member of a batch.
    pub(super) messages: u64,
    /// Bytes ever appended.
    pub(super) bytes: u64,
    /// Each ledger's id and first offset, both rising.
    pub(super) ledgers: Vec<(u64, u64)>,
    /// Whether the last ledger takes more entries.
    pub(super) ledger_open: bool,
    /// The first offset of each transaction that has not ended.
    pub(super) open_txns: BTreeMap<TxnId, u64>,
    pub(super) compacted: Option<Compacted>,
}

/// What compaction left: a second log, whose entries keep the offsets they had.
#[derive(Clone, Copy, Debug)]
pub(super) struct Compacted {
    pub(super) log: LogId,
    /// The offset below which it stands in for the topic's own log.
    pub(super) horizon: u64,
    pub(super) last: Option<u64>,
}

impl Log {
    /// Consumers see nothing from the first entry of an open transaction on.
    pub(super) fn visible_end(&self) -> u64 {
        self.open_txns.values().copied().min().unwrap_or(self.end)
    }

    pub(super) fn position(&self, offset: u64) -> Position {
        let after = self.ledgers.partition_point(|&(_, first)| first <= offset);
        match after.checked_sub(1).map(|index| self.ledgers[index]) {
            Some((ledger, first)) => Position { ledger: ledger as i64, entry: (offset - first) as i64 },
            None => NOWHERE,
        }
    }

    /// The position just before `offset`; its entry is -1 if no retained ledger has one.
    pub(super) fn position_before(&self, offset: u64) -> Position {
        match self.ledgers.first() {
            Some(&(_, first)) if offset > first => self.position(offset - 1),
            Some(&(ledger, _)) => Position { ledger: ledger as i64, entry: -1 },
            None => NOWHERE,
        }
    }

    /// The offset of the entry at exactly `position`.
    pub(super) fn offset(&self, position: Position) -> Option<u64> {
        let offset = self.ceiling(position);
        (offset < self.end && self.position(offset) == position).then_some(offset)
    }

    /// The offset of the first entry at or after `position`, or the end.
    pub(super) fn ceiling(&self, position: Position) -> u64 {
        let index = self.ledgers.partition_point(|&(ledger, _)| (ledger as i64) < position.ledger);
        let Some(&(ledger, first)) = self.ledgers.get(index) else { return self.end };
        if ledger as i64 > position.ledger {
            return first;
        }
        let limit = self.ledgers.get(index + 1).map_or(self.end, |&(_, next)| next);
        first.saturating_add(position.entry.max(0) as u64).min(limit)
    }

    /// Forgets the entries below `start`, and the ledgers that nothing refers to any more.
    pub(super) fn trim(&mut self, start: u64) {
        self.start = self.start.max(start);
        if self.compacted.is_none() {
            let current = self.ledgers.partition_point(|&(_, first)| first <= self.start).saturating_sub(1);
            self.ledgers.drain(..current);
        }
    }
}

pub(super) const NOWHERE: Position = Position { ledger: -1, entry: -1 };

pub(super) fn position_of(id: &pb::MessageIdData) -> Position {
    Position { ledger: id.ledger_id as i64, entry: id.entry_id as i64 }
}

pub(super) fn id_of(position: Position, partition: i32) -> pb::MessageIdData {
    pb::MessageIdData {
        ledger_id: position.ledger as u64,
        entry_id: position.entry as u64,
        partition: Some(partition),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_and_offsets_map_across_ledgers() {
        let log = Log { end: 5, ledgers: vec![(3, 0), (8, 2)], ..Log::default() };
        let position = |ledger, entry| Position { ledger, entry };
        assert_eq!(log.position(2), position(8, 0));
        assert_eq!(log.position_before(0), position(3, -1));
        assert_eq!(log.offset(position(8, 2)), Some(4));
        for missing in [position(3, 2), position(8, 3), position(8, -1), position(5, 0), NOWHERE] {
            assert_eq!(log.offset(missing), None);
        }
        assert_eq!(log.ceiling(NOWHERE), 0);
        assert_eq!(log.ceiling(position(3, 9)), 2);
        assert_eq!(log.ceiling(position(i64::MAX, i64::MAX)), 5);
    }
}
