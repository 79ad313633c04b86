use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use super::{BoxFuture, Runtime, Socket, Timer, Tokio};
use crate::slot::Slot;

/// A thread of its own, for a program that has no runtime. Clones share it, and it ends when they and their clients'
/// tasks are gone.
#[derive(Clone, Debug)]
pub struct Background {
    tokio: Tokio,
    _stop: Arc<Stop>,
}

impl Background {
    /// Starts the thread.
    pub fn start() -> io::Result<Self> {
        let (stop, (started, outcome)) = (Arc::new(Slot::default()), std::sync::mpsc::channel());
        let stopped = stop.clone();
        // It is made and dropped on its own thread, since tokio forbids a drop within another runtime.
        std::thread::Builder::new().name("geminga".into()).spawn(move || {
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(async {
                    let _ = started.send(Ok(Tokio::current()));
                    stopped.filled().await;
                }),
                Err(error) => drop(started.send(Err(error))),
            }
        })?;
        Ok(Self { tokio: outcome.recv().map_err(io::Error::other)??, _stop: Arc::new(Stop(stop)) })
    }
}

impl Runtime for Background {
    fn timer(&self) -> Box<dyn Timer> {
        self.tokio.timer()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.tokio.spawn(task);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.tokio.spawn_blocking(work);
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        self.tokio.connect(address)
    }
}

struct Stop(Arc<Slot<()>>);

impl std::fmt::Debug for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Stop")
    }
}

impl Drop for Stop {
    fn drop(&mut self) {
        self.0.fill(());
    }
}
