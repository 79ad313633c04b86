//! Something that is tried again after growing delays, until it succeeds or its deadline passes.

use crate::context::Cx;
use crate::error::{Error, ErrorKind};
use crate::target::Target;
use crate::time::Time;
use crate::timers::{Alarm, Timer};

/// The waits between attempts, and the deadline for all of them.
///
/// It is the smallest coordinator: its owner makes the attempts. It reports a failure with [`failed`](Self::failed), which arms a timer, and passes
/// its alarms to [`rang`](Self::rang), which says when to try again.
pub(crate) struct Retry {
    /// With a deadline, only failures that can pass are retried. Without one, all are.
    deadline: Time,
    failures: u32,
    last: Option<Error>,
    timer: Timer,
}

impl Retry {
    pub(crate) fn until(deadline: Time) -> Self {
        Self { deadline, failures: 0, last: None, timer: Timer::default() }
    }

    pub(crate) fn endless() -> Self {
        Self::until(Time::NEVER)
    }

    /// When an attempt that starts now must end.
    pub(crate) fn attempt_deadline(&self, cx: &mut Cx<'_>) -> Time {
        cx.operation_deadline().min(self.deadline)
    }

    /// Arms the timer for another attempt if `error` allows one, or gives the error to end with.
    pub(crate) fn failed(&mut self, cx: &mut Cx<'_>, target: Target, error: Error) -> Result<(), Error> {
        if self.deadline != Time::NEVER && !error.is_retryable() {
            return Err(error);
        }
        self.wait(cx, target, error)
    }

    /// Arms the timer for another attempt, whatever the error, if there is time for one.
    pub(crate) fn wait(&mut self, cx: &mut Cx<'_>, target: Target, error: Error) -> Result<(), Error> {
        let now = cx.io.now();
        // An attempt that the deadline cut short only says "timed out". The failure before it, such as a refused
        // connection, tells the caller why there was no success in time, so that one is kept.
        let was_cut_short = now >= self.deadline && error.kind() == ErrorKind::Timeout;
        if !was_cut_short || self.last.is_none() {
            self.last = Some(error);
        }
        if now >= self.deadline {
            return Err(self.out_of_time());
        }
        let delay = cx.options.backoff.delay(self.failures);
        // Up to a quarter is taken off at random, so that clients that failed together do not all return together.
        let delay = delay - delay / 4096 * cx.io.random().below(1024);
        self.failures = self.failures.saturating_add(1);
        cx.io.timers().set(&mut self.timer, (now + delay).min(self.deadline), target);
        Ok(())
    }

    /// If `alarm` ends this wait: whether to make another attempt, or the error to end with.
    pub(crate) fn rang(&mut self, cx: &mut Cx<'_>, alarm: Alarm) -> Option<Result<(), Error>> {
        if !self.timer.rang(alarm) {
            return None;
        }
        if cx.io.now() < self.deadline { Some(Ok(())) } else { Some(Err(self.out_of_time())) }
    }

    /// Forgets past failures and the deadline.
    pub(crate) fn succeeded(&mut self, cx: &mut Cx<'_>) {
        self.cancel(cx);
        *self = Self::endless();
    }

    pub(crate) fn cancel(&mut self, cx: &mut Cx<'_>) {
        cx.io.timers().cancel(&mut self.timer);
    }

    /// Starts as if `failures` attempts had failed already.
    pub(crate) fn resume_at(&mut self, failures: u32) {
        self.failures = failures;
    }

    /// Records a failure as the latest, without counting it or starting a wait.
    pub(crate) fn note(&mut self, error: Error) {
        self.last = Some(error);
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.timer.is_armed()
    }

    pub(crate) fn last_error(&self) -> Option<&Error> {
        self.last.as_ref()
    }

    /// The error to end with at the deadline: always a timeout, with the latest failure as its cause if that is not one.
    fn out_of_time(&self) -> Error {
        match &self.last {
            Some(error) if error.kind() == ErrorKind::Timeout => error.clone(),
            last => Error::timeout("retrying").because(last.clone()),
        }
    }
}
