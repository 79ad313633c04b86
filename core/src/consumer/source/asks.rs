//! Calls that need the source attached: confirmed and transactional acks, last ids, statistics, unsubscribing.

use geminga_proto::internal::command::Command;
use geminga_proto::internal::direct::{AckHead, Position, write_ack};
use geminga_proto::internal::pb;
use geminga_proto::{ErrorCode, MessageId};

use super::{Source, Step, from_wire};
use crate::consumer::acks::{Ack, IDS_PER_FRAME, Through};
use crate::consumer::cursor::position_of;
use crate::consumer::held::{Held, Member};
use crate::consumer::{Common, Note};
use crate::context::Cx;
use crate::ids::CallId;
use crate::signal::Reply;
use crate::time::Time;
use crate::transaction::Gate;
use crate::{ConsumerStats, Error, ErrorKind, OperationId, TransactionId};

/// It waits for an attachment and is repeated on the next, until the consumer's deadline for its operation.
pub(super) struct Ask {
    operation: OperationId,
    kind: AskKind,
    call: Option<CallId>,
}

#[derive(Clone)]
pub(in crate::consumer) enum AskKind {
    LastId,
    Stats,
    Unsubscribe { force: bool },
    Ack { acks: Vec<Ack>, cumulative: bool, transaction: Option<TransactionId> },
}

/// One source's share of an operation's result.
pub(in crate::consumer) enum Part {
    Done,
    LastId(LastId),
    Stats(Box<ConsumerStats>),
}

#[derive(Clone, Copy)]
pub(in crate::consumer) struct LastId {
    pub(in crate::consumer) id: Option<MessageId>,
    /// All up to here is acknowledged.
    pub(in crate::consumer) acked: Option<Position>,
}

/// An ack whose transaction has not ended.
pub(super) struct InTransaction {
    transaction: TransactionId,
    operation: OperationId,
    id: MessageId,
    cumulative: bool,
    /// Whether the ACK named only a part of its batch.
    in_part: bool,
    /// Whether the broker may not have it, and so may not redeliver the message on an abort.
    failed: bool,
}

impl Ask {
    pub(super) fn is_ack(&self) -> bool {
        matches!(self.kind, AskKind::Ack { .. })
    }

    fn transaction(&self) -> Option<TransactionId> {
        if let AskKind::Ack { transaction, .. } = self.kind { transaction } else { None }
    }
}

impl Source {
    /// Exactly one part follows.
    pub(in crate::consumer) fn ask(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        operation: OperationId,
        kind: AskKind,
    ) {
        let ask = Ask { operation, kind, call: None };
        if let Some(transaction) = ask.transaction() {
            cx.join_transaction(transaction, self.target, self.topic(), Some(&common.options.subscription));
        }
        self.asks.push(ask);
        self.send_asks(cx, common);
    }

    /// Sends the whole ack group for confirmation. Gives how many parts follow.
    pub(in crate::consumer) fn confirm_acks(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        operation: OperationId,
    ) -> usize {
        cx.io.timers().cancel(&mut self.ack_timer);
        let (cumulative, individual) = (self.acks.take_cumulative(), self.acks.take_individual(&mut self.held));
        self.ask_acks(cx, common, operation, cumulative, &individual, None)
    }

    /// Refuses what a transaction cannot acknowledge exactly.
    pub(in crate::consumer) fn check_transactional(&self, id: MessageId, cumulative: bool) -> Result<(), Error> {
        let position = position_of(id);
        if !self.topic().is_persistent() {
            return Err(Error::call("transactions need a persistent topic"));
        }
        match self.chunks.floor(position).filter(|&floor| cumulative && floor <= position) {
            Some(_) => {
                Err(Error::call("a cumulative ack here would cover chunks of a later message: ack each message"))
            }
            None => Ok(()),
        }
    }

    /// Gives how many parts follow. Only a commit marks the messages as acknowledged here.
    pub(in crate::consumer) fn ack_in(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        operation: OperationId,
        transaction: TransactionId,
        ids: &[MessageId],
        cumulative: bool,
    ) -> usize {
        let (mut acks, mut members) = (Vec::<Ack>::new(), rustc_hash::FxHashMap::<Position, usize>::default());
        let first_new = self.in_transactions.len();
        for &id in ids {
            let position = position_of(id);
            let size = id.batch_size().or(self.held.entries.get(&position).map(Held::size));
            // A set of its own for each ack: members that were acknowledged elsewhere would be claimed again.
            match id.batch_index().zip(size).filter(|&(index, size)| size > 1 && !(cumulative && index + 1 == size)) {
                Some((index, size)) if cumulative => {
                    acks.push(Ack { batch_size: Some(size), ..Ack::through(position, Through::Member { index, size }) })
                }
                Some((index, size)) => {
                    let at = *members.entry(position).or_insert(acks.len());
                    if at == acks.len() {
                        acks.push(Ack { batch_size: Some(size), ..Ack::member(position, index, size) });
                    }
                    acks[at]
                        .set
                        .get_mut(index as usize / 64)
                        .into_iter()
                        .for_each(|word| *word &= !(1 << (index % 64)));
                }
                None => match self.chunks.spans.get(&position).filter(|_| !cumulative) {
                    Some(all) => acks.extend(all.iter().copied().map(Ack::whole)),
                    None => acks.push(Ack::whole(position)),
                },
            }
            self.release(id, cumulative);
            self.in_transactions.push(InTransaction {
                transaction,
                operation,
                id,
                cumulative,
                in_part: false,
                failed: false,
            });
        }
        // A batch that is named whole also works on a broker without batch-index acks.
        acks.iter_mut().filter(|ack| ack.set.iter().all(|&word| word == 0)).for_each(|ack| ack.set.clear());
        for ack in &mut self.in_transactions[first_new..] {
            ack.in_part = members.get(&position_of(ack.id)).is_some_and(|&at| !acks[at].set.is_empty());
        }
        match cumulative {
            true => self.ask_acks(cx, common, operation, acks.pop(), &[], Some(transaction)),
            false => self.ask_acks(cx, common, operation, None, &acks, Some(transaction)),
        }
    }

