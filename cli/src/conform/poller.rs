//! A plain poll loop round the core, with no async runtime.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Instant, SystemTime};

use geminga_core::{Client, Dial, Inbound, LinkId, Request, Transmit};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Registry, Token};

pub(super) struct Poller {
    poll: Poll,
    ready: Events,
    links: HashMap<Token, Link>,
}

struct Link {
    id: LinkId,
    socket: TcpStream,
    /// The host's other addresses, until the socket is connected.
    untried: Option<std::vec::IntoIter<SocketAddr>>,
    inbound: Inbound,
    transmit: Transmit,
}

impl Poller {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { poll: Poll::new()?, ready: Events::with_capacity(64), links: HashMap::new() })
    }

    /// Does what concerns sockets, and gives any other request back.
    pub(super) fn serve(&mut self, client: &mut Client, request: Request) -> Option<Request> {
        match request {
            Request::Dial(dial) if dial.server_name().is_none() => match Link::dial(self.poll.registry(), &dial) {
                Ok(link) => drop(self.links.insert(token(dial.link()), link)),
                Err(error) => client.handle_closed(&clock, dial.link(), error),
            },
            Request::Write(id) => {
                let written = self.links.get_mut(&token(id)).map_or(Ok(()), |link| link.write(client));
                end_unless_blocked(client, id, written);
            }
            Request::Close(id) => drop(self.links.remove(&token(id))),
            other => return Some(other),
        }
        None
    }

    /// Sleeps until a socket is ready, the client's next timeout or `limit`, and does what is then due.
    pub(super) fn turn(&mut self, client: &mut Client, limit: Option<Instant>) -> io::Result<()> {
        let deadline = client.poll_timeout().into_iter().chain(limit).min();
        match self
            .poll
            .poll(&mut self.ready, deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())))
        {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        for event in &self.ready {
            let Some(link) = self.links.get_mut(&event.token()) else { continue };
            let id = link.id;
            match link.finish_connecting(self.poll.registry(), client) {
                Ok(()) => {
                    let read = if event.is_readable() || event.is_read_closed() {
                        link.read(client, event.is_read_closed())
                    } else {
                        Ok(())
                    };
                    end_unless_blocked(client, id, read);
                    let written = link.write(client);
                    end_unless_blocked(client, id, written);
                }
                failed => end_unless_blocked(client, id, failed),
            }
        }
        client.handle_timeout(&clock);
        Ok(())
    }
}

impl Link {
    fn dial(registry: &Registry, dial: &Dial) -> io::Result<Self> {
        let mut untried = (dial.address().host(), dial.address().port()).to_socket_addrs()?;
        let socket = connect_next(
            registry,
            dial.link(),
            &mut untried,
            io::Error::new(ErrorKind::NotFound, "the host has no address"),
        )?;
        Ok(Self {
            id: dial.link(),
            socket,
            untried: Some(untried),
            inbound: Inbound::new(dial),
            transmit: Transmit::new(),
        })
    }

    fn finish_connecting(&mut self, registry: &Registry, client: &mut Client) -> io::Result<()> {
        let Some(untried) = &mut self.untried else { return Ok(()) };
        match self.socket.take_error()?.map_or_else(|| self.socket.peer_addr(), Err) {
            Ok(_) => {
                self.untried = None;
                client.handle_connected(&clock, self.id);
                return self.socket.set_nodelay(true);
            }
            Err(error) if error.kind() == ErrorKind::NotConnected => {}
            Err(error) => self.socket = connect_next(registry, self.id, untried, error)?,
        }
        Err(ErrorKind::WouldBlock.into())
    }

    fn read(&mut self, client: &mut Client, to_the_end: bool) -> io::Result<()> {
        loop {
            let buffer = self.inbound.buffer();
            let room = buffer.len();
            match self.socket.read(buffer) {
                Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the peer closed the connection")),
                Ok(count) => {
                    client.handle_input(&clock, self.inbound.filled(count));
                    // On Linux, a read that leaves room has emptied the socket, and more input is a new event.
                    if count < room && !to_the_end && cfg!(target_os = "linux") {
                        return Ok(());
                    }
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn write(&mut self, client: &mut Client) -> io::Result<()> {
        while client.poll_transmit(&clock, self.id, &mut self.transmit) {
            self.transmit.write_to(&mut self.socket)?;
            client.handle_written(&clock, self.id);
        }
        Ok(())
    }
}

fn connect_next(
    registry: &Registry,
    id: LinkId,
    untried: &mut impl Iterator<Item = SocketAddr>,
    mut failure: io::Error,
) -> io::Result<TcpStream> {
    for address in untried {
        match TcpStream::connect(address) {
            Ok(mut socket) => {
                return registry
                    .register(&mut socket, token(id), Interest::READABLE | Interest::WRITABLE)
                    .map(|()| socket);
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn end_unless_blocked(client: &mut Client, id: LinkId, result: io::Result<()>) {
    match result {
        Err(error) if error.kind() != ErrorKind::WouldBlock => client.handle_closed(&clock, id, error),
        _ => {}
    }
}

fn token(link: LinkId) -> Token {
    Token(link.get() as usize)
}

pub(super) fn clock() -> (Instant, SystemTime) {
    (Instant::now(), SystemTime::now())
}
