//! Interceptors, changes of state, spans and metrics.

mod interceptors;
mod metrics;
mod reentry;
mod spans;
mod states;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_lite::FutureExt;
use geminga::observe::StateChanges;
use geminga::runtime::Smol;
use geminga::{Client, ClientBuilder, State};
use geminga_broker::Broker;

/// Runs a scenario, and all its client's tasks, on this thread: a subscriber or a recorder can then be its own.
fn on_this_thread(scenario: impl AsyncFnOnce(&Broker, ClientBuilder)) {
    let (broker, executor) = (Broker::start().unwrap(), Arc::new(smol::Executor::new()));
    let hung = async {
        smol::Timer::after(Duration::from_secs(90)).await;
        panic!("the scenario hangs")
    };
    smol::block_on(executor.run(scenario(&broker, Client::builder(Smol::on(&executor), broker.url())).or(hung)));
}

/// Makes a subscriber this thread's own, until the guard is dropped.
///
/// While only one subscriber exists, `tracing` decides whether a log line is wanted by asking the thread that first
/// comes to it, and keeps the answer for all threads. Another test's thread would say no. So a second one always exists.
fn subscribe(subscriber: impl tracing::Subscriber + Send + Sync) -> tracing::subscriber::DefaultGuard {
    static SECOND: LazyLock<tracing::Dispatch> = LazyLock::new(|| tracing_subscriber::registry().into());
    LazyLock::force(&SECOND);
    tracing::subscriber::set_default(subscriber)
}

/// Skips changes until so many handles have come into a state.
async fn reach(changes: &mut StateChanges, state: State, handles: usize) {
    for _ in 0..handles {
        while changes.recv().await.unwrap().status().state() != state {}
    }
}

/// Cuts the connections of a client with so many handles, and waits until they are all back.
async fn outage(broker: &Broker, client: &Client, handles: usize) {
    let mut changes = client.state_changes();
    reach(&mut changes, State::Ready, handles).await;
    broker.cut_connections();
    reach(&mut changes, State::Ready, handles).await;
}
