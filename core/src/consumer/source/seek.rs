//! The steps between attaching and delivering: seeking, and turning "latest" or a time into a real position.

use geminga_proto::ErrorCode;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::direct::Position;
use geminga_proto::internal::pb;

use super::{Ask, Part, Source, to_wire};
use crate::consumer::acks::AckGroup;
use crate::consumer::chunks::Reassembler;
use crate::consumer::cursor::{Cursor, Mark, Place, Start, position_of};
use crate::consumer::held::HeldEntries;
use crate::consumer::redelivery::RedeliveryClocks;
use crate::consumer::resume::Resuming;
use crate::consumer::{Common, Note};
use crate::context::Cx;
use crate::entry::Stored;
use crate::signal::Reply;
use crate::{ConsumerOptions, Error, ErrorKind, OperationId, SubscriptionType};

#[derive(Clone, Copy)]
pub(super) enum Step {
    Live,
    /// The last id is needed, to seek to it.
    FindLast,
    Seek(Start),
    /// The broker's cursor stands right, and its position is needed, to resume from after a lost connection.
    Resolve(Start),
    /// The cursor's position is needed, to see whether the topic still has the place that was asked for.
    Verify(Resuming),
}

pub(super) fn first_step(options: &ConsumerOptions, start: Start) -> (Step, Cursor) {
    let at = |place: Place, resuming| {
        let step = if verifies(options) && place != Place::START { Step::Verify(resuming) } else { Step::Live };
        (step, Cursor::new(place))
    };
    match start {
        Start::At(place) => at(place, Resuming::AtId),
        Start::Saved(place) => at(place, Resuming::AtSaved),
        Start::Latest => (Step::Resolve(start), Cursor::new(Place::START)),
        Start::LastMessage => (Step::FindLast, Cursor::new(Place::START)),
        Start::Time(_) => (Step::Seek(start), Cursor::new(Place::START)),
    }
}

/// Whether the broker's cursor is made anew from our own place at each attachment, and moved by nobody else.
pub(super) fn verifies(options: &ConsumerOptions) -> bool {
    !options.durable && options.kind == SubscriptionType::Exclusive
}

impl Source {
    /// Exactly one part follows, once the source is attached at the new place.
    pub(in crate::consumer) fn seek(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        operation: OperationId,
        start: Start,
    ) {
        self.flush_acks(cx);
        self.drop_queue(cx);
        self.step_call.take().inspect(|&call| cx.forget(call));
        (self.seek, self.doubted) = (Some(operation), None);
        self.step = if start == Start::LastMessage { Step::FindLast } else { Step::Seek(start) };
        self.attachment.start(cx, None);
        self.take_step(cx, common);
    }

    /// The start id of a non-durable SUBSCRIBE.
    pub(super) fn start_position(&self, common: &Common) -> Position {
        match self.step {
            Step::Resolve(start) if start == Start::Latest || self.doubted.is_some() => LATEST,
            _ => self.place(common.reader.is_none()).from,
        }
    }

    pub(super) fn take_step(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        let Some(binding) = self.attachment.binding() else { return };
        let (link, consumer_id, deadline) = (binding.link, binding.wire.0, cx.operation_deadline());
        self.step_call = Some(match self.step {
            Step::Live => return self.go_live(cx, common),
            Step::FindLast | Step::Resolve(_) | Step::Verify(_) => cx.call(link, self.target, deadline, |request_id| {
                pb::CommandGetLastMessageId { consumer_id, request_id }
            }),
            Step::Seek(start) => {
                let (message_id, message_publish_time) = match start {
                    Start::At(place) | Start::Saved(place) => (Some(to_wire(place.from)), None),
                    Start::Latest | Start::LastMessage => (Some(to_wire(LATEST)), None),
                    Start::Time(time) => (None, Some(time)),
                };
                cx.call(link, self.target, deadline, |request_id| pb::CommandSeek {
                    consumer_id,
                    request_id,
                    message_id,
                    message_publish_time,
                })
            }
        });
    }

    /// An attachment or an attempt has ended.
    pub(super) fn await_seek(&mut self, cx: &mut Cx<'_>) {
        match self.step {
            // The broker closes its consumers before it moves the cursor, and refuses them until it has.
            Step::Seek(_) if self.step_call.is_some() => return self.attachment.suspend(cx),
            // A non-durable cursor is forgotten with its connection, and the time with it.
            Step::Resolve(start @ Start::Time(_)) => self.step = Step::Seek(start),
            _ => {}
        }
        self.step_call.take().inspect(|&call| cx.forget(call));
    }

