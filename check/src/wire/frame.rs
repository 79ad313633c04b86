//! Frames, and a socket that carries them.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustls::{ClientConnection, ServerConnection, StreamOwned};

use super::Pb;
use super::numbers::{ERRORS, error_field, kind, request_field};
use crate::outcome::{Expecting as _, Outcome, Stop, holds};

#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub(crate) kind: u32,
    pub(crate) body: Pb,
    /// What follows the command.
    pub(crate) trailer: Vec<u8>,
}

impl Frame {
    pub(crate) fn new(kind: u32, body: Pb) -> Self {
        Self { kind, body, trailer: Vec::new() }
    }

    /// The ERROR that refuses this request.
    pub(crate) fn refusal(&self, code: &str) -> Self {
        let request = if self.kind == kind::CONNECT { None } else { self.request_id() };
        let code = ERRORS.iter().position(|name| *name == code).expect("checks name real codes");
        Self::new(kind::ERROR, Pb::new().set(1, request.unwrap_or(u64::MAX)).set(2, code).set(3, "refused on purpose"))
    }

    pub(crate) fn request_id(&self) -> Option<u64> {
        self.body.number(request_field(self.kind))
    }

    /// The body, unless it reports an error.
    pub(crate) fn accepted(self) -> Outcome<Pb> {
        let Some((field, code)) = error_field(self.kind).and_then(|field| Some((field, self.body.number(field)?)))
        else {
            return Ok(self.body);
        };
        let code = ERRORS.get(code as usize).unwrap_or(&"an unknown code");
        Err(Stop::Refused { code, message: self.body.text(field + 1).unwrap_or_default() })
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let command = Pb::new().set(1, self.kind).set(self.kind, self.body.clone()).encode();
        sized(&[&sized(&command)[..], &self.trailer].concat())
    }

    fn decode(mut bytes: &[u8]) -> Outcome<Self> {
        let command = Pb::decode(take_sized(&mut bytes)?)?;
        let kind = command.number(1).expecting("a command type")? as u32;
        Ok(Self { kind, body: Pb::decode(command.blob(kind).expecting("a command body")?)?, trailer: bytes.to_vec() })
    }
}

/// `bytes` behind their big-endian length.
pub(super) fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub(super) fn take_sized<'a>(bytes: &mut &'a [u8]) -> Outcome<&'a [u8]> {
    let taken =
        bytes.split_first_chunk().and_then(|(len, rest)| rest.split_at_checked(u32::from_be_bytes(*len) as usize));
    let (taken, rest) = taken.expecting("as many bytes as a length field states")?;
    *bytes = rest;
    Ok(taken)
}

pub(crate) enum Stream {
    Plain(TcpStream),
    Client(Box<StreamOwned<ClientConnection, TcpStream>>),
    Server(Box<StreamOwned<ServerConnection, TcpStream>>),
}

trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

impl Stream {
    fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Client(tls) => &tls.sock,
            Self::Server(tls) => &tls.sock,
        }
    }

    fn duplex(&mut self) -> &mut dyn Duplex {
        match self {
            Self::Plain(socket) => socket,
            Self::Client(tls) => tls,
            Self::Server(tls) => tls,
        }
    }

    /// Waits this long in a read or write; not at all if it is zero.
    fn wait(&self, time: Duration) -> io::Result<()> {
        let (socket, timeout) = (self.socket(), (!time.is_zero()).then_some(time));
        socket.set_nonblocking(time.is_zero())?;
        socket.set_read_timeout(timeout)?;
        socket.set_write_timeout(timeout)
    }
}

/// A stream of frames. No call waits longer than it is told to.
pub(crate) struct Pipe {
    stream: Stream,
    input: Vec<u8>,
    patience: Duration,
}

impl Pipe {
    pub(crate) fn new(stream: Stream, patience: Duration) -> Self {
        // Without it, only the timing is coarser.
        let _ = stream.socket().set_nodelay(true);
        Self { stream, input: Vec::new(), patience }
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Outcome {
        self.stream.wait(self.patience).map_err(|_| Stop::Closed)?;
        let stream = self.stream.duplex();
        match stream.write_all(bytes).and_then(|()| stream.flush()) {
            Err(error) if is_close(&error) => Err(Stop::Closed),
            other => other.expecting("the peer to take a write"),
        }
    }

    /// The next frame, or `None` if none is whole by the deadline.
    pub(crate) fn read(&mut self, deadline: Instant) -> Outcome<Option<Frame>> {
        let mut block = [0; 16 * 1024];
        loop {
            if let Some(size) = self.input.first_chunk().map(|size| u32::from_be_bytes(*size) as usize) {
                holds(
                    size <= MAX_FRAME,
                    "a Pulsar frame",
                    String::from_utf8_lossy(&self.input[..self.input.len().min(40)]),
                )?;
                if self.input.len() >= 4 + size {
                    let frame = Frame::decode(&self.input[4..4 + size]);
                    self.input.drain(..4 + size);
                    return frame.map(Some);
                }
            }
            self.stream.wait(deadline.saturating_duration_since(Instant::now())).map_err(|_| Stop::Closed)?;
            match self.stream.duplex().read(&mut block) {
                Ok(0) => return Err(Stop::Closed),
                Ok(count) => self.input.extend_from_slice(&block[..count]),
                Err(error) if is_close(&error) => return Err(Stop::Closed),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => return Ok(None),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error).expecting("a readable connection"),
            }
        }
    }
}

fn is_close(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
}

const MAX_FRAME: usize = 128 << 20;
