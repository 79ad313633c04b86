//! Closes whose outcome nobody has been given yet.

use std::sync::Arc;

use geminga_core::{Done, Error};

use crate::promise::Operation;
use crate::sync::{Mutex, lock};

/// The unread closes of one handle. A close carries on when its future is dropped, and the core forgets a handle that
/// is closed. So the outcome is kept here, for the next call of `close` to give.
#[derive(Default)]
pub(crate) struct Closes(Mutex<Vec<Operation>>);

impl Closes {
    /// Waits for the closes that were just started and for all unread ones, and gives their one outcome.
    pub(crate) async fn finish(&self, started: impl IntoIterator<Item = Operation>) -> Result<(), Error> {
        let all = {
            let mut unread = lock(&self.0);
            unread.extend(started);
            unread.clone()
        };
        let outcome = outcome_of(&all).await;
        lock(&self.0).retain(|unread| !all.iter().any(|read| Arc::ptr_eq(read, unread)));
        outcome
    }
}

/// Waits for all the operations, and reads none until then, so that dropping the future takes no failure with it.
pub(crate) async fn outcome_of(operations: &[Operation]) -> Result<(), Error> {
    let mut ended = Vec::with_capacity(operations.len());
    for operation in operations {
        ended.push(operation.filled().await.clone());
    }
    if let Some(all) = ended.into_iter().reduce(Done::and) {
        all.into_result()?;
    }
    Ok(())
}
