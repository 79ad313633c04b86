//! Working out which topics and partitions a consumer wants, at first and as they come and go.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use geminga_proto::TopicName;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::pb;

use super::pattern::Pattern;
use super::source::Origin;
use crate::attachment::Binding;
use crate::context::Cx;
use crate::ids::CallId;
use crate::partition_count::{Counted, PartitionCount};
use crate::query::{Progress, Query};
use crate::signal::{Reply, Signal, Target};
use crate::time::Time;
use crate::timers::Timer;
use crate::{Error, LinkId};

#[derive(Default)]
pub(super) struct Discovery {
    listed: Vec<(PartitionCount, Origin)>,
    search: Option<Box<Search>>,
    /// Topics and searches that have had no answer yet.
    pub(super) unanswered: usize,
}

pub(super) enum Found {
    /// The signal is not discovery's.
    Foreign(Signal),
    Nothing,
    Added(Vec<TopicName>, Origin),
    /// All that the pattern matches now.
    Matching(BTreeSet<TopicName>),
    /// Topics that the pattern matches have come and gone.
    Changed {
        added: BTreeSet<TopicName>,
        removed: Vec<TopicName>,
    },
    Failed(Error),
}

/// Listings are the truth, and the watcher tells of changes between them. Its updates are applied as they come: a
/// listing for each would cost the square of the number of topics while many are being created.
struct Search {
    pattern: Pattern,
    target: Target,
    period: Option<Duration>,
    answered: bool,
    listing: Option<Query>,
    /// Whether something changed after the listing in progress was asked for.
    outdated: bool,
    /// Whether each topic exists, by the updates since the listing in progress was asked for. They are newer than it.
    overtaking: BTreeMap<TopicName, bool>,
    /// The earliest time for a listing that is only to confirm that a topic is gone.
    next_refresh: Time,
    timer: Timer,
    watcher: Option<(Binding, CallId)>,
}

impl Discovery {
    pub(super) fn follow(
        &mut self,
        cx: &mut Cx<'_>,
        target: Target,
        topic: TopicName,
        origin: Origin,
        period: Option<Duration>,
        deadline: Time,
    ) {
        self.listed.push((PartitionCount::start(cx, topic, target, period, deadline), origin));
        self.unanswered += 1;
    }

    pub(super) fn search(
        &mut self,
        cx: &mut Cx<'_>,
        target: Target,
        pattern: Pattern,
        period: Option<Duration>,
        deadline: Time,
    ) {
        let listing = Some(Query::start(cx, target, deadline, pattern.question()));
        self.search = Some(Box::new(Search {
            pattern,
            target,
            period,
            answered: false,
            listing,
            outdated: false,
            overtaking: BTreeMap::new(),
            next_refresh: Time::default(),
            timer: Timer::default(),
            watcher: None,
        }));
        self.unanswered += 1;
    }

    pub(super) fn handle(&mut self, cx: &mut Cx<'_>, mut signal: Signal) -> Found {
        for (count, origin) in &mut self.listed {
            signal = match count.handle(cx, signal) {
                Counted::Foreign(signal) => signal,
                Counted::Same => return Found::Nothing,
                Counted::Failed(error) => return Found::Failed(error),
                Counted::Changed(before, now) => {
                    self.unanswered -= usize::from(before.is_none());
                    let partitions = (before.unwrap_or(0)..now).map(|index| count.topic().partition(index));
                    return Found::Added(
                        if now == 0 { vec![count.topic().clone()] } else { partitions.collect() },
                        *origin,
                    );
                }
            };
        }
        let Some(search) = &mut self.search else { return Found::Foreign(signal) };
        let found = search.handle(cx, signal);
        if matches!(found, Found::Matching(_)) && !std::mem::replace(&mut search.answered, true) {
            self.unanswered -= 1;
        }
        found
    }

    /// A matched topic may be gone, so look soon. When many are deleted in a row, they share the listings.
    pub(super) fn refresh(&mut self, cx: &mut Cx<'_>) {
        let Some(search) = &mut self.search else { return };
        if cx.io.now() >= search.next_refresh {
            search.next_refresh = cx.io.now() + REFRESH_SPACING;
            search.list(cx);
        } else {
            cx.io.timers().set_no_later(&mut search.timer, search.next_refresh, search.target);
        }
    }

    pub(super) fn cause(&self) -> Option<&Error> {
        let listing = self.search.as_ref().and_then(|search| search.listing.as_ref());
        self.listed.iter().find_map(|(count, _)| count.cause()).or(listing.and_then(Query::cause))
    }

    pub(super) fn stop(&mut self, cx: &mut Cx<'_>) {
        self.listed.drain(..).for_each(|(mut count, _)| count.stop(cx));
        let Some(mut search) = self.search.take() else { return };
        search.listing.iter_mut().for_each(|query| query.stop(cx));
        cx.io.timers().cancel(&mut search.timer);
        search.close_watcher(cx);
    }
}

