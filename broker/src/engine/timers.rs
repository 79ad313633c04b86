//! Time as the engine sees it, and what is due when.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::ConnId;
use crate::store::{LogId, TxnId};

/// Two readings of the time, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Now {
    /// Since any fixed moment. It never goes back, and times the broker's own housekeeping.
    pub(crate) steady: u64,
    /// Since the Unix epoch. It times what users set: delays, timeouts, expiry and retention.
    pub(crate) calendar: u64,
}

/// What is due at a steady time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tick {
    KeepAlive(ConnId),
    /// A connection that was pinged for another's sake may have run out of time.
    Contest(ConnId),
    Maintenance,
    AckTimeouts,
    Tidy,
    /// A read from the store failed, and is tried again.
    Dispatch(LogId, Arc<str>),
}

/// What is due at a calendar time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    Delayed(LogId, Arc<str>),
    Transaction(TxnId),
    Credentials(ConnId),
}

#[derive(Debug, Default)]
pub(super) struct Timers {
    ticks: BTreeSet<(u64, Tick)>,
    alarms: BTreeSet<(u64, Alarm)>,
}

impl Timers {
    pub(super) fn set_tick(&mut self, at: u64, tick: Tick) {
        self.ticks.insert((at, tick));
    }

    pub(super) fn cancel_tick(&mut self, at: u64, tick: Tick) {
        self.ticks.remove(&(at, tick));
    }

    pub(super) fn set_alarm(&mut self, at: u64, alarm: Alarm) {
        self.alarms.insert((at, alarm));
    }

    pub(super) fn cancel_alarm(&mut self, at: u64, alarm: Alarm) {
        self.alarms.remove(&(at, alarm));
    }

    pub(super) fn due_tick(&mut self, now: Now) -> Option<Tick> {
        self.ticks.first().filter(|(at, _)| *at <= now.steady)?;
        self.ticks.pop_first().map(|(_, tick)| tick)
    }

    pub(super) fn due_alarm(&mut self, now: Now) -> Option<Alarm> {
        self.alarms.first().filter(|(at, _)| *at <= now.calendar)?;
        self.alarms.pop_first().map(|(_, alarm)| alarm)
    }

    /// The steady time of the next deadline, if the calendar does not jump.
    pub(super) fn next(&self, now: Now) -> Option<u64> {
        let alarm = self.alarms.first().map(|(at, _)| now.steady.saturating_add(at.saturating_sub(now.calendar)));
        self.ticks.first().map(|(at, _)| *at).into_iter().chain(alarm).min()
    }
}

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// A time that is `duration` after `at`, and never `at` itself, so that a repeating timer cannot spin.
pub(super) fn after(at: u64, duration: Duration) -> u64 {
    at.saturating_add(millis(duration).max(1))
}
