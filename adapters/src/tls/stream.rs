//! A TLS connection as a socket. rustls reads a few KiB at a time and yields one record at a time, so both of its
//! sides are widened: there is one system call, and one visit to the client, for many records.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_io::{AsyncRead, AsyncWrite};
use futures_rustls::client::TlsStream;

use super::fault::before_first_data;
use crate::runtime::Socket;

pub(super) struct Stream {
    tls: TlsStream<Buffered>,
    has_read: bool,
    /// What ended a read that already had data to give.
    failure: Option<io::Error>,
}

impl Stream {
    pub(super) fn new(tls: TlsStream<Buffered>) -> Self {
        Self { tls, has_read: false, failure: None }
    }

    /// A server that turns our certificate down hangs up, and a write may notice that before a read finds its alert.
    fn explain(&mut self, cx: &mut Context<'_>, error: io::Error) -> io::Error {
        if self.has_read {
            return error;
        }
        match Pin::new(&mut self.tls).poll_read(cx, &mut []) {
            Poll::Ready(Err(alert)) if alert.kind() == io::ErrorKind::InvalidData => before_first_data(alert),
            _ => error,
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut filled = 0;
        while self.failure.is_none() && filled < buffer.len() {
            match Pin::new(&mut self.tls).poll_read(cx, &mut buffer[filled..]) {
                Poll::Pending if filled == 0 => return Poll::Pending,
                Poll::Pending | Poll::Ready(Ok(0)) => break,
                Poll::Ready(Ok(count)) => (filled, self.has_read) = (filled + count, true),
                // Brokers hang up without a closing alert. Frames carry their length, so nothing is cut unnoticed.
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                Poll::Ready(Err(error)) if self.has_read => self.failure = Some(error),
                Poll::Ready(Err(error)) => self.failure = Some(before_first_data(error)),
            }
            if self.tls.get_ref().0.unread.is_empty() && self.tls.get_ref().1.wants_read() {
                break;
            }
        }
        Poll::Ready(self.failure.take_if(|_| filled == 0).map_or(Ok(filled), Err))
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
        Pin::new(&mut self.tls).poll_write_vectored(cx, slices).map_err(|error| self.explain(cx, error))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tls).poll_flush(cx).map_err(|error| self.explain(cx, error))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tls).poll_close(cx)
    }
}

pub(super) struct Buffered {
    socket: Box<dyn Socket>,
    buffer: Vec<u8>,
    unread: Range<usize>,
}

impl Buffered {
    pub(super) fn new(socket: Box<dyn Socket>) -> Self {
        Self { socket, buffer: vec![0; FIRST_READ], unread: 0..0 }
    }
}

impl AsyncRead for Buffered {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut [u8]) -> Poll<io::Result<usize>> {
        let Self { socket, buffer, unread } = &mut *self;
        if unread.start == unread.end {
            if unread.end == buffer.len() {
                buffer.resize(LARGEST_READ.min(2 * buffer.len()), 0);
            }
            *unread = 0..ready!(Pin::new(socket).poll_read(cx, buffer))?;
        }
        let count = unread.len().min(out.len());
        out[..count].copy_from_slice(&buffer[unread.start..][..count]);
        unread.start += count;
        Poll::Ready(Ok(count))
    }
}

impl AsyncWrite for Buffered {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(cx)
    }
}

const FIRST_READ: usize = 8 << 10;
const LARGEST_READ: usize = 128 << 10;
