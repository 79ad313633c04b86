//! Callers who wait for earlier sends, and the failures that they must hear of.

use crate::context::Cx;
use crate::{Error, ErrorKind, OperationId, Output};

#[derive(Default)]
pub(super) struct Flushes {
    waiting: Vec<Flush>,
    /// Failures that no flush has reported.
    pub(super) unreported: Failures,
}

struct Flush {
    operation: OperationId,
    /// Partitions that have not passed their mark.
    parts: usize,
    failures: Failures,
}

/// A count of failed messages, and the first cause.
#[derive(Clone, Default)]
pub(crate) struct Failures {
    count: u64,
    first: Option<Error>,
}

impl Flushes {
    pub(super) fn start(&mut self, operation: OperationId) {
        self.waiting.push(Flush { operation, parts: 1, failures: std::mem::take(&mut self.unreported) });
    }

    pub(super) fn add_part(&mut self) {
        self.waiting.last_mut().into_iter().for_each(|flush| flush.parts += 1);
    }

    pub(super) fn part_done(&mut self, cx: &mut Cx<'_>, operation: OperationId) {
        let Some(index) = self.waiting.iter().position(|flush| flush.operation == operation) else { return };
        self.waiting[index].parts -= 1;
        if self.waiting[index].parts == 0 {
            cx.done(operation, self.waiting.remove(index).failures.into_result());
        }
    }

    pub(super) fn failed(&mut self, count: u32, error: &Error) {
        if self.waiting.is_empty() {
            self.unreported.add(count, error);
        }
        self.waiting.iter_mut().for_each(|flush| flush.failures.add(count, error));
    }
}

impl Failures {
    pub(crate) fn add(&mut self, count: u32, error: &Error) {
        self.count += u64::from(count);
        self.first.get_or_insert_with(|| error.clone());
    }

    pub(crate) fn merge(&mut self, later: Self) {
        self.count += later.count;
        self.first = self.first.take().or(later.first);
    }

    pub(crate) fn into_result(self) -> Result<Output, Error> {
        let Some(first) = self.first else { return Ok(Output::Nothing) };
        let plural = if self.count == 1 { "" } else { "s" };
        Err(Error::new(ErrorKind::Undelivered, format_args!("{} send{plural} failed", self.count)).because(first))
    }
}
