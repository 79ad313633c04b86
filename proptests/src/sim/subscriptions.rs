//! What each subscription's applications have been given and have finished, and what is still owed to them.

use std::collections::{BTreeMap, BTreeSet};

use geminga_core::SubscriptionType;

use super::World;
use super::consumers::Seat;
use super::store::Role;
use super::transactions::Outcome;

pub(super) struct Subscription {
    pub(super) name: String,
    pub(super) style: Style,
    pub(super) kind: SubscriptionType,
    pub(super) reads: Reads,
    pub(super) letters: Letters,
    /// Whether one application has it to itself.
    pub(super) alone: bool,
    pub(super) logs: BTreeMap<usize, Progress>,
    /// Whether it is on its way to a place that is not known yet.
    pub(super) moving: bool,
    /// A seek has failed, so it may move at any time. Only "nothing is left" can still be checked.
    pub(super) adrift: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Style {
    Durable,
    NonDurable,
    Reader,
    /// A reader that marks messages as done.
    Tracker,
    Table,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reads {
    Topic(usize),
    Log(usize),
    /// The topics before this one.
    List(usize),
    Pattern,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Letters {
    None,
    Dead,
    Retried,
}

#[derive(Default)]
pub(super) struct Progress {
    pub(super) marks: Vec<Mark>,
    /// The next message lies at or after this row.
    pub(super) lowest: usize,
    /// Messages that start at or after this row are owed.
    pub(super) owed_from: usize,
    /// So is the target of a seek, wherever it starts.
    pub(super) target: Option<usize>,
    /// Sends that an application acknowledged, which covers all their chunks.
    pub(super) acked: BTreeSet<usize>,
    /// Sends that an application was told it could not be given whole.
    pub(super) reported: BTreeSet<usize>,
}

/// Stamps are 0 for "never".
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub(super) given: u64,
    pub(super) finished: u64,
    pub(super) first_nacked: u64,
    /// Acknowledged by an application, or passed by a seek.
    pub(super) may_ack: bool,
    /// A broker passes over what a transaction holds, even after a seek.
    pub(super) in_transaction: bool,
    /// The consumer that got it last, and the time before which that one must not get it again.
    pub(super) holder: usize,
    pub(super) not_before: u64,
}

impl Subscription {
    pub(super) fn takes_acks(&self) -> bool {
        matches!(self.style, Style::Durable | Style::NonDurable)
    }

    pub(super) fn is_shared(&self) -> bool {
        matches!(self.kind, SubscriptionType::Shared | SubscriptionType::KeyShared)
    }
}

impl World {
    pub(super) fn add_subscription(&mut self) {
        use SubscriptionType::{Exclusive, Failover, KeyShared, Shared};
        let (rng, index, topics) = (&mut self.rng, self.subscriptions.len(), self.store.topics.len());
        let styles =
            [(Style::Durable, 12), (Style::NonDurable, 2), (Style::Reader, 4), (Style::Tracker, 1), (Style::Table, 1)];
        let style = rng.weighted(&styles).unwrap();
        let kind =
            if style == Style::Durable { rng.pick(&[Exclusive, Failover, Shared, KeyShared]) } else { Exclusive };
        let of_a_topic = (0..self.store.logs.len()).filter(|&log| matches!(self.store.logs[log].role, Role::Topic(_)));
        let (log, topic) = (Reads::Log(rng.any(of_a_topic).unwrap()), Reads::Topic(self.writers[0].topic));
        let reads = if style == Style::Table {
            log
        } else {
            rng.pick(&[topic, topic, topic, log, Reads::List(topics), Reads::Pattern])
        };
        let letters = if style == Style::Durable && rng.one_in(3) {
            rng.pick(&[Letters::Dead, Letters::Retried])
        } else {
            Letters::None
        };
        let seats = if kind == Exclusive { 1 } else { 1 + rng.below(3) };
        for _ in 0..seats {
            self.seats.push(Seat {
                host: rng.below(self.hosts.len()),
                subscription: index,
                consumer: None,
                saved: None,
            });
        }
        trace!(self, "s{index} is {style:?} {kind:?} on {reads:?} with {seats} seats, letters {letters:?}");
        let own = [
            ("dead", Role::DeadLetters(index), letters != Letters::None),
            ("retry", Role::Retries(index), letters == Letters::Retried),
        ];
        for (name, role, _) in own.into_iter().filter(|it| it.2) {
            let name = format!("persistent://public/default/{name}{index}");
            self.cluster.create_topic(&name).unwrap();
            self.store.add_log(name, role);
        }
        let (name, alone, logs) = (format!("s{index}"), seats == 1, BTreeMap::new());
        self.subscriptions.push(Subscription {
            name,
            style,
            kind,
            reads,
            letters,
            alone,
            logs,
            moving: false,
            adrift: false,
        });
    }

    pub(super) fn logs_of(&self, subscription: usize) -> Vec<usize> {
        let covers = |&log: &usize| match (self.store.logs[log].role, self.subscriptions[subscription].reads) {
            (Role::Topic(topic), Reads::Topic(own)) => topic == own,
            (Role::Topic(topic), Reads::List(end)) => topic < end,
            (Role::Topic(_), Reads::Log(own)) => log == own,
            (Role::Topic(_), Reads::Pattern) => true,
            (role, _) => role == Role::Retries(subscription),
        };
        (0..self.store.logs.len()).filter(covers).collect()
    }

    pub(super) fn progress(&mut self, subscription: usize, log: usize) -> &mut Progress {
        let progress = self.subscriptions[subscription].logs.entry(log).or_default();
        progress.marks.resize(self.store.logs[log].rows.len(), Mark::default());
        progress
    }

    /// Whether a row is a message that the subscription's applications must get.
    pub(super) fn is_owed(&self, subscription: usize, log: usize, row: usize) -> bool {
        let (own, subscription) = (&self.store.logs[log].rows[row], &self.subscriptions[subscription]);
        let in_range = subscription.logs.get(&log).is_none_or(|it| own.first >= it.owed_from || it.target == Some(row));
        let committed =
            self.sends[own.number].transaction.is_none_or(|it| self.transactions[it].outcome == Outcome::Committed);
        // A second copy whose chunks went to several consumers is acked as a resend by one that had the first.
        let is_spare =
            |it: &Progress| it.acked.contains(&own.number) && it.marks.get(row).is_none_or(|it| it.given == 0);
        let spare = own.chunk && subscription.is_shared() && subscription.logs.get(&log).is_some_and(is_spare);
        own.whole && in_range && committed && !spare && !subscription.adrift
    }

    /// Whether a copy of the row's message has gone on to the subscription's retry or dead-letter topic.
    pub(super) fn is_forwarded(&self, subscription: usize, log: usize, row: usize) -> bool {
        let number = self.store.logs[log].rows[row].number;
        self.store.logs.iter().enumerate().any(|(index, other)| {
            let later = &other.rows[if index == log { row + 1 } else { 0 }..];
            [Role::DeadLetters(subscription), Role::Retries(subscription)].contains(&other.role)
                && later.iter().any(|it| it.whole && it.number == number)
        })
    }

    /// An ack on the wire covers this row.
    pub(super) fn check_acked(&mut self, subscription: usize, log: usize, row: usize) {
        self.progress(subscription, log);
        let (own, stored) = (&self.subscriptions[subscription], &self.store.logs[log].rows[row]);
        let progress = &own.logs[&log];
        // Chunks that no message needs are left over from a send that failed, or was made again.
        let allowed = progress.marks[row].may_ack
            || own.moving
            || own.adrift
            || !stored.needed
            || (stored.chunk && progress.acked.contains(&stored.number))
            || (stored.chunk && stored.first < progress.owed_from)
            || self.is_forwarded(subscription, log, row)
            || self.sends[stored.number]
                .transaction
                .is_some_and(|it| self.transactions[it].outcome != Outcome::Committed);
        assert!(allowed, "s{subscription} acks {stored:?} of {}, which no application did", self.store.logs[log].name);
    }

    /// Something that a subscription's applications have not finished, or that its broker still keeps for them.
    pub(super) fn backlog(&mut self, subscription: usize) -> Option<String> {
        for log in self.logs_of(subscription) {
            self.progress(subscription, log);
            let (own, name) = (&self.subscriptions[subscription], &self.store.logs[log].name);
            for (row, mark) in own.logs[&log].marks.iter().enumerate().filter(|(_, mark)| mark.finished == 0) {
                let stored = &self.store.logs[log].rows[row];
                let told = !own.takes_acks() && own.logs[&log].reported.contains(&stored.number);
                if self.is_owed(subscription, log, row) && !told && !self.is_forwarded(subscription, log, row) {
                    let again = if mark.given > 0 { " again" } else { "" };
                    return Some(format!("s{subscription} was not given {stored:?} of {name}{again}"));
                }
            }
            if own.style == Style::Durable && self.cluster.backlog(name, &own.name).ok() != Some(0) {
                let unacked = self.cluster.unacked(name, &own.name).map(|all| all.first().map(|it| it.id()));
                if !matches!(unacked, Ok(None)) {
                    return Some(format!("the broker still keeps {unacked:?} of {name} for s{subscription}"));
                }
            }
        }
        None
    }
}
