//! A consumer: one queue of messages over any number of topics and partitions. Readers and table views are consumers too.

mod acks;
mod block_watch;
mod catch_up;
mod chunks;
mod closing;
mod cursor;
mod data_keys;
mod discovery;
mod held;
mod letters;
mod open;
mod operations;
mod original;
mod pattern;
mod permits;
mod position;
mod position_map;
mod redelivery;
mod resume;
mod rewind_pace;
mod schemas;
mod source;
mod sources;
mod stats;
mod table;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use geminga_proto::internal::direct::Position;
use geminga_proto::internal::source_of;
use geminga_proto::{ErrorCode, MessageId, ServiceUrl, TopicName};

use self::catch_up::CatchUp;
use self::closing::Closing;
use self::cursor::Mark;
use self::data_keys::DataKeys;
use self::discovery::{Discovery, Found};
use self::letters::{Letter, Letters, Posted};
pub(crate) use self::open::Kind;
use self::operations::Gather;
pub use self::position::SavedPosition;
use self::schemas::WriterSchemas;
use self::source::{Origin, Part, Source};
pub use self::stats::ConsumerStats;
pub(crate) use self::table::Table;
pub use self::table::TableChange;
use crate::context::Cx;
use crate::entry::{Arrival, Message};
use crate::ids::SourceId;
use crate::memory::ReceiveBudget;
use crate::producer::Producer;
use crate::registry::Registry;
use crate::signal::{Signal, Target};
use crate::time::Time;
use crate::timers::Timer;
use crate::{
    ConsumerId, ConsumerOptions, Error, ErrorKind, Event, Handle, OperationId, ProducerId, StartAt, State, Status,
    WatchId,
};

pub(crate) struct Consumer {
    common: Common,
    phase: Phase,
    start: StartAt,
    by_pattern: bool,
    discovery: Discovery,
    /// Whether the first set of topics is known.
    discovered: bool,
    sources: Registry<SourceId, Source>,
    by_topic: BTreeMap<TopicName, SourceId>,
    all_started: bool,
    /// Sources that are gone, latest last.
    retired: VecDeque<SourceId>,
    /// Topics that were given up while others go on.
    lost: BTreeMap<TopicName, Error>,
    /// Where a reader stood in topics that it has no source for, so that its position stays whole.
    last_places: Option<SavedPosition>,
    gathers: BTreeMap<OperationId, Gather>,
    catch_ups: Vec<CatchUp>,
    probing: bool,
    end_marks: BTreeMap<SourceId, Mark>,
    at_end: bool,
    letters: Option<Box<Letters>>,
    pub(crate) table: Option<Box<Table>>,
    /// The topics that the client counts it as leaving.
    leaving: Vec<TopicName>,
    open_deadline: Time,
    /// The deadline for opening or closing.
    timer: Timer,
}

/// What a consumer's sources share.
struct Common {
    id: ConsumerId,
    options: ConsumerOptions,
    reader: Option<ReaderMode>,
    name: String,
    fetch_schemas: bool,
    /// Sources that have not been ready to deliver yet.
    unstarted: usize,
    paused: bool,
    draining: bool,
    /// Whether so many dead letters wait to be stored that no more messages are asked for.
    letters_backed_up: bool,
    /// Whether a receive has found nothing since the last message.
    wanted: bool,
    /// Whether a readable event is owed.
    armed: bool,
    /// Acks are being collected for a confirmed call, so the group must not leave by itself.
    confirming: bool,
    /// Sources that may have something, served in turn.
    ready: VecDeque<SourceId>,
    /// What receive must tell the application before the next message.
    notices: VecDeque<Error>,
    notes: VecDeque<Note>,
    keys: DataKeys,
    schemas: WriterSchemas,
}

#[derive(Clone, Copy)]
struct ReaderMode {
    track_work: bool,
    stop_at_end: bool,
}

/// What a source tells its consumer.
enum Note {
    Failed(SourceId, Error),
    Closed(SourceId, Option<Error>),
    Migrated(SourceId, Box<ServiceUrl>),
    Part(OperationId, SourceId, Result<Part, Error>),
    Forward(Box<Letter>),
}

enum Phase {
    Opening,
    Open,
    Failed(Error),
    Closing(Box<Closing>),
    Gone,
}

impl Consumer {
    /// [`receive`](Self::receive) where that needs no clock and sets nothing off.
    #[inline(always)]
    pub(crate) fn receive_quietly(&mut self, budget: &mut ReceiveBudget) -> Option<Message> {
        let plain = self.table.is_none() && self.catch_ups.is_empty() && self.common.options.ack_timeout.is_none();
        if !matches!(self.phase, Phase::Open) || !plain || !self.common.notices.is_empty() || self.common.wanted {
            return None;
        }
        self.sources.get_mut(self.common.ready.front()?)?.next_quietly(budget, &self.common)
    }

