//! Senders that wait for room, served first come, first served.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;

use geminga_core::{NotAccepted, Outgoing, ProducerId, Ticket};
use rustc_hash::FxHashMap;

use super::{Driver, State};

#[derive(Default)]
pub(super) struct Line {
    /// Each producer's waiters, by their numbers. Only the first may try.
    queues: FxHashMap<ProducerId, BTreeMap<u64, Waker>>,
    /// Producers whose first waiter needs the shared budget. Only the first may try.
    for_budget: VecDeque<ProducerId>,
    last_number: u64,
}

/// A sender's number in the line, once it has had to wait. Its owner must [leave](State::leave_line) when it gives up.
#[derive(Default)]
pub(crate) struct Place(Option<u64>);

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
        routed: Option<u32>,
        waiting: Option<(&mut Place, &Waker)>,
    ) -> Result<Ticket, NotAccepted> {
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
            Ok(mut producer) => producer.send_routed(clock, message, routed),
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

    /// Keeps a sender's place while it yields, so that sends that are first polled in order stay in order. Gives
    /// whether it may yield: with others in the line it has to wait anyway.
    pub(crate) fn hold_place(&mut self, id: ProducerId, place: &mut Place, waker: &Waker) -> bool {
        let free = !self.line.queues.contains_key(&id);
        if free {
            self.wait_in_line(id, place, waker, None);
        }
        free
    }

    pub(crate) fn leave_line(&mut self, id: ProducerId, place: &mut Place) {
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
