//! `race-geminga produce|consume|rtt URL TOPIC COUNT SIZE on|off WINDOW tokio|smol|loop`
//!
//! Runs one workload with default settings on one thread, and prints one JSON line.

mod on_loop;
mod on_runtime;
#[path = "../../../cli/src/conform/poller.rs"]
mod poller;

use std::sync::Arc;
use std::time::{Duration, Instant};

use geminga::runtime::{Smol, Tokio};
use geminga::{Batching, Bytes, ConsumerOptions, ProducerOptions};

type Failure = Box<dyn std::error::Error>;

struct Workload {
    mode: String,
    url: String,
    topic: String,
    count: u64,
    payload: Bytes,
    batching: bool,
    window: u64,
}

/// Counts receipts or messages from when it is made.
struct Tally {
    start: Instant,
    count: u64,
    round_trips: Vec<Duration>,
}

fn main() -> Result<(), Failure> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [mode, url, topic, count, size, batching, window, variant] = <[String; 8]>::try_from(args)
        .map_err(|_| "usage: produce|consume|rtt URL TOPIC COUNT SIZE on|off WINDOW tokio|smol|loop")?;
    let payload = vec![b'x'; size.parse()?].into();
    let workload = Workload {
        mode,
        url,
        topic,
        count: count.parse()?,
        payload,
        batching: batching == "on",
        window: window.parse()?,
    };
    match variant.as_str() {
        "tokio" | "default" => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let task = runtime.spawn(async { on_runtime::run(Tokio::current(), workload).await });
            Ok(runtime.block_on(task)??)
        }
        "smol" => {
            let executor = Arc::new(smol::Executor::new());
            Ok(smol::block_on(executor.run(executor.spawn(on_runtime::run(Smol::on(&executor), workload))))?)
        }
        "loop" => on_loop::run(&workload),
        _ => Err("the variants are tokio, smol and loop".into()),
    }
}

impl Workload {
    fn producer(&self) -> ProducerOptions {
        ProducerOptions::new(&self.topic).batching(self.batching.then(Batching::default))
    }

    fn consumer(&self) -> ConsumerOptions {
        ConsumerOptions::new(&self.topic, "race")
    }
}

impl Tally {
    fn start() -> Self {
        Self { start: Instant::now(), count: 0, round_trips: Vec::new() }
    }

    fn print(mut self) {
        print!("{{\"count\":{},\"secs\":{}", self.count, self.start.elapsed().as_secs_f64());
        if !self.round_trips.is_empty() {
            self.round_trips.sort_unstable();
            let at = |percent: usize| self.round_trips[self.round_trips.len() * percent / 100].as_secs_f64() * 1e6;
            print!(",\"p50_us\":{},\"p99_us\":{}", at(50), at(99));
        }
        println!("}}");
    }
}
