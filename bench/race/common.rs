//! The command line and report that every Rust driver shares; see docs/performance.md.

use std::time::{Duration, Instant};

#[derive(Clone)]
pub struct Args {
    pub mode: String,
    pub url: String,
    pub topic: String,
    pub count: u64,
    pub size: usize,
    pub batching: bool,
    pub window: usize,
    variant: String,
}

pub const BATCH_MESSAGES: usize = 1000;
pub const BATCH_BYTES: usize = 128 << 10;
pub const BATCH_DELAY: Duration = Duration::from_millis(1);
pub const RECEIVER_QUEUE: usize = 1000;

impl Args {
    pub fn parse() -> Args {
        let a: Vec<String> = std::env::args().skip(1).collect();
        assert!(a.len() >= 7, "usage: produce|consume|rtt URL TOPIC COUNT SIZE on|off WINDOW [VARIANT]");
        Args {
            mode: a[0].clone(),
            url: a[1].clone(),
            topic: a[2].clone(),
            count: a[3].parse().expect("COUNT"),
            size: a[4].parse().expect("SIZE"),
            batching: a[5] == "on",
            window: a[6].parse().expect("WINDOW"),
            variant: a.get(7).cloned().unwrap_or_default(),
        }
    }

    /// VARIANT is a list of flags joined by `+`.
    pub fn has(&self, flag: &str) -> bool {
        self.variant.split('+').any(|f| f == flag)
    }
}

/// Prints the result line. `count` is receipts seen, or messages received.
pub fn report(count: u64, start: Instant, mut round_trips: Vec<Duration>) {
    print!("{{\"count\":{count},\"secs\":{}", start.elapsed().as_secs_f64());
    if !round_trips.is_empty() {
        round_trips.sort_unstable();
        let at = |p: usize| round_trips[round_trips.len() * p / 100].as_secs_f64() * 1e6;
        print!(",\"p50_us\":{},\"p99_us\":{}", at(50), at(99));
    }
    println!("}}");
}

/// Runs `$run(args)` on tokio. Variants: current-thread (default); `mt`, a task of the multi-thread
/// runtime; `mt-main`, on the main thread beside its workers, as under `#[tokio::main]`.
#[macro_export]
macro_rules! tokio_main {
    ($run:ident) => {
        fn main() {
            let args = common::Args::parse();
            let mut builder = match args.has("mt") || args.has("mt-main") {
                true => tokio::runtime::Builder::new_multi_thread(),
                false => tokio::runtime::Builder::new_current_thread(),
            };
            let runtime = builder.enable_all().build().unwrap();
            match args.has("mt-main") {
                true => runtime.block_on($run(args)),
                false => runtime.block_on(runtime.spawn($run(args))).unwrap(),
            }
            .unwrap();
        }
    };
}
