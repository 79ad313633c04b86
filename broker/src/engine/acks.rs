//! Acknowledgements, inside transactions and outside, and redelivery.

use std::collections::BTreeSet;
use std::sync::Arc;

use geminga_proto::ErrorCode;
use geminga_proto::internal::pb;
use geminga_proto::internal::pb::command_ack::AckType;

use super::ack_set::AckSet;
use super::commands::{CommandKind, Request};
use super::connection::Handle;
use super::log::position_of;
use super::subscription::Subscription;
use super::{Engine, Refusal, millis, refuse};
use crate::store::{Key, LogId, TxnId};

/// One acknowledged entry, or some members of it.
struct Target {
    offset: u64,
    /// The members that it leaves unacknowledged.
    set: Option<AckSet>,
    /// The batch's size, if the client named it.
    size: Option<u32>,
}

impl Engine {
    pub(super) fn ack(&mut self, request: Request, ack: &pb::CommandAck) -> Result<(), Refusal> {
        let Some((id, name)) = self.locate(request.handle(ack.consumer_id)) else { return Ok(()) };
        if ack.properties.iter().map(|pair| &pair.key).collect::<BTreeSet<_>>().len() < ack.properties.len() {
            self.close_for_fault(request.conn, "ACK repeats a property");
            return Ok(());
        }
        self.injected_failure(CommandKind::Ack)?;
        self.totals.acks += ack.message_id.len() as u64;
        let cumulative = ack.ack_type() == AckType::Cumulative;
        let shared = self.subscription_mut(id, &name).kind.is_shared();
        // Apache Pulsar ignores these, and confirms them all the same.
        let ignored = cumulative && (shared || ack.message_id.len() != 1);
        let mut targets = Vec::with_capacity(ack.message_id.len());
        // It also gives up at the first id that lies beyond the end.
        let last = self.topics[&id].log.position_before(self.topics[&id].log.end);
        for message in ack.message_id.iter().take_while(|message| !ignored && position_of(message) <= last) {
            targets.extend(self.target(id, message, cumulative)?);
        }

        let (by_member, hides) = (self.settings.batch_index_acks, shared && self.settings.coordinators > 0);
        if let Some(txn) = request.txn {
            self.join_transaction(txn, id, &name)?;
            hold_for_transaction(self.subscription_mut(id, &name), txn, targets, cumulative)?;
        } else {
            let sub = self.subscription_mut(id, &name);
            for Target { offset, set, .. } in targets {
                if cumulative {
                    sub.ack_below(offset);
                }
                match set {
                    None => sub.ack(offset),
                    Some(set) if by_member || hides => sub.ack_members(offset, &set, by_member),
                    Some(_) => {}
                }
            }
        }
        let durable = self.cursor_moved(id, &name);
        self.answer_in_turn(request, durable);
        Ok(())
    }

    /// What an id in an ACK stands for, if anything.
    fn target(&mut self, id: LogId, message: &pb::MessageIdData, cumulative: bool) -> Result<Option<Target>, Refusal> {
        let (topic, position) = (&self.topics[&id], position_of(message));
        let Some(offset) = topic.log.offset(position) else {
            // A cumulative ack may name the gap before a ledger's first entry.
            let offset = topic.log.ceiling(position).checked_sub(1).filter(|_| cumulative);
            return Ok(offset.map(|offset| Target { offset, set: None, size: None }));
        };
        let mut set = None;
        if !message.ack_set.is_empty() {
            let entry = topic.read(&mut *self.store, offset, offset < topic.log.start)?;
            let members = entry.map_or(1, |entry| entry.facts.members);
            set = Some(AckSet::from_words(&message.ack_set).and(&AckSet::full(members)));
        }
        let size = message.batch_size.and_then(|size| size.try_into().ok());
        Ok(Some(Target { offset, set, size }))
    }

    /// Notes that a cursor has changed, and says whether it is one that is stored.
    pub(super) fn cursor_moved(&mut self, id: LogId, name: &Arc<str>) -> bool {
        let durable = self.subscription_mut(id, name).durable;
        if durable {
            self.journal.touch(Key::Cursor(id, name.clone()));
        }
        self.runnable.insert((id, name.clone()));
        durable
    }

