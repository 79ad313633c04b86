//! Learning how many partitions a topic has, and following its growth.

use std::time::Duration;

use geminga_proto::TopicName;

use crate::Error;
use crate::backoff::Retry;
use crate::context::Cx;
use crate::ids::CallId;
use crate::net::Question;
use crate::signal::{Reply, Signal, Target};
use crate::time::Time;
use crate::timers::Timer;

pub(crate) struct PartitionCount {
    topic: TopicName,
    target: Target,
    period: Option<Duration>,
    known: Option<u32>,
    call: Option<CallId>,
    retry: Retry,
    poll: Timer,
}

pub(crate) enum Counted {
    /// The signal is not this one's.
    Foreign(Signal),
    Same,
    /// The count before, if any was known, and now.
    Changed(Option<u32>, u32),
    Failed(Error),
}

impl PartitionCount {
    /// The first answer must come by `deadline`. Later polls are retried for ever.
    pub(crate) fn start(
        cx: &mut Cx<'_>,
        topic: TopicName,
        target: Target,
        period: Option<Duration>,
        deadline: Time,
    ) -> Self {
        let mut this = Self {
            topic,
            target,
            period,
            known: None,
            call: None,
            retry: Retry::until(deadline),
            poll: Timer::default(),
        };
        this.ask(cx);
        this
    }

    pub(crate) fn handle(&mut self, cx: &mut Cx<'_>, signal: Signal) -> Counted {
        let step = match signal {
            Signal::Reply(call, reply) if self.call == Some(call) => {
                self.call = None;
                match reply {
                    Ok(Reply::Partitions(count)) => return self.counted(cx, count),
                    Ok(_) => Err(Error::protocol("a partition count got the wrong kind of answer")),
                    // A poll that cannot succeed, as for a deleted topic, waits for its next turn.
                    Err(error) if self.known.is_some() && !error.is_retryable() => return self.counted(cx, 0),
                    Err(error) => self.retry.failed(cx, self.target, error),
                }
            }
            Signal::Alarm(alarm) => {
                match self.retry.rang(cx, alarm).or_else(|| self.poll.rang(alarm).then_some(Ok(()))) {
                    Some(step) => step.map(|()| self.ask(cx)),
                    None => return Counted::Foreign(signal),
                }
            }
            signal => return Counted::Foreign(signal),
        };
        step.map_or_else(Counted::Failed, |()| Counted::Same)
    }

    pub(crate) fn stop(&mut self, cx: &mut Cx<'_>) {
        self.call.take().inspect(|&call| cx.forget(call));
        self.retry.cancel(cx);
        cx.io.timers().cancel(&mut self.poll);
    }

    pub(crate) fn topic(&self) -> &TopicName {
        &self.topic
    }

    pub(crate) fn cause(&self) -> Option<&Error> {
        self.retry.last_error()
    }

    fn ask(&mut self, cx: &mut Cx<'_>) {
        let question = match self.known {
            None => Question::Partitions { topic: self.topic.clone(), create: true },
            Some(_) => Question::Recount(self.topic.clone()),
        };
        let deadline = self.retry.attempt_deadline(cx);
        self.call = Some(cx.ask(self.target, None, deadline, question));
    }

    /// Counts only grow, and a plain topic cannot become partitioned.
    fn counted(&mut self, cx: &mut Cx<'_>, count: u32) -> Counted {
        let before = self.known;
        let count = if self.topic.partition_index().is_some() { 0 } else { count.max(before.unwrap_or(0)) };
        self.known = Some(count);
        self.retry.succeeded(cx);
        if let Some(period) = self.period.filter(|_| count > 0) {
            let at = cx.io.now() + period;
            cx.io.timers().set(&mut self.poll, at, self.target);
        }
        if before == Some(count) { Counted::Same } else { Counted::Changed(before, count) }
    }
}
