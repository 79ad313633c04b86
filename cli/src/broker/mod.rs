//! `geminga broker`.

mod args;
mod logs;
mod pages;
mod view;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub(crate) use args::{Args, with_two_dashes};
use geminga_broker::Broker;
use logs::Logs;
use signal_hook::consts::{SIGINT, SIGTERM};

pub(crate) fn run(args: Args) -> ExitCode {
    let (logs, lines) = Logs::install(&args);
    let outcome = if !args.tui {
        let flush = logs.print(lines);
        let outcome = serve(&args, |_, is_over| {
            while !is_over() {
                std::thread::sleep(Duration::from_millis(100));
            }
            Ok(())
        });
        flush();
        outcome
    } else if io::stdout().is_terminal() {
        serve(&args, |broker, is_over| view::show(broker, &lines, is_over))
    } else {
        Err(io::Error::other("--tui needs a terminal, and standard output is not one"))
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Runs the broker for as long as `attend` does, which is told when a signal has come or the broker has failed.
fn serve(args: &Args, attend: impl FnOnce(&Broker, &dyn Fn() -> bool) -> io::Result<()>) -> io::Result<()> {
    let signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&signalled))?;
    }
    #[cfg(unix)]
    lift_limits()?;

    let broker = args.builder()?.start()?;
    let metrics = broker.metrics_url().map(|url| format!("{url}/{}", args.metrics_path.trim_start_matches('/')));
    let (tls, http) = (broker.tls_url(), broker.http_url());
    tracing::info!(url = broker.url(), tls, http, metrics, db = &*args.db.to_string_lossy(), "listening");

    attend(&broker, &|| signalled.load(Ordering::Relaxed) || !broker.is_running())?;
    if !broker.is_running() {
        return Err(io::Error::other("the broker's thread has failed"));
    }
    drop(broker);
    tracing::info!("stopped");
    Ok(())
}

#[cfg(unix)]
fn lift_limits() -> io::Result<()> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    // The usual soft limit of 1,024 descriptors is too few for as many connections.
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    // Past a limit on file sizes, a write must fail as on a full disk, and not kill the process.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default()).map(drop)
}
