//! A round trip over TLS from a `mio` loop. The core does no TLS: it names the server, and rustls does the rest.
//!
//! `mio-tls URL CA_FILE [TOKEN]` uses that cluster. Without arguments it starts a broker of its own.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use geminga_broker::Broker;
use geminga_core::{
    Client, ClientOptions, ConsumerOptions, Credentials, Dial, Event, Handle, Inbound, LinkId, Outgoing, Request,
    Transmit,
};
use mio::{Events, Interest, Poll, Token};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds faster")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (options, authorities, _broker) = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [url, ca, token @ ..] => {
            let credentials = token.iter().map(Credentials::token);
            (credentials.fold(ClientOptions::new(url), ClientOptions::credentials), std::fs::read(ca)?, None)
        }
        _ => own_broker()?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&authorities).collect::<Result<Vec<_>, _>>()?);
    let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    let config = Arc::new(config);

    let mut client = Client::new(&clock, options, std::process::id().into())?;
    let consumer = client.open_consumer(&clock, ConsumerOptions::new("greetings", "example"))?;
    let (mut poll, mut ready, mut links) = (Poll::new()?, Events::with_capacity(64), HashMap::new());

    loop {
        while let Some(request) = client.poll_request() {
            match request {
                Request::Dial(dial) => match Link::open(&poll, &dial, &config) {
                    Ok(link) => {
                        links.insert(token(dial.link()), link);
                        client.handle_connected(&clock, dial.link());
                    }
                    Err(error) => client.handle_closed(&clock, dial.link(), error),
                },
                Request::Write(id) => links.get_mut(&token(id)).into_iter().for_each(|link| link.pump(&mut client)),
                Request::Close(id) => drop(links.remove(&token(id))),
                other => client.decline(&clock, other),
            }
        }
        while let Some(event) = client.poll_event() {
            match event {
                Event::Opened(opened) => match opened.result().map(|()| opened.handle())? {
                    Handle::Producer(id) => {
                        _ = client.producer(id)?.send(&clock, &Outgoing::new("hello").key("world"))?
                    }
                    _ => _ = client.open_producer(&clock, "greetings")?,
                },
                Event::Settled(sent) => println!("sent as {}", sent.result(0)?.id().ok_or("the message has no id")?),
                Event::Readable(_) => {
                    let Ok(mut consumer) = client.consumer(consumer) else { continue };
                    if let Some(message) = consumer.receive(&clock)? {
                        println!("received {:?}", String::from_utf8_lossy(message.payload()));
                        consumer.ack(&clock, message.id())?;
                        client.close(&clock);
                    }
                }
                Event::Done(closed) => return Ok(closed.into_result().map(drop)?),
                _ => {}
            }
        }
        let timeout = client.poll_timeout().map(|deadline| deadline.saturating_duration_since(Instant::now()));
        poll.poll(&mut ready, timeout).or_else(unless(ErrorKind::Interrupted))?;
        for event in &ready {
            links.get_mut(&event.token()).into_iter().for_each(|link| link.pump(&mut client));
        }
        client.handle_timeout(&clock);
    }
}

struct Link {
    id: LinkId,
    socket: mio::net::TcpStream,
    tls: ClientConnection,
    inbound: Inbound,
    transmit: Transmit,
    /// Whether rustls has taken output that the core has not yet heard is written.
    unflushed: bool,
}

impl Link {
    /// Resolving and connecting block here, to keep the example short.
    fn open(poll: &Poll, dial: &Dial, config: &Arc<ClientConfig>) -> io::Result<Self> {
        let name = dial.server_name().and_then(|name| ServerName::try_from(name.to_owned()).ok());
        let name = name.ok_or_else(|| fatal("the URL must be pulsar+ssl:// with a host name"))?;
        let tls = ClientConnection::new(config.clone(), name).map_err(fatal)?;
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
            socket,
            tls,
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
            match self.tls.reader().read(self.inbound.buffer()) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(count) => client.handle_input(&clock, self.inbound.filled(count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.tls.read_tls(&mut self.socket)?;
                    self.tls.process_new_packets().map_err(fatal)?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn write(&mut self, client: &mut Client) -> io::Result<()> {
        loop {
            while self.tls.wants_write() {
                self.tls.write_tls(&mut self.socket)?;
            }
            if self.tls.is_handshaking() {
                return Ok(());
            }
            // Bytes count as written only once they have left rustls too.
            if self.transmit.is_empty() && std::mem::take(&mut self.unflushed) {
                client.handle_written(&clock, self.id);
            }
            if !client.poll_transmit(&clock, self.id, &mut self.transmit) {
                return Ok(());
            }
            self.transmit.write_with(|slices| self.tls.writer().write_vectored(slices))?;
            self.unflushed = true;
        }
    }
}

/// An error that the core does not retry on a first open.
fn fatal(text: impl std::fmt::Display) -> io::Error {
    io::Error::other(geminga_core::Error::new(geminga_core::ErrorKind::Tls(geminga_core::TlsFault::Handshake), text))
}

type Service = (ClientOptions, Vec<u8>, Option<Broker>);

/// An embedded broker with a new self-signed certificate.
fn own_broker() -> Result<Service, Box<dyn std::error::Error>> {
    let (identity, directory) = (rcgen::generate_simple_self_signed(["127.0.0.1".into()])?, tempfile::tempdir()?);
    let (certificate, key) = (directory.path().join("broker.pem"), directory.path().join("broker.key"));
    std::fs::write(&certificate, identity.cert.pem())?;
    std::fs::write(&key, identity.signing_key.serialize_pem())?;
    let broker = Broker::builder().tls("127.0.0.1:0".parse()?, certificate, key).start()?;
    Ok((broker.tls_url().ok_or("the broker has no TLS port")?.into(), identity.cert.pem().into(), Some(broker)))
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
