//! The closing of a whole client, and the one outcome that the closes of all its handles add up to.

use rustc_hash::FxHashSet;

use crate::error::Error;
use crate::event::{Done, Event, Output};
use crate::ids::OperationId;

/// It exists from the first close or abandon on, and from then the client opens nothing more.
#[derive(Default)]
pub(super) struct Shutdown {
    /// The application's calls that wait for the end.
    waiters: Vec<OperationId>,
    /// The closes of the handles that have not ended. The client has started them, so the application never sees them.
    closes: FxHashSet<OperationId>,
    /// The outcomes of those that have ended.
    outcomes: Vec<Done>,
    /// Why the client was abandoned, if it was.
    abandoned: Option<Error>,
    is_over: bool,
}

impl Shutdown {
    pub(super) fn is_over(&self) -> bool {
        self.is_over
    }

    pub(super) fn add_waiter(&mut self, operation: OperationId) {
        debug_assert!(!self.is_over);
        self.waiters.push(operation);
    }

    /// A handle is closing, as this operation.
    pub(super) fn add_close(&mut self, operation: OperationId) {
        self.closes.insert(operation);
    }

    pub(super) fn abandon(&mut self, error: &Error) {
        self.abandoned.get_or_insert_with(|| error.clone());
    }

    /// Takes the event if it is the end of a handle's close. Gives whether it did.
    pub(super) fn collect(&mut self, event: &Event) -> bool {
        if let Event::Done(done) = event
            && self.closes.remove(&done.operation())
        {
            self.outcomes.push(done.clone());
            return true;
        }
        false
    }

    /// Gives each waiter's outcome, which is a failure if the client was abandoned or a handle's close has failed.
    pub(super) fn finish(&mut self) -> Vec<Done> {
        self.is_over = true;
        let result = self.abandoned.take().map_or(Ok(Output::Nothing), Err);
        let of_handles = std::mem::take(&mut self.outcomes).into_iter().reduce(Done::and);
        let outcome_for = |operation| {
            let own = Done::new(operation, result.clone());
            match &of_handles {
                Some(of_handles) => own.and(of_handles.clone()),
                None => own,
            }
        };
        self.waiters.drain(..).map(outcome_for).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn done(operation: u64, result: Result<Output, Error>) -> Event {
        Event::Done(Done::new(OperationId(operation), result))
    }

    #[test]
    fn a_handles_close_is_kept_from_the_application_and_its_failure_goes_to_every_waiter() {
        let mut shutdown = Shutdown::default();
        shutdown.add_waiter(OperationId(1));
        shutdown.add_close(OperationId(2));
        shutdown.add_waiter(OperationId(3));
        assert!(!shutdown.collect(&done(9, Ok(Output::Nothing))));
        assert!(shutdown.collect(&done(2, Err(Error::timeout("closing")))));
        assert!(!shutdown.is_over());
        let outcomes: Vec<_> =
            shutdown.finish().into_iter().map(|done| (done.operation().0, done.into_result().is_err())).collect();
        assert_eq!(outcomes, [(1, true), (3, true)]);
        assert!(shutdown.is_over());
    }

    #[test]
    fn the_first_reason_to_abandon_stands() {
        let mut shutdown = Shutdown::default();
        shutdown.add_waiter(OperationId(1));
        shutdown.abandon(&Error::closed("runtime"));
        shutdown.abandon(&Error::timeout("closing"));
        assert_eq!(shutdown.finish().remove(0).into_result().unwrap_err().text(), "the runtime is closed");
    }
}
