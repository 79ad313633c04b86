//! Opening and closing producers, their access modes, and what happens to a SEND.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_proto::internal::direct::{Position, ReceiptHead};
use geminga_proto::internal::{entry, pb};
use geminga_proto::{ErrorCode, Frame};

use super::commands::{CommandKind, NO_REQUEST, Request};
use super::commit::{Append, Origin, Reply};
use super::connection::{Handle, ProducerSlot};
use super::log::NOWHERE;
use super::topic::{Producer, Sequence, Topic};
use super::{Engine, Entry, Refusal, refuse};
use crate::policy::Action;
use crate::stats::AccessMode;
use crate::store::{Key, LogId, TxnId};

impl Engine {
    pub(super) fn open_producer(&mut self, request: Request, open: pb::CommandProducer) -> Result<(), Refusal> {
        let handle = request.handle(open.producer_id);
        let name = self.admit(request.conn, &open.topic, Action::Produce)?;
        let Some(metadata) = unique_keys(&open.metadata).filter(|_| super::schemas::is_well_formed(&open.schema))
        else {
            self.close_for_fault(request.conn, "PRODUCER repeats a key");
            return Ok(());
        };
        if let Some(slot) = self.conns.get(request.conn).and_then(|conn| conn.producers.get(&handle.id)) {
            if !slot.ready {
                return refuse(ErrorCode::ServiceNotReady, "Producer is already present on the connection");
            }
            let topic = &self.topics[&slot.topic];
            let producer = topic.producers.iter().find(|producer| producer.handle == handle).expect("it is ready");
            self.conns.send(request.conn, success(topic, producer, open.request_id, true));
            return Ok(());
        }
        self.check_owner(request.conn, name.as_str())?;
        if let Some(limit) = self.settings.max_producers.filter(|&limit| self.conns.producer_count >= limit) {
            return refuse(ErrorCode::ProducerBusy, format!("The broker has reached its limit of {limit} producers"));
        }
        if let Some(error) = name.is_persistent().then(|| self.check_room().err()).flatten() {
            return refuse(
                ErrorCode::ProducerBlockedQuotaExceededException,
                format!("Cannot create producer: {error}"),
            );
        }
        let id = self.open_topic(&name, true)?;
        if let Some(code) = self.quota_refusal(id) {
            return refuse(code, "Cannot create producer on topic with backlog quota exceeded");
        }
        if self.topics[&id].terminated {
            return refuse(ErrorCode::TopicTerminatedError, "Topic was already terminated");
        }
        let mode = match open.producer_access_mode() {
            pb::ProducerAccessMode::Shared => AccessMode::Shared,
            pb::ProducerAccessMode::Exclusive => AccessMode::Exclusive,
            pb::ProducerAccessMode::WaitForExclusive => AccessMode::WaitForExclusive,
            pb::ProducerAccessMode::ExclusiveWithFencing => AccessMode::ExclusiveWithFencing,
        };
        let schema_version = match open.schema {
            Some(schema) => self.register_schema(&name, schema)?,
            None => Default::default(),
        };
        if let Some(subscription) = open.initial_subscription_name.filter(|it| !it.is_empty() && name.is_persistent()) {
            self.add_initial_subscription(request, id, &subscription)?;
        }
        let name = match open.producer_name {
            Some(name) => name.into(),
            None => {
                self.counters.producer_name += 1;
                self.journal.touch(Key::Counters);
                format!("geminga-0-{}", self.counters.producer_name).into()
            }
        };
        let (topic_epoch, since) = (open.topic_epoch, self.now.calendar);
        self.admit_producer(id, Producer { handle, name, mode, metadata, topic_epoch, schema_version, since }, request)
    }

