//! A lookup that is tried until it has an answer or its deadline passes.

mod existence;

use geminga_proto::{ServiceUrl, TopicName};

use self::existence::Next;
use crate::context::Cx;
use crate::error::Error;
use crate::ids::CallId;
use crate::net::Lookup;
use crate::retry::Retry;
use crate::signal::{Reply, Signal};
use crate::target::Target;
use crate::time::Time;

/// A lookup with its retries. Its owner gets its signals, and passes them to [`handle`](Self::handle).
pub(crate) struct Query {
    lookup: Lookup,
    /// The topic whose partitions are counted without creating it, which can take several lookups.
    probed: Option<TopicName>,
    target: Target,
    cluster: Option<Box<ServiceUrl>>,
    call: Option<CallId>,
    retry: Retry,
}

/// What the owner must know after a signal.
pub(crate) enum Progress {
    /// The signal is not this query's.
    Foreign(Signal),
    Going,
    Ended(Result<Reply, Error>),
}

impl Query {
    pub(crate) fn start(cx: &mut Cx<'_>, target: Target, deadline: Time, lookup: Lookup) -> Self {
        Self::start_in(cx, target, None, deadline, lookup)
    }

    /// Asks another cluster than the client's own, if one is given.
    pub(crate) fn start_in(
        cx: &mut Cx<'_>,
        target: Target,
        cluster: Option<&ServiceUrl>,
        deadline: Time,
        lookup: Lookup,
    ) -> Self {
        let cluster = cluster.cloned().map(Box::new);
        let probed = match &lookup {
            Lookup::Partitions { topic, create: false } => Some(topic.clone()),
            _ => None,
        };
        let mut this = Self { lookup, probed, target, cluster, call: None, retry: Retry::until(deadline) };
        this.ask(cx);
        this
    }

    pub(crate) fn handle(&mut self, cx: &mut Cx<'_>, signal: Signal) -> Progress {
        match signal {
            Signal::Reply(call, reply) if self.call == Some(call) => {
                self.call = None;
                self.answered(cx, reply)
            }
            Signal::Alarm(alarm) => match self.retry.rang(cx, alarm) {
                Some(Ok(())) => {
                    self.ask(cx);
                    Progress::Going
                }
                Some(Err(error)) => Progress::Ended(Err(error)),
                None => Progress::Foreign(Signal::Alarm(alarm)),
            },
            signal => Progress::Foreign(signal),
        }
    }

    pub(crate) fn stop(&mut self, cx: &mut Cx<'_>) {
        if let Some(call) = self.call.take() {
            cx.forget(call);
        }
        self.retry.cancel(cx);
    }

    /// Why the last attempt failed.
    pub(crate) fn cause(&self) -> Option<&Error> {
        self.retry.last_error()
    }

    fn answered(&mut self, cx: &mut Cx<'_>, reply: Result<Reply, Error>) -> Progress {
        let next = match &self.probed {
            Some(topic) => existence::after(topic, &self.lookup, reply),
            None => Next::End(reply),
        };
        match next {
            Next::Ask(lookup) => {
                self.lookup = lookup;
                self.ask(cx);
                Progress::Going
            }
            Next::End(Ok(reply)) => Progress::Ended(Ok(reply)),
            Next::End(Err(error)) => match self.retry.failed(cx, self.target, error) {
                Ok(()) => Progress::Going,
                Err(error) => Progress::Ended(Err(error)),
            },
        }
    }

    fn ask(&mut self, cx: &mut Cx<'_>) {
        let deadline = self.retry.attempt_deadline(cx);
        self.call = Some(cx.ask(self.target, self.cluster.as_deref(), deadline, self.lookup.clone()));
    }
}