    pub(super) fn step_answered(&mut self, cx: &mut Cx<'_>, common: &mut Common, reply: Result<Reply, Error>) {
        self.step_call = None;
        let last = match reply {
            Ok(Reply::Command(reply)) => {
                if let Command::GetLastMessageIdResponse(reply) = *reply {
                    Some(self.last_id(&reply))
                } else {
                    None
                }
            }
            Ok(_) => None,
            Err(error) => return self.step_failed(cx, common, error),
        };
        let may_be_lost = matches!(self.step, Step::Resolve(Start::Time(_)))
            && last.as_ref().is_some_and(|last| self.weigh_doubt(last.acked, last.id.is_some()));
        match (self.step, last) {
            (Step::FindLast, Some(last)) => {
                self.step = Step::Seek(Start::At(last.id.map_or(Place::START, Place::before)));
                self.take_step(cx, common);
            }
            (Step::Resolve(start), _) if may_be_lost => {
                self.step = Step::Seek(start);
                self.take_step(cx, common);
            }
            (Step::Resolve(start), Some(last)) => {
                let known = last.acked.or(last.id.map(position_of).filter(|_| start == Start::Latest));
                let mut place = known.map_or(Place::START, |position| Place::at(Mark::after(position)));
                // The cursor can stand on a transaction's marker, which never comes to show that the place still exists.
                place.from = last.id.map_or(place.from, |id| position_of(id).min(place.from));
                self.cursor = Cursor::new(place);
                self.go_live(cx, common);
            }
            (Step::Verify(resuming), last) => self.verified(cx, common, resuming, last),
            (Step::Seek(start), _) => self.sought(cx, common, start),
            _ => {}
        }
    }

    /// Whether a seek by time must be made again. A topic that is unloaded right after one forgets a non-durable cursor,
    /// and makes a new one where the SUBSCRIBE says. So a cursor at the topic's start counts only if a SUBSCRIBE that
    /// names the end finds it there too.
    fn weigh_doubt(&mut self, acked: Option<Position>, has_messages: bool) -> bool {
        if let Some(earlier) = self.doubted.take() {
            return acked != Some(earlier);
        }
        self.doubted = acked.filter(|position| position.entry < 0 && has_messages);
        self.doubted.is_some()
    }

    /// The cursor has moved, so nothing from before counts any more.
    fn sought(&mut self, cx: &mut Cx<'_>, common: &mut Common, start: Start) {
        self.fail_asks(cx, common, &Error::call("a seek overtook the ack"), Ask::is_ack);
        (self.held, self.chunks, self.acks) = (HeldEntries::default(), Reassembler::default(), AckGroup::default());
        (self.clocks, self.in_transactions) = (RedeliveryClocks::default(), Vec::new());
        self.sought_at = common.options.kind.is_shared().then(|| cx.io.calendar());
        self.reattach(cx, common);
        (self.step, self.cursor) = match start {
            Start::At(_) | Start::Saved(_) => first_step(&common.options, start),
            _ => (if common.options.durable { Step::Live } else { Step::Resolve(start) }, Cursor::new(Place::START)),
        };
    }

    /// Whether the broker's set of acknowledged members may date from before a seek. With transactions on, Apache
    /// Pulsar also keeps a shared subscription's acks of single members beside those of transactions
    /// (`PendingAckHandleImpl`), where a seek does not clear them. To believe the set would skip those members.
    pub(super) fn may_have_stale_ack_set(&self, stored: &Stored) -> bool {
        let is_older = |sought_at: u64| stored.metadata().publish_time <= sought_at.saturating_add(CLOCK_SKEW);
        self.in_transactions.is_empty() && self.sought_at.is_some_and(is_older)
    }

    fn step_failed(&mut self, cx: &mut Cx<'_>, common: &mut Common, error: Error) {
        let passing = match error.code() {
            None => error.is_retryable(),
            // "Consumer not found": the request crossed with the broker's close.
            Some(ErrorCode::MetadataError | ErrorCode::ConsumerNotFound) => self.attachment.binding().is_none(),
            Some(code) => matches!(code, ErrorCode::ServiceNotReady | ErrorCode::TooManyRequests),
        };
        // A broker that cannot say where the cursor stands can still be read.
        if let Step::Verify(resuming) = self.step
            && (!passing || error.kind() == ErrorKind::Timeout)
            && self.attachment.binding().is_some()
        {
            self.verified(cx, common, resuming, None);
        } else if !passing && !self.started {
            common.notes.push_back(Note::Failed(self.id, error));
        } else if !passing && !matches!(self.step, Step::Resolve(_)) {
            self.abandon_seek(cx, common, error);
        } else {
            self.attachment.defer(cx, error);
            self.detached(cx, common);
            self.await_seek(cx);
        }
    }

    /// Goes on from wherever the broker's cursor is. Messages were dropped meanwhile, so they must come again.
    pub(super) fn abandon_seek(&mut self, cx: &mut Cx<'_>, common: &mut Common, error: Error) {
        self.end_seek(common, Err(error));
        if matches!(self.step, Step::FindLast | Step::Seek(_)) {
            self.step_call.take().inspect(|&call| cx.forget(call));
            self.reattach(cx, common);
            self.step = Step::Live;
        }
    }

    pub(super) fn end_seek(&mut self, common: &mut Common, result: Result<Part, Error>) {
        if let Some(operation) = self.seek.take() {
            common.notes.push_back(Note::Part(operation, self.id, result));
        }
    }

    pub(super) fn reattach(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        self.attachment.suspend(cx);
        self.attachment.start(cx, None);
        self.detached(cx, common);
    }
}

const LATEST: Position = Position { ledger: i64::MAX, entry: i64::MAX };

/// How many milliseconds a producer's clock may be ahead of ours.
const CLOCK_SKEW: u64 = 60_000;