    fn add_initial_subscription(&mut self, request: Request, id: LogId, name: &str) -> Result<(), Refusal> {
        let topic = &self.topics[&id];
        self.authorize(request.conn, Action::Consume, true, topic.name.namespace())?;
        if topic.subscriptions.contains_key(name) {
            return Ok(());
        }
        if !self.settings.auto_create_subscriptions {
            return refuse(
                ErrorCode::NotAllowedError,
                "Could not create the initial subscription: auto-creation is off",
            );
        }
        self.add_subscription(id, name.into(), true, topic.log.start);
        Ok(())
    }

    /// Applies the access mode: the producer joins, waits, evicts the others, or is refused.
    fn admit_producer(&mut self, id: LogId, producer: Producer, request: Request) -> Result<(), Refusal> {
        let topic = &self.topics[&id];
        let exclusive = topic.producers.iter().find(|it| it.mode != AccessMode::Shared);
        match producer.mode {
            AccessMode::Shared if exclusive.is_some() || !topic.waiting.is_empty() => {
                return refuse(ErrorCode::ProducerBusy, "Topic has an existing exclusive producer");
            }
            AccessMode::Exclusive if !topic.producers.is_empty() || !topic.waiting.is_empty() => {
                return refuse(ErrorCode::ProducerFenced, "Topic has existing producers");
            }
            AccessMode::WaitForExclusive if !topic.producers.is_empty() => {
                self.conns.send(request.conn, success(topic, &producer, request.id.unwrap_or_default(), false));
                self.add_slot(id, &producer);
                self.topic_mut(id).waiting.push_back((producer, request.id.unwrap_or_default()));
                return Ok(());
            }
            AccessMode::Shared if topic.producers.iter().any(|it| it.name == producer.name) => {
                let message = format!("Producer with name '{}' is already connected to topic", producer.name);
                return refuse(ErrorCode::ProducerBusy, message);
            }
            _ => {}
        }
        if producer.mode != AccessMode::Shared && producer.topic_epoch.is_some_and(|epoch| Some(epoch) < topic.epoch) {
            return refuse(ErrorCode::ProducerFenced, "Topic epoch has already moved");
        }
        if producer.mode == AccessMode::ExclusiveWithFencing {
            self.refuse_waiting(id, ErrorCode::ProducerFenced, "Topic was taken by a producer with fencing");
            // A fenced holder gets no frame. It finds out when its next SEND closes its connection.
            for holder in self.topics[&id].producers.iter().map(|it| it.handle).collect::<Vec<_>>() {
                self.detach_producer(holder);
            }
        }
        self.add_slot(id, &producer);
        let topic = self.topics.get_mut(&id).expect("it was found above");
        if producer.mode != AccessMode::Shared {
            topic.epoch = producer.topic_epoch.or(Some(topic.epoch.map_or(0, |epoch| epoch.saturating_add(1))));
            self.journal.touch(Key::Topic(id));
        }
        tracing::debug!(topic = topic.name.as_str(), producer = &*producer.name, "producer attached");
        let (answer, handle) = (success(topic, &producer, request.id.unwrap_or_default(), true), producer.handle);
        topic.producers.reserve_exact(1);
        topic.producers.push(producer);
        self.answer_with(request, answer, true, Some(handle));
        Ok(())
    }

    fn add_slot(&mut self, topic: LogId, producer: &Producer) {
        let Some(conn) = self.conns.get(producer.handle.conn) else { return };
        conn.producers.insert(producer.handle.id, ProducerSlot { topic, name: producer.name.clone(), ready: false });
        self.conns.producer_count += 1;
    }

    fn remove_slot(&mut self, handle: Handle) -> Option<ProducerSlot> {
        let slot = self.conns.all.get_mut(&handle.conn)?.producers.remove(&handle.id)?;
        self.conns.producer_count -= 1;
        Some(slot)
    }

    pub(super) fn mark_producer_ready(&mut self, handle: Handle) -> bool {
        let Some(conn) = self.conns.get(handle.conn) else { return false };
        let Some(slot) = conn.producers.get_mut(&handle.id) else { return false };
        // The id may have been closed and opened again since, and be waiting now.
        slot.ready = self.topics[&slot.topic].producers.iter().any(|producer| producer.handle == handle);
        if slot.ready {
            conn.closed_producers.remove(&handle.id);
        }
        slot.ready
    }

