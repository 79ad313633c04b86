//! Noticing a broker that drops a producer's sends in silence, as it does for a producer that it has closed.

use std::time::Duration;

/// How far a silence has been looked into.
///
/// Silence alone proves nothing. Under a publish limit the broker leaves the sends unread, and stores them later: to
/// attach again and repeat them would store them twice, and out of order. So the watchdog sends a ping behind them, and
/// gives up only when the broker has answered that and has still said nothing of the sends.
///
/// `Ping` is whatever the link names a ping by.
pub(super) struct Watchdog<Ping> {
    stage: Stage<Ping>,
    /// Whether the broker has answered a send in this period.
    answered: bool,
}

#[derive(Clone, Copy)]
enum Stage<Ping> {
    Waiting,
    Pinged(Ping),
    /// The broker has read the sends, and has one more period in which to store them.
    Read,
}

/// What to do after a period.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Ping the broker, and [say so](Watchdog::pinged).
    Ping,
    Wait,
    GiveUp,
}

impl<Ping: Copy> Watchdog<Ping> {
    #[inline]
    pub(super) fn send_answered(&mut self) {
        self.answered = true;
    }

    /// A period has passed with sends in flight.
    pub(super) fn tick(&mut self, is_answered: impl FnOnce(Ping) -> bool) -> Verdict {
        if self.answered {
            *self = Self::default();
            return Verdict::Wait;
        }
        match self.stage {
            Stage::Waiting => Verdict::Ping,
            Stage::Pinged(ping) => {
                if is_answered(ping) {
                    self.stage = Stage::Read;
                }
                Verdict::Wait
            }
            Stage::Read => Verdict::GiveUp,
        }
    }

    pub(super) fn pinged(&mut self, ping: Ping) {
        self.stage = Stage::Pinged(ping);
    }
}

impl<Ping> Default for Watchdog<Ping> {
    fn default() -> Self {
        Self { stage: Stage::Waiting, answered: false }
    }
}

/// The time between ticks. The three stages together take as long as any other operation may.
pub(super) fn period(operation_timeout: Duration) -> Duration {
    (operation_timeout / 3).max(Duration::from_millis(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pinged() -> Watchdog<()> {
        let mut watchdog = Watchdog::default();
        assert_eq!(watchdog.tick(|()| false), Verdict::Ping);
        watchdog.pinged(());
        watchdog
    }

    #[test]
    fn it_gives_up_only_a_period_after_the_ping_is_answered() {
        let mut watchdog = pinged();
        let verdicts = [false, false, true, true].map(|is_answered| watchdog.tick(|()| is_answered));
        assert_eq!(verdicts, [Verdict::Wait, Verdict::Wait, Verdict::Wait, Verdict::GiveUp]);
    }

    #[test]
    fn an_answered_send_starts_it_over() {
        let mut watchdog = pinged();
        watchdog.tick(|()| true);
        watchdog.send_answered();
        assert_eq!([(); 2].map(|()| watchdog.tick(|()| true)), [Verdict::Wait, Verdict::Ping]);
    }
}
