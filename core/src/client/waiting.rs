//! Waiting for room: the coordinator between the client's line and its producers.

use crate::context::Cx;
use crate::entry::Outgoing;
use crate::error::{Error, ErrorKind};
use crate::event::Event;
use crate::ids::{ProducerId, WaiterId};
use crate::memory::{Shortage, Standing};
use crate::producer::Producer;
use crate::receipt::{NotAccepted, Ticket};
use crate::registry::Registry;
use crate::target::Target;
use crate::time::Time;
use crate::timers::{Alarm, Timer};

/// Turns the line's calls into events, and has the one timer for all its deadlines.
#[derive(Default)]
pub(super) struct Waiting {
    timer: Timer,
}

impl Waiting {
    /// Tells those who were turned away of any room that has been made.
    #[inline]
    pub(super) fn announce_room(&mut self, cx: &mut Cx<'_>, producers: &Registry<ProducerId, Producer>) {
        for id in cx.sending.room.take_due() {
            if let Some(producer) = producers.get(&id) {
                producer.announce_room(cx);
            }
            cx.sending.line.call_first_of(id);
        }
        if !cx.sending.line.is_idle() {
            self.announce(cx, producers);
        }
    }

    pub(super) fn on_alarm(&mut self, cx: &mut Cx<'_>, producers: &Registry<ProducerId, Producer>, alarm: Alarm) {
        if self.timer.rang(alarm) {
            cx.sending.line.call_overdue(cx.io.now());
            self.announce(cx, producers);
        }
    }

    /// It must follow every change to the line.
    pub(super) fn announce(&mut self, cx: &mut Cx<'_>, producers: &Registry<ProducerId, Producer>) {
        let calls = cx.sending.line.take_calls(|id| !producers.get(&id).is_some_and(Producer::is_usable));
        for waiter in calls.waiters {
            cx.io.event(Event::Turn(waiter));
        }
        for producer in calls.cleared {
            cx.io.event(Event::Room(producer));
        }
        match cx.sending.line.next_deadline() {
            Some(deadline) => cx.io.timers().set_no_later(&mut self.timer, deadline, Target::Line),
            None => cx.io.timers().cancel(&mut self.timer),
        }
    }
}

/// Sends unless that would overtake a waiter. `waiter` is the sender, if it is one itself.
#[inline]
pub(super) fn send_without_overtaking(
    cx: &mut Cx<'_>,
    producer: &mut Producer,
    waiter: Option<WaiterId>,
    message: &Outgoing<'_>,
) -> Result<Ticket, NotAccepted> {
    // A producer that has failed or is closing must not wait for a turn to say so.
    if !cx.sending.line.is_idle()
        && producer.is_usable()
        && let Some(shortage) = cx.sending.line.held_up_by(producer.id(), waiter)
    {
        if waiter.is_none() {
            cx.sending.line.on_held_back(producer.id());
        }
        return Err(match shortage {
            Shortage::Producer => NotAccepted::ProducerFull,
            Shortage::Budget => NotAccepted::BudgetFull,
        });
    }
    producer.send(cx, message)
}

pub(super) fn try_in_turn(
    cx: &mut Cx<'_>,
    producers: &mut Registry<ProducerId, Producer>,
    waiter: WaiterId,
    message: &Outgoing<'_>,
) -> Result<Ticket, NotAccepted> {
    let (id, deadline) = match cx.sending.line.standing(waiter) {
        Some(Standing::Waiting { producer, deadline }) => (producer, deadline),
        Some(Standing::Dismissed(error)) => return Err(fail(cx, message, error)),
        None => return Err(fail(cx, message, Error::call("the sender is not waiting for room"))),
    };
    let Some(producer) = producers.get_mut(&id) else { return Err(fail(cx, message, Error::closed("producer"))) };
    let result = match deadline {
        // Time spent in the line comes off a message's own timeout, which is for the whole call.
        Some(deadline) if message.get_timeout().is_some() => {
            let shortened = Outgoing::from(message).timeout(deadline.since(cx.io.now()));
            send_without_overtaking(cx, producer, Some(waiter), &shortened)
        }
        _ => send_without_overtaking(cx, producer, Some(waiter), message),
    };
    let (full, shortage) = match result {
        Ok(_) | Err(NotAccepted::Failed(_)) => return result,
        Err(full @ NotAccepted::ProducerFull) => (full, Shortage::Producer),
        Err(full @ NotAccepted::BudgetFull) => (full, Shortage::Budget),
    };
    let now = cx.io.now();
    let timeout = message.get_timeout().or(producer.options().send_timeout);
    let deadline = deadline.unwrap_or(timeout.map_or(Time::NEVER, |timeout| now + timeout));
    if deadline <= now {
        let error = Error::new(ErrorKind::Timeout, format_args!("timed out waiting for room, as {full}"));
        return Err(fail(cx, message, error.because(producer.status().cause)));
    }
    cx.sending.line.on_turned_away(waiter, shortage, deadline);
    Err(full)
}

/// A transaction must not commit without a message that was meant for it.
fn fail(cx: &mut Cx<'_>, message: &Outgoing<'_>, error: Error) -> NotAccepted {
    cx.send_failed(message, &error);
    NotAccepted::Failed(error)
}
