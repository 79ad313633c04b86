//! Heavy work that an event loop can take off the client's hands.

use std::fmt;

use bytes::Bytes;

use crate::entry::{Damage, Pack, Packed, Unpack};
use crate::error::Error;
use crate::ids::CallId;

/// Compression, encryption or their reverse for one entry, under [`offload`](crate::ClientOptions::offload).
///
/// The entry keeps its place in the order. If the job is declined or late, the client does the work itself.
pub struct Job {
    call: CallId,
    work: Work,
}

impl Job {
    pub(crate) fn new(call: CallId, work: Work) -> Self {
        Self { call, work }
    }

    /// About how many bytes it works through, for choosing where to run it.
    pub fn size(&self) -> usize {
        match &self.work {
            Work::Pack(pack) => pack.size(),
            Work::Unpack(unpack) => unpack.size(),
        }
    }

    /// Does the work.
    pub fn run(self) -> JobResult {
        let finished = match self.work {
            Work::Pack(pack) => Finished::Packed(pack.run()),
            Work::Unpack(unpack) => Finished::Unpacked(unpack.run()),
        };
        JobResult { call: self.call, finished }
    }

    pub(crate) fn call(&self) -> CallId {
        self.call
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("size", &self.size()).finish_non_exhaustive()
    }
}

/// What a [`Job`] made, for [`Client::handle_job`](crate::Client::handle_job).
pub struct JobResult {
    pub(crate) call: CallId,
    pub(crate) finished: Finished,
}

impl fmt::Debug for JobResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobResult").finish_non_exhaustive()
    }
}

pub(crate) enum Work {
    Pack(Pack),
    Unpack(Unpack),
}

pub(crate) enum Finished {
    Packed(Result<Packed, Error>),
    Unpacked(Result<Bytes, Damage>),
}
