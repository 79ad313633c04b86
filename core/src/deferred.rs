//! What can run the application's code, and so must wait until an event loop has let go of its lock.

use std::fmt;
use std::panic::AssertUnwindSafe;

use bytes::Bytes;

/// A log line to write or a payload to drop, under [`behind_lock`](crate::ClientOptions::behind_lock).
///
/// A log line runs the application's `tracing` subscriber, and dropping a payload can run the code of whatever owns its
/// bytes. Either may call the client again, and would then wait for a lock that its own thread holds.
pub struct Deferred(Work);

enum Work {
    /// A closure that is called once and by value, so nobody can see its state after a panic.
    Log(AssertUnwindSafe<Box<dyn FnOnce() + Send + Sync>>),
    Drop(Bytes),
}

impl Deferred {
    pub(crate) fn log(write: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self(Work::Log(AssertUnwindSafe(Box::new(write))))
    }

    pub(crate) fn drop_payload(payload: Bytes) -> Self {
        Self(Work::Drop(payload))
    }

    /// Does the work. Call it after letting go of the lock. The client needs no answer.
    pub fn run(self) {
        match self.0 {
            Work::Log(AssertUnwindSafe(write)) => write(),
            Work::Drop(payload) => drop(payload),
        }
    }
}

impl fmt::Debug for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deferred").finish_non_exhaustive()
    }
}
