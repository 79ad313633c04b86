//! Which topics and subscriptions have labels of their own in the metrics.
//!
//! A recorder keeps a series for each set of labels, and a program can send to any number of topics. So only the first
//! few that are seen get their own labels, and all later ones share one set.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use metrics::Label;

use super::instruments::Instruments;

/// The instruments for each pair of a destination and a subscription.
#[derive(Default)]
pub(super) struct Destinations {
    labelled: RwLock<Labelled>,
    overflow: OnceLock<Arc<Instruments>>,
}

impl Destinations {
    /// The instruments of that pair. One that is new gets its own, unless `limit` pairs have theirs already.
    pub(super) fn instruments(&self, name: &str, subscription: Option<&str>, limit: usize) -> Arc<Instruments> {
        // This runs for each message, and nearly always only has to read.
        {
            let labelled = self.labelled.read().unwrap_or_else(PoisonError::into_inner);
            if let Some(instruments) = self.existing(&labelled, name, subscription, limit) {
                return instruments;
            }
        }
        // Between the two locks, another thread may have added this pair, or taken the last place.
        let mut labelled = self.labelled.write().unwrap_or_else(PoisonError::into_inner);
        match self.existing(&labelled, name, subscription, limit) {
            Some(instruments) => instruments,
            None => labelled.add(name, subscription),
        }
    }

    /// `None` if the pair is new and there is room for it.
    fn existing(
        &self,
        labelled: &Labelled,
        name: &str,
        subscription: Option<&str>,
        limit: usize,
    ) -> Option<Arc<Instruments>> {
        if let Some(instruments) = labelled.get(name, subscription) {
            return Some(instruments);
        }
        if labelled.count < limit {
            return None;
        }
        let make = || Arc::new(Instruments::new(vec![Label::new("otel.metric.overflow", "true")]));
        Some(self.overflow.get_or_init(make).clone())
    }
}

/// The pairs that have labels of their own.
#[derive(Default)]
struct Labelled {
    /// By name, then by subscription, which is empty if there is none. With a pair of strings as the key, each look-up
    /// would have to allocate.
    by_name: HashMap<String, HashMap<String, Arc<Instruments>>>,
    /// How many pairs there are.
    count: usize,
}

impl Labelled {
    fn get(&self, name: &str, subscription: Option<&str>) -> Option<Arc<Instruments>> {
        self.by_name.get(name)?.get(subscription.unwrap_or_default()).cloned()
    }

    fn add(&mut self, name: &str, subscription: Option<&str>) -> Arc<Instruments> {
        debug_assert!(self.get(name, subscription).is_none(), "a pair would be counted twice");
        let mut labels = vec![Label::new("messaging.destination.name", name.to_owned())];
        if let Some(subscription) = subscription {
            labels.push(Label::new("messaging.destination.subscription.name", subscription.to_owned()));
        }
        let instruments = Arc::new(Instruments::new(labels));
        let by_subscription = self.by_name.entry(name.to_owned()).or_default();
        by_subscription.insert(subscription.unwrap_or_default().to_owned(), instruments.clone());
        self.count += 1;
        instruments
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_within_the_limit_stay_apart_and_later_ones_share() {
        let destinations = Destinations::default();
        let of = |name: &str, subscription: Option<&str>| destinations.instruments(name, subscription, 2);
        let first = of("a", None);
        let second = of("a", Some("billing"));
        let third = of("b", None);
        assert!(!Arc::ptr_eq(&first, &second));
        assert!(!Arc::ptr_eq(&first, &third));
        assert!(!Arc::ptr_eq(&second, &third));
        assert!(Arc::ptr_eq(&third, &of("a", Some("audit"))));
        assert!(Arc::ptr_eq(&first, &of("a", None)));
    }
}
