//! Getting messages into one of the core's producers.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use geminga_core::{Handle, NotAccepted, ProducerId, Router, internal};

use crate::driver::{Driver, Place, State};
use crate::runtime::Timer;
use crate::{Error, ErrorKind, Outgoing, ProducerOptions, Receipt, SendError};

/// What sending needs to know of a producer's options.
pub(crate) struct Outlet {
    router: Option<Router>,
    timeout: Option<Duration>,
    /// Whether neither a router nor an observer has to see each message.
    is_plain: bool,
}

impl Outlet {
    pub(crate) fn new(driver: &Driver, options: &mut ProducerOptions) -> Self {
        let router = internal::take_router(options);
        Self {
            is_plain: router.is_none() && driver.observers.is_none(),
            router,
            timeout: internal::send_timeout(options),
        }
    }

    /// The usual send, which is plain, and has room and no rival. After `None`, [`enqueue`](Self::enqueue) sees to it.
    #[inline(always)]
    pub(crate) fn enqueue_now(
        &self,
        driver: &Arc<Driver>,
        id: ProducerId,
        message: &Outgoing<'_>,
        waker: &Waker,
    ) -> Option<Result<Receipt, Error>> {
        if !self.is_plain {
            return None;
        }
        let mut state = driver.lock();
        if !state.is_clear(id, waker) {
            return None;
        }
        if let Some(ticket) = state.core.send_quietly(&**driver, id, message) {
            return Some(Ok(Receipt::new(&mut state, ticket, message)));
        }
        let receipt = match state.core.producer(id).map(|mut producer| producer.send(&**driver, message)) {
            Ok(Ok(ticket)) => Some(Ok(Receipt::new(&mut state, ticket, message))),
            Ok(Err(NotAccepted::Failed(error))) | Err(error) => Some(Err(error)),
            Ok(Err(_)) => None,
        };
        driver.unlock(state);
        receipt
    }

    /// Waits for room, for at most the send's timeout.
    pub(crate) async fn enqueue(
        &self,
        driver: &Arc<Driver>,
        id: ProducerId,
        message: &Outgoing<'_>,
    ) -> Result<Receipt, Error> {
        let mut sender = Sender { driver, id, place: Place::default(), patience: None };
        let (mut may_yield, mut routed) = (true, None);
        poll_fn(|cx| {
            if routed.is_none() {
                routed = self.route(driver, id, message);
            }
            let message = routed.as_ref().unwrap_or(message);
            // Time spent in the line comes off a message's own timeout, which is for the whole call.
            let shortened = sender
                .time_left()
                .filter(|_| message.get_timeout().is_some())
                .map(|left| Outgoing::from(message).timeout(left));
            let mut stale = None;
            let offered = driver.with(|state, clock| {
                if std::mem::take(&mut may_yield) && state.give_way(id, &mut sender.place, cx.waker(), &mut stale) {
                    return None;
                }
                let is_open = |state: &mut State| state.core.producer(id).is_ok_and(|producer| !producer.is_opening());
                // The producer has opened just now, and the router has not been asked.
                if self.router.is_some() && routed.is_none() && is_open(state) {
                    state.hold_place(id, &mut sender.place, cx.waker());
                    return None;
                }
                let offered = state.offer(
                    clock,
                    id,
                    shortened.as_ref().unwrap_or(message),
                    Some((&mut sender.place, cx.waker())),
                );
                Some(offered.map(|ticket| Receipt::new(state, ticket, message)))
            });
            match offered {
                Some(Ok(receipt)) => Poll::Ready(Ok(receipt)),
                Some(Err(NotAccepted::Failed(error))) => Poll::Ready(Err(error)),
                Some(Err(full)) => sender.poll_timeout(cx, message.get_timeout().or(self.timeout), &full).map(Err),
                None => {
                    cx.waker().wake_by_ref();
                    Poll::Pending
                }
            }
        })
        .await
    }

    /// Takes leading messages under one lock, for as long as each is accepted at once. The first that is not is left
    /// to [`enqueue`](Self::enqueue), which waits for room or gives the error.
    pub(crate) fn enqueue_ready(
        &self,
        driver: &Arc<Driver>,
        id: ProducerId,
        messages: &[Outgoing<'_>],
        mut accepted: impl FnMut(Receipt),
    ) {
        // Routers and interceptors are the user's code, which must not run under the lock.
        if !self.is_plain {
            return;
        }
        driver.with(|state, clock| {
            for message in messages {
                let Ok(ticket) = state.offer(clock, id, message, None) else { break };
                accepted(Receipt::new(state, ticket, message));
            }
        });
    }

    pub(crate) fn try_enqueue(
        &self,
        driver: &Arc<Driver>,
        id: ProducerId,
        message: &Outgoing<'_>,
    ) -> Result<Receipt, NotAccepted> {
        let routed = self.route(driver, id, message);
        if self.router.is_some() && routed.is_none() {
            return Err(NotAccepted::ProducerFull);
        }
        driver.with(|state, clock| {
            state.line_up_yielding();
            let message = routed.as_ref().unwrap_or(message);
            state.offer(clock, id, message, None).map(|ticket| Receipt::new(state, ticket, message))
        })
    }

    /// A custom router is the user's code, so it runs outside the lock. It has to wait until the producer is open.
    #[inline]
    fn route<'a>(&self, driver: &Arc<Driver>, id: ProducerId, message: &'a Outgoing<'_>) -> Option<Outgoing<'a>> {
        let router = self.router.as_ref()?;
        let partitions = driver.with(|state, _| {
            state.core.producer(id).map_or(Some(0), |producer| (!producer.is_opening()).then(|| producer.partitions()))
        })?;
        Some(router.route(message.into(), partitions))
    }
}

/// The error for a send that was not accepted. If it belongs to a transaction, that can no longer commit.
#[cold]
pub(crate) fn never_sent(driver: &Arc<Driver>, error: Error, message: &Outgoing<'_>) -> SendError {
    driver.with(|state, clock| state.core.send_failed(clock, message, &error));
    SendError::never_sent(error, message)
}

/// One send's wait for room.
struct Sender<'a> {
    driver: &'a Arc<Driver>,
    id: ProducerId,
    place: Place,
    patience: Option<(Box<dyn Timer>, Instant)>,
}

impl Sender<'_> {
    #[inline]
    fn time_left(&self) -> Option<Duration> {
        self.patience.as_ref().map(|(_, deadline)| deadline.saturating_duration_since(self.driver.runtime.now()))
    }

    fn poll_timeout(&mut self, cx: &mut Context<'_>, timeout: Option<Duration>, full: &NotAccepted) -> Poll<Error> {
        let runtime = &self.driver.runtime;
        if self.patience.is_none() {
            self.patience = timeout
                .and_then(|timeout| runtime.now().checked_add(timeout))
                .map(|deadline| (runtime.timer(), deadline));
        }
        let Some((timer, deadline)) = &mut self.patience else { return Poll::Pending };
        timer.poll_until(cx, *deadline).map(|()| {
            let cause = self.driver.with(|state, _| state.core.status(Handle::Producer(self.id)).cause().cloned());
            Error::new(ErrorKind::Timeout, format_args!("timed out waiting for room, as {full}")).because(cause)
        })
    }
}

impl Drop for Sender<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.place.is_waiting() {
            self.driver.with(|state, _| state.leave_line(self.id, &mut self.place));
        }
    }
}