    /// Removes a producer in silence, and hands the topic to the next that waits for it.
    pub(super) fn detach_producer(&mut self, handle: Handle) {
        let Some(ProducerSlot { topic: id, .. }) = self.remove_slot(handle) else { return };
        let topic = self.topic_mut(id);
        topic.producers.retain(|producer| producer.handle != handle);
        topic.waiting.retain(|(producer, _)| producer.handle != handle);
        while self.topics[&id].producers.is_empty() {
            let Some((next, request_id)) = self.topic_mut(id).waiting.pop_front() else { break };
            self.remove_slot(next.handle);
            let request = producer_request(next.handle, request_id);
            if let Err(refusal) = self.admit_producer(id, next, request) {
                self.answer_refusal(request, refusal);
            }
        }
    }

    /// Closes a producer from the broker's side. The sends that are on their way are dropped in silence.
    pub(super) fn evict_producer(&mut self, handle: Handle, assigned: Option<&str>) {
        let Some(conn) = self.conns.get(handle.conn) else { return };
        if conn.producers.get(&handle.id).is_some_and(|slot| slot.ready) {
            conn.closed_producers.insert(handle.id, self.now.calendar.saturating_add(CLOSED_GRACE));
            let close = pb::CommandCloseProducer {
                producer_id: handle.id,
                request_id: NO_REQUEST,
                assigned_broker_service_url: assigned.map(Into::into),
                assigned_broker_service_url_tls: None,
            };
            self.conns.send(handle.conn, close);
        }
        self.detach_producer(handle);
    }

    pub(super) fn evict_producers(&mut self, id: LogId, assigned: Option<&str>) {
        self.refuse_waiting(id, ErrorCode::ServiceNotReady, "Topic was closed");
        for handle in self.topics[&id].producers.iter().map(|it| it.handle).collect::<Vec<_>>() {
            self.evict_producer(handle, assigned);
        }
    }

    fn refuse_waiting(&mut self, id: LogId, code: ErrorCode, message: &str) {
        for (producer, request_id) in std::mem::take(&mut self.topic_mut(id).waiting) {
            self.remove_slot(producer.handle);
            self.answer_refusal(
                producer_request(producer.handle, request_id),
                Refusal { code, message: message.into() },
            );
        }
    }