    /// As [`receive_quietly`](Self::receive_quietly), for an ack. Gives whether it is done.
    #[inline(always)]
    pub(crate) fn ack_quietly(&mut self, id: &MessageId) -> bool {
        let (options, position) = (&self.common.options, Position { ledger: id.ledger(), entry: id.entry() });
        let (Phase::Open, Some(source)) = (&self.phase, self.sources.get_mut(&SourceId(source_of(id)))) else {
            return false;
        };
        match (id.batch_index(), id.batch_size()) {
            (Some(index), Some(size)) => source.ack_member(options, position, index, size),
            (None, _) => id.first_chunk().is_none() && source.ack_alone(options, position),
            (Some(_), None) => false,
        }
    }

    #[inline]
    pub(crate) fn receive(&mut self, cx: &mut Cx<'_>) -> Result<Option<Message>, Error> {
        if !matches!(self.phase, Phase::Open) || self.table.is_some() {
            self.common.armed = true;
            return match self.phase {
                _ if self.table.is_some() => Err(Error::call("a table view has no messages to receive")),
                Phase::Opening => Ok(None),
                _ => self.check_open().map(|()| None),
            };
        }
        if let Some(next) = self.next(cx) {
            return next.map(Some);
        }
        self.common.armed = true;
        if !std::mem::replace(&mut self.common.wanted, true) && self.common.options.intake.queue_size == 0 {
            self.each(|source, common| source.top_up(cx, common));
        }
        let terminated =
            || !self.by_pattern && self.sources.values().all(|source| source.terminated && !source.has_queued());
        match (self.at_end || terminated()) && !self.is_seeking() {
            true => Err(Error::new(ErrorKind::EndOfTopic, "there are no more messages")),
            false => Ok(None),
        }
    }

    #[inline]
    pub(crate) fn ack(&mut self, cx: &mut Cx<'_>, id: MessageId, cumulative: bool) -> Result<(), Error> {
        self.check_acking(cumulative)?;
        let Some(source) = self.source_of(id)?.and_then(|source| self.sources.get_mut(&source)) else { return Ok(()) };
        source.check_ack(id)?;
        if cumulative {
            source.ack_cumulative(cx, &self.common, id, false)
        } else {
            source.ack(cx, &self.common, id, false)
        }
        Ok(())
    }

    /// Acknowledges all of the ids, or none.
    pub(crate) fn ack_all(&mut self, cx: &mut Cx<'_>, ids: &[MessageId]) -> Result<(), Error> {
        self.check_acking(false)?;
        for &id in ids {
            self.source_of(id)?.map_or(Ok(()), |source| self.sources[&source].check_ack(id))?;
        }
        for &id in ids {
            if let Some(source) = self.source_of(id)?.and_then(|source| self.sources.get_mut(&source)) {
                source.ack(cx, &self.common, id, false);
            }
        }
        Ok(())
    }

    pub(crate) fn nack(&mut self, cx: &mut Cx<'_>, id: MessageId, delay: Option<Duration>) -> Result<(), Error> {
        self.check_acking(false)?;
        self.check_not_reader()?;
        if let Some(source) = self.source_of(id)?.and_then(|source| self.sources.get_mut(&source)) {
            source.nack(cx, &mut self.common, id, delay);
        }
        Ok(())
    }

    pub(crate) fn dead_letter(&mut self, id: MessageId) -> Result<(), Error> {
        self.check_acking(false)?;
        if self.common.options.dead_letter.is_none() {
            return Err(Error::call("the consumer has no dead-letter policy"));
        }
        match self.source_of(id)?.and_then(|source| self.sources.get_mut(&source)) {
            Some(source) => source.dead_letter(&mut self.common, id),
            None => Err(Error::call(format_args!("the consumer no longer reads the topic of {id}"))),
        }
    }

    pub(crate) fn redeliver_all(&mut self, cx: &mut Cx<'_>) -> Result<(), Error> {
        self.check_open()?;
        self.check_not_reader()?;
        self.each(|source, common| source.redeliver_all(cx, common));
        Ok(())
    }

    pub(crate) fn flush_acks(&mut self, cx: &mut Cx<'_>) {
        self.each(|source, _| source.flush_acks(cx));
    }

