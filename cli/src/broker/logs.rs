//! Log lines, on their way to standard output or the terminal view.
//!
//! They pass through a bounded queue, so that a reader who has stopped reading costs lines, and not the broker's time.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use tracing::Level;

use super::args::Args;
use crate::flags::Report;

#[derive(Clone)]
pub(super) struct Logs {
    /// An empty line asks the printer to say when it has got that far.
    lines: SyncSender<Vec<u8>>,
    dropped: Arc<AtomicU64>,
}

impl Logs {
    /// Installs the process's logger, and returns the queue that its lines come out of.
    pub(super) fn install(args: &Args) -> (Self, Receiver<Vec<u8>>) {
        let (lines, queue) = mpsc::sync_channel(4096);
        let logs = Self { lines, dropped: Arc::default() };
        let level = Level::from(args.log_level);
        let writer = logs.clone();
        let format = tracing_subscriber::fmt().with_max_level(level).with_target(false).with_ansi(false);
        let format = format.with_writer(move || writer.clone());
        match (args.log_format, args.log_timestamp) {
            (Report::Text, true) => format.init(),
            (Report::Text, false) => format.without_time().init(),
            (Report::Json, true) => format.json().flatten_event(true).init(),
            (Report::Json, false) => format.json().flatten_event(true).without_time().init(),
        }
        (logs, queue)
    }

    /// Prints the queue on a thread of its own. The returned call waits a little for what has been logged so far.
    pub(super) fn print(self, queue: Receiver<Vec<u8>>) -> impl FnOnce() {
        let (caught_up, wait) = mpsc::channel();
        let dropped = Arc::clone(&self.dropped);
        std::thread::spawn(move || {
            for line in queue {
                _ = io::stdout().write_all(&line);
                if line.is_empty() {
                    _ = caught_up.send(());
                }
                if let lines @ 1.. = dropped.swap(0, Ordering::Relaxed) {
                    tracing::warn!(lines, "log lines were dropped, as standard output was not read in time");
                }
            }
        });
        move || {
            _ = self.lines.try_send(Vec::new());
            _ = wait.recv_timeout(Duration::from_secs(1));
        }
    }
}

impl Write for Logs {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.lines.try_send(line.into()).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
