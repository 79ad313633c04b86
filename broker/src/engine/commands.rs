//! Routes each frame to its handler, and turns refusals into the reply that its command calls for.

use geminga_proto::internal::command::Command;
use geminga_proto::internal::pb;
use geminga_proto::{ErrorCode, Frame};

use super::connection::{Handle, Phase};
use super::{ConnId, Engine, Refusal, refuse};
use crate::store::TxnId;

/// A kind of command that can be made to fail with [`Broker::fail_next`](crate::Broker::fail_next).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum CommandKind {
    /// The handshake. The connection is closed after the error.
    Connect,
    /// A request for a topic's partition count.
    PartitionedMetadata,
    /// A request for a topic's broker.
    Lookup,
    /// Opening a producer.
    Producer,
    /// Opening a consumer or a reader.
    Subscribe,
    /// One entry, which is not stored. Later ones are.
    Send,
    /// An ack, which is not applied. One that asks for no reply gets none.
    Ack,
    /// Moving a subscription.
    Seek,
    /// Deleting a subscription.
    Unsubscribe,
    /// Closing a producer, which stays open.
    CloseProducer,
    /// Closing a consumer, which stays open.
    CloseConsumer,
    /// A request for the last message id.
    GetLastMessageId,
    /// A request for a consumer's statistics.
    ConsumerStats,
    /// Listing a namespace.
    GetTopicsOfNamespace,
    /// Starting to watch a namespace.
    WatchTopicList,
    /// Ending a watch, which goes on.
    WatchTopicListClose,
    /// Fetching a schema.
    GetSchema,
    /// Registering a schema.
    GetOrCreateSchema,
    /// Connecting to a transaction coordinator.
    TcClientConnect,
    /// Beginning a transaction.
    NewTxn,
    /// Adding a topic to a transaction.
    AddPartitionToTxn,
    /// Adding a subscription to a transaction.
    AddSubscriptionToTxn,
    /// Committing or aborting a transaction, which stays open.
    EndTxn,
}

/// What is needed to answer a command with an error.
#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub(super) conn: ConnId,
    pub(super) kind: CommandKind,
    /// The request id; for a SEND, the highest sequence id. Only an ACK can be without one.
    pub(super) id: Option<u64>,
    /// The producer of a SEND, or the consumer of an ACK.
    pub(super) owner: u64,
    pub(super) txn: Option<TxnId>,
}

impl Request {
    fn of(conn: ConnId, command: &Command) -> Option<Self> {
        use CommandKind as Kind;
        let plain = |kind, id| Self { conn, kind, id: Some(id), owner: 0, txn: None };
        let in_txn = |kind, id, most: Option<u64>, least: Option<u64>| Self {
            txn: Some(TxnId(most.unwrap_or(0), least.unwrap_or(0))),
            ..plain(kind, id)
        };
        Some(match command {
            Command::Send(c) => {
                let highest = (c.sequence_id as i64).max(c.highest_sequence_id() as i64);
                Self { owner: c.producer_id, ..plain(Kind::Send, highest as u64) }
            }
            Command::Ack(c) => {
                let txn = TxnId::from_halves(c.txnid_most_bits, c.txnid_least_bits);
                Self { conn, kind: Kind::Ack, id: c.request_id, owner: c.consumer_id, txn }
            }
            Command::Connect(_) => plain(Kind::Connect, NO_REQUEST),
            Command::PartitionedMetadata(c) => plain(Kind::PartitionedMetadata, c.request_id),
            Command::Lookup(c) => plain(Kind::Lookup, c.request_id),
            Command::Producer(c) => plain(Kind::Producer, c.request_id),
            Command::Subscribe(c) => plain(Kind::Subscribe, c.request_id),
            Command::Seek(c) => plain(Kind::Seek, c.request_id),
            Command::Unsubscribe(c) => plain(Kind::Unsubscribe, c.request_id),
            Command::CloseProducer(c) => plain(Kind::CloseProducer, c.request_id),
            Command::CloseConsumer(c) => plain(Kind::CloseConsumer, c.request_id),
            Command::GetLastMessageId(c) => plain(Kind::GetLastMessageId, c.request_id),
            Command::ConsumerStats(c) => plain(Kind::ConsumerStats, c.request_id),
            Command::GetTopicsOfNamespace(c) => plain(Kind::GetTopicsOfNamespace, c.request_id),
            Command::WatchTopicList(c) => plain(Kind::WatchTopicList, c.request_id),
            Command::WatchTopicListClose(c) => plain(Kind::WatchTopicListClose, c.request_id),
            Command::GetSchema(c) => plain(Kind::GetSchema, c.request_id),
            Command::GetOrCreateSchema(c) => plain(Kind::GetOrCreateSchema, c.request_id),
            Command::TcClientConnectRequest(c) => plain(Kind::TcClientConnect, c.request_id),
            Command::NewTxn(c) => in_txn(Kind::NewTxn, c.request_id, c.tc_id, None),
            Command::AddPartitionToTxn(c) => {
                in_txn(Kind::AddPartitionToTxn, c.request_id, c.txnid_most_bits, c.txnid_least_bits)
            }
            Command::AddSubscriptionToTxn(c) => {
                in_txn(Kind::AddSubscriptionToTxn, c.request_id, c.txnid_most_bits, c.txnid_least_bits)
            }
            Command::EndTxn(c) => in_txn(Kind::EndTxn, c.request_id, c.txnid_most_bits, c.txnid_least_bits),
            _ => return None,
        })
    }

