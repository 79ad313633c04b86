//! The client's [`Runtime`] on tokio: its handle, and wrappers that give its timer and socket the client's traits.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::Sleep;

use super::{BoxFuture, Runtime, Socket, Timer};

/// A tokio runtime, which must have its I/O and time drivers on.
///
/// ```
/// use geminga::{Client, runtime::Tokio};
///
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> Result<(), geminga::Error> {
/// # let broker = geminga_broker::Broker::start()?;
/// # let url = broker.url();
///     let client = Client::new(Tokio::current(), url)?;
///     client.producer("greetings").await?.send("hello").await?;
///     client.close().await
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Tokio(Handle);

impl Tokio {
    /// The runtime that the caller is in. The client can then be used from any thread.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[track_caller]
    pub fn current() -> Self {
        Self(Handle::current())
    }
}

impl Runtime for Tokio {
    fn now(&self) -> Instant {
        // A test can pause and advance tokio's clock, and the client's deadlines must go by the same clock as its
        // timers.
        tokio::time::Instant::now().into_std()
    }

    fn timer(&self) -> Box<dyn Timer> {
        // A `Sleep` belongs to the runtime that it is made in, and the caller may be in none, or in another.
        let _inside = self.0.enter();
        Box::new(Alarm(Box::pin(tokio::time::sleep(std::time::Duration::ZERO))))
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.0.spawn(task);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.0.spawn_blocking(work);
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(Stream(stream)) as Box<dyn Socket>)
        })
    }
}

struct Alarm(Pin<Box<Sleep>>);

impl Timer for Alarm {
    fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if self.0.deadline().into_std() != deadline {
            self.0.as_mut().reset(deadline.into());
        }
        self.0.as_mut().poll(cx)
    }
}

/// tokio has I/O traits of its own, and a [`Socket`] has those of `futures-io`.
struct Stream(TcpStream);

impl futures_io::AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut buffer = ReadBuf::new(buffer);
        Pin::new(&mut self.0).poll_read(cx, &mut buffer).map_ok(|()| buffer.filled().len())
    }
}

impl futures_io::AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