    /// An abort's redelivery can overtake its answer, so these must be ready to be handed over again at once.
    fn release(&mut self, id: MessageId, cumulative: bool) {
        let position = position_of(id);
        let from = if cumulative { Position { ledger: i64::MIN, entry: i64::MIN } } else { position };
        for (&own, held) in self.held.entries.range_mut(from..=position) {
            let members = match id.batch_index().filter(|_| own == position) {
                Some(index) => (if cumulative { 0 } else { index })..index + 1,
                None => 0..held.size(),
            };
            members.for_each(|index| held.set(index, Member::Open));
        }
    }

    pub(super) fn transaction_ended(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        transaction: TransactionId,
        committed: bool,
    ) {
        // A transaction that could not begin, or was given up, ends before its acks do.
        self.fail_asks(cx, common, &Error::closed("transaction"), |ask| ask.transaction() == Some(transaction));
        let mut again = Vec::new();
        for ack in self.in_transactions.extract_if(.., |ack| ack.transaction == transaction).collect::<Vec<_>>() {
            match (committed, ack.cumulative) {
                (true, false) => self.committed(cx, common, ack.id, ack.in_part),
                (true, true) => {
                    common.confirming = true;
                    let earlier = std::mem::take(&mut self.acks);
                    self.ack_cumulative(cx, common, ack.id, false);
                    (self.acks, common.confirming) = (earlier, false);
                }
                (false, cumulative) if cumulative || ack.failed => again.push(position_of(ack.id)),
                _ => {}
            }
        }
        self.redeliver(cx, common, again);
    }

    /// The broker has the ack already. It needs another only for members whose plain acks it has not heard of, and
    /// for a batch that was acknowledged in parts: with batch-index acks off, it confirms each part and keeps the batch.
    fn committed(&mut self, cx: &mut Cx<'_>, common: &Common, id: MessageId, in_part: bool) {
        let position = position_of(id);
        let Some(held) = self.held.entries.get_mut(&position) else { return };
        id.batch_index()
            .map_or(0..held.size(), |index| index..index + 1)
            .for_each(|index| held.set(index, Member::Acked));
        if held.is_acked() && (held.has_plain_acks || in_part) {
            self.entry_acked(cx, common, position);
        } else if held.is_acked() {
            self.held.entries.remove(&position);
            self.chunks.settle(position);
        }
    }

    fn ask_acks(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        operation: OperationId,
        cumulative: Option<Ack>,
        individual: &[Ack],
        transaction: Option<TransactionId>,
    ) -> usize {
        // On Shared and Key_Shared, Apache Pulsar forgets that it has delivered the entries of a transactional ACK before
        // it checks them (`Consumer.individualAckWithTransaction`). If one conflicts it refuses all, and delivers the
        // others again only when every consumer has left. So each entry gets an ACK of its own.
        let per_frame = if transaction.is_some() && common.options.kind.is_shared() { 1 } else { IDS_PER_FRAME };
        let frames = cumulative
            .map(|ack| (vec![ack], true))
            .into_iter()
            .chain(individual.chunks(per_frame).map(|acks| (acks.to_vec(), false)));
        frames
            .map(|(acks, cumulative)| self.ask(cx, common, operation, AskKind::Ack { acks, cumulative, transaction }))
            .count()
    }

