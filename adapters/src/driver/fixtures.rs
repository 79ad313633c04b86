//! What the driver's unit tests need.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Instant, SystemTime};

use super::Core;

/// A core and a clock for it. Ids can only be had from a core.
pub(super) fn core() -> (Core, (Instant, SystemTime)) {
    let clock = (Instant::now(), SystemTime::now());
    (Core::new(&clock, "pulsar://127.0.0.1", 1).unwrap(), clock)
}

/// A waker that is told apart from every other that is alive.
pub(super) fn task() -> Waker {
    struct Task;

    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }

    Arc::new(Task).into()
}
