//! A listening socket that can refuse connections for a while without giving up its port.

use std::io;
use std::net::SocketAddr;

use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use socket2::{Domain, Socket, Type};

pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    state: State,
}

enum State {
    /// Not served. After [`Listener::park`] it is only bound: dials are refused, and nobody else is given the port.
    Parked(Option<Socket>),
    Listening(TcpListener),
}

impl Listener {
    pub(crate) fn bind(address: SocketAddr) -> io::Result<Self> {
        // Clients that come while the store is opened wait in the socket's queue.
        let socket = listening(bound(address)?, address)?;
        let address = socket.local_addr()?.as_socket().unwrap_or(address);
        Ok(Self { address, state: State::Parked(Some(socket)) })
    }

    pub(super) fn listen(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        let State::Parked(socket) = &mut self.state else { return Ok(()) };
        let socket = socket.take().map_or_else(|| bound(self.address), Ok)?;
        let mut listener = TcpListener::from_std(listening(socket, self.address)?.into());
        registry.register(&mut listener, token, Interest::READABLE)?;
        self.state = State::Listening(listener);
        Ok(())
    }

    pub(super) fn park(&mut self) {
        if matches!(self.state, State::Listening(_)) {
            self.state = State::Parked(None);
            self.state = State::Parked(bound(self.address).ok());
        }
    }

    pub(super) fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        match &self.state {
            State::Listening(listener) => listener.accept(),
            State::Parked(_) => Err(io::ErrorKind::WouldBlock.into()),
        }
    }
}

pub(crate) fn bound(address: SocketAddr) -> io::Result<Socket> {
    let bind = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // On Windows this option would let two listeners share the port.
        socket.set_reuse_address(cfg!(unix))?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        Ok(socket)
    };
    bind().map_err(|error| cannot_listen(address, &error))
}

pub(crate) fn listening(socket: Socket, address: SocketAddr) -> io::Result<Socket> {
    socket.listen(4096).map(|()| socket).map_err(|error| cannot_listen(address, &error))
}

fn cannot_listen(address: SocketAddr, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
}
