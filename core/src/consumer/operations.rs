//! Calls that several sources answer in parts, under one deadline.

use std::collections::BTreeMap;

use geminga_proto::MessageId;

use super::catch_up::Goal;
use super::cursor::{Mark, Place, Start};
use super::source::{AskKind, Origin, Part, Source};
use super::{Common, Consumer};
use crate::context::Cx;
use crate::ids::SourceId;
use crate::time::to_millis;
use crate::timers::{Alarm, Timer};
use crate::{Error, OperationId, Output, StartAt, TransactionId};

pub(super) struct Gather {
    purpose: Purpose,
    left: usize,
    parts: Vec<(SourceId, Part)>,
    error: Option<Error>,
    timer: Timer,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Ack,
    Seek,
    Unsubscribe,
    Stats,
    LastIds,
    CatchUp(Goal),
    /// Asks again for the last ids that a catch-up is still waiting for.
    Probe,
}

impl Consumer {
    pub(crate) fn last_ids(&mut self, cx: &mut Cx<'_>) -> Result<OperationId, Error> {
        self.check_open()?;
        self.check_persistent("a last message id")?;
        Ok(self.ask_all(cx, Purpose::LastIds, AskKind::LastId))
    }

    pub(crate) fn stats(&mut self, cx: &mut Cx<'_>) -> Result<OperationId, Error> {
        self.check_open()?;
        Ok(self.ask_all(cx, Purpose::Stats, AskKind::Stats))
    }

    pub(crate) fn unsubscribe(&mut self, cx: &mut Cx<'_>, force: bool) -> Result<OperationId, Error> {
        self.check_open()?;
        Ok(self.ask_all(cx, Purpose::Unsubscribe, AskKind::Unsubscribe { force }))
    }

    /// Acknowledges with a confirmation, within a transaction if there is one.
    pub(crate) fn ack_confirmed(
        &mut self,
        cx: &mut Cx<'_>,
        ids: &[MessageId],
        cumulative: bool,
        transaction: Option<TransactionId>,
    ) -> Result<OperationId, Error> {
        self.check_acking(cumulative)?;
        if self.common.reader.is_some() {
            return Err(Error::call("a reader has no acks to confirm"));
        }
        transaction.map_or(Ok(()), |id| cx.check_transaction(id))?;
        let mut by_source = BTreeMap::<SourceId, Vec<MessageId>>::new();
        for &id in ids {
            let source = self
                .source_of(id)?
                .ok_or_else(|| Error::call(format_args!("the consumer no longer reads the topic of {id}")))?;
            self.sources[&source].check_ack(id)?;
            transaction.map_or(Ok(()), |_| self.sources[&source].check_transactional(id, cumulative))?;
            by_source.entry(source).or_default().push(id);
        }
        let sources: Vec<_> = by_source.keys().copied().collect();
        Ok(self.gather(cx, Purpose::Ack, &sources, |cx, common, operation, (id, source)| {
            let ids = &by_source[&id];
            if let Some(transaction) = transaction {
                return source.ack_in(cx, common, operation, transaction, ids, cumulative);
            }
            common.confirming = true;
            for &id in ids {
                if cumulative { source.ack_cumulative(cx, common, id, true) } else { source.ack(cx, common, id, true) }
            }
            common.confirming = false;
            source.confirm_acks(cx, common, operation)
        }))
    }

    pub(crate) fn seek(&mut self, cx: &mut Cx<'_>, to: &StartAt) -> Result<OperationId, Error> {
        self.check_open()?;
        self.check_persistent("a seek")?;
        if self.gathers.values().any(|gather| gather.purpose == Purpose::Seek) {
            return Err(Error::call("a seek is already in progress"));
        }
        let sources = match to {
            &StartAt::Id(id) | &StartAt::After(id) if id != MessageId::EARLIEST && id != MessageId::LATEST => {
                vec![
                    self.source_of(id)?
                        .ok_or_else(|| Error::call(format_args!("the consumer no longer reads the topic of {id}")))?,
                ]
            }
            _ => self.by_topic.values().copied().filter(|id| self.sources[id].origin != Origin::Retry).collect(),
        };
        self.common.notices.retain(|notice| notice.kind() != crate::ErrorKind::Skipped);
        Ok(self.gather(cx, Purpose::Seek, &sources, |cx, common, operation, (_, source)| {
            source.seek(cx, common, operation, start_of(to, source.topic()));
            1
        }))
    }

    pub(super) fn is_seeking(&self) -> bool {
        self.gathers.values().any(|gather| gather.purpose == Purpose::Seek)
    }

    pub(super) fn ask_all(&mut self, cx: &mut Cx<'_>, purpose: Purpose, kind: AskKind) -> OperationId {
        let sources: Vec<_> = self.by_topic.values().copied().collect();
        self.ask_some(cx, purpose, &sources, kind)
    }

    pub(super) fn ask_some(
        &mut self,
        cx: &mut Cx<'_>,
        purpose: Purpose,
        sources: &[SourceId],
        kind: AskKind,
    ) -> OperationId {
        self.gather(cx, purpose, sources, |cx, common, operation, (_, source)| {
            source.ask(cx, common, operation, kind.clone());
            1
        })
    }

