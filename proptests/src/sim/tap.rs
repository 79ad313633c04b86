//! What the model learns from the frames on each wire, and the rules that they must keep.

use std::collections::{BTreeMap, BTreeSet};

use geminga_broker::internal::Cluster;
use geminga_core::ErrorCode;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::pb;

use super::World;
use super::counters::{CODES, Seen};
use super::excuses::Excuse;
use super::net::broker_named;
use super::sources::SourceKey;
use super::store::{Entry, is_letter};
use super::transactions::Outcome;

#[derive(Default)]
pub(super) struct Tap {
    /// Bytes that have reached the client and are not a whole frame yet.
    heard: Vec<u8>,
    /// The source behind each consumer id.
    consumers: BTreeMap<u64, SourceKey>,
    /// The consumer ids that a broker has made active since they last subscribed.
    were_active: BTreeSet<u64>,
    /// The application's own producers that the client has not closed.
    producers: BTreeSet<u64>,
    /// The topic behind each producer id that an application has ever had.
    producer_topics: BTreeMap<u64, String>,
    /// The calendar time at which each transaction times out, by the id of the NEW_TXN that a coordinator has read.
    deadlines: BTreeMap<u64, u64>,
    /// The messages in each entry, by producer and by the sequence id that a refusal would name.
    entries: BTreeMap<(u64, u64), Vec<usize>>,
}

impl Tap {
    pub(super) fn has_producers(&self) -> bool {
        !self.producers.is_empty()
    }

    /// Every source that has ever subscribed on this wire.
    pub(super) fn sources(&self) -> impl Iterator<Item = SourceKey> {
        self.consumers.values().copied()
    }
}

#[derive(PartialEq)]
pub(super) enum Passing {
    Receipt,
    Reply,
    Other,
}

impl World {
    /// Takes whole frames as the client hands them out.
    pub(super) fn client_said(&mut self, wire: usize, mut bytes: &[u8]) {
        while let Some(frame) = split_frame(&mut bytes) {
            let (command, entry) = decode(frame);
            trace!(self, "wire {wire} -> {}", brief(&command));
            let own = &mut self.wires[wire];
            match command {
                Command::Connect(connect) => {
                    if let Some(broker) = connect.proxy_to_broker_url {
                        own.broker = broker_named(&broker);
                        self.saw(Seen::Proxy);
                    }
                }
                Command::Producer(open) if !is_letter(&open.topic) => {
                    own.tap.producers.insert(open.producer_id);
                    own.tap.producer_topics.insert(open.producer_id, open.topic);
                }
                Command::CloseProducer(close) => {
                    own.tap.producers.remove(&close.producer_id);
                }
                Command::Send(send) if own.tap.producers.contains(&send.producer_id) => {
                    let entry = Entry::read(entry);
                    self.check_sent_in_time(entry.numbers[0]);
                    if entry.chunk.is_none() {
                        for &number in &entry.numbers {
                            let own = &mut self.sends[number];
                            let earlier_wire = own.wire.replace(wire);
                            assert!(
                                earlier_wire.is_none() || own.transaction.is_none() || own.was_refused,
                                "send {number} goes again in its transaction, though its first copy may be stored"
                            );
                            if let Some(earlier_wire) = earlier_wire {
                                self.check_resend_provoked(number, earlier_wire);
                                self.saw(Seen::Resent);
                            }
                        }
                    }
                    let last = send.highest_sequence_id.unwrap_or(0).max(send.sequence_id);
                    self.wires[wire].tap.entries.insert((send.producer_id, last), entry.numbers);
                }
                Command::Subscribe(subscribe) => {
                    let consumer = subscribe.consumer_name()[1..].parse().unwrap();
                    let log = self.store.log_named(&subscribe.topic);
                    own.tap.consumers.insert(subscribe.consumer_id, SourceKey { consumer, log });
                    let stamp = self.stamp();
                    self.source(consumer, log).subscribed(stamp);
                }
                Command::Flow(flow) => {
                    self.hosts[own.host].permits_moved = true;
                    let SourceKey { consumer, log } = own.tap.consumers[&flow.consumer_id];
                    self.source(consumer, log).sent_flow();
                }
                Command::Seek(seek) => {
                    let SourceKey { consumer, log } = own.tap.consumers[&seek.consumer_id];
                    self.source(consumer, log).sent_seek();
                }
                Command::Ack(ack) => {
                    let source = own.tap.consumers[&ack.consumer_id];
                    self.ack_sent(source, &ack);
                }
                Command::EndTxn(end) => self.end_sent((end.txnid_most_bits(), end.txnid_least_bits())),
                _ => {}
            }
        }
        assert!(bytes.is_empty(), "the client handed out part of a frame");
    }