    pub(super) fn send(&mut self, request: Request, send: &pb::CommandSend, frame: Frame) -> Result<(), Refusal> {
        let Some(conn) = self.conns.get(request.conn) else { return Ok(()) };
        let Some(ProducerSlot { topic: id, name, .. }) =
            conn.producers.get(&send.producer_id).filter(|slot| slot.ready)
        else {
            if conn.closed_producers.get(&send.producer_id).is_none_or(|&until| until <= self.now.calendar) {
                self.close_for_fault(request.conn, "SEND names a producer that is not open");
            }
            return Ok(());
        };
        let (id, name) = (*id, name.clone());
        let persistent = self.topics[&id].name.is_persistent();
        let deduplicates = self.policy(id, |it| it.deduplication).unwrap_or(self.settings.deduplication);
        let deduplicated = (persistent && deduplicates).then_some(name);
        self.injected_failure(CommandKind::Send)?;

        let data = frame.as_bytes().slice(frame.entry_offset()..);
        if entry::split_entry(&data).is_ok_and(|parts| !parts.checksum_ok) {
            return refuse(ErrorCode::ChecksumError, "Checksum failed on the broker");
        }
        let entry = match Entry::new(data) {
            Ok(entry) => entry,
            Err(error) => {
                self.close_for_fault(request.conn, &format!("a message's metadata cannot be read: {error}"));
                return Ok(());
            }
        };
        let txn = TxnId::from_halves(send.txnid_most_bits, send.txnid_least_bits);
        if send.message_id.is_some() || (txn.is_some() && (self.settings.coordinators == 0 || !persistent)) {
            return refuse(
                ErrorCode::NotAllowedError,
                "This topic takes no sends with a message id or in a transaction",
            );
        }
        if let Some(error) = persistent.then(|| self.check_room().err()).flatten() {
            // The receipts of earlier sends must come before the close.
            self.commit();
            self.refuse_unstored(request, &error);
            return Ok(());
        }

        let highest = send.highest_sequence_id.filter(|&highest| highest >= send.sequence_id);
        let mut head = ReceiptHead {
            producer_id: send.producer_id,
            sequence_id: send.sequence_id,
            highest_sequence_id: Some(highest.map_or(-1, |highest| highest as i64)),
            position: None,
        };
        // Only a message's last chunk is tested, and only it moves the mark.
        let early_chunk = send.is_chunk() && entry.facts.chunk.is_some_and(|chunk| !chunk.last);
        let deduplicated = deduplicated.filter(|_| !early_chunk);
        if let Some(name) = &deduplicated
            && !self.accept_sequence(id, name, send.sequence_id as i64, request.id.unwrap_or_default() as i64)?
        {
            self.totals.duplicates += 1;
            head.position = Some(NOWHERE);
        } else {
            self.totals.messages_in += u64::from(entry.facts.members);
            self.totals.bytes_in += entry.data.len() as u64;
            if persistent {
                self.journal.append(Append { topic: id, entry, origin: Origin::Producer { txn, deduplicated } });
            } else {
                self.broadcast(id, entry);
                head.position = Some(Position::default());
            }
        }
        self.journal.reply(Reply::Receipt { request, head });
        Ok(())
    }

    /// Whether an entry is new to de-duplication. Only its first id is tested.
    fn accept_sequence(&mut self, id: LogId, name: &Arc<str>, first: i64, highest: i64) -> Result<bool, Refusal> {
        let topic = self.topics.get_mut(&id).expect("a producer's topic exists");
        let sequence = topic.sequences.entry(name.clone()).or_insert(Sequence { accepted: -1, stored: -1, used_at: 0 });
        if first <= sequence.stored {
            return Ok(false);
        }
        if first <= sequence.accepted {
            return refuse(
                ErrorCode::PersistenceError,
                "Cannot determine whether the message is a duplicate at this time",
            );
        }
        if sequence.accepted == sequence.stored {
            self.journal.touch(Key::Sequence(id, name.clone()));
        }
        (sequence.accepted, sequence.used_at) = (highest, self.now.calendar);
        Ok(true)
    }
}

fn success(topic: &Topic, producer: &Producer, request_id: u64, ready: bool) -> pb::CommandProducerSuccess {
    pb::CommandProducerSuccess {
        request_id,
        producer_name: producer.name.to_string(),
        last_sequence_id: Some(topic.sequences.get(&producer.name).map_or(-1, |sequence| sequence.accepted)),
        schema_version: Some(producer.schema_version.clone()),
        topic_epoch: topic.epoch.filter(|_| ready),
        producer_ready: Some(ready),
    }
}

fn producer_request(handle: Handle, request_id: u64) -> Request {
    Request { conn: handle.conn, kind: CommandKind::Producer, id: Some(request_id), owner: 0, txn: None }
}

/// The pairs as a map, unless a key is repeated.
pub(super) fn unique_keys(pairs: &[pb::KeyValue]) -> Option<BTreeMap<String, String>> {
    let map: BTreeMap<_, _> = pairs.iter().map(|pair| (pair.key.clone(), pair.value.clone())).collect();
    (map.len() == pairs.len()).then_some(map)
}

/// For how many milliseconds after the broker closed a producer its sends do not close the connection.
const CLOSED_GRACE: u64 = 30_000;
