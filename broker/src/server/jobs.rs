//! The server's side of functions: where jobs go, and what each binding has done.

use std::sync::mpsc;

use crate::engine::feeds::Job;
use crate::policy::Policy;
use crate::stats::FunctionStats;

/// The queue of the workers, and the statistics that they report.
pub(crate) struct Jobs {
    /// A build without functions has no workers, and refuses a policy that would make jobs.
    workers: Option<mpsc::Sender<Job>>,
    /// By binding.
    stats: Vec<FunctionStats>,
}

impl Jobs {
    pub(super) fn new(policy: &Policy) -> Self {
        let stats = policy.bindings().iter().map(|binding| FunctionStats {
            function: binding.function.clone(),
            source: binding.source.to_string(),
            target: binding.target.to_string(),
            ..FunctionStats::default()
        });
        Self { workers: None, stats: stats.collect() }
    }

    pub(super) fn hand_out(&self, job: Job) {
        if let Some(workers) = &self.workers {
            _ = workers.send(job);
        }
    }

    pub(super) fn stats(&self) -> &[FunctionStats] {
        &self.stats
    }

    #[cfg(feature = "functions")]
    pub(super) fn set_workers(&mut self, workers: mpsc::Sender<Job>) {
        self.workers = Some(workers);
    }

    /// Adds the work of one job to its binding's statistics.
    #[cfg(feature = "functions")]
    pub(super) fn record(&mut self, binding: usize, work: &FunctionStats) {
        let stats = &mut self.stats[binding];
        stats.written += work.written;
        stats.filtered += work.filtered;
        stats.failed += work.failed;
        stats.latency.absorb(&work.latency);
    }
}