    pub(crate) fn set_paused(&mut self, cx: &mut Cx<'_>, paused: bool) {
        self.common.paused = paused;
        self.each(|source, common| source.top_up(cx, common));
    }

    pub(crate) fn next_change(&mut self, watch: WatchId) -> Result<Option<TableChange>, Error> {
        let change = self.table.as_mut().ok_or_else(|| Error::call("this is not a table view"))?.next_change(watch)?;
        self.common.armed |= change.is_none();
        if change.is_none() && !matches!(self.phase, Phase::Opening) {
            self.check_open()?;
        }
        Ok(change)
    }

    /// An error ends the link.
    #[inline]
    pub(crate) fn arrive(&mut self, cx: &mut Cx<'_>, id: SourceId, arrival: Arrival) -> Result<(), Error> {
        self.sources.get_mut(&id).map_or(Ok(()), |source| source.arrive(cx, &mut self.common, arrival))
    }

    /// Acts on the messages that came.
    pub(crate) fn advance(&mut self, cx: &mut Cx<'_>, id: SourceId) {
        if let Some(source) = self.sources.get_mut(&id) {
            source.top_up(cx, &self.common);
            source.offer(cx, &mut self.common);
            source.note_traffic(cx, &self.common);
            source.watch_for_block(cx, &self.common);
        }
        self.progressed(cx, id);
    }

