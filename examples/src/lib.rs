//! What the examples share.

pub mod event_loop;

use std::io;

use geminga_broker::Broker;

/// The URL in `PULSAR_SERVICE_URL`, or else that of an embedded broker, which runs for as long as it is kept.
pub fn service() -> io::Result<(String, Option<Broker>)> {
    match std::env::var("PULSAR_SERVICE_URL") {
        Ok(url) if !url.is_empty() => Ok((url, None)),
        _ => Broker::start().map(|broker| (broker.url().to_owned(), Some(broker))),
    }
}

/// Catches Ctrl-C and SIGTERM from now on, and gives a future that waits for one.
#[cfg(unix)]
pub fn shutdown_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Gives a future that waits for Ctrl-C.
#[cfg(not(unix))]
pub fn shutdown_signal() -> io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
