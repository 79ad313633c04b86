//! A listening socket that can refuse connections for a while without giving up its port.

use std::io;
use std::net::SocketAddr;

use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use socket2::{Domain, Socket, Type};

/// One port, which stays the broker's for as long as this lives.
pub(super) struct Listener {
    address: SocketAddr,
    state: State,
}

impl Listener {
    pub(super) fn bind(address: SocketAddr) -> io::Result<Self> {
        // Clients that come while the store is opened wait in the socket's queue.
        let socket = listen_on(address)?;
        let address = socket.local_addr()?.as_socket().unwrap_or(address);
        Ok(Self { address, state: State::Parked(Some(socket)) })
    }

    /// Its address, with the port that the system chose if it was asked for port 0.
    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn listen(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        let State::Parked(socket) = &mut self.state else { return Ok(()) };
        let socket = match socket.take() {
            Some(socket) => socket,
            None => bound(self.address)?,
        };
        let mut listener = TcpListener::from_std(listening(socket, self.address)?.into());
        registry.register(&mut listener, token, Interest::READABLE)?;
        self.state = State::Listening(listener);
        Ok(())
    }

    pub(super) fn park(&mut self) {
        if matches!(self.state, State::Listening(_)) {
            // A socket cannot stop listening. So it is closed, which frees the port, and another is bound at once.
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

enum State {
    /// Not served. After [`Listener::park`] it is only bound: dials are refused, and nobody else is given the port.
    Parked(Option<Socket>),
    Listening(TcpListener),
}

/// A socket that listens and never blocks. Its errors name the address.
pub(crate) fn listen_on(address: SocketAddr) -> io::Result<Socket> {
    listening(bound(address)?, address)
}

fn bound(address: SocketAddr) -> io::Result<Socket> {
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

fn listening(socket: Socket, address: SocketAddr) -> io::Result<Socket> {
    socket.listen(4096).map_err(|error| cannot_listen(address, &error))?;
    Ok(socket)
}

fn cannot_listen(address: SocketAddr, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parked_listener_refuses_connections_and_comes_back_on_its_port() {
        let poll = mio::Poll::new().unwrap();
        let mut listener = Listener::bind(([127, 0, 0, 1], 0).into()).unwrap();
        listener.listen(poll.registry(), Token(0)).unwrap();
        listener.park();
        assert!(std::net::TcpStream::connect(listener.address()).is_err());
        listener.listen(poll.registry(), Token(0)).unwrap();
        assert!(std::net::TcpStream::connect(listener.address()).is_ok());
    }
}