    pub(super) fn handle(&self, id: u64) -> Handle {
        Handle { conn: self.conn, id }
    }

    /// The reply that says no more than "done", or why not.
    pub(super) fn reply(&self, refusal: Option<Refusal>) -> Option<Command> {
        use CommandKind as Kind;
        let request_id = self.id?;
        let (error, message) = refusal.map(|refusal| (refusal.code.to_wire(), refusal.message)).unzip();
        let (txnid_most_bits, txnid_least_bits) = self.txn.map(|TxnId(most, least)| (most, least)).unzip();
        macro_rules! about_txn {
            ($response:ident) => {
                pb::$response { request_id, txnid_least_bits, txnid_most_bits, error, message }.into()
            };
        }
        Some(match (self.kind, error) {
            (Kind::Ack, _) => {
                let (consumer_id, request_id) = (self.owner, Some(request_id));
                pb::CommandAckResponse { consumer_id, txnid_least_bits, txnid_most_bits, error, message, request_id }
                    .into()
            }
            (Kind::NewTxn, _) => about_txn!(CommandNewTxnResponse),
            (Kind::AddPartitionToTxn, _) => about_txn!(CommandAddPartitionToTxnResponse),
            (Kind::AddSubscriptionToTxn, _) => about_txn!(CommandAddSubscriptionToTxnResponse),
            (Kind::EndTxn, _) => about_txn!(CommandEndTxnResponse),
            (Kind::TcClientConnect, _) => pb::CommandTcClientConnectResponse { request_id, error, message }.into(),
            (_, None) => pb::CommandSuccess { request_id, schema: None }.into(),
            (Kind::Send, Some(error)) => {
                let message = message.unwrap_or_default();
                pb::CommandSendError { producer_id: self.owner, sequence_id: request_id, error, message }.into()
            }
            (Kind::PartitionedMetadata, _) => {
                let response = Some(pb::command_partitioned_topic_metadata_response::LookupType::Failed as i32);
                pb::CommandPartitionedTopicMetadataResponse { request_id, response, error, message, partitions: None }
                    .into()
            }
            (Kind::Lookup, _) => {
                let response = Some(pb::command_lookup_topic_response::LookupType::Failed as i32);
                pb::CommandLookupTopicResponse { request_id, response, error, message, ..Default::default() }.into()
            }
            (Kind::ConsumerStats, error_code) => pb::CommandConsumerStatsResponse {
                request_id,
                error_code,
                error_message: message,
                ..Default::default()
            }
            .into(),
            (Kind::GetSchema, error_code) => {
                pb::CommandGetSchemaResponse { request_id, error_code, error_message: message, ..Default::default() }
                    .into()
            }
            (Kind::GetOrCreateSchema, error_code) => {
                let error_message = message;
                pb::CommandGetOrCreateSchemaResponse { request_id, error_code, error_message, schema_version: None }
                    .into()
            }
            (_, Some(error)) => pb::CommandError { request_id, error, message: message.unwrap_or_default() }.into(),
        })
    }
}

impl Engine {
    pub(crate) fn fail_next(&mut self, kind: CommandKind, code: ErrorCode) {
        self.injected.entry(kind).or_default().push_back(code);
    }

    pub(crate) fn clear_failures(&mut self) {
        self.injected.clear();
    }

    pub(super) fn handle_frame(&mut self, id: ConnId, frame: Frame) {
        let command = match Command::decode(frame.command()) {
            Ok(command) => command,
            Err(error) => return self.close_for_fault(id, &format!("a command cannot be read: {error}")),
        };
        let Some(conn) = self.conns.get(id) else { return };
        conn.pinged = false;
        let in_place = match command {
            Command::Ping | Command::Pong => true,
            Command::Connect(_) => conn.phase == Phase::Handshake,
            _ => conn.phase == Phase::Open,
        };
        if !in_place || first_version(&command) > self.features(id).protocol_version {
            return self.close_for_fault(id, &format!("{} is out of place", command.name()));
        }
        let Some(request) = Request::of(id, &command) else { return self.handle_notice(id, command) };
        if let Err(refusal) = self.handle_request(request, command, frame) {
            self.answer_refusal(request, refusal);
        }
    }

    pub(super) fn answer_refusal(&mut self, request: Request, refusal: Refusal) {
        self.totals.refusals += 1;
        tracing::debug!(connection = request.conn.0, code = %refusal.code, reason = refusal.message, "{:?} refused", request.kind);
        if let Some(reply) = request.reply(Some(refusal)) {
            self.conns.send(request.conn, reply);
        }
        if request.kind == CommandKind::Connect {
            self.close(request.conn);
        }
    }

