//! The runtime of the blocking client: a single-threaded tokio runtime on a thread of its own.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use super::tokio::Tokio;
use super::{BoxFuture, Runtime, Socket, Timer};
use crate::promise::Promise;

/// A thread of its own, for a program that has no runtime. Clones share it, and it ends when they and their clients'
/// tasks are gone.
///
/// ```
/// use geminga::{Client, blocking, runtime::Background};
///
/// # let broker = geminga_broker::Broker::start()?;
/// # let url = broker.url();
/// let client = blocking::Client::from(Client::builder(Background::start()?, url).spans(true).build()?);
/// client.producer("greetings")?.send("hello")?;
/// client.close()?;
/// # Ok::<(), geminga::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Background {
    tokio: Tokio,
    _stop: Arc<Stop>,
}

impl Background {
    /// Starts the thread.
    ///
    /// # Errors
    ///
    /// The system's, if it cannot start a thread or set up the runtime's I/O.
    pub fn start() -> io::Result<Self> {
        let stop = Arc::new(Promise::default());
        let stopped = stop.clone();
        let (started, outcome) = std::sync::mpsc::channel();
        // The runtime is made and dropped on its own thread. tokio panics if one runtime is dropped within another, and
        // the last clone of this handle may be dropped anywhere.
        std::thread::Builder::new().name("geminga".into()).spawn(move || {
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(async {
                    let _ = started.send(Ok(Tokio::current()));
                    stopped.filled().await;
                }),
                Err(error) => {
                    let _ = started.send(Err(error));
                }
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

/// Ends the thread when it is dropped, which is with the last clone of its [`Background`].
struct Stop(Arc<Promise<()>>);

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
