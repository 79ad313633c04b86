//! Decides which consumer gets which entry, and writes the MESSAGE frames.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use geminga_proto::internal::direct::{MessageHead, Position};
use geminga_proto::internal::{entry, pb};

use super::ack_set::AckSet;
use super::connection::{Connections, Handle};
use super::log::Log;
use super::subscription::{Held, Subscription};
use super::timers::{Alarm, Tick};
use super::{Engine, Entry, functions, topic};
use crate::settings::Settings;
use crate::stats::{SubscriptionType, Totals};
use crate::store::{LogId, Store, StoreError, TxnId};

impl Engine {
    pub(super) fn wake_topic(&mut self, id: LogId) {
        let Some(topic) = self.topics.get(&id) else { return };
        let served = topic
            .subscriptions
            .iter()
            .filter(|(name, sub)| !sub.consumers.is_empty() || name.starts_with(functions::PREFIX));
        self.runnable.extend(served.map(|(name, _)| (id, name.clone())));
    }

    pub(crate) fn dispatch(&mut self) {
        self.update_watchers();
        for (id, name) in std::mem::take(&mut self.runnable) {
            let outcome =
                if name.starts_with(functions::PREFIX) { self.feed_function(id, &name) } else { self.serve(id, &name) };
            if let Err(error) = outcome {
                tracing::error!(%error, subscription = &*name, "cannot read the backlog");
                self.timers.set_tick(self.now.steady + 1000, Tick::Dispatch(id, name));
            }
        }
        self.schedule_lazy_commit();
    }

    fn serve(&mut self, id: LogId, name: &Arc<str>) -> Result<(), StoreError> {
        let terminated = self.topics.get(&id).is_some_and(|topic| topic.terminated);
        let Some(mut round) = self.round(id, name) else { return Ok(()) };
        let first_delayed = round.sub.shared.delayed.first().map(|&(at, ..)| at);
        let outcome = if round.sub.kind.is_shared() { round.serve_shared() } else { round.serve_active() };
        if terminated && round.sub.cursor.backlog(round.log.end) == 0 {
            round.announce_end();
        }
        let (unfinished, acked) = (round.steps == 0, round.acked);
        let next_delayed = round.sub.shared.delayed.first().map(|&(at, ..)| at);
        if next_delayed != first_delayed {
            if let Some(at) = first_delayed {
                self.timers.cancel_alarm(at, Alarm::Delayed(id, name.clone()));
            }
            if let Some(at) = next_delayed {
                self.timers.set_alarm(at, Alarm::Delayed(id, name.clone()));
            }
        }
        if acked {
            self.cursor_moved(id, name);
        } else if unfinished {
            self.runnable.insert((id, name.clone()));
        }
        outcome
    }

    /// Hands an entry of a non-persistent topic to each subscription that can take it now.
    pub(super) fn broadcast(&mut self, id: LogId, mut entry: Entry) {
        let now = self.now.calendar;
        let topic = self.topic_mut(id);
        (entry.stored_at, entry.messages_before) = (now, topic.log.messages);
        topic.log.messages += u64::from(entry.facts.members);
        topic.log.bytes += entry.data.len() as u64;
        for name in topic.subscriptions.keys().cloned().collect::<Vec<_>>() {
            let Some(mut round) = self.round(id, &name) else { continue };
            let chosen = match round.sub.kind {
                SubscriptionType::Shared => round.next_in_turn(),
                SubscriptionType::KeyShared => {
                    round.sub.shared.ring.owner(entry.slot(&round.sub.shared.ring)).and_then(|it| round.available(it))
                }
                _ => round.sub.active.and_then(|active| round.available(active)),
            };
            if let Some(index) = chosen {
                round.deliver(index, &entry, Position::default(), None);
            }
        }
        self.offer_to_functions(id, entry);
    }