    pub(super) fn send_asks(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        let binding = self.attachment.binding().filter(|_| matches!(self.step, Step::Live));
        let mut index = 0;
        while let Some(ask) = self.asks.get(index) {
            let gate = ask
                .transaction()
                .filter(|_| ask.call.is_none())
                .map(|id| cx.transaction_gate(id, self.topic(), Some(&common.options.subscription)));
            let txn = match gate {
                Some(Gate::Closed(error)) => {
                    self.finish_ask(cx, common, index, Err(error));
                    continue;
                }
                Some(Gate::Open(txn)) => Some(txn),
                _ => None,
            };
            if let Some(binding) =
                binding.filter(|_| ask.call.is_none() && txn.is_some() == ask.transaction().is_some())
            {
                let (link, consumer_id, target) = (binding.link, binding.wire.0, self.target);
                self.asks[index].call = Some(match &ask.kind {
                    AskKind::LastId => cx.call(link, target, Time::NEVER, |request_id| pb::CommandGetLastMessageId {
                        consumer_id,
                        request_id,
                    }),
                    AskKind::Stats => cx.call(link, target, Time::NEVER, |request_id| pb::CommandConsumerStats {
                        consumer_id,
                        request_id,
                    }),
                    &AskKind::Unsubscribe { force } => cx.call(link, target, Time::NEVER, |request_id| {
                        pb::CommandUnsubscribe { consumer_id, request_id, force: Some(force) }
                    }),
                    AskKind::Ack { acks, cumulative, .. } => {
                        cx.call_ack(link, target, Time::NEVER, |request_id, out| {
                            let head = AckHead {
                                consumer_id,
                                cumulative: *cumulative,
                                txn,
                                request_id: Some(request_id),
                                validation_error: None,
                            };
                            write_ack(&head, acks.iter().map(Ack::id), out);
                        })
                    }
                });
            }
            index += 1;
        }
    }

    pub(super) fn ask_answered(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        call: CallId,
        reply: Result<Reply, Error>,
    ) {
        let Some(index) = self.asks.iter().position(|ask| ask.call == Some(call)) else { return };
        let part = match reply {
            Ok(Reply::Command(reply)) => Ok(match *reply {
                Command::GetLastMessageIdResponse(reply) => Part::LastId(self.last_id(&reply)),
                Command::ConsumerStatsResponse(reply) => {
                    Part::Stats(Box::new(ConsumerStats::new(self.topic().clone(), &reply)))
                }
                _ => Part::Done,
            }),
            Ok(_) => Ok(Part::Done),
            Err(error) if error.code() == Some(ErrorCode::ServiceNotReady) => return self.restart(cx, common, error),
            Err(error) if error.code() == Some(ErrorCode::TransactionConflict) => Err(Error::new(
                ErrorKind::TransactionConflict,
                "a message is already acknowledged, or a transaction holds it",
            )
            .because(error)),
            Err(error) => Err(error),
        };
        let unsubscribed = part.is_ok() && matches!(self.asks[index].kind, AskKind::Unsubscribe { .. });
        self.finish_ask(cx, common, index, part);
        if unsubscribed {
            // Attaching again would create the subscription again.
            self.attachment.abandon(cx);
            common.notes.push_back(Note::Closed(self.id, None));
        }
    }

    pub(super) fn last_id(&self, reply: &pb::CommandGetLastMessageIdResponse) -> LastId {
        let last = &reply.last_message_id;
        let id = Some(from_wire(last)).filter(|position| position.entry >= 0).map(|position| self.message_id(position));
        let id = id.map(|id| u32::try_from(last.batch_index()).map_or(id, |index| id.with_batch(index, 0)));
        LastId { id, acked: reply.consumer_mark_delete_position.as_ref().map(from_wire) }
    }

    /// The answers will not come. A transactional ack cannot be repeated: it would conflict with itself.
    pub(super) fn recall_asks(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        if self.asks.iter().any(|ask| ask.call.is_some() && ask.transaction().is_some()) {
            let error = Error::new(ErrorKind::Connection, "the consumer was detached before the ack was confirmed");
            self.fail_asks(cx, common, &error, |ask| ask.call.is_some() && ask.transaction().is_some());
        }
        self.asks.iter_mut().filter_map(|ask| ask.call.take()).for_each(|call| cx.forget(call));
    }

    /// Drops what is left of an operation.
    pub(in crate::consumer) fn cancel(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        operation: OperationId,
        error: &Error,
    ) {
        self.fail_asks(cx, common, error, |ask| ask.operation == operation);
        if self.seek == Some(operation) {
            self.abandon_seek(cx, common, error.clone());
        }
    }

    pub(super) fn fail_asks(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        error: &Error,
        which: impl Fn(&Ask) -> bool,
    ) {
        while let Some(index) = self.asks.iter().position(&which) {
            self.finish_ask(cx, common, index, Err(error.clone()));
        }
    }

    fn finish_ask(&mut self, cx: &mut Cx<'_>, common: &mut Common, index: usize, part: Result<Part, Error>) {
        let ask = self.asks.remove(index);
        ask.call.inspect(|&call| cx.forget(call));
        if let Some(transaction) = ask.transaction() {
            cx.leave_transaction(transaction, part.as_ref().err());
            if part.is_err() {
                self.in_transactions
                    .iter_mut()
                    .filter(|ack| ack.operation == ask.operation)
                    .for_each(|ack| ack.failed = true);
            }
        }
        common.notes.push_back(Note::Part(ask.operation, self.id, part));
    }
}
