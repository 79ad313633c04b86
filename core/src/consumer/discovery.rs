//! Working out which topics and partitions a consumer wants, at first and as they come and go.

use std::time::Duration;

use geminga_proto::TopicName;

use super::identity::Origin;
use super::pattern::Pattern;
use super::pattern_search::{Matches, PatternSearch, Searched};
use crate::context::Cx;
use crate::error::Error;
use crate::partition_count::{Counted, PartitionCount};
use crate::signal::Signal;
use crate::target::Target;
use crate::time::Time;

/// A coordinator below the consumer. It follows the partition count of each topic that is known by name, and searches
/// the namespace for a pattern. A consumer with a pattern can have both, as its retry topic has a name.
pub(super) struct Discovery {
    target: Target,
    /// How often to ask again, if at all.
    period: Option<Duration>,
    named: Vec<(PartitionCount, Origin)>,
    search: Option<Box<PatternSearch>>,
    /// How many of the named topics have had no answer yet.
    uncounted: usize,
}

/// What a signal has brought.
pub(super) enum Found {
    /// The signal is not discovery's.
    Foreign(Signal),
    Nothing,
    /// A named topic's new partitions, or the topic itself if it has none.
    Partitions(Vec<TopicName>, Origin),
    Matches(Matches),
    Failed(Error),
}

impl Discovery {
    pub(super) fn new(target: Target, period: Option<Duration>) -> Self {
        Self { target, period, named: Vec::new(), search: None, uncounted: 0 }
    }

    /// `deadline` is for the first answer.
    pub(super) fn follow(&mut self, cx: &mut Cx<'_>, topic: TopicName, origin: Origin, deadline: Time) {
        self.named.push((PartitionCount::start(cx, topic, self.target, self.period, deadline), origin));
        self.uncounted += 1;
    }

    pub(super) fn search(&mut self, cx: &mut Cx<'_>, pattern: Pattern, deadline: Time) {
        self.search = Some(Box::new(PatternSearch::start(cx, self.target, pattern, self.period, deadline)));
    }

    /// Whether every topic and the search have had their first answer.
    pub(super) fn has_all_answers(&self) -> bool {
        self.uncounted == 0 && self.search.as_ref().is_none_or(|search| search.has_listed())
    }

    pub(super) fn handle(&mut self, cx: &mut Cx<'_>, mut signal: Signal) -> Found {
        for (count, origin) in &mut self.named {
            let (before, now) = match count.handle(cx, signal) {
                Counted::Foreign(foreign) => {
                    signal = foreign;
                    continue;
                }
                Counted::Same => return Found::Nothing,
                Counted::Failed(error) => return Found::Failed(error),
                Counted::Changed(before, now) => (before, now),
            };
            if before.is_none() {
                self.uncounted -= 1;
            }
            let added = match now {
                0 => vec![count.topic().clone()],
                _ => (before.unwrap_or(0)..now).map(|index| count.topic().partition(index)).collect(),
            };
            return Found::Partitions(added, *origin);
        }
        let Some(search) = &mut self.search else { return Found::Foreign(signal) };
        match search.handle(cx, signal) {
            Ok(Searched::Foreign(signal)) => Found::Foreign(signal),
            Ok(Searched::Nothing) => Found::Nothing,
            Ok(Searched::Matches(matches)) => Found::Matches(matches),
            Err(error) => Found::Failed(error),
        }
    }

    /// A broker has not found one of the topics. If a pattern has matched it, only a listing may remove it.
    pub(super) fn topic_may_be_gone(&mut self, cx: &mut Cx<'_>) {
        if let Some(search) = &mut self.search {
            search.list_soon(cx);
        }
    }

    /// Why a question is not being answered, if one is not.
    pub(super) fn cause(&self) -> Option<&Error> {
        self.named.iter().find_map(|(count, _)| count.cause()).or_else(|| self.search.as_ref()?.cause())
    }

    pub(super) fn stop(&mut self, cx: &mut Cx<'_>) {
        for (mut count, _) in self.named.drain(..) {
            count.stop(cx);
        }
        if let Some(mut search) = self.search.take() {
            search.stop(cx);
        }
    }
}