    /// A broker has read a command, and has not refused it.
    pub(super) fn broker_accepted(&mut self, wire: usize, command: &Command) {
        let tap = &mut self.wires[wire].tap;
        match command {
            Command::Subscribe(subscribe) => {
                tap.were_active.remove(&subscribe.consumer_id);
            }
            Command::Seek(seek) => {
                let SourceKey { consumer, log } = tap.consumers[&seek.consumer_id];
                let stamp = self.stamp();
                self.progress(self.consumers[consumer].subscription, log).seek_accepted(stamp);
            }
            Command::Ack(ack) => {
                let source = tap.consumers[&ack.consumer_id];
                match ack.txnid_most_bits.zip(ack.txnid_least_bits) {
                    Some(transaction) => self.ack_held(transaction, source, ack),
                    None if self.is_attached(wire, ack.consumer_id) => self.ack_applied(source, ack),
                    // A broker ignores the ACK of a consumer that it has closed.
                    None => {}
                }
            }
            Command::RedeliverUnacknowledgedMessages(request) if request.message_ids.is_empty() => {
                let source = tap.consumers[&request.consumer_id];
                if self.subscriptions[self.consumers[source.consumer].subscription].is_shared() {
                    self.expect_rewind(source, Excuse::RedeliverAll);
                }
            }
            Command::Send(send) => {
                if let Some(transaction) = send.txnid_most_bits.zip(send.txnid_least_bits)
                    && !self.coordinators.is_open(transaction)
                {
                    let log = self.store.log_named(&tap.producer_topics[&send.producer_id]);
                    self.store.logs[log].has_late_send = true;
                    self.saw(Seen::LateSend);
                }
            }
            Command::NewTxn(new) => {
                tap.deadlines.insert(new.request_id, self.epoch + self.now + new.txn_ttl_millis());
            }
            Command::EndTxn(end) => {
                let acks = self.coordinators.end((end.txnid_most_bits(), end.txnid_least_bits()));
                if end.txn_action() == pb::TxnAction::Abort {
                    self.give_back(acks);
                }
            }
            _ => {}
        }
    }

    /// A broker has read a command, and has refused it.
    pub(super) fn broker_refused(&mut self, wire: usize, command: &Command) {
        self.wires[wire].is_disturbed = true;
        if let Command::Ack(ack) = command
            && ack.txnid_least_bits.is_none()
        {
            self.ack_dropped(self.wires[wire].tap.consumers[&ack.consumer_id], ack);
        }
    }

    pub(super) fn broker_said(&mut self, wire: usize, frame: &[u8]) -> Passing {
        let command = decode(frame).0;
        let ends_producer = matches!(command, Command::SendError(_) | Command::CloseProducer(_));
        self.wires[wire].is_disturbed |= ends_producer || refusal_code(&command).is_some();
        match command {
            Command::SendReceipt(_) => Passing::Receipt,
            Command::SendError(error) => {
                let numbers = self.wires[wire].tap.entries.get(&(error.producer_id, error.sequence_id));
                for &number in numbers.into_iter().flatten() {
                    self.sends[number].silent_refusals += 1;
                    self.sends[number].was_refused = true;
                }
                Passing::Other
            }
            Command::LookupResponse(reply) => {
                self.saw_if(reply.response == Some(0), Seen::Redirect);
                Passing::Reply
            }
            Command::Error(error) if error.request_id == u64::MAX => Passing::Other,
            Command::NewTxnResponse(reply) if reply.error.is_none() => {
                let deadline = self.wires[wire].tap.deadlines[&reply.request_id];
                self.coordinators.begin((reply.txnid_most_bits(), reply.txnid_least_bits()), deadline);
                Passing::Reply
            }
            Command::Message(message) => {
                let SourceKey { consumer, log } = self.wires[wire].tap.consumers[&message.consumer_id];
                let position = (message.message_id.ledger_id as i64, message.message_id.entry_id as i64);
                let progress = self.progress(self.consumers[consumer].subscription, log);
                progress.recipients.entry(position).or_default().insert(consumer);
                Passing::Other
            }
            Command::ActiveConsumerChange(change) => {
                let tap = &mut self.wires[wire].tap;
                if change.is_active() && !tap.were_active.insert(change.consumer_id) {
                    let source = tap.consumers[&change.consumer_id];
                    self.expect_rewind(source, Excuse::ActiveAgain);
                }
                Passing::Other
            }
            Command::Connected(_)
            | Command::CloseProducer(_)
            | Command::CloseConsumer(_)
            | Command::ReachedEndOfTopic(_)
            | Command::WatchTopicUpdate(_)
            | Command::AuthChallenge(_)
            | Command::Ping
            | Command::Pong => Passing::Other,
            _ => Passing::Reply,
        }
    }