    fn round(&mut self, id: LogId, name: &str) -> Option<Round<'_>> {
        let topic = self.topics.get_mut(&id)?;
        let sub = topic.subscriptions.get_mut(name).filter(|sub| !sub.consumers.is_empty())?;
        Some(Round {
            id,
            log: &topic.log,
            end: topic.log.visible_end(),
            aborted: &topic.aborted,
            partition: topic.partition,
            sub,
            store: &mut *self.store,
            conns: &mut self.conns,
            settings: &self.settings,
            totals: &mut self.totals,
            now: self.now.calendar,
            steps: STEPS,
            acked: false,
            allowances: BTreeMap::new(),
            blocked_slots: BTreeSet::new(),
        })
    }
}

/// One subscription's turn to deliver.
struct Round<'a> {
    id: LogId,
    log: &'a Log,
    /// Where what consumers may see ends.
    end: u64,
    aborted: &'a BTreeMap<TxnId, (u64, u64)>,
    partition: i32,
    sub: &'a mut Subscription,
    store: &'a mut dyn Store,
    conns: &'a mut Connections,
    settings: &'a Settings,
    totals: &'a mut Totals,
    now: u64,
    /// How many more entries it may read before other work gets a turn.
    steps: u32,
    /// Whether it has acknowledged entries that no consumer may see.
    acked: bool,
    /// On Key_Shared, how many more entries each consumer takes before its permits are looked at again.
    allowances: BTreeMap<usize, u32>,
    /// Slots with an earlier entry that could not be delivered.
    blocked_slots: BTreeSet<u16>,
}