    pub(super) fn injected_failure(&mut self, kind: CommandKind) -> Result<(), Refusal> {
        match self.injected.get_mut(&kind).and_then(|codes| codes.pop_front()) {
            Some(code) => refuse(code, format!("{code} was injected by a test")),
            None => Ok(()),
        }
    }

    fn handle_request(&mut self, request: Request, command: Command, frame: Frame) -> Result<(), Refusal> {
        if !matches!(request.kind, CommandKind::Send | CommandKind::Ack) {
            self.injected_failure(request.kind)?;
        }
        if request.txn.is_some() || request.kind == CommandKind::TcClientConnect {
            let disabled = self.settings.coordinators == 0;
            if disabled && request.kind != CommandKind::Ack {
                // Apache Pulsar answers with a plain ERROR here, not with the command's own response.
                let refusal =
                    Refusal { code: ErrorCode::NotAllowedError, message: "Transactions are not enabled".into() };
                self.answer_refusal(Request { kind: CommandKind::Producer, ..request }, refusal);
                return Ok(());
            }
        }
        match command {
            Command::Send(c) => self.send(request, &c, frame),
            Command::Ack(c) => self.ack(request, &c),
            Command::Connect(c) => self.connect(request.conn, c),
            Command::PartitionedMetadata(c) => self.partitioned_metadata(request, &c),
            Command::Lookup(c) => self.lookup(request, &c),
            Command::Producer(pb::CommandProducer { producer_id: id, .. })
            | Command::Subscribe(pb::CommandSubscribe { consumer_id: id, .. }) => {
                self.open_or_contest(request, id, command)
            }
            Command::Seek(c) => self.seek(request, &c),
            Command::Unsubscribe(c) => self.unsubscribe(request, &c),
            Command::CloseProducer(c) => {
                self.withdraw_contest(request.conn, CommandKind::Producer, c.producer_id);
                self.detach_producer(request.handle(c.producer_id));
                // The reply follows the receipts of what was sent before.
                self.answer_in_turn(request, false);
                Ok(())
            }
            Command::CloseConsumer(c) => {
                self.withdraw_contest(request.conn, CommandKind::Subscribe, c.consumer_id);
                self.detach_consumer(request.handle(c.consumer_id));
                self.answer_in_turn(request, false);
                Ok(())
            }
            Command::GetLastMessageId(c) => self.last_message_id(request, &c),
            Command::ConsumerStats(c) => {
                self.consumer_stats(request, &c);
                Ok(())
            }
            Command::GetTopicsOfNamespace(c) => self.topics_of_namespace(request, &c),
            Command::WatchTopicList(c) => self.watch(request, &c),
            Command::WatchTopicListClose(c) => {
                self.watchers.remove(&request.handle(c.watcher_id));
                self.answer_now(request);
                Ok(())
            }
            Command::GetSchema(c) => self.get_schema(request, &c),
            Command::GetOrCreateSchema(c) => self.get_or_create_schema(request, c),
            Command::TcClientConnectRequest(c) => self.connect_to_coordinator(request, c.tc_id),
            Command::NewTxn(c) => self.new_transaction(request, &c),
            Command::AddPartitionToTxn(c) => self.add_partitions(request, &c),
            Command::AddSubscriptionToTxn(c) => self.add_subscriptions(request, &c),
            Command::EndTxn(c) => self.end_transaction(request, &c),
            other => unreachable!("{} is no request", other.name()),
        }
    }

    pub(super) fn answer_now(&mut self, request: Request) {
        if let Some(reply) = request.reply(None) {
            self.conns.send(request.conn, reply);
        }
    }

    /// Handles a command that cannot be made to fail.
    fn handle_notice(&mut self, conn: ConnId, command: Command) {
        match command {
            Command::Ping => self.conns.send(conn, Command::Pong),
            Command::Pong => {}
            Command::Flow(c) => self.flow(Handle { conn, id: c.consumer_id }, c.message_permits),
            Command::RedeliverUnacknowledgedMessages(c) => self.redeliver(Handle { conn, id: c.consumer_id }, &c),
            Command::AuthResponse(c) => self.refresh_credentials(conn, c),
            Command::EndTxnOnPartition(pb::CommandEndTxnOnPartition { request_id, .. })
            | Command::EndTxnOnSubscription(pb::CommandEndTxnOnSubscription { request_id, .. }) => {
                let message = format!("{} passes between brokers, and this one works alone", command.name());
                let error = ErrorCode::NotAllowedError.to_wire();
                self.conns.send(conn, pb::CommandError { request_id, error, message });
            }
            Command::Unknown(kind) => self.close_for_fault(conn, &format!("command type {kind} is unknown")),
            other => self.close_for_fault(conn, &format!("a client does not send {}", other.name())),
        }
    }
}

/// The protocol version that brought a command, where an old broker can be told from a new one by it.
fn first_version(command: &Command) -> i32 {
    match command {
        Command::GetLastMessageId(_) | Command::GetTopicsOfNamespace(_) => 12,
        Command::GetOrCreateSchema(_) => 15,
        Command::TcClientConnectRequest(_) => 19,
        _ => 0,
    }
}

/// The request id, -1, of what the broker sends unasked.
pub(super) const NO_REQUEST: u64 = u64::MAX;
