//! A consumer's end: finishing the work in hand, sending the last acks, and detaching.

use std::time::Duration;

use super::{Consumer, Phase};
use crate::context::Cx;
use crate::event::Opened;
use crate::time::Time;
use crate::{Error, ErrorKind, Event, Handle, OperationId, Output};

pub(super) struct Closing {
    /// Each with whether it is a drain.
    operations: Vec<(OperationId, bool)>,
    stage: Stage,
    deadline: Time,
    error: Option<Error>,
    /// What a drain has left undone. A plain close never promised to wait for that.
    work_left: Option<Error>,
}

#[derive(PartialEq)]
enum Stage {
    /// Waiting for the application to ack or nack what it has.
    Draining,
    /// Waiting for acks and dead letters to leave.
    Flushing,
    Detaching,
}

impl Closing {
    pub(super) fn takes_acks(&self) -> bool {
        self.stage != Stage::Detaching
    }

    pub(super) fn note(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }
}

impl Consumer {
    /// With `drain`, first waits for the messages that were handed over, and is closed within that time.
    pub(crate) fn close(&mut self, cx: &mut Cx<'_>, operation: Option<OperationId>, drain: Option<Duration>) {
        let target = self.target();
        let waiter = operation.map(|operation| (operation, drain.is_some()));
        match &mut self.phase {
            Phase::Closing(closing) => {
                closing.operations.extend(waiter);
                if drain.is_none() && closing.stage == Stage::Draining {
                    (closing.stage, closing.deadline) =
                        (Stage::Flushing, closing.deadline.min(cx.operation_deadline()));
                    cx.io.timers().set(&mut self.timer, closing.deadline, target);
                }
                return;
            }
            Phase::Gone => {
                return operation.into_iter().for_each(|operation| cx.io.done(operation, Ok(Output::Nothing)));
            }
            Phase::Opening => self.announce_open(cx, Err(Error::closed("consumer"))),
            Phase::Open | Phase::Failed(_) => {}
        }
        let deadline = drain.map_or(cx.operation_deadline(), |time| cx.io.now() + time.max(SHORTEST_DRAIN));
        // The last part of a drain's time is kept for the close itself.
        let first_alarm = drain.map_or(deadline, |time| {
            cx.io.now() + time.saturating_sub((time / 10).clamp(SHORTEST_DRAIN, Duration::from_secs(2)))
        });
        cx.io.timers().set(&mut self.timer, first_alarm, target);
        let stage = if drain.is_some() { Stage::Draining } else { Stage::Flushing };
        self.phase = Phase::Closing(Box::new(Closing {
            operations: Vec::from_iter(waiter),
            stage,
            deadline,
            error: None,
            work_left: None,
        }));
        self.leaving = self.by_topic.keys().cloned().collect();
        self.leaving.iter().for_each(|topic| cx.departures.close_started(topic));
        self.common.draining = true;
        self.discovery.stop(cx);
        self.end_catch_ups(cx, Err(Error::closed("consumer")), |_| true);
        self.each(|source, _| source.stop_delivering(cx));
        self.common.announce(cx);
        self.common.state_changed(cx);
    }

    pub(super) fn closing_alarm(&mut self, cx: &mut Cx<'_>) {
        let (error, target) = (self.timed_out(cx, "closing the consumer, so its last acks may be lost"), self.target());
        let Phase::Closing(closing) = &mut self.phase else { return };
        if closing.stage == Stage::Draining {
            closing.stage = Stage::Flushing;
            return cx.io.timers().set(&mut self.timer, closing.deadline, target);
        }
        self.abandon(cx, error);
    }

    /// A copy could not be published while closing. Its original stays unacknowledged.
    pub(super) fn abandon_letters(&mut self, cx: &mut Cx<'_>, error: Error) {
        if let Phase::Closing(closing) = &mut self.phase
            && closing.stage != Stage::Draining
        {
            closing.note(error);
            self.letters.iter_mut().for_each(|letters| letters.stop(cx));
        }
    }

