//! One accepted socket, with or without TLS.

use std::io::{self, IoSlice, Read, Write};

use mio::net::TcpStream;

pub(super) struct Link {
    pub(super) socket: TcpStream,
    /// Whether a read may find something. Readiness is reported on its edge, so it is remembered here.
    pub(super) readable: bool,
    /// The steady time of the last read that brought something.
    pub(super) read_at: u64,
    /// Since when the socket has taken nothing, though output waits.
    pub(super) stuck_since: Option<u64>,
}

impl Link {
    pub(super) fn new(socket: TcpStream, now: u64) -> Self {
        Self { socket, readable: false, read_at: now, stuck_since: None }
    }

    pub(super) fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.read(buffer)
    }

    pub(super) fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.socket.write_vectored(slices)
    }

    /// Writes what an inner layer has buffered.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
