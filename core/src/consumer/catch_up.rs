//! One wait for a reader to pass the messages that its topics had at one moment.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::ids::SourceId;
use crate::position::BatchPosition;
use crate::time::Time;

/// A broker can name a last id that it never delivers: a transaction's marker, an aborted message, or one that
/// compaction has since removed. So a catch-up that sees no traffic asks again, and in the end times out.
pub(super) struct CatchUp {
    goal: Goal,
    /// Where each source that is not there yet must get to.
    targets: BTreeMap<SourceId, BatchPosition>,
    /// Whether any of those sources has had traffic since the last tick.
    has_stirred: bool,
    quiet_since: Time,
}

impl CatchUp {
    pub(super) fn new(now: Time, goal: Goal, targets: BTreeMap<SourceId, BatchPosition>) -> Self {
        Self { goal, targets, has_stirred: false, quiet_since: now }
    }

    pub(super) fn goal(&self) -> Goal {
        self.goal
    }

    /// The sources that are not there yet.
    pub(super) fn behind(&self) -> Vec<SourceId> {
        self.targets.keys().copied().collect()
    }

    pub(super) fn is_done(&self) -> bool {
        self.targets.is_empty()
    }

    /// Something has happened at a source, which may have brought it to its target.
    pub(super) fn progressed(&mut self, source: SourceId, has_reached: impl FnOnce(BatchPosition) -> bool) {
        self.has_stirred |= self.targets.contains_key(&source);
        self.release(source, has_reached);
    }

    /// Stops waiting for a source, if its target counts as reached.
    pub(super) fn release(&mut self, source: SourceId, counts_as_reached: impl FnOnce(BatchPosition) -> bool) {
        if self.targets.get(&source).is_some_and(|&target| counts_as_reached(target)) {
            self.targets.remove(&source);
        }
    }

    /// `is_held_up` says that it is the application or an outage that keeps messages from coming.
    pub(super) fn tick(&mut self, now: Time, is_held_up: bool, timeout: Duration) -> Tick {
        // Reading to the end takes as long as the application makes it take. The other goals have a caller waiting.
        if std::mem::take(&mut self.has_stirred) || (is_held_up && self.goal == Goal::End) {
            self.quiet_since = now;
            Tick::Moving
        } else if now.since(self.quiet_since) >= timeout {
            Tick::TimedOut
        } else {
            Tick::Stalled
        }
    }
}

/// What a catch-up is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Goal {
    /// Whether a message is available. It ends early, with a yes, once any source has something to hand over.
    Available,
    /// A table view's refresh.
    Refresh,
    /// A table view's first replay, which its opening waits for.
    Open,
    /// The end that a reader stops at.
    End,
}

#[derive(Debug, PartialEq)]
pub(super) enum Tick {
    Moving,
    /// Nothing has come since the last tick, so the broker should be asked again.
    Stalled,
    TimedOut,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consumer::testing::second;

    const TIMEOUT: Duration = Duration::from_secs(5);

    fn catch_up(goal: Goal) -> CatchUp {
        CatchUp::new(second(0), goal, [1, 2].map(|id| (SourceId(id), BatchPosition::START)).into())
    }

    #[test]
    fn only_traffic_of_a_source_that_is_behind_puts_off_the_timeout() {
        let mut catch_up = catch_up(Goal::Refresh);
        catch_up.progressed(SourceId(1), |_| true);
        assert_eq!(catch_up.tick(second(4), false, TIMEOUT), Tick::Moving);
        catch_up.progressed(SourceId(1), |_| true);
        catch_up.release(SourceId(2), |_| false);
        assert_eq!(catch_up.tick(second(8), true, TIMEOUT), Tick::Stalled);
        assert_eq!(catch_up.tick(second(9), true, TIMEOUT), Tick::TimedOut);
        assert_eq!(catch_up.behind(), [SourceId(2)]);
        catch_up.release(SourceId(2), |_| true);
        assert!(catch_up.is_done());
    }

    #[test]
    fn reading_to_the_end_does_not_time_out_while_it_is_held_up() {
        let mut catch_up = catch_up(Goal::End);
        assert_eq!(catch_up.tick(second(60), true, TIMEOUT), Tick::Moving);
        assert_eq!(catch_up.tick(second(65), false, TIMEOUT), Tick::TimedOut);
    }
}
