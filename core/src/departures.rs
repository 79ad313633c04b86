//! What this client has let go of, but a broker may still hold for it.

use std::collections::VecDeque;
use std::time::Duration;

use geminga_proto::TopicName;
use rustc_hash::FxHashMap;

use crate::time::Time;

/// A producer's name or an exclusive subscription stays taken until the broker has dealt with the close. A program that
/// closes a handle and opens it again can therefore be told "busy" because of its own earlier handle. An attachment
/// asks here whether that may be the cause, and if so tries again instead of failing.
#[derive(Default)]
pub(crate) struct Departures {
    /// How many handles are closing, by topic without its partition suffix.
    closing: FxHashMap<TopicName, usize>,
    /// Opens that were closed before the broker had answered them, oldest first. A broker confirms such a close at
    /// once, but goes on with the open, and undoes it only when it is complete.
    withdrawn_opens: VecDeque<(Time, TopicName)>,
}

impl Departures {
    /// A handle on this topic starts to close. [`close_ended`](Self::close_ended) must follow.
    pub(crate) fn close_started(&mut self, topic: &TopicName) {
        *self.closing.entry(topic.base()).or_default() += 1;
    }

    pub(crate) fn close_ended(&mut self, topic: &TopicName) {
        let base = topic.base();
        match self.closing.get_mut(&base) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                self.closing.remove(&base);
            }
        }
    }

    /// Whether a handle is closing on this topic, or on another partition of it.
    pub(crate) fn is_closing(&self, topic: &TopicName) -> bool {
        self.closing.contains_key(&topic.base())
    }

    pub(crate) fn open_withdrawn(&mut self, now: Time, topic: TopicName) {
        while self.withdrawn_opens.front().is_some_and(|&(at, _)| now.since(at) >= LINGER) {
            self.withdrawn_opens.pop_front();
        }
        self.withdrawn_opens.push_back((now, topic));
    }

    /// Whether the broker may still be working on an open of this topic that was withdrawn.
    pub(crate) fn withdrawn_open_may_linger(&self, now: Time, topic: &TopicName) -> bool {
        self.withdrawn_opens.iter().any(|(at, own)| now.since(*at) < LINGER && own == topic)
    }
}

/// How long a withdrawn open is remembered. The open may have to load its topic, which takes a broker seconds.
const LINGER: Duration = Duration::from_secs(5);

#[cfg(test)]
mod tests {
    use super::*;

    fn topic(name: &str) -> TopicName {
        TopicName::parse(name).unwrap()
    }

    #[test]
    fn a_topic_is_closing_until_the_last_close_on_any_of_its_partitions_has_ended() {
        let mut departures = Departures::default();
        departures.close_started(&topic("a-partition-0"));
        departures.close_started(&topic("a-partition-1"));
        departures.close_ended(&topic("a-partition-0"));
        assert!(departures.is_closing(&topic("a-partition-2")));
        assert!(!departures.is_closing(&topic("b")));
        departures.close_ended(&topic("a-partition-1"));
        assert!(!departures.is_closing(&topic("a")));
    }

    #[test]
    fn a_withdrawn_open_is_remembered_for_a_while_and_then_forgotten() {
        let mut departures = Departures::default();
        let start = Time::default();
        departures.open_withdrawn(start, topic("a"));
        departures.open_withdrawn(start + LINGER / 2, topic("b"));
        assert!(departures.withdrawn_open_may_linger(start + LINGER / 2, &topic("a")));
        assert!(!departures.withdrawn_open_may_linger(start + LINGER / 2, &topic("c")));
        assert!(!departures.withdrawn_open_may_linger(start + LINGER, &topic("a")));
        departures.open_withdrawn(start + LINGER, topic("c"));
        assert_eq!(departures.withdrawn_opens.len(), 2);
    }
}