impl Round<'_> {
    /// Like Apache Pulsar, it reads as many entries as there are permits, though permits count messages.
    fn serve_active(&mut self) -> Result<(), StoreError> {
        while let Some(index) = self.sub.active.and_then(|active| self.available(active)) {
            let consumer = &self.sub.consumers[index];
            let (handle, compacted) = (consumer.handle, consumer.read_compacted);
            let mut bytes = 0;
            for _ in 0..consumer.permits.min(READ_ENTRIES as i32) {
                let Some((entry, set)) = self.next_entry(compacted)? else { return Ok(()) };
                self.sub.waiting_since.get_or_insert((entry.offset, self.now));
                self.deliver(index, &entry, self.log.position(entry.offset), set);
                bytes += entry.data.len();
                if bytes >= READ_BYTES && !self.conns.has_room(handle.conn) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn serve_shared(&mut self) -> Result<(), StoreError> {
        while let Some(&(_, offset, slot)) = self.sub.shared.delayed.first().filter(|(at, ..)| *at <= self.now) {
            self.sub.shared.delayed.pop_first();
            if !self.sub.cursor.contains(offset) {
                self.sub.shared.replay.insert(offset, slot);
            }
        }
        let keyed = self.sub.kind == SubscriptionType::KeyShared;
        let mut from = 0;
        while let Some((&offset, &slot)) = self.sub.shared.replay.range(from..).next() {
            from = offset + 1;
            // Slot 0 is no key's: it marks an entry whose slot is not known.
            if keyed && slot != 0 && self.owner_of(slot).is_none() {
                self.blocked_slots.insert(slot);
                continue;
            }
            if self.steps == 0 || !self.anyone_available() {
                return Ok(());
            }
            let entry =
                topic::read(self.id, self.log, self.store, offset, false)?.filter(|entry| entry.offset == offset);
            self.sub.shared.replay.remove(&offset);
            let set = self.sub.deliverable(offset);
            if let Some(entry) = entry.filter(|_| !set.as_ref().is_some_and(AckSet::is_empty)) {
                self.steps -= u32::from(self.offer(&entry, set));
            }
        }
        let look_ahead = LOOK_AHEAD_MOST.min(LOOK_AHEAD_EACH * self.sub.consumers.len());
        while self.sub.shared.replay.len() < look_ahead && self.anyone_available() {
            let Some((entry, set)) = self.next_entry(false)? else { break };
            // Apache Pulsar's delay tracker ticks once a second, and does not hold what is due within a tick.
            if entry.facts.deliver_at > self.now.saturating_add(1000) {
                self.sub.shared.delayed.insert((
                    entry.facts.deliver_at,
                    entry.offset,
                    if keyed { entry.slot(&self.sub.shared.ring) } else { 0 },
                ));
            } else {
                self.offer(&entry, set);
            }
        }
        Ok(())
    }

    /// The next entry that a consumer may see, with the members of it that are left.
    fn next_entry(&mut self, compacted: bool) -> Result<Option<(Entry, Option<AckSet>)>, StoreError> {
        while self.steps > 0 {
            let from = self.sub.cursor.next_unacked(self.sub.read);
            if from >= self.end {
                break;
            }
            self.steps -= 1;
            let entry =
                topic::read(self.id, self.log, self.store, from, compacted)?.filter(|entry| entry.offset < self.end);
            let found = entry.as_ref().map_or(self.end, |entry| entry.offset);
            if found > from {
                // Retention or compaction has removed what lay between, so nobody can acknowledge it.
                if from == self.sub.cursor.floor() {
                    self.sub.ack_below(found);
                } else {
                    (from..found).for_each(|offset| self.sub.cursor.ack(offset));
                }
                self.acked = true;
            }
            let Some(entry) = entry else { break };
            self.sub.read = found + 1;
            if topic::is_hidden(self.aborted, &entry) {
                self.sub.ack(found);
                self.acked = true;
                continue;
            }
            let set = self.sub.deliverable(found);
            if !self.sub.cursor.contains(found) && !set.as_ref().is_some_and(AckSet::is_empty) {
                return Ok(Some((entry, set)));
            }
        }
        Ok(None)
    }

    /// Gives an entry of a shared subscription to its consumer and returns true, or queues it.
    fn offer(&mut self, entry: &Entry, set: Option<AckSet>) -> bool {
        let keyed = self.sub.kind == SubscriptionType::KeyShared;
        let slot = if keyed { entry.slot(&self.sub.shared.ring) } else { 0 };
        let chunk = entry.facts.chunk.filter(|_| !keyed);
        let chosen = match chunk.and_then(|chunk| self.sub.shared.chunk_owners.get(&chunk.message)) {
            Some(&owner) => self.available(owner),
            None if keyed => self.owner_of(slot),
            None => self.next_in_turn(),
        };
        let Some(index) = chosen else {
            self.blocked_slots.insert(slot);
            self.sub.shared.replay.insert(entry.offset, slot);
            return false;
        };
        let by = self.sub.consumers[index].handle;
        match chunk {
            Some(chunk) if chunk.last => _ = self.sub.shared.chunk_owners.remove(&chunk.message),
            Some(chunk) => _ = self.sub.shared.chunk_owners.insert(chunk.message, by),
            None => {}
        }
        if keyed {
            let allowance = self.allowance(index);
            self.allowances.insert(index, allowance.saturating_sub(1));
        }
        let members = self.deliver(index, entry, self.log.position(entry.offset), set);
        self.sub.hold(entry.offset, index, Held { by, members, slot, since: self.now });
        true
    }

    /// The Key_Shared consumer that may have an entry of this slot now.
    fn owner_of(&mut self, slot: u16) -> Option<usize> {
        let shared = &self.sub.shared;
        let owner = shared.ring.owner(slot)?;
        let mut holders = shared.slot_holders.range((slot, Handle::MIN)..).take_while(|((held, _), _)| *held == slot);
        let draining = holders.any(|((_, holder), _)| *holder != owner);
        if !shared.ring.out_of_order && (draining || self.blocked_slots.contains(&slot)) {
            return None;
        }
        self.available(owner)
    }

    /// Like Apache Pulsar, it turns permits into entries by the batch size seen so far, which starts at 1.
    fn allowance(&self, index: usize) -> u32 {
        self.allowances.get(&index).copied().filter(|&left| left > 0).unwrap_or_else(|| {
            let consumer = &self.sub.consumers[index];
            let average = (consumer.messages_out / consumer.entries_out.max(1)).max(1);
            (consumer.permits.max(0) as u64).div_ceil(average).min(READ_ENTRIES.into()) as u32
        })
    }

    /// Round robin among the available consumers of the highest priority, a short run of entries each.
    fn next_in_turn(&mut self) -> Option<usize> {
        let count = self.sub.consumers.len();
        let (last, run) = self.sub.shared.turn;
        let first = if run < RUN_LENGTH && self.allowances.contains_key(&last) { last } else { last + 1 };
        let mut best: Option<usize> = None;
        for index in (first..first + count).map(|index| index % count) {
            let outranks =
                best.is_none_or(|best| self.sub.consumers[index].priority < self.sub.consumers[best].priority);
            if outranks && self.is_available(index) {
                best = Some(index);
            }
        }
        let index = best?;
        self.sub.shared.turn = (index, if index == last && first == last { run + 1 } else { 1 });
        // A run ends with its round, so that messages which come one by one take turns.
        self.allowances.insert(index, 0);
        best
    }

    fn available(&mut self, handle: Handle) -> Option<usize> {
        self.sub.index_of(handle).filter(|&index| self.is_available(index))
    }

    fn anyone_available(&mut self) -> bool {
        (0..self.sub.consumers.len()).any(|index| self.is_available(index))
    }

    fn is_available(&mut self, index: usize) -> bool {
        let consumer = &self.sub.consumers[index];
        (consumer.permits > 0 || self.allowances.get(&index).is_some_and(|&left| left > 0))
            && consumer.unacked < self.settings.max_unacked
            && self.conns.has_room(consumer.handle.conn)
    }

    /// Writes one MESSAGE, and returns how many permits it cost.
    fn deliver(&mut self, index: usize, entry: &Entry, position: Position, set: Option<AckSet>) -> u32 {
        let members = set.as_ref().map_or(entry.facts.members, AckSet::count);
        let bytes = entry.data.len() as u64;
        let consumer = &mut self.sub.consumers[index];
        consumer.permits = consumer.permits.saturating_sub_unsigned(members);
        consumer.entries_out += 1;
        for (messages_out, bytes_out) in [
            (&mut consumer.messages_out, &mut consumer.bytes_out),
            (&mut self.sub.messages_out, &mut self.sub.bytes_out),
            (&mut self.totals.messages_out, &mut self.totals.bytes_out),
        ] {
            *messages_out += u64::from(members);
            *bytes_out += bytes;
        }
        let head = MessageHead {
            consumer_id: consumer.handle.id,
            position,
            partition: Some(self.partition),
            redelivery_count: self.sub.shared.redeliveries.get(&entry.offset).copied().unwrap_or(0),
            ack_set: set.iter().flat_map(AckSet::words).map(|&word| word as u64).collect(),
            consumer_epoch: consumer.epoch.filter(|_| !self.sub.kind.is_shared()),
        };
        let conn = consumer.handle.conn;
        let mut section = Vec::new();
        if self.settings.entry_metadata
            && self
                .conns
                .get(conn)
                .is_some_and(|it| it.protocol_version >= 18 && it.flags.supports_broker_entry_metadata())
        {
            let last_index = entry.messages_before + u64::from(entry.facts.members) - 1;
            entry::write_broker_metadata(Some(entry.stored_at), Some(last_index), &mut section);
        }
        if let Some(outbox) = self.conns.outbox(conn) {
            let tail = outbox.tail();
            head.write_head(section.len() + entry.data.len(), tail);
            tail.extend_from_slice(&section);
            outbox.push(&entry.data);
        }
        members
    }

    fn announce_end(&mut self) {
        for consumer in self.sub.consumers.iter_mut().filter(|consumer| consumer.ready && !consumer.told_end) {
            consumer.told_end = true;
            self.conns.send(consumer.handle.conn, pb::CommandReachedEndOfTopic { consumer_id: consumer.handle.id });
        }
    }
}

const STEPS: u32 = 4096;
/// One read's limits. The first is Apache Pulsar's.
const READ_ENTRIES: u32 = 100;
const READ_BYTES: usize = 256 * 1024;
/// How many entries in a row one consumer of a Shared subscription gets, as on Apache Pulsar.
const RUN_LENGTH: u32 = 20;
/// How many undeliverable entries are passed over in search of one that can go, as on Apache Pulsar.
const LOOK_AHEAD_EACH: usize = 2000;
const LOOK_AHEAD_MOST: usize = 20_000;