    /// `start` sets a source to work, and gives how many parts it will answer with.
    fn gather(
        &mut self,
        cx: &mut Cx<'_>,
        purpose: Purpose,
        sources: &[SourceId],
        mut start: impl FnMut(&mut Cx<'_>, &mut Common, OperationId, (SourceId, &mut Source)) -> usize,
    ) -> OperationId {
        let (operation, deadline, mut timer, mut left) =
            (cx.io.operation(), cx.operation_deadline(), Timer::default(), 1);
        cx.io.timers().set(&mut timer, deadline, self.target());
        for id in sources {
            left += self.sources.get_mut(id).map_or(0, |source| start(cx, &mut self.common, operation, (*id, source)));
        }
        self.gathers.insert(operation, Gather { purpose, left, parts: Vec::new(), error: None, timer });
        self.common.notes.push_back(super::Note::Part(operation, SourceId(0), Ok(Part::Done)));
        operation
    }

    pub(super) fn part_came(
        &mut self,
        cx: &mut Cx<'_>,
        operation: OperationId,
        source: SourceId,
        part: Result<Part, Error>,
    ) {
        let Some(gather) = self.gathers.get_mut(&operation) else { return };
        match part {
            Ok(Part::Done) => {}
            Ok(part) => gather.parts.push((source, part)),
            // A topic that has gone has nothing to read and nothing to seek in.
            Err(_) if !self.sources.contains_key(&source) && gather.purpose != Purpose::Ack && self.phase.is_live() => {
            }
            Err(error) => drop(gather.error.get_or_insert(error)),
        }
        gather.left -= 1;
        if gather.left == 0
            && let Some(gather) = self.gathers.remove(&operation)
        {
            self.gathered(cx, operation, gather);
        }
    }

    /// Gives whether the alarm was an operation's deadline.
    pub(super) fn operation_alarm(&mut self, cx: &mut Cx<'_>, alarm: Alarm) -> bool {
        let Some((&operation, gather)) =
            self.gathers.iter_mut().find_map(|(id, gather)| gather.timer.rang(alarm).then_some((id, gather)))
        else {
            return false;
        };
        let what = match gather.purpose {
            Purpose::Ack => "waiting for an ack's confirmation, so the ack may or may not have been applied",
            Purpose::Seek => "seeking, so the subscription may or may not have moved",
            Purpose::Unsubscribe => "unsubscribing",
            Purpose::Stats => "waiting for the consumer's statistics",
            Purpose::LastIds | Purpose::CatchUp(_) | Purpose::Probe => "waiting for the last message id",
        };
        let error = self.timed_out(cx, what);
        self.each(|source, common| source.cancel(cx, common, operation, &error));
        true
    }

    fn gathered(&mut self, cx: &mut Cx<'_>, operation: OperationId, mut gather: Gather) {
        cx.io.timers().cancel(&mut gather.timer);
        gather.parts.retain(|(source, _)| self.sources.contains_key(source));
        gather.parts.sort_by_key(|(source, _)| *source);
        let last_ids = || {
            gather
                .parts
                .iter()
                .filter_map(|(source, part)| if let Part::LastId(last) = part { Some((*source, *last)) } else { None })
        };
        let output = match (gather.purpose, gather.error.take()) {
            (Purpose::Probe, _) => return self.probed(cx, last_ids()),
            (Purpose::CatchUp(goal), Some(error)) => return self.goal_ended(cx, operation, goal, Err(error)),
            (Purpose::CatchUp(goal), None) => return self.start_catch_up(cx, operation, goal, last_ids()),
            (Purpose::Seek, error) => {
                self.rewound(cx);
                error.map_or(Ok(Output::Nothing), Err)
            }
            (_, Some(error)) => Err(error),
            (Purpose::Ack, None) => Ok(Output::Nothing),
            (Purpose::Unsubscribe, None) => return self.close(cx, Some(operation), None),
            (Purpose::LastIds, None) => Ok(Output::LastIds(
                last_ids().map(|(source, last)| (self.sources[&source].topic().clone(), last.id)).collect(),
            )),
            (Purpose::Stats, None) => Ok(Output::Stats(
                gather
                    .parts
                    .into_iter()
                    .filter_map(|(_, part)| if let Part::Stats(stats) = part { Some(*stats) } else { None })
                    .collect(),
            )),
        };
        cx.io.done(operation, output);
    }

    pub(super) fn check_persistent(&self, what: &str) -> Result<(), Error> {
        match self.by_topic.keys().find(|topic| !topic.is_persistent()) {
            Some(topic) => Err(Error::call(format_args!("{what} needs a persistent topic, and {topic} is not"))),
            None => Ok(()),
        }
    }
}

pub(super) fn start_of(start: &StartAt, topic: &geminga_proto::TopicName) -> Start {
    match *start {
        StartAt::Earliest => Start::At(Place::START),
        StartAt::Id(id) | StartAt::After(id) if id == MessageId::EARLIEST => Start::At(Place::START),
        StartAt::Latest => Start::Latest,
        StartAt::Id(id) | StartAt::After(id) if id == MessageId::LATEST => Start::Latest,
        StartAt::LastMessage => Start::LastMessage,
        StartAt::Id(id) => Start::At(Place::before(id)),
        StartAt::After(id) => Start::At(Place::at(Mark::after_id(id))),
        StartAt::Time(time) => Start::Time(to_millis(time)),
        StartAt::Saved(ref saved) => saved.0.get(topic).map_or(Start::At(Place::START), |&place| Start::Saved(place)),
    }
}
