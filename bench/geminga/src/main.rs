//! Geminga's driver for the race. It runs one workload with default settings, and prints one JSON line.
//!
//! The command line is in `docs/performance.md`.

mod on_loop;
mod on_runtime;
#[path = "../../../cli/src/conform/poller.rs"]
mod poller;
mod workload;

use std::sync::Arc;
use std::time::{Duration, Instant};

use geminga::runtime::{Smol, Tokio};

use crate::workload::Workload;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Counts receipts or messages from when it is made.
struct Tally {
    start: Instant,
    count: u64,
    round_trips: Vec<Duration>,
}

fn main() -> Result<(), Failure> {
    let workload: &'static Workload = Box::leak(Box::new(Workload::from_arguments()?));
    let threads = workload.number("threads") as usize;
    if workload.flag("loop").is_some() {
        return on_loop::run(workload);
    }
    if workload.flag("smol").is_some() {
        let executor = Arc::new(smol::Executor::new());
        for executor in std::iter::repeat_n(executor.clone(), threads - 1) {
            std::thread::spawn(move || smol::block_on(executor.run(std::future::pending::<()>())));
        }
        return smol::block_on(executor.run(executor.spawn(on_runtime::run(Smol::on(&executor), workload))));
    }
    let runtime = match threads {
        1 => tokio::runtime::Builder::new_current_thread().enable_all().build(),
        _ => tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build(),
    }?;
    runtime.block_on(runtime.spawn(async move { on_runtime::run(Tokio::current(), workload).await }))?
}

impl Tally {
    fn start() -> Self {
        Self { start: Instant::now(), count: 0, round_trips: Vec::new() }
    }

    fn print(mut self) {
        print!("{{\"count\":{},\"secs\":{}", self.count, self.start.elapsed().as_secs_f64());
        if !self.round_trips.is_empty() {
            self.round_trips.sort_unstable();
            let at = |permille: usize| self.round_trips[self.round_trips.len() * permille / 1000].as_secs_f64() * 1e6;
            print!(",\"p50_us\":{},\"p99_us\":{},\"p999_us\":{}", at(500), at(990), at(999));
        }
        println!("}}");
    }
}
