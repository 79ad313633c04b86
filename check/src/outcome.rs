//! How a check ends, and the assertions that end it.

use std::fmt::{Debug, Display};
use std::thread;
use std::time::{Duration, Instant};

/// The result of a check, or of one of its steps.
pub(crate) type Outcome<T = ()> = Result<T, Stop>;

/// Why a check goes no further.
#[derive(Clone, Debug)]
pub(crate) enum Stop {
    Failed {
        expected: String,
        seen: String,
    },
    /// The broker refused a step. Unless the check is after that, it fails.
    Refused {
        code: &'static str,
        message: String,
    },
    /// The peer closed the connection. Unless the check is after that, it fails.
    Closed,
    NotApplicable(String),
}

pub(crate) fn failed(expected: impl Display, seen: impl Display) -> Stop {
    Stop::Failed { expected: expected.to_string(), seen: seen.to_string() }
}

/// Turns another library's error, or an absent value, into a failure.
pub(crate) trait Expecting<T> {
    fn expecting(self, what: &str) -> Outcome<T>;
}

impl<T, E: Display> Expecting<T> for Result<T, E> {
    fn expecting(self, what: &str) -> Outcome<T> {
        self.map_err(|error| failed(what, error))
    }
}

impl<T> Expecting<T> for Option<T> {
    fn expecting(self, what: &str) -> Outcome<T> {
        self.ok_or_else(|| failed(what, "none"))
    }
}

/// Fails unless the quantity named `what` has the expected value. Long values are shown where they first differ.
pub(crate) fn same<T: PartialEq<U> + Debug, U: Debug>(what: &str, seen: T, expected: U) -> Outcome {
    if seen == expected {
        return Ok(());
    }
    let (seen, expected) = (format!("{seen:?}"), format!("{expected:?}"));
    let common = seen.chars().zip(expected.chars()).take_while(|(a, b)| a == b).count();
    let from = if common < EXCERPT / 2 { 0 } else { common - EXCERPT / 4 };
    Err(failed(format!("{what}: {}", excerpt(&expected, from)), excerpt(&seen, from)))
}

pub(crate) fn holds(condition: bool, expected: &str, seen: impl Debug) -> Outcome {
    if condition { Ok(()) } else { Err(failed(expected, excerpt(&format!("{seen:?}"), 0))) }
}

/// Measures again until the value is the expected one, for quantities that a broker updates in its own time.
pub(crate) fn eventually<T: PartialEq<U> + Debug, U: Debug + Clone>(
    within: Duration,
    what: &str,
    expected: U,
    mut measure: impl FnMut() -> Outcome<T>,
) -> Outcome {
    let deadline = Instant::now() + within;
    loop {
        match same(what, measure()?, expected.clone()) {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(20)),
            outcome => return outcome,
        }
    }
}

/// The broker's answer to a step, in a word: an error code, `accepted` or `closed`.
pub(crate) fn answer<T>(step: Outcome<T>) -> Outcome<&'static str> {
    match step {
        Ok(_) => Ok("accepted"),
        Err(Stop::Refused { code, .. }) => Ok(code),
        Err(Stop::Closed) => Ok("closed"),
        Err(other) => Err(other),
    }
}

pub(crate) fn excerpt(text: &str, from: usize) -> String {
    let mut rest = text.chars().skip(from);
    let shown: String = rest.by_ref().take(EXCERPT).collect();
    format!("{}{shown}{}", if from > 0 { "…" } else { "" }, if rest.next().is_some() { "…" } else { "" })
}

const EXCERPT: usize = 400;