impl Search {
    fn handle(&mut self, cx: &mut Cx<'_>, signal: Signal) -> Found {
        let signal = match &mut self.listing {
            None => signal,
            Some(query) => match query.handle(cx, signal) {
                Progress::Foreign(signal) => signal,
                Progress::Going => return Found::Nothing,
                Progress::Ended(answer) => return self.listed(cx, answer),
            },
        };
        match (signal, self.watcher) {
            (Signal::Alarm(alarm), _) if self.timer.rang(alarm) => self.list(cx),
            // A topic may have come between the listing and the watch. After a refusal, polling alone must do.
            (Signal::Reply(call, reply), Some((_, own))) if call == own => match reply {
                Ok(_) => self.list(cx),
                Err(error) if error.code().is_some() => drop(self.unwatch(cx)),
                // After a timeout the broker may still start it.
                Err(_) => self.close_watcher(cx),
            },
            (Signal::Detached { wire, .. }, Some((own, _))) if wire == own.wire => {
                self.unwatch(cx);
                let at = cx.io.now() + cx.options.backoff.delay(1);
                cx.io.timers().set_no_later(&mut self.timer, at, self.target);
            }
            (Signal::Pushed(wire, command), Some((own, _))) if wire == own.wire => {
                if let Command::WatchTopicUpdate(update) = &*command {
                    return self.updated(update);
                }
            }
            (signal, _) => return Found::Foreign(signal),
        }
        Found::Nothing
    }

    fn updated(&mut self, update: &pb::CommandWatchTopicUpdate) -> Found {
        let parse =
            |names: &[String]| names.iter().filter_map(|name| TopicName::verbatim(name).ok()).collect::<Vec<_>>();
        let added = match self.pattern.select(parse(&update.new_topics)) {
            Ok(added) => added,
            Err(error) => return Found::Failed(error),
        };
        let removed = parse(&update.deleted_topics);
        if self.listing.is_some() {
            self.overtaking.extend(removed.iter().map(|topic| (topic.clone(), false)));
            self.overtaking.extend(added.iter().map(|topic| (topic.clone(), true)));
        }
        Found::Changed { added, removed }
    }

    fn list(&mut self, cx: &mut Cx<'_>) {
        self.outdated = self.listing.is_some();
        if self.listing.is_none() {
            cx.io.timers().cancel(&mut self.timer);
            self.listing = Some(Query::start(cx, self.target, Time::NEVER, self.pattern.question()));
        }
    }

    fn listed(&mut self, cx: &mut Cx<'_>, answer: Result<Reply, Error>) -> Found {
        self.listing = None;
        let (topics, link) = match answer {
            Ok(Reply::Topics(topics, link)) => (topics, link),
            Ok(_) => return Found::Failed(Error::protocol("a listing got the wrong kind of answer")),
            Err(error) => return Found::Failed(error),
        };
        let at = self.period.map_or(Time::NEVER, |period| cx.io.now() + period);
        cx.io.timers().set_no_later(&mut self.timer, at, self.target);
        if let Some(link) = link.filter(|_| self.watcher.is_none()) {
            self.watch(cx, link);
        }
        if self.outdated {
            self.list(cx);
        }
        let mut matching = match self.pattern.select(topics) {
            Ok(matching) => matching,
            Err(error) => return Found::Failed(error),
        };
        for (topic, exists) in std::mem::take(&mut self.overtaking) {
            if exists {
                matching.insert(topic);
            } else {
                matching.remove(&topic);
            }
        }
        Found::Matching(matching)
    }

    /// Watches the whole namespace, as a broker refuses patterns of over 50 characters.
    fn watch(&mut self, cx: &mut Cx<'_>, link: LinkId) {
        let (wire, deadline, namespace) =
            (cx.bind(link, self.target), cx.operation_deadline(), self.pattern.namespace.clone());
        let watch = |request_id| pb::CommandWatchTopicList {
            request_id,
            watcher_id: wire.0,
            namespace,
            topics_pattern: ".*".into(),
            topics_hash: None,
        };
        self.watcher = Some((Binding { link, wire }, cx.call(link, self.target, deadline, watch)));
    }

    fn close_watcher(&mut self, cx: &mut Cx<'_>) {
        if let Some(Binding { link, wire }) = self.unwatch(cx) {
            let deadline = cx.operation_deadline();
            cx.call(link, Target::Nobody, deadline, |request_id| pb::CommandWatchTopicListClose {
                request_id,
                watcher_id: wire.0,
            });
        }
    }

    fn unwatch(&mut self, cx: &mut Cx<'_>) -> Option<Binding> {
        let (binding, call) = self.watcher.take()?;
        cx.unbind(binding.wire);
        cx.forget(call);
        Some(binding)
    }
}

const REFRESH_SPACING: Duration = Duration::from_secs(1);
