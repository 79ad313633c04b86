//! Senders that wait for room, served first come, first served.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;

use geminga_core::{Error, NotAccepted, Outgoing, ProducerId, ProducerSetId, Ticket, TopicName};
use rustc_hash::FxHashMap;

use super::{Driver, State};

#[derive(Default)]
pub(super) struct Line {
    /// Each producer's waiters, by their numbers. Only the first may try.
    queues: FxHashMap<ProducerId, BTreeMap<u64, Waker>>,
    /// Producers whose first waiter needs the shared budget. Only the first may try.
    for_budget: VecDeque<ProducerId>,
    /// Senders that only let other tasks run. Each holds up no more than the later sends of its own task.
    yielding: FxHashMap<Task, (u64, Waker)>,
    /// Whoever was sending when the work last reached its limit.
    busy: Option<Waker>,
    /// How often that has happened since a link last had its turn.
    pub(super) turns_taken: u32,
    last_number: u64,
}

/// A producer, and the address behind a waker.
type Task = (ProducerId, usize);

#[inline]
fn task(id: ProducerId, waker: &Waker) -> Task {
    (id, waker.data().addr())
}

/// A sender's number in the line, once it has had to wait. Its owner must [leave](State::leave_line) when it gives up.
#[derive(Default)]
pub(crate) struct Place(Option<u64>, Option<Task>);

impl Place {
    pub(crate) fn is_waiting(&self) -> bool {
        self.0.is_some()
    }
}

impl State {
    /// Sends if it is this sender's turn and there is room. Otherwise a sender with a waker joins the line.
    #[inline]
    pub(crate) fn offer(
        &mut self,
        clock: &Driver,
        id: ProducerId,
        message: &Outgoing<'_>,
        mut waiting: Option<(&mut Place, &Waker)>,
    ) -> Result<Ticket, NotAccepted> {
        if let Some(task) = waiting.as_mut().and_then(|(place, _)| place.1.take()) {
            self.line.line_up(task);
        }
        let number = waiting.as_ref().and_then(|(place, _)| place.0);
        let is_first = self.line.queues.is_empty()
            || self.line.queues.get(&id).is_none_or(|queue| queue.keys().next() == number.as_ref());
        let result = match self.core.producer(id) {
            Err(error) => Err(error.into()),
            Ok(_) if !is_first => Err(NotAccepted::ProducerFull),
            // A producer that has failed or is closing must not wait for a turn to say so.
            Ok(producer)
                if self.line.for_budget.front().is_some_and(|&first| first != id) && producer.takes_sends() =>
            {
                Err(NotAccepted::BudgetFull)
            }
            Ok(mut producer) => producer.send(clock, message),
        };
        match (&result, waiting) {
            (Ok(_) | Err(NotAccepted::Failed(_)), Some((place, _))) if place.is_waiting() => self.leave_line(id, place),
            (Ok(_) | Err(NotAccepted::Failed(_)), _) | (_, None) => {}
            (Err(full), Some((place, waker))) => {
                self.wait_in_line(id, place, waker, is_first.then_some(matches!(full, NotAccepted::BudgetFull)))
            }
        }
        result
    }

    /// A set's producer for a topic. None is closed to make room while a sender waits for it, and could be overtaken.
    pub(crate) fn producer_for(
        &mut self,
        clock: &Driver,
        set: ProducerSetId,
        topic: &TopicName,
    ) -> Result<ProducerId, Error> {
        let Line { queues, yielding, .. } = &self.line;
        let has_senders = |id| queues.contains_key(&id) || yielding.keys().any(|(own, _)| *own == id);
        self.core.producer_for_sparing(clock, set, topic, has_senders)
    }

    /// Whether this task can send without a look at the line.
    #[inline]
    pub(crate) fn is_clear(&self, id: ProducerId, waker: &Waker) -> bool {
        let Line { queues, yielding, .. } = &self.line;
        queues.is_empty()
            && !self.has_worked_enough()
            && (yielding.is_empty() || !yielding.contains_key(&task(id, waker)))
    }

