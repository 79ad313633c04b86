//! Growing delays.

use std::time::Duration;

use crate::error::Error;

/// A delay that doubles with each failure, up to a cap.
///
/// It paces a client's [attempts to attach](crate::ClientOptions::backoff), and a consumer's
/// [redeliveries](crate::ConsumerOptions::nack_delay).
///
/// ```
/// use std::time::Duration;
///
/// use geminga_core::Backoff;
///
/// let backoff = Backoff::exponential(Duration::from_secs(1), Duration::from_secs(5));
/// let seconds = [0, 1, 2, 3].map(|earlier_failures| backoff.delay(earlier_failures).as_secs());
/// assert_eq!(seconds, [1, 2, 4, 5]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
}

impl Backoff {
    /// Starts at `first` and doubles up to `cap`.
    pub const fn exponential(first: Duration, cap: Duration) -> Self {
        Self { first, cap }
    }

    /// Always the same delay.
    pub const fn fixed(delay: Duration) -> Self {
        Self { first: delay, cap: delay }
    }

    /// The delay after a failure that had `earlier` failures before it.
    pub fn delay(&self, earlier: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(earlier)).min(self.cap)
    }

    /// `what` is the setting's name, for the error.
    pub(crate) fn check(&self, what: &str) -> Result<(), Error> {
        if self.first > self.cap {
            return Err(Error::settings(format_args!("the {what} starts at {:?}, above its cap", self.first)));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_cap() {
        let backoff = Backoff::exponential(Duration::from_millis(100), Duration::from_secs(1));
        let delays = [0, 1, 3, 4, u32::MAX].map(|earlier| backoff.delay(earlier).as_millis());
        assert_eq!(delays, [100, 200, 800, 1000, 1000]);
        assert_eq!(Backoff::fixed(Duration::MAX).delay(9), Duration::MAX);
        assert!(Backoff::exponential(Duration::MAX, Duration::ZERO).check("delay").is_err());
    }
}
