//! What the client needs of an async runtime. Cargo features give `Tokio`, `Smol` and `Background`, and any other can
//! be added.
//!
//! A runtime gives only tasks, timers and sockets. All else is written once, above the [`Runtime`] trait, so the client
//! behaves alike on each.

#[cfg(feature = "blocking")]
mod background;
#[cfg(feature = "smol")]
mod smol;
#[cfg(feature = "tokio")]
mod tokio;

use std::fmt::Debug;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use futures_io::{AsyncRead, AsyncWrite};

#[cfg(feature = "blocking")]
pub use self::background::Background;
#[cfg(feature = "smol")]
pub use self::smol::Smol;
#[cfg(feature = "tokio")]
pub use self::tokio::Tokio;
use crate::promise::Promise;

/// A future that can be stored and sent to another thread.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Tasks, timers and sockets. Every method can be called from any thread, inside the runtime or not.
pub trait Runtime: Debug + Send + Sync + 'static {
    /// The time that the runtime's timers go by.
    fn now(&self) -> Instant {
        Instant::now()
    }

    /// A new timer.
    fn timer(&self) -> Box<dyn Timer>;

    /// Runs a task to its end. If the runtime ends first, it must drop the task.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// Runs work that blocks or computes for long, off the threads that run tasks.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);

    /// Opens a TCP connection, with Nagle's algorithm off.
    ///
    /// # Errors
    ///
    /// The system's. The client reports it as [`Connection`](crate::ErrorKind::Connection), if no other address works.
    ///
    /// # Cancel safety
    ///
    /// The client drops the future when another address has answered first, or time has run out. That must give up the
    /// attempt, and close the socket.
    fn connect(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Socket>>>;

    /// A host's addresses. The default asks the system.
    ///
    /// # Errors
    ///
    /// The resolver's. The client reports it as [`Connection`](crate::ErrorKind::Connection).
    ///
    /// # Cancel safety
    ///
    /// The future can be dropped at any time. The default's look-up then runs to its end, and its answer is discarded.
    fn resolve(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        if let Ok(ip) = host.parse() {
            return Box::pin(std::future::ready(Ok(vec![SocketAddr::new(ip, port)])));
        }
        let host = host.to_owned();
        let lookup = blocking(self, move || (host, port).to_socket_addrs().map(Iterator::collect));
        Box::pin(async move { lookup.await? })
    }
}

macro_rules! forward {
    ($($pointer:ident),*) => {$(
        impl<R: Runtime + ?Sized> Runtime for $pointer<R> {
            fn now(&self) -> Instant {
                (**self).now()
            }

            fn timer(&self) -> Box<dyn Timer> {
                (**self).timer()
            }

            fn spawn(&self, task: BoxFuture<'static, ()>) {
                (**self).spawn(task);
            }

            fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
                (**self).spawn_blocking(work);
            }

            fn connect(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
                (**self).connect(address)
            }

            fn resolve(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
                (**self).resolve(host, port)
            }
        }
    )*};
}

forward!(Arc, Box);

/// A timer that can be set again and again.
pub trait Timer: Send + Sync {
    /// Is ready once `deadline` has come. A call with another deadline replaces the earlier one.
    fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()>;
}

/// A connected byte stream.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Runs `work` off the task threads. It is an error if the runtime drops the work, or the work panics.
pub(crate) fn blocking<R: Runtime + ?Sized, T: Send + 'static>(
    runtime: &R,
    work: impl FnOnce() -> T + Send + 'static,
) -> BoxFuture<'static, io::Result<T>> {
    let promise = Arc::new(Promise::default());
    let answer = Answer { promise: promise.clone(), value: None };
    runtime.spawn_blocking(Box::new(move || answer.give(work())));
    Box::pin(async move {
        let value = promise.filled().await.lock().ok().and_then(|mut value| value.take());
        value.ok_or_else(|| io::Error::other("blocking work did not run to its end"))
    })
}

/// Takes the result of [`blocking`] work to the task that waits for it. It fills the promise when it is dropped, with a
/// value or without, so that task is also woken if the work panics or is never run.
struct Answer<T> {
    /// A promise only lends its value out. The mutex lets the waiting task take it.
    promise: Arc<Promise<std::sync::Mutex<Option<T>>>>,
    value: Option<T>,
}

impl<T> Answer<T> {
    fn give(mut self, value: T) {
        self.value = Some(value);
    }
}

impl<T> Drop for Answer<T> {
    fn drop(&mut self) {
        self.promise.fill(std::sync::Mutex::new(self.value.take()));
    }
}
