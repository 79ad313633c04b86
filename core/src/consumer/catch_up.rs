//! Waiting until a reader has passed the messages that its topics had at one moment.

use std::collections::BTreeMap;
use std::time::Duration;

use super::cursor::Mark;
use super::operations::Purpose;
use super::source::{AskKind, LastId};
use super::{Consumer, Phase};
use crate::context::Cx;
use crate::ids::SourceId;
use crate::time::Time;
use crate::timers::{Alarm, Timer};
use crate::{Error, OperationId, Output};

pub(super) struct CatchUp {
    operation: OperationId,
    goal: Goal,
    /// Where each source that is not there yet must get to.
    marks: BTreeMap<SourceId, Mark>,
    /// Whether any of them has had traffic since the last tick.
    stirred: bool,
    quiet_since: Time,
    timer: Timer,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    /// Ends early, with a yes, once any source has something to hand over.
    Available,
    Refresh,
    /// A table view's first replay.
    Open,
    /// The end that a reader stops at.
    End,
}

impl Consumer {
    pub(crate) fn has_available(&mut self, cx: &mut Cx<'_>) -> Result<OperationId, Error> {
        self.check_open()?;
        if self.common.reader.is_none() {
            return Err(Error::call("only a reader knows whether a message is available"));
        }
        self.check_persistent("knowing whether a message is available")?;
        let found =
            !self.common.notices.is_empty() || self.common.ready.clone().into_iter().any(|id| self.peek(cx, id));
        if found || self.at_end {
            let operation = cx.io.operation();
            cx.io.done(operation, Ok(Output::Available(found)));
            return Ok(operation);
        }
        Ok(self.ask_all(cx, Purpose::CatchUp(Goal::Available), AskKind::LastId))
    }

    pub(crate) fn refresh(&mut self, cx: &mut Cx<'_>) -> Result<OperationId, Error> {
        self.check_open()?;
        Ok(self.aim_at(cx, Goal::Refresh))
    }

    /// A non-persistent topic has no past to catch up with.
    pub(super) fn aim_at(&mut self, cx: &mut Cx<'_>, goal: Goal) -> OperationId {
        let persistent: Vec<_> =
            self.by_topic.iter().filter(|(topic, _)| topic.is_persistent()).map(|(_, &id)| id).collect();
        self.ask_some(cx, Purpose::CatchUp(goal), &persistent, AskKind::LastId)
    }

    pub(super) fn start_catch_up(
        &mut self,
        cx: &mut Cx<'_>,
        operation: OperationId,
        goal: Goal,
        last_ids: impl Iterator<Item = (SourceId, LastId)>,
    ) {
        let mut marks = BTreeMap::new();
        for (id, last) in last_ids {
            let (Some(source), mark) = (self.sources.get_mut(&id), last.id.map_or(Mark::START, Mark::after_id)) else {
                continue;
            };
            if goal == Goal::End {
                source.end = Some(mark.position);
            }
            marks.insert(id, source.end.map_or(mark, |end| mark.min(Mark::after(end))));
        }
        if goal == Goal::End {
            self.discovery.stop(cx);
            self.end_marks.clone_from(&marks);
            self.opened(cx);
        }
        self.track(cx, operation, goal, marks);
    }

