//! A client's regular expression over the names of topics, for listings and watchers.

use std::cell::Cell;

use geminga_proto::TopicName;
use geminga_proto::internal::pattern::{NamePattern, TooMuchWork, unquote};

/// Matches the whole of `tenant/namespace/topic`, without a partition suffix.
#[derive(Debug)]
pub(crate) struct TopicPattern {
    regex: NamePattern,
    /// Whether a name has taken too much work. Every client waits for the engine, so that is paid for only once.
    exhausted: Cell<bool>,
}

impl TopicPattern {
    /// Fails with the reason if the pattern is malformed.
    pub(crate) fn new(pattern: &str) -> Result<Self, String> {
        let regex = NamePattern::new(without_domain(&unquote(pattern)), COMPILED_BYTES)?;
        Ok(Self { regex, exhausted: Cell::new(false) })
    }

    /// The names that match, for a listing, which can tell its client that it did not filter.
    pub(crate) fn select<'a>(&self, names: &[&'a TopicName]) -> Result<Vec<&'a TopicName>, TooMuchWork> {
        let mut selected = Vec::new();
        for &name in names {
            if self.decide(name)? {
                selected.push(name);
            }
        }
        Ok(selected)
    }

    /// Whether a name matches, for a watcher, which cannot say that it does not know.
    ///
    /// The Java client subscribes to whatever a watcher names, so a watcher that cannot tell names nothing. The
    /// client's own polling then finds the topics.
    pub(crate) fn matches(&self, name: &TopicName) -> bool {
        if self.exhausted.get() {
            return false;
        }
        self.decide(name).unwrap_or_else(|error| {
            tracing::warn!(topic = %name, %error, "a watcher of topics has stopped");
            self.exhausted.set(true);
            false
        })
    }

    fn decide(&self, name: &TopicName) -> Result<bool, TooMuchWork> {
        self.regex.matches(without_domain(name.base().as_str()))
    }
}

pub(crate) fn without_domain(name: &str) -> &str {
    name.split_once("://").map_or(name, |(_, rest)| rest)
}

/// The longest pattern that is evaluated, as on Apache Pulsar.
pub(crate) const MAX_PATTERN: usize = 50;
const COMPILED_BYTES: usize = 256 << 10;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_can_look_ahead_within_a_limit() {
        let [orders, tmp, long] = ["p-orders", "p-tmp", &"a".repeat(100)].map(|name| TopicName::parse(name).unwrap());
        let pattern = TopicPattern::new("persistent://public/default/p-(?!tmp).*").unwrap();
        assert_eq!(pattern.select(&[&orders, &tmp]), Ok(vec![&orders]));
        assert!(pattern.matches(&orders) && !pattern.matches(&tmp));

        let costly = TopicPattern::new(r".*/(?:p.*|((?!x)a|a(?!y))*\1b)").unwrap();
        assert_eq!(costly.select(&[&orders, &long]), Err(TooMuchWork));
        assert!(costly.matches(&orders) && !costly.matches(&long) && !costly.matches(&orders));
    }
}
