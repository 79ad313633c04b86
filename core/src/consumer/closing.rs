//! The stages and deadlines of a consumer's close, and what each caller is told at the end.

use std::time::Duration;

use geminga_proto::TopicName;

use crate::error::Error;
use crate::ids::OperationId;
use crate::time::Time;

pub(super) struct Closing {
    stage: Stage,
    /// When all must be over.
    deadline: Time,
    /// The closes and drains that wait for the end.
    waiters: Vec<Waiter>,
    /// The first thing that went wrong.
    error: Option<Error>,
    /// How many messages the application had neither acked nor nacked when the acks ended.
    work_left: usize,
    /// The topics that the client counts the consumer as leaving: see [`Departures`](crate::departures::Departures).
    topics: Vec<TopicName>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    /// Waiting for the application to ack or nack what it has. Only a drain has this stage.
    Draining,
    /// Waiting for acks and dead letters to leave.
    Flushing,
    /// Waiting for the brokers to confirm the close. No more acks are taken.
    Detaching,
}

struct Waiter {
    operation: OperationId,
    is_drain: bool,
}

impl Closing {
    /// A plain close, which must be over by `deadline`.
    pub(super) fn new(deadline: Time, topics: Vec<TopicName>) -> Self {
        Self { stage: Stage::Flushing, deadline, waiters: Vec::new(), error: None, work_left: 0, topics }
    }

    /// A drain that may take `time` in all. Also gives when its first stage must end: the last tenth of the time, within
    /// limits, is kept for the close itself.
    pub(super) fn drain(now: Time, time: Duration, topics: Vec<TopicName>) -> (Self, Time) {
        let for_closing = (time / 10).clamp(SHORTEST_CLOSE, Duration::from_secs(2));
        let closing = Self { stage: Stage::Draining, ..Self::new(now + time.max(SHORTEST_CLOSE), topics) };
        (closing, now + time.saturating_sub(for_closing))
    }

    pub(super) fn stage(&self) -> Stage {
        self.stage
    }

    pub(super) fn deadline(&self) -> Time {
        self.deadline
    }

    pub(super) fn add_waiter(&mut self, operation: OperationId, is_drain: bool) {
        self.waiters.push(Waiter { operation, is_drain });
    }

    /// Stops waiting for the application. What is left may take until `latest` at most. Gives the deadline.
    pub(super) fn start_flushing(&mut self, latest: Time) -> Time {
        debug_assert_eq!(self.stage, Stage::Draining);
        self.stage = Stage::Flushing;
        self.deadline = self.deadline.min(latest);
        self.deadline
    }

    pub(super) fn start_detaching(&mut self, work_left: usize) {
        debug_assert_eq!(self.stage, Stage::Flushing);
        self.stage = Stage::Detaching;
        self.work_left = work_left;
    }

    /// Nothing more is waited for.
    pub(super) fn abandon(&mut self, error: Error) {
        self.note(error);
        self.stage = Stage::Detaching;
    }

    pub(super) fn note(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    /// What each waiter is told. Only a drain fails for work that was left: a plain close never promised to wait for it.
    pub(super) fn results(&self) -> impl Iterator<Item = (OperationId, Result<(), Error>)> {
        self.waiters.iter().map(|waiter| {
            let result = match (&self.error, self.work_left) {
                (Some(error), _) => Err(error.clone()),
                (None, left @ 1..) if waiter.is_drain => Err(Error::timeout(format_args!(
                    "draining: {left} of the messages handed over had no ack or nack, and will come again"
                ))),
                (None, _) => Ok(()),
            };
            (waiter.operation, result)
        })
    }

    pub(super) fn topics(&self) -> &[TopicName] {
        &self.topics
    }
}

/// Even a drain with no time at all leaves this much for its acks to go out.
const SHORTEST_CLOSE: Duration = Duration::from_millis(100);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consumer::testing::second;

    #[test]
    fn a_drain_keeps_the_end_of_its_time_for_the_close() {
        let ms = |count| second(0) + Duration::from_millis(count);
        for (time, first_stage, deadline) in
            [(0, 0, 100), (500, 400, 500), (10_000, 9000, 10_000), (60_000, 58_000, 60_000)]
        {
            let (closing, alarm) = Closing::drain(second(0), Duration::from_millis(time), Vec::new());
            assert_eq!((alarm, closing.deadline()), (ms(first_stage), ms(deadline)));
        }
    }

    #[test]
    fn work_that_is_left_fails_only_a_drain_and_an_error_fails_all() {
        let (mut closing, _) = Closing::drain(second(0), Duration::from_secs(60), Vec::new());
        closing.add_waiter(OperationId(1), true);
        closing.add_waiter(OperationId(2), false);
        assert_eq!(closing.start_flushing(second(30)), second(30));
        let failures = |closing: &Closing| closing.results().map(|(_, result)| result.is_err()).collect::<Vec<_>>();
        assert_eq!(failures(&closing), [false, false]);
        closing.start_detaching(1);
        assert_eq!(failures(&closing), [true, false]);
        closing.abandon(Error::closed("client"));
        assert_eq!(failures(&closing), [true, true]);
    }
}