    /// Whether a new sender should let other tasks run first: its task has done a whole turn's work without a pause.
    /// If so, it keeps its place meanwhile. `stale` is to be dropped after the lock is let go.
    pub(crate) fn give_way(
        &mut self,
        id: ProducerId,
        place: &mut Place,
        waker: &Waker,
        stale: &mut Option<Waker>,
    ) -> bool {
        self.line.line_up(task(id, waker));
        // With others in the line, it has to wait anyway.
        if !self.must_yield() || self.line.queues.contains_key(&id) {
            return false;
        }
        let line = &mut self.line;
        if line.busy.as_ref().is_none_or(|busy| task(id, busy) != task(id, waker)) {
            *stale = line.busy.replace(waker.clone());
            line.turns_taken += 1;
            // One task can give each send a waker of its own. Then nothing tells whose they are, so all must wait.
            let hogs = line.turns_taken >= MAX_TURNS;
            if hogs {
                line.turns_taken = 0;
                self.hold_place(id, place, waker);
            }
            return hogs;
        }
        line.last_number += 1;
        *place = Place(Some(line.last_number), Some(task(id, waker)));
        line.yielding.insert(task(id, waker), (line.last_number, waker.clone()));
        true
    }

    /// For a sender that cannot say which task it belongs to, and so must overtake nobody.
    pub(crate) fn line_up_yielding(&mut self) {
        while let Some(&task) = self.line.yielding.keys().next() {
            self.line.line_up(task);
        }
    }

    /// Joins the line without trying to send.
    pub(crate) fn hold_place(&mut self, id: ProducerId, place: &mut Place, waker: &Waker) {
        self.wait_in_line(id, place, waker, None);
    }

    pub(crate) fn leave_line(&mut self, id: ProducerId, place: &mut Place) {
        place.1.take().inspect(|&task| self.line.line_up(task));
        let Some((number, queue)) = place.0.take().zip(self.line.queues.get_mut(&id)) else { return };
        let was_first = queue.keys().next() == Some(&number);
        queue.remove(&number);
        if queue.is_empty() {
            self.line.queues.remove(&id);
        }
        if was_first {
            self.line.pass_budget_turn(id, &mut self.woken);
            self.line.wake_first(id, &mut self.woken);
        }
    }

    /// `needs_budget` is known only for the producer's first waiter.
    fn wait_in_line(&mut self, id: ProducerId, place: &mut Place, waker: &Waker, needs_budget: Option<bool>) {
        let line = &mut self.line;
        line.last_number += 1;
        line.queues.entry(id).or_default().insert(*place.0.get_or_insert(line.last_number), waker.clone());
        match needs_budget {
            Some(true) if !line.for_budget.contains(&id) => line.for_budget.push_back(id),
            Some(false) => line.pass_budget_turn(id, &mut self.woken),
            _ => {}
        }
    }
}

impl Line {
    /// Gives the task's yielding sender, if it has one, its place in the producer's queue.
    fn line_up(&mut self, task: Task) {
        if let Some((number, waker)) = self.yielding.remove(&task) {
            self.queues.entry(task.0).or_default().insert(number, waker);
        }
    }

    pub(super) fn wake_first(&self, id: ProducerId, woken: &mut Vec<Waker>) {
        woken.extend(self.queues.get(&id).and_then(|queue| queue.values().next()).cloned());
    }

    fn pass_budget_turn(&mut self, id: ProducerId, woken: &mut Vec<Waker>) {
        let had_turn = self.for_budget.front() == Some(&id);
        self.for_budget.retain(|&other| other != id);
        if let Some(&next) = self.for_budget.front().filter(|_| had_turn) {
            self.wake_first(next, woken);
        }
    }
}

const MAX_TURNS: u32 = 16;
