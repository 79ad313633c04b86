//! Rates and latencies, for each interval and for a whole run.

use std::time::Duration;

use hdrhistogram::Histogram;
use tokio::time::Instant;

use crate::flags::Report;
use crate::jsonl::Object;

pub(super) struct Meter {
    /// What is counted: `sent` or `received`.
    name: &'static str,
    interval: Window,
    total: Window,
    /// When the last message was counted, so that a wait at the end does not thin the total out.
    last: Instant,
}

struct Window {
    since: Instant,
    bytes: u64,
    micros: Histogram<u64>,
}

impl Meter {
    pub(super) fn new(name: &'static str) -> Self {
        Self { name, interval: Window::new(), total: Window::new(), last: Instant::now() }
    }

    pub(super) fn record(&mut self, now: Instant, bytes: usize, latency: Duration) {
        self.last = now;
        self.interval.bytes += bytes as u64;
        self.interval.micros.saturating_record(latency.as_micros().try_into().unwrap_or(u64::MAX));
    }

    pub(super) fn messages(&self) -> u64 {
        self.total.micros.len() + self.interval.micros.len()
    }

    /// Ends an interval, and gives its line.
    pub(super) fn lap(&mut self, format: Report) -> Vec<u8> {
        let now = Instant::now();
        let line = self.line(&self.interval, now, false, format);
        self.total.bytes += std::mem::take(&mut self.interval.bytes);
        self.total.micros += &self.interval.micros;
        self.interval.micros.reset();
        self.interval.since = now;
        line
    }

    pub(super) fn total(&mut self, format: Report) -> Vec<u8> {
        self.lap(format);
        self.line(&self.total, self.last, true, format)
    }

    fn line(&self, window: &Window, end: Instant, is_total: bool, format: Report) -> Vec<u8> {
        let (messages, seconds) = (window.micros.len(), (end - window.since).as_secs_f64().max(1e-6));
        let (rate, throughput) = (messages as f64 / seconds, window.bytes as f64 / seconds);
        let elapsed = (end - self.total.since).as_secs_f64();
        let millis = |quantile| (messages > 0).then(|| window.micros.value_at_quantile(quantile) as f64 / 1e3);
        if format == Report::Json {
            return Object::line(|line| {
                line.field("what", self.name)
                    .field("total", is_total)
                    .field("seconds", elapsed)
                    .field("messages", messages);
                line.field("messages_per_second", rate).field("bytes_per_second", throughput);
                QUANTILES.iter().fold(line, |line, (name, quantile)| line.field(name, millis(*quantile)));
            });
        }
        let time = if is_total { "total".into() } else { format!("{elapsed:.1}s") };
        let mut line = format!("{time:>7}  {:<8}  {messages:>10}  {rate:>10.0}  {:>8.1}", self.name, throughput / MIB);
        for (_, quantile) in QUANTILES {
            line += &millis(quantile).map_or(format!("  {:>8}", "-"), |millis| format!("  {millis:>8.2}"));
        }
        (line + "\n").into()
    }
}

impl Window {
    fn new() -> Self {
        let micros = Histogram::new_with_max(A_YEAR_IN_MICROS, 3).expect("the bounds are constants");
        Self { since: Instant::now(), bytes: 0, micros }
    }
}

pub(super) const HEADING: &str =
    "   TIME  WHAT        MESSAGES     PER SEC     MIB/S    P50 MS    P90 MS    P99 MS  P99.9 MS    MAX MS\n";
const QUANTILES: [(&str, f64); 5] =
    [("p50_ms", 0.5), ("p90_ms", 0.9), ("p99_ms", 0.99), ("p999_ms", 0.999), ("max_ms", 1.0)];
const MIB: f64 = (1 << 20) as f64;
const A_YEAR_IN_MICROS: u64 = 366 * 24 * 3600 * 1_000_000;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_total_covers_every_interval() {
        let mut meter = Meter::new("sent");
        let end = meter.total.since + Duration::from_secs(2);
        for millis in 1..=1000 {
            meter.record(end, 10, Duration::from_millis(millis));
            _ = (millis % 300 == 0).then(|| meter.lap(Report::Text));
        }
        let total: serde_json::Value = serde_json::from_slice(&meter.total(Report::Json)).unwrap();
        let figures = ["messages", "messages_per_second", "bytes_per_second", "p50_ms", "p99_ms", "max_ms"];
        for (name, expected) in figures.into_iter().zip([1000.0, 500.0, 5000.0, 500.0, 990.0, 1000.0]) {
            assert!((total[name].as_f64().unwrap() / expected - 1.0).abs() < 0.002, "{name} in {total}");
        }
    }
}
