//! When lookups leave a connection that does not answer them.

use std::time::Duration;

use super::lane::Lane;
use crate::time::Time;

/// One name often stands for several brokers, and a connection stays with the broker that took it. Asking again on the
/// same connection would reach the same broker, so a new one is dialled, as the Java client does
/// (`ClientCnx.checkServerError`). Unlike there, the producers and consumers on the old connection are left alone.
#[derive(Default)]
pub(super) struct Redial {
    /// Whether lookups have left the connections that carry messages.
    apart: bool,
    /// `TooManyRequests` answers since the last success.
    overloads: u32,
    last_redial: Option<Time>,
}

/// Why a lookup has no answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Setback {
    NotReady,
    Overloaded,
    /// The broker hangs, or a publish limit has made it stop reading the connection.
    Silent,
}

impl Redial {
    /// The lane for the next lookup that is no listing.
    pub(super) fn lane(&self) -> Lane {
        if self.apart { Lane::Lookups } else { Lane::Traffic(0) }
    }

    pub(super) fn answered(&mut self) {
        self.overloads = 0;
    }

    /// Gives whether the next lookup should have a new connection.
    pub(super) fn failed(&mut self, now: Time, setback: Setback) -> bool {
        if setback == Setback::Overloaded {
            self.overloads += 1;
            if self.overloads < MAX_OVERLOADS {
                return false;
            }
        }
        self.overloads = 0;
        if self.last_redial.is_some_and(|last| now.since(last) < MIN_GAP) {
            return false;
        }
        self.last_redial = Some(now);
        self.apart = true;
        true
    }
}

/// How many `TooManyRequests` answers in a row make lookups leave their connection.
const MAX_OVERLOADS: u32 = 3;
/// Thousands of partitions, each with a back-off of its own, must not flood a struggling cluster with connections.
const MIN_GAP: Duration = Duration::from_millis(250);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_overloads_in_a_row_count() {
        let mut redial = Redial::default();
        let now = Time::default();
        assert!(!redial.failed(now, Setback::Overloaded) && !redial.failed(now, Setback::Overloaded));
        redial.answered();
        assert_eq!([(); 3].map(|()| redial.failed(now, Setback::Overloaded)), [false, false, true]);
        assert_eq!(redial.lane(), Lane::Lookups);
    }

    #[test]
    fn a_burst_of_refusals_makes_one_new_connection() {
        let mut redial = Redial::default();
        let now = Time::default();
        assert_eq!((0..1000).filter(|_| redial.failed(now, Setback::NotReady)).count(), 1);
        assert!(redial.failed(now + MIN_GAP, Setback::NotReady));
    }
}