    pub(crate) fn handle(&mut self, cx: &mut Cx<'_>, signal: Signal) {
        let signal = match signal {
            Signal::Alarm(alarm) if self.timer.rang(alarm) => match self.phase {
                Phase::Opening => return self.fail(cx, self.timed_out(cx, "subscribing")),
                _ => return self.closing_alarm(cx),
            },
            Signal::Alarm(alarm) if self.operation_alarm(cx, alarm) || self.catch_up_alarm(cx, alarm) => return,
            Signal::ClusterChanged => {
                return self
                    .by_topic
                    .values()
                    .copied()
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|id| self.move_source(cx, id, None));
            }
            Signal::Reply(call, reply) if self.common.keys.awaits(call) => {
                self.common.keys.answered(reply);
                return self.wake_sources(cx);
            }
            signal => signal,
        };
        match self.discovery.handle(cx, signal) {
            Found::Nothing => {}
            Found::Added(topics, origin) => self.add_topics(cx, topics, origin),
            Found::Matching(topics) => self.match_topics(cx, topics),
            Found::Changed { added, removed } => self.change_matches(cx, added, &removed),
            Found::Failed(error) => self.fail(cx, error),
            Found::Foreign(signal) => {
                if self.common.schemas.handle(cx, signal).is_none() {
                    self.wake_sources(cx);
                }
            }
        }
        self.discovered |= self.discovery.unanswered == 0;
    }

    pub(crate) fn handle_source(&mut self, cx: &mut Cx<'_>, id: SourceId, signal: Signal) {
        let Some(source) = self.sources.get_mut(&id) else { return };
        let not_found =
            matches!(&signal, Signal::Reply(_, Err(error)) if error.code() == Some(ErrorCode::TopicNotFound));
        source.handle(cx, &mut self.common, signal);
        if not_found {
            self.discovery.refresh(cx);
        }
        if source.attachment.binding().is_some() {
            self.progressed(cx, id);
        }
    }

    pub(crate) fn handle_letters(
        &mut self,
        cx: &mut Cx<'_>,
        producers: &mut Registry<ProducerId, Producer>,
        signal: Signal,
    ) {
        let Some(letters) = &mut self.letters else { return };
        for posted in letters.handle(cx, producers, signal) {
            match posted {
                Posted::Named(Ok(retry_topics)) => {
                    let (target, period) = (self.target(), self.common.options.intake.discovery_poll);
                    for topic in retry_topics {
                        self.discovery.follow(cx, target, topic, Origin::Retry, period, self.open_deadline);
                    }
                    self.discovery.unanswered -= 1;
                }
                Posted::Named(Err(error)) => self.fail(cx, error),
                Posted::Stored(id) => {
                    if let Some(source) = self.sources.get_mut(&SourceId(source_of(&id))) {
                        source.forwarded(cx, &self.common, id);
                    }
                }
                Posted::Returned(id, delay) => {
                    if let Some(source) = self.sources.get_mut(&SourceId(source_of(&id))) {
                        source.not_forwarded(cx, &self.common, id, delay);
                    }
                }
                Posted::Failed { error, is_first_since_success } => {
                    if is_first_since_success && !error.is_retryable() {
                        self.common.report(cx, error.clone());
                    }
                    self.common.state_changed(cx);
                    self.abandon_letters(cx, error);
                }
            }
        }
        // A topic that refuses the copies must not make the consumer pile up its whole backlog as letters.
        let bytes = self.letters.as_ref().map_or(0, |letters| letters.bytes());
        let backed_up = bytes > cx.memory.receive.share_after_hand_over();
        if std::mem::replace(&mut self.common.letters_backed_up, backed_up) && !backed_up {
            self.each(|source, common| source.top_up(cx, common));
        }
    }

    /// Does what the last call left to do. Every call ends with it.
    #[inline]
    pub(crate) fn settle(&mut self, cx: &mut Cx<'_>) {
        if !self.common.notes.is_empty() || !matches!(self.phase, Phase::Open) || self.table.is_some() {
            self.read_notes(cx);
        }
    }

    pub(crate) fn status(&self) -> Status {
        let detached = || {
            self.by_topic.values().map(|id| &self.sources[id].attachment).filter(|attachment| attachment.is_detached())
        };
        let letters = self.letters.as_ref().and_then(|letters| letters.cause());
        let missed = self.table.as_ref().and_then(|table| table.missed());
        let block = self.sources.values().find_map(Source::block);
        let cause = detached()
            .find_map(|attachment| attachment.cause())
            .or(self.lost.values().next())
            .or(self.discovery.cause())
            .or(letters)
            .or(missed)
            .or(block.as_ref());
        let detached: Vec<_> =
            detached().map(|attachment| attachment.topic()).chain(self.lost.keys()).cloned().collect();
        let (state, cause) = match &self.phase {
            Phase::Opening => (State::Opening, cause),
            Phase::Open if !detached.is_empty() => (State::Reconnecting, cause),
            Phase::Open if missed.is_some() => (State::Stale, missed),
            Phase::Open => (State::Ready, cause),
            Phase::Failed(error) => (State::Failed, Some(error)),
            Phase::Closing(_) => (State::Closing, cause),
            Phase::Gone => (State::Closed, None),
        };
        Status { state, cause: cause.cloned(), detached }
    }

    pub(crate) fn position(&self) -> Result<SavedPosition, Error> {
        let mut position =
            self.last_places.clone().ok_or_else(|| Error::call("only a reader has a position to save"))?;
        let started = self.sources.values().filter(|source| source.started && source.topic().is_persistent());
        position.0.extend(started.map(|source| (source.topic().clone(), source.place(true))));
        Ok(position)
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = &TopicName> {
        self.by_topic.keys()
    }

    /// The topics on which the broker says that this is the active consumer.
    pub(crate) fn active_topics(&self) -> impl Iterator<Item = &TopicName> {
        self.by_topic.iter().filter(|(_, id)| self.sources[id].active == Some(true)).map(|(topic, _)| topic)
    }

    /// What each source asks of its broker.
    pub(crate) fn requests(&self) -> impl Iterator<Item = geminga_proto::internal::pb::CommandSubscribe> {
        self.by_topic.values().map(|id| self.sources[id].subscribe(&self.common))
    }

    /// What each attached source believes that the broker may still send.
    pub(crate) fn permit_balances(&self) -> impl Iterator<Item = (&TopicName, i64)> {
        let attached =
            self.by_topic.values().map(|id| &self.sources[id]).filter(|source| source.attachment.binding().is_some());
        attached.map(|source| (source.topic(), source.permit_balance()))
    }

    pub(crate) fn name(&self) -> &str {
        &self.common.name
    }

    pub(crate) fn subscription(&self) -> &str {
        &self.common.options.subscription
    }

    #[inline]
    pub(crate) fn is_gone(&self) -> bool {
        matches!(self.phase, Phase::Gone)
    }

    #[inline]
    fn next(&mut self, cx: &mut Cx<'_>) -> Option<Result<Message, Error>> {
        loop {
            if let Some(notice) = self.common.notices.pop_front() {
                return Some(Err(notice));
            }
            let &id = self.common.ready.front()?;
            let Some(source) = self.sources.get_mut(&id) else {
                self.common.ready.pop_front();
                continue;
            };
            let next = source.next(cx, &mut self.common);
            if next.is_none() || source.is_at_turn() {
                self.common.ready.pop_front();
                source.listed = next.is_some() && source.has_queued();
                self.common.ready.extend(source.listed.then_some(id));
            }
            // A table view's catch-up must not end before the message is in the table.
            if self.table.is_none() || next.is_none() {
                self.progressed(cx, id);
            }
            if next.is_some() {
                return next;
            }
        }
    }

    fn read_notes(&mut self, cx: &mut Cx<'_>) {
        loop {
            self.fill_table(cx);
            while let Some(note) = self.common.notes.pop_front() {
                match note {
                    Note::Failed(id, error) => self.source_failed(cx, id, error),
                    Note::Closed(id, error) => self.source_closed(cx, id, error),
                    Note::Migrated(id, url) => self.move_source(cx, id, Some(*url)),
                    Note::Part(operation, id, part) => self.part_came(cx, operation, id, part),
                    Note::Forward(letter) => {
                        if let Some(Err(error)) = self.letters.as_mut().map(|letters| letters.post(cx, *letter)) {
                            self.common.report(cx, error);
                        }
                    }
                }
            }
            self.check_started(cx);
            self.continue_closing(cx);
            if self.common.notes.is_empty() {
                return;
            }
        }
    }

    fn fill_table(&mut self, cx: &mut Cx<'_>) {
        while self.table.is_some() && self.phase.is_live() {
            let (Some(next), Some(table)) = (self.next(cx), &mut self.table) else { return };
            let was_stale = table.missed().is_some();
            match &next {
                Ok(message) => table.apply(message),
                Err(error) if error.unreadable().is_none() && matches!(self.phase, Phase::Opening) => {
                    return self.fail(cx, error.clone());
                }
                Err(error) => table.report(error),
            }
            if was_stale != table.missed().is_some() {
                self.common.state_changed(cx);
            }
            self.common.announce(cx);
            if let Some(message) = next.as_ref().map_or_else(Error::unreadable, Some) {
                self.progressed(cx, SourceId(source_of(&message.id())));
            }
        }
    }

    fn opened(&mut self, cx: &mut Cx<'_>) {
        if matches!(self.phase, Phase::Opening) {
            self.phase = Phase::Open;
            self.announce_open(cx, Ok(()));
            self.common.state_changed(cx);
            self.common.armed = true;
            if !self.common.ready.is_empty() || self.common.options.intake.queue_size == 0 {
                self.common.announce(cx);
            }
        }
    }

    fn wake_sources(&mut self, cx: &mut Cx<'_>) {
        self.by_topic.values().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.advance(cx, id));
    }

    fn each(&mut self, mut action: impl FnMut(&mut Source, &mut Common)) {
        for id in self.by_topic.values() {
            self.sources.get_mut(id).into_iter().for_each(|source| action(source, &mut self.common));
        }
    }

    fn check_open(&self) -> Result<(), Error> {
        match &self.phase {
            Phase::Open => Ok(()),
            Phase::Opening => Err(Error::call("the consumer is not open yet")),
            Phase::Failed(error) => Err(error.clone()),
            Phase::Closing(_) | Phase::Gone => Err(Error::closed("consumer")),
        }
    }

    #[inline]
    fn check_acking(&self, cumulative: bool) -> Result<(), Error> {
        match &self.phase {
            _ if cumulative && self.common.options.kind.is_shared() => {
                Err(Error::call("the broker ignores a cumulative ack on a Shared or Key_Shared subscription"))
            }
            Phase::Open => Ok(()),
            Phase::Closing(closing) if closing.takes_acks() => Ok(()),
            _ => self.check_open(),
        }
    }

    fn check_not_reader(&self) -> Result<(), Error> {
        self.common.reader.map_or(Ok(()), |_| Err(Error::call("a reader has no redelivery; seek instead")))
    }

    /// A timeout, with whatever is known of why and of where.
    fn timed_out(&self, cx: &Cx<'_>, what: &str) -> Error {
        let error = Error::timeout(what).because(self.status().cause);
        let link = self.by_topic.values().find_map(|id| self.sources[id].attachment.binding());
        link.map_or(error.clone(), |binding| cx.blame(binding.link, error))
    }

    fn target(&self) -> Target {
        Target::Consumer(self.common.id)
    }
}

impl Common {
    /// Pays the readable event, if one is owed.
    #[inline]
    fn announce(&mut self, cx: &mut Cx<'_>) {
        if std::mem::take(&mut self.armed) {
            cx.io.event(Event::Readable(self.id));
        }
    }

    fn report(&mut self, cx: &mut Cx<'_>, error: Error) {
        if self.notices.len() < MAX_NOTICES {
            self.notices.push_back(error);
        }
        self.announce(cx);
    }

    fn state_changed(&self, cx: &mut Cx<'_>) {
        cx.io.state_changed(Handle::Consumer(self.id));
    }
}

impl Phase {
    fn is_live(&self) -> bool {
        matches!(self, Self::Opening | Self::Open)
    }
}

const MAX_NOTICES: usize = 1024;
