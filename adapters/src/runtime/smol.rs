//! The client's [`Runtime`] on smol: an executor, a timer, and a socket that is tuned to smol's reactor.

use std::io::{self, IoSlice, Read};
use std::net::{SocketAddr, TcpStream};
use std::pin::Pin;
use std::sync::Weak;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_io::{AsyncRead, AsyncWrite};
use smol::{Async, Executor};

use super::{BoxFuture, Runtime, Socket, Timer};

/// The smol runtime.
///
/// ```
/// use geminga::{Client, runtime::Smol};
///
/// # let broker = geminga_broker::Broker::start()?;
/// # let url = broker.url();
/// smol::block_on(async {
///     let client = Client::new(Smol::global(), url)?;
///     client.producer("greetings").await?.send("hello").await?;
///     client.close().await
/// })?;
/// # Ok::<(), geminga::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Smol(
    /// The user's executor, or `None` for the global one.
    Option<Weak<Executor<'static>>>,
);

impl Smol {
    /// Runs the client's tasks on smol's global executor.
    pub fn global() -> Self {
        Self(None)
    }

    /// Runs them on an executor of your own. On the thread that also sends and receives, that is the fastest. It
    /// needs the cargo feature `smol-2`.
    #[cfg(feature = "smol-2")]
    pub fn on(executor: &std::sync::Arc<Executor<'static>>) -> Self {
        // The executor owns the client's tasks, so a strong reference from there would keep both alive for ever.
        Self(Some(std::sync::Arc::downgrade(executor)))
    }
}

impl Runtime for Smol {
    fn timer(&self) -> Box<dyn Timer> {
        Box::new(Alarm { timer: smol::Timer::never(), deadline: None })
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        match &self.0 {
            None => smol::spawn(task).detach(),
            Some(executor) => {
                // If the executor is gone, the task is dropped, as the trait asks.
                if let Some(executor) = executor.upgrade() {
                    executor.spawn(task).detach();
                }
            }
        }
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        smol::unblock(work).detach();
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let stream = Async::<TcpStream>::connect(address).await?;
            stream.get_ref().set_nodelay(true)?;
            Ok(Box::new(Stream { stream, drained: false, streaming: false }) as Box<dyn Socket>)
        })
    }
}

struct Alarm {
    timer: smol::Timer,
    /// What the timer is set to, until it rings.
    deadline: Option<Instant>,
}

impl Timer for Alarm {
    fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if self.deadline != Some(deadline) {
            self.deadline = Some(deadline);
            self.timer.set_at(deadline);
        }
        ready!(Pin::new(&mut self.timer).poll(cx));
        // A smol timer rings only once, so it must be set again even for the same deadline.
        self.deadline = None;
        Poll::Ready(())
    }
}

/// A socket that guesses, from the last reads and writes, how to read next with the fewest system calls. A wrong guess
/// costs only time.
struct Stream {
    stream: Async<TcpStream>,
    /// Whether the last read left room in its buffer, and so took all that had come. smol tries a read before it waits,
    /// and after such a read that system call nearly always finds nothing. So the next read waits first.
    drained: bool,
    /// Whether much was written since a read last found nothing. More is likely to follow, and the broker's answers
    /// with it. A wait in smol's reactor costs five system calls and a change of threads, so the first read that finds
    /// nothing does not wait there: it has the task polled again.
    streaming: bool,
}

impl Stream {
    /// Reads what has come, without the reactor. If nothing has, it ends the streaming, and wakes the task at once.
    fn poll_read_directly(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if !self.drained {
            match self.stream.get_ref().read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome),
            }
        }
        self.streaming = false;
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn poll_read_by_reactor(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if self.drained {
            ready!(self.stream.poll_readable(cx))?;
        }
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let count = if self.streaming {
            ready!(self.poll_read_directly(cx, buffer))?
        } else {
            ready!(self.poll_read_by_reactor(cx, buffer))?
        };
        self.drained = count < buffer.len();
        Poll::Ready(Ok(count))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, slices));
        match written {
            Ok(count) if count >= LARGE_WRITE => {
                self.drained = false;
                self.streaming = true;
            }
            Ok(_) => {}
            // The peer has hung up. What it sent before that is read next, and that read cannot wait for the reactor.
            Err(_) => self.drained = false,
        }
        Poll::Ready(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_close(cx)
    }
}

/// A write of this size is taken for the start of a stream of them.
const LARGE_WRITE: usize = 16 << 10;