    /// Applies a transaction's acks on one subscription, or gives them up.
    pub(super) fn settle_acks(&mut self, txn: TxnId, id: LogId, name: &Arc<str>, commit: bool) {
        let by_member = self.settings.batch_index_acks;
        let Some(sub) = self.topics.get_mut(&id).and_then(|topic| topic.subscriptions.get_mut(name)) else { return };
        let mut acks = Vec::new();
        sub.txn_acks.retain(|&offset, held| {
            acks.extend(held.extract_if(.., |(holder, _)| *holder == txn).map(|(_, set)| (offset, set)));
            !held.is_empty()
        });
        let cumulative = sub.txn_cumulative.take_if(|(holder, ..)| *holder == txn);
        if commit {
            if let Some((_, offset, set)) = cumulative {
                sub.ack_below(offset);
                acks.push((offset, set));
            }
            for (offset, set) in acks {
                match set {
                    None => sub.ack(offset),
                    Some(set) => sub.commit_members(offset, &set, by_member),
                }
            }
        } else if sub.kind.is_shared() {
            for offset in acks.iter().map(|(offset, _)| *offset).collect::<BTreeSet<_>>() {
                if offset < sub.read && !sub.cursor.contains(offset) {
                    sub.redeliver(offset);
                    // An entry that was skipped while the transaction held it has no slot on record.
                    sub.shared.replay.entry(offset).or_insert(0);
                }
            }
        } else if !acks.is_empty() {
            sub.rewind();
        }
        self.cursor_moved(id, name);
    }

    pub(super) fn redeliver(&mut self, handle: Handle, command: &pb::CommandRedeliverUnacknowledgedMessages) {
        let Some((id, name)) = self.locate(handle) else { return };
        let topic = self.topics.get_mut(&id).expect("a consumer's topic exists");
        let sub = topic.subscriptions.get_mut(&name).expect("a consumer's subscription exists");
        if !sub.kind.is_shared() {
            if let Some(consumer) = sub.consumer(handle) {
                consumer.epoch = consumer.epoch.max(command.consumer_epoch.filter(|&epoch| epoch as i64 >= 0));
            }
            if sub.active == Some(handle) {
                sub.rewind();
            }
        } else if command.message_ids.is_empty() {
            sub.held_by(handle).into_iter().for_each(|offset| sub.redeliver(offset));
        } else {
            for offset in command.message_ids.iter().filter_map(|message| topic.log.offset(position_of(message))) {
                if sub.shared.held.get(&offset).is_some_and(|held| held.by == handle) {
                    sub.redeliver(offset);
                }
            }
        }
        self.runnable.insert((id, name));
    }

    /// Takes back what consumers have held for longer than the broker's own ack timeout.
    pub(crate) fn redeliver_overdue(&mut self) {
        let Some(timeout) = self.settings.ack_timeout else { return };
        let now = self.now.calendar;
        let is_overdue = |since: u64| now.saturating_sub(since) >= millis(timeout);
        for (&id, topic) in &mut self.topics {
            for (name, sub) in
                topic.subscriptions.iter_mut().filter(|(_, sub)| sub.durable && !sub.consumers.is_empty())
            {
                let overdue = sub.shared.held.iter().filter(|(_, held)| is_overdue(held.since));
                for offset in overdue.map(|(&offset, _)| offset).collect::<Vec<_>>() {
                    sub.redeliver(offset);
                }
                let floor = sub.cursor.floor();
                match sub.waiting_since {
                    _ if sub.kind.is_shared() || floor >= sub.read => sub.waiting_since = None,
                    Some((offset, since)) if offset == floor && is_overdue(since) => sub.rewind(),
                    Some((offset, _)) if offset == floor => {}
                    _ => sub.waiting_since = Some((floor, now)),
                }
                self.runnable.insert((id, name.clone()));
            }
        }
    }
}

/// Records acks that take effect when `txn` commits. All are checked before any is recorded.
fn hold_for_transaction(
    sub: &mut Subscription,
    txn: TxnId,
    targets: Vec<Target>,
    cumulative: bool,
) -> Result<(), Refusal> {
    for Target { offset, set, size } in &targets {
        let clashes = |other: Option<&AckSet>| match (set, other) {
            (Some(set), Some(other)) => size.is_some_and(|size| set.overlaps(other, size)),
            _ => true,
        };
        let acked = sub.cursor.contains(*offset)
            || (!cumulative && set.is_some() && sub.partial.get(offset).is_some_and(|partial| clashes(Some(partial))));
        let held = match &sub.txn_cumulative {
            Some((holder, until, _)) if cumulative => *holder != txn || offset < until,
            _ if cumulative => false,
            _ => sub.txn_acks.get(offset).into_iter().flatten().any(|(_, other)| clashes(other.as_ref())),
        };
        if acked || held {
            let state = if acked { "acknowledged already" } else { "held by a transaction" };
            return refuse(ErrorCode::TransactionConflict, format!("Transaction {txn} acks a message that is {state}"));
        }
    }
    for Target { offset, set, .. } in targets {
        if cumulative {
            sub.txn_cumulative = Some((txn, offset, set));
        } else {
            sub.txn_acks.entry(offset).or_default().push((txn, set));
        }
    }
    Ok(())
}
