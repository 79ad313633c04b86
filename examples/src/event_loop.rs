//! A whole `mio` loop round the core, with no async runtime.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant, SystemTime};

use geminga_core::{
    Client, ClientOptions, ConsumerOptions, Dial, Event, Handle, Inbound, LinkId, Outgoing, Request, Transmit,
};
use mio::{Events, Interest, Poll, Token};

/// Sends a message and receives it. `wrap` puts any TLS round each new socket.
pub fn round_trip<S: Read + Write>(
    options: ClientOptions,
    wrap: impl Fn(&Dial, mio::net::TcpStream) -> io::Result<S>,
) -> Result<(), Box<dyn std::error::Error>> {
    let mut client = Client::new(&clock, options, std::process::id().into())?;
    let consumer = client.open_consumer(&clock, ConsumerOptions::new("greetings", "example"))?;
    let mut poll = Poll::new()?;
    let mut ready = Events::with_capacity(64);
    let mut links = HashMap::new();

    loop {
        while let Some(request) = client.poll_request() {
            match request {
                Request::Dial(dial) => match Link::open(&poll, &dial, &wrap) {
                    Ok(link) => {
                        links.insert(token(dial.link()), link);
                        client.handle_connected(&clock, dial.link());
                    }
                    Err(error) => client.handle_closed(&clock, dial.link(), error),
                },
                Request::Write(id) => {
                    if let Some(link) = links.get_mut(&token(id)) {
                        link.pump(&mut client);
                    }
                }
                Request::Close(id) => {
                    links.remove(&token(id));
                }
                other => client.decline(&clock, other),
            }
        }
        while let Some(event) = client.poll_event() {
            match event {
                Event::Opened(opened) => {
                    opened.result()?;
                    if let Handle::Producer(id) = opened.handle() {
                        client.producer(id)?.send(&clock, &Outgoing::new("hello").key("world"))?;
                    } else {
                        // The subscription exists, so the broker keeps what is sent from here on.
                        client.open_producer(&clock, "greetings")?;
                    }
                }
                Event::Settled(sent) => println!("sent as {}", sent.result(0)?.id().ok_or("the message has no id")?),
                Event::Readable(_) => {
                    let Ok(mut consumer) = client.consumer(consumer) else { continue };
                    if let Some(message) = consumer.recv(&clock)? {
                        println!("received {:?}", String::from_utf8_lossy(message.payload()));
                        consumer.ack(&clock, message.id())?;
                        client.close(&clock);
                    }
                }
                Event::Done(closed) => {
                    closed.into_result()?;
                    return Ok(());
                }
                _ => {}
            }
        }
        let timeout = client.poll_timeout().map(|deadline| deadline.saturating_duration_since(Instant::now()));
        poll.poll(&mut ready, timeout).or_else(unless(ErrorKind::Interrupted))?;
        for event in &ready {
            if let Some(link) = links.get_mut(&event.token()) {
                link.pump(&mut client);
            }
        }
        client.handle_timeout(&clock);
    }
}

struct Link<S> {
    id: LinkId,
    stream: S,
    inbound: Inbound,
    transmit: Transmit,
    /// Whether the stream has taken output that the core has not yet heard is written.
    unflushed: bool,
}

impl<S: Read + Write> Link<S> {
    /// Resolving and connecting block here, to keep the example short.
    fn open(poll: &Poll, dial: &Dial, wrap: impl Fn(&Dial, mio::net::TcpStream) -> io::Result<S>) -> io::Result<Self> {
        let mut socket = Err(ErrorKind::NotFound.into());
        for address in (dial.address().host(), dial.address().port()).to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, Duration::from_secs(5)));
        }
        let socket: TcpStream = socket?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let mut socket = mio::net::TcpStream::from_std(socket);
        poll.registry().register(&mut socket, token(dial.link()), Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self {
            id: dial.link(),
            stream: wrap(dial, socket)?,
            inbound: Inbound::new(dial),
            transmit: Transmit::new(),
            unflushed: false,
        })
    }

    /// Reads and writes until the socket would block.
    fn pump(&mut self, client: &mut Client) {
        let read = self.read(client).or_else(unless(ErrorKind::WouldBlock));
        if let Err(error) = read.and_then(|()| self.write(client)).or_else(unless(ErrorKind::WouldBlock)) {
            client.handle_closed(&clock, self.id, error);
        }
    }

    fn read(&mut self, client: &mut Client) -> io::Result<()> {
        loop {
            match self.stream.read(self.inbound.buffer())? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => client.handle_input(&clock, self.inbound.filled(count)),
            }
        }
    }

    fn write(&mut self, client: &mut Client) -> io::Result<()> {
        while self.unflushed || client.poll_transmit(&clock, self.id, &mut self.transmit) {
            self.unflushed = true;
            self.transmit.write_to(&mut self.stream)?;
            // Bytes count as written only once they have left a TLS layer too.
            self.stream.flush()?;
            self.unflushed = false;
            client.handle_written(&clock, self.id);
        }
        Ok(())
    }
}

fn clock() -> (Instant, SystemTime) {
    (Instant::now(), SystemTime::now())
}

fn token(link: LinkId) -> Token {
    Token(link.get() as usize)
}

fn unless(harmless: ErrorKind) -> impl Fn(io::Error) -> io::Result<()> {
    move |error| if error.kind() == harmless { Ok(()) } else { Err(error) }
}
