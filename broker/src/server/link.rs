//! One accepted socket, with or without TLS.

use std::io::{self, IoSlice, Read, Write};

use mio::net::TcpStream;

use super::tls::Session;

pub(super) struct Link {
    pub(super) socket: TcpStream,
    tls: Option<Session>,
    /// Whether a read may find something. Readiness is reported on its edge, so it is remembered here.
    pub(super) readable: bool,
    /// The steady time of the last read that brought something.
    pub(super) read_at: u64,
    /// Since when the socket has taken nothing, though output waits.
    pub(super) stuck_since: Option<u64>,
}

impl Link {
    pub(super) fn new(socket: TcpStream, tls: Option<Session>, now: u64) -> Self {
        Self { socket, tls, readable: false, read_at: now, stuck_since: None }
    }

    pub(super) fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => tls.read(&mut self.socket, buffer),
            None => self.socket.read(buffer),
        }
    }

    pub(super) fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => tls.write(&mut self.socket, slices),
            None => self.socket.write_vectored(slices),
        }
    }

    /// Writes what TLS has buffered.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.tls.as_mut().map_or(Ok(()), |tls| tls.flush(&mut self.socket))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.close(&mut self.socket);
        }
    }
}