    /// After a seek, the end may lie ahead again.
    pub(super) fn rewound(&mut self, cx: &mut Cx<'_>) {
        if self.common.reader.is_some_and(|reader| reader.stop_at_end) && matches!(self.phase, Phase::Open) {
            self.catch_ups
                .extract_if(.., |catch_up| catch_up.goal == Goal::End)
                .for_each(|mut old| cx.io.timers().cancel(&mut old.timer));
            self.at_end = false;
            let operation = cx.io.operation();
            self.track(cx, operation, Goal::End, self.end_marks.clone());
        }
        self.by_topic.values().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.progressed(cx, id));
        self.common.announce(cx);
    }

    /// Looks at what a source's latest change means for each catch-up.
    #[inline]
    pub(super) fn progressed(&mut self, cx: &mut Cx<'_>, id: SourceId) {
        if !self.catch_ups.is_empty() {
            self.check_marks(cx, id);
        }
    }

    fn check_marks(&mut self, cx: &mut Cx<'_>, id: SourceId) {
        let asked = self.catch_ups.iter().any(|catch_up| catch_up.goal == Goal::Available);
        let found = asked && (!self.common.notices.is_empty() || self.peek(cx, id));
        let source = self.sources.get(&id);
        for catch_up in &mut self.catch_ups {
            let Some(&mark) = catch_up.marks.get(&id) else { continue };
            catch_up.stirred = true;
            if source.is_none_or(|source| source.has_reached(mark)) {
                catch_up.marks.remove(&id);
            }
        }
        self.end_catch_ups(cx, Ok(found), |catch_up| {
            catch_up.marks.is_empty() || (found && catch_up.goal == Goal::Available)
        });
    }

    /// Gives whether the alarm was a catch-up's tick. A broker can name a last id that it never delivers.
    pub(super) fn catch_up_alarm(&mut self, cx: &mut Cx<'_>, alarm: Alarm) -> bool {
        let Some(index) = self.catch_ups.iter_mut().position(|catch_up| catch_up.timer.rang(alarm)) else {
            return false;
        };
        let (now, target, catch_up) = (cx.io.now(), self.target(), &mut self.catch_ups[index]);
        let waiting = || catch_up.marks.keys().filter_map(|id| self.sources.get(id));
        // Reading to the end takes as long as the application, or an outage, makes it take.
        let held_up = catch_up.goal == Goal::End
            && (self.common.paused || waiting().any(|source| source.has_queued() || source.permit_balance() <= 0));
        let (operation, sources) = (catch_up.operation, catch_up.marks.keys().copied().collect::<Vec<_>>());
        cx.io.timers().set(&mut catch_up.timer, now + TICK, target);
        if std::mem::take(&mut catch_up.stirred) || held_up {
            catch_up.quiet_since = now;
        } else if now.since(catch_up.quiet_since) >= cx.options.operation_timeout {
            let error = self.timed_out(cx, "waiting for the last message that the broker named");
            self.end_catch_ups(cx, Err(error), |catch_up| catch_up.operation == operation);
        } else if !self.probing {
            self.probing = true;
            self.ask_some(cx, Purpose::Probe, &sources, AskKind::LastId);
        }
        true
    }

    /// Compaction can lower the last id, and the broker itself acknowledges the entries that it hides.
    pub(super) fn probed(&mut self, cx: &mut Cx<'_>, last_ids: impl Iterator<Item = (SourceId, LastId)>) {
        self.probing = false;
        for (id, last) in last_ids {
            let Some(source) = self.sources.get(&id) else { continue };
            let acked = last.acked.filter(|_| !self.common.options.intake.read_compacted && !source.has_queued());
            let lowered = source.has_reached(last.id.map_or(Mark::START, Mark::after_id));
            for catch_up in &mut self.catch_ups {
                catch_up.marks.retain(|own, mark| *own != id || !(lowered || acked >= Some(mark.position)));
            }
        }
        self.end_catch_ups(cx, Ok(false), |catch_up| catch_up.marks.is_empty());
    }

    pub(super) fn end_catch_ups(
        &mut self,
        cx: &mut Cx<'_>,
        result: Result<bool, Error>,
        mut which: impl FnMut(&CatchUp) -> bool,
    ) {
        while let Some(index) = self.catch_ups.iter().position(&mut which) {
            let mut catch_up = self.catch_ups.remove(index);
            cx.io.timers().cancel(&mut catch_up.timer);
            self.goal_ended(cx, catch_up.operation, catch_up.goal, result.clone());
        }
    }

    pub(super) fn goal_ended(
        &mut self,
        cx: &mut Cx<'_>,
        operation: OperationId,
        goal: Goal,
        result: Result<bool, Error>,
    ) {
        // A table view that has caught up is still not up to date if it could not read an update.
        let missed = self.table.as_ref().and_then(|table| table.missed());
        let result = result.and_then(|found| missed.map_or(Ok(found), |error| Err(error.clone())));
        match (goal, result) {
            (Goal::Available, result) => cx.io.done(operation, result.map(Output::Available)),
            (Goal::Refresh, result) => cx.io.done(operation, result.map(|_| Output::Nothing)),
            (Goal::Open | Goal::End, Err(error)) if matches!(self.phase, Phase::Opening) => self.fail(cx, error),
            (Goal::Open, _) => self.opened(cx),
            (Goal::End, result) => {
                self.common.notices.extend(result.err());
                self.at_end = true;
                self.common.announce(cx);
            }
        }
    }

    fn track(&mut self, cx: &mut Cx<'_>, operation: OperationId, goal: Goal, marks: BTreeMap<SourceId, Mark>) {
        let (now, mut timer) = (cx.io.now(), Timer::default());
        cx.io.timers().set(&mut timer, now + TICK, self.target());
        let sources: Vec<_> = marks.keys().copied().collect();
        self.catch_ups.push(CatchUp { operation, goal, marks, stirred: false, quiet_since: now, timer });
        sources.into_iter().chain([SourceId(0)]).for_each(|id| self.progressed(cx, id));
    }

    fn peek(&mut self, cx: &mut Cx<'_>, id: SourceId) -> bool {
        self.sources.get_mut(&id).is_some_and(|source| source.peek(cx, &mut self.common))
    }
}

const TICK: Duration = Duration::from_millis(500);