    pub(super) fn continue_closing(&mut self, cx: &mut Cx<'_>) {
        let target = self.target();
        let Phase::Closing(closing) = &mut self.phase else { return };
        if closing.stage == Stage::Draining && !self.sources.values().any(|source| source.has_work()) {
            (closing.stage, closing.deadline) = (Stage::Flushing, closing.deadline.min(cx.operation_deadline()));
            cx.io.timers().set(&mut self.timer, closing.deadline, target);
        }
        if closing.stage == Stage::Flushing {
            self.sources.values_mut().for_each(|source| source.flush_acks(cx));
            let owed = self.common.options.durable && self.sources.values().any(|source| source.owes_acks());
            if owed || self.letters.as_ref().is_some_and(|letters| !letters.is_empty()) {
                return;
            }
            closing.stage = Stage::Detaching;
            let left: usize = self.sources.values().map(|source| source.work_count()).sum();
            if left > 0 {
                let text = format_args!(
                    "draining: {left} of the messages handed over had no ack or nack, and will come again"
                );
                closing.work_left = Some(Error::timeout(text));
            }
            let ended = self
                .by_topic
                .values()
                .filter(|id| self.sources.get_mut(id).is_some_and(|source| source.close(cx, closing.deadline)));
            self.common.notes.extend(ended.map(|&id| super::Note::Closed(id, None)).collect::<Vec<_>>());
        }
        if closing.stage == Stage::Detaching && self.sources.is_empty() && self.common.notes.is_empty() {
            for &(operation, is_drain) in &closing.operations {
                let work_left = if is_drain { closing.work_left.clone() } else { None };
                cx.io.done(operation, closing.error.clone().or(work_left).map_or(Ok(Output::Nothing), Err));
            }
            self.stop(cx, &Error::closed("consumer"));
            self.leaving.drain(..).for_each(|topic| cx.departures.close_ended(&topic));
            self.phase = Phase::Gone;
            self.common.state_changed(cx);
        }
    }

    pub(super) fn source_closed(&mut self, cx: &mut Cx<'_>, id: crate::ids::SourceId, error: Option<Error>) {
        if let (Phase::Closing(closing), Some(error), true) = (&mut self.phase, error, self.common.options.durable) {
            closing.note(
                Error::new(
                    ErrorKind::Undelivered,
                    "the broker did not confirm the close, so the last acks may be lost",
                )
                .because(error),
            );
        }
        self.remove_source(cx, id, &Error::closed("consumer"));
    }

    pub(super) fn fail(&mut self, cx: &mut Cx<'_>, error: Error) {
        let (subscription, logged) = (self.common.options.subscription.clone(), error.clone());
        cx.io.log(move || tracing::warn!(%subscription, error = %logged, "consumer failed"));
        match &mut self.phase {
            Phase::Opening => {
                self.phase = Phase::Gone;
                self.announce_open(cx, Err(error.clone()));
            }
            Phase::Open => self.phase = Phase::Failed(error.clone()),
            Phase::Closing(_) | Phase::Failed(_) | Phase::Gone => return,
        }
        self.stop(cx, &error);
        self.common.announce(cx);
        self.common.state_changed(cx);
    }

    /// Ends it at once, even while it is closing.
    pub(crate) fn abandon(&mut self, cx: &mut Cx<'_>, error: Error) {
        let Phase::Closing(closing) = &mut self.phase else { return self.fail(cx, error) };
        closing.note(error.clone());
        closing.stage = Stage::Detaching;
        self.stop(cx, &error);
    }

    pub(super) fn announce_open(&self, cx: &mut Cx<'_>, result: Result<(), Error>) {
        cx.io.event(Event::Opened(Opened { handle: Handle::Consumer(self.common.id), result }));
    }

    fn stop(&mut self, cx: &mut Cx<'_>, error: &Error) {
        cx.io.timers().cancel(&mut self.timer);
        self.discovery.stop(cx);
        self.end_catch_ups(cx, Err(error.clone()), |_| true);
        self.by_topic
            .values()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.remove_source(cx, id, error));
        self.letters.iter_mut().for_each(|letters| letters.stop(cx));
        self.common.keys.stop(cx);
        self.common.schemas.stop(cx);
    }
}

const SHORTEST_DRAIN: Duration = Duration::from_millis(100);