    pub(super) fn client_hears(&mut self, wire: usize, bytes: &[u8]) {
        let mut heard = std::mem::take(&mut self.wires[wire].tap.heard);
        heard.extend_from_slice(bytes);
        let mut rest = &heard[..];
        while let Some(frame) = split_frame(&mut rest) {
            let command = decode(frame).0;
            trace!(self, "wire {wire} <- {}", brief(&command));
            if refusal_code(&command) == Some(ErrorCode::TopicNotFound.to_wire()) {
                self.topic_denied(self.wires[wire].host);
            }
            let own = &self.wires[wire];
            let code = match command {
                Command::Message(_) => {
                    self.hosts[own.host].permits_moved = true;
                    continue;
                }
                Command::CloseConsumer(close) => {
                    let SourceKey { consumer, log } = own.tap.consumers[&close.consumer_id];
                    let stamp = self.stamp();
                    self.source(consumer, log).detach(stamp);
                    continue;
                }
                Command::NewTxnResponse(reply) if reply.error.is_none() => {
                    let beginning = self.hosts[own.host].transaction.map(|index| &mut self.transactions[index]);
                    if let Some(transaction) = beginning.filter(|it| it.outcome == Outcome::Beginning) {
                        transaction.wire_id = Some((reply.txnid_most_bits(), reply.txnid_least_bits()));
                        transaction.latest_expiry = self.now + transaction.timeout;
                    }
                    continue;
                }
                Command::SendError(error) => {
                    let listening = own.tap.producers.contains(&error.producer_id) && !own.writing;
                    let numbers = own.tap.entries.get(&(error.producer_id, error.sequence_id)).filter(|_| listening);
                    numbers.into_iter().flatten().for_each(|&number| self.sends[number].silent_refusals -= 1);
                    error.error
                }
                Command::Error(error) => error.error,
                _ => continue,
            };
            self.counters.codes[(code as usize).min(CODES - 1)] += 1;
        }
        heard.drain(..heard.len() - rest.len());
        self.wires[wire].tap.heard = heard;
    }

    /// Whether a wire's broker has the consumer with this id.
    fn is_attached(&mut self, wire: usize, consumer_id: u64) -> bool {
        let own = &self.wires[wire];
        let connection = own.conn.map(Cluster::connection_number);
        let stats = self.cluster.stats(&self.store.logs[own.tap.consumers[&consumer_id].log].name).unwrap_or_default();
        stats.consumers().any(|theirs| theirs.id == consumer_id && Some(theirs.connection) == connection)
    }

    /// Whenever nothing is on its way, a client and the brokers must agree on every attachment and its permits.
    pub(super) fn compare_permits(&mut self) {
        for host in 0..self.hosts.len() {
            let own = &mut self.hosts[host];
            let is_quiet = |&wire: &usize| self.wires[wire].is_quiet();
            if !own.permits_moved || self.broker_has_input || !own.wires.values().all(is_quiet) {
                continue;
            }
            own.permits_moved = false;
            let conns = own.wires.values().filter_map(|&wire| self.wires[wire].conn);
            let conns: Vec<_> = conns.map(Cluster::connection_number).collect();
            for (index, consumer) in self.consumers.iter().enumerate().filter(|(_, it)| it.host == host && !it.gone) {
                let Ok(handle) = own.client.consumer(consumer.id) else { continue };
                for (topic, balance) in handle.permit_balances() {
                    let stats = self.cluster.stats(topic.as_str()).unwrap();
                    let theirs =
                        stats.consumers().filter(|it| it.name == handle.name() && conns.contains(&it.connection));
                    let theirs = theirs.max_by_key(|it| it.id).map(|it| it.permits);
                    assert!(
                        theirs == Some(balance),
                        "c{index} counts {balance} permits on {topic}, the broker {theirs:?}"
                    );
                    assert!(balance <= consumer.queue.max(1).into(), "c{index} has {balance} permits out on {topic}");
                    self.counters.seen[Seen::PermitsCompared as usize] += 1;
                }
            }
        }
    }
}

/// The code with which a broker refuses to find a topic or to attach to it.
fn refusal_code(command: &Command) -> Option<i32> {
    match command {
        Command::Error(error) => Some(error.error),
        Command::LookupResponse(reply) => reply.error,
        Command::PartitionedMetadataResponse(reply) => reply.error,
        _ => None,
    }
}

/// Takes the first frame off `bytes`, if it is all there.
pub(super) fn split_frame<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    bytes.split_off(..4 + u32::from_be_bytes(*bytes.first_chunk()?) as usize)
}

pub(super) fn decode(frame: &[u8]) -> (Command, &[u8]) {
    let (command, entry) = frame[8..].split_at(u32::from_be_bytes(*frame[4..].first_chunk().unwrap()) as usize);
    (Command::decode(command).expect("a frame on the wire does not parse"), entry)
}

/// A command without its empty fields.
fn brief(command: &Command) -> String {
    let text = format!("{command:?}").replace("Some(", "").replace([')', '{', '}'], ",").replace("MessageIdData", "");
    let empty = |field: &str| field.is_empty() || [": None", ": []", ": false"].iter().any(|end| field.ends_with(end));
    let fields = text.split(',').skip(1).map(str::trim).filter(|field| !empty(field));
    format!("{} {}", command.name(), fields.collect::<Vec<_>>().join(" ").replace("persistent://public/default/", ""))
}
