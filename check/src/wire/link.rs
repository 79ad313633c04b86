//! Dialling, the handshake, requests and lookups.

use std::collections::VecDeque;
use std::net::{TcpStream, ToSocketAddrs as _};
use std::sync::mpsc::{self, TryRecvError};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::numbers::{connect, kind, located, reply_to, request_field};
use super::{Frame, Pb, Pipe, Stream};
use crate::outcome::{Expecting as _, Outcome, Stop, failed, holds};

/// How long nothing must come before a check concludes that nothing will.
pub(crate) const QUIET: Duration = Duration::from_millis(300);

/// Opens connections to one cluster.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub(crate) service: String,
    pub(crate) tls: Option<Arc<ClientConfig>>,
    /// The method's name and its data.
    pub(crate) auth: (&'static str, String),
    /// The longest wait for something that is expected.
    pub(crate) patience: Duration,
    pub(crate) server_version: Arc<OnceLock<String>>,
}

/// The address to dial, and the broker behind it if it is a proxy.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    pub(crate) address: String,
    pub(crate) behind: Option<String>,
}

impl Dialer {
    /// A dialer without TLS or credentials, for the first host of `url`.
    pub(crate) fn new(url: &str, patience: Duration) -> Outcome<Self> {
        let service = address_of(url)?;
        Ok(Self { service, tls: None, auth: ("none", String::new()), patience, server_version: Arc::default() })
    }

    pub(crate) fn service_route(&self) -> Route {
        Route { address: self.service.clone(), behind: None }
    }

    pub(crate) fn pipe(&self, address: &str) -> Outcome<Pipe> {
        let what = format!("a connection to {address}");
        let mut socket = Err(failed(&what, "the name has no address"));
        for candidate in address.to_socket_addrs().expecting(&what)? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&candidate, self.patience).expecting(&what));
        }
        let Some(tls) = &self.tls else { return Ok(Pipe::new(Stream::Plain(socket?), self.patience)) };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).expecting("a host name")?;
        let session = ClientConnection::new(tls.clone(), name).expecting("a TLS session")?;
        Ok(Pipe::new(Stream::Client(Box::new(StreamOwned::new(session, socket?))), self.patience))
    }

    /// A connection on which nothing has been said.
    pub(crate) fn silent_link(&self, route: &Route) -> Outcome<Link> {
        let pipe = self.pipe(&route.address)?;
        Ok(Link { pipe, inbox: VecDeque::new(), requests: 0, patience: self.patience, connected: Pb::new() })
    }

    /// The body of CONNECT.
    pub(crate) fn greeting(&self, route: &Route) -> Pb {
        (Pb::new().set(connect::CLIENT_VERSION, "geminga-check").set(connect::PROTOCOL_VERSION, 21))
            .set(connect::AUTH_METHOD, self.auth.0)
            .set(connect::AUTH_DATA, self.auth.1.as_str())
            .set_some(connect::PROXY_TO, route.behind.as_deref())
    }

    pub(crate) fn link(&self, route: &Route) -> Outcome<Link> {
        let mut link = self.silent_link(route)?;
        link.greet(self.greeting(route))?;
        self.server_version.get_or_init(|| link.connected.text(1).unwrap_or_default());
        Ok(link)
    }

    pub(crate) fn service_link(&self) -> Outcome<Link> {
        self.link(&self.service_route())
    }

    /// A connection to the broker that owns `topic`.
    pub(crate) fn owner_link(&self, topic: &str) -> Outcome<Link> {
        let (mut route, mut authoritative) = (self.service_route(), false);
        for _ in 0..20 {
            let reply = self.link(&route)?.request(kind::LOOKUP, Pb::new().set(1, topic).set(3, authoritative))?;
            route = self.route_of(&reply)?;
            if reply.number(located::RESPONSE) == Some(1) {
                return self.link(&route);
            }
            authoritative = reply.number(located::AUTHORITATIVE) == Some(1);
        }
        Err(failed("a lookup that ends", "20 redirects"))
    }

    /// Where a lookup's reply points.
    pub(crate) fn route_of(&self, reply: &Pb) -> Outcome<Route> {
        let url = reply.text(if self.tls.is_some() { located::TLS_URL } else { located::URL });
        let address = address_of(&url.expecting("a broker's URL in the lookup's reply")?)?;
        Ok(match reply.number(located::THROUGH_PROXY) {
            Some(1) => Route { address: self.service.clone(), behind: Some(address) },
            _ => Route { address, behind: None },
        })
    }

    /// Opens something on the topic's owner, again and again while the topic is not ready.
    pub(crate) fn open(&self, topic: &str, kind: u32, body: &Pb) -> Outcome<(Link, Pb)> {
        let deadline = Instant::now() + self.patience;
        loop {
            let opened = self.owner_link(topic).and_then(|mut link| Ok((link.request(kind, body.clone())?, link)));
            match opened {
                Err(Stop::Refused { code: "ServiceNotReady", .. }) if Instant::now() < deadline => {
                    thread::sleep(Duration::from_millis(50));
                }
                other => return other.map(|(reply, link)| (link, reply)),
            }
        }
    }

    pub(crate) fn partitions(&self, topic: &str) -> Outcome<u64> {
        Ok(self.service_link()?.request(kind::METADATA, Pb::new().set(1, topic))?.number(1).unwrap_or(0))
    }
}

/// The first `host:port` of a binary service URL.
fn address_of(url: &str) -> Outcome<String> {
    let (port, hosts) = match url.split_once("://") {
        Some(("pulsar", hosts)) => (6650, hosts),
        Some(("pulsar+ssl", hosts)) => (6651, hosts),
        _ => return Err(failed("a URL that starts with pulsar:// or pulsar+ssl://", url)),
    };
    let host = hosts.split([',', ';', '/']).next().unwrap_or_default();
    Ok(if host.contains(':') && !host.ends_with(']') { host.into() } else { format!("{host}:{port}") })
}

/// One connection. Frames that a wait passes over stay in the inbox, in order.
pub(crate) struct Link {
    pipe: Pipe,
    pub(crate) inbox: VecDeque<Frame>,
    requests: u64,
    pub(crate) patience: Duration,
    /// The body of CONNECTED.
    pub(crate) connected: Pb,
}

impl Link {
    pub(crate) fn greet(&mut self, greeting: Pb) -> Outcome {
        self.send(kind::CONNECT, greeting)?;
        self.connected =
            self.wait("CONNECTED", |frame| matches!(frame.kind, kind::CONNECTED | kind::ERROR))?.accepted()?;
        Ok(())
    }

    pub(crate) fn max_message_size(&self) -> usize {
        self.connected.number(3).map_or(5 << 20, |size| size as usize)
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Outcome {
        self.pipe.write(bytes)
    }

    pub(crate) fn send(&mut self, kind: u32, body: Pb) -> Outcome {
        self.write(&Frame::new(kind, body).encode())
    }

    /// Sends a request under a new id, which it returns.
    pub(crate) fn ask(&mut self, kind: u32, body: Pb) -> Outcome<u64> {
        self.requests += 1;
        self.send(kind, body.set(request_field(kind), self.requests))?;
        Ok(self.requests)
    }

    pub(crate) fn reply(&mut self, request: u32, id: u64) -> Outcome<Pb> {
        let is_reply =
            |frame: &Frame| [reply_to(request), kind::ERROR].contains(&frame.kind) && frame.request_id() == Some(id);
        self.wait(&format!("a reply to command type {request}"), is_reply)?.accepted()
    }

    pub(crate) fn request(&mut self, kind: u32, body: Pb) -> Outcome<Pb> {
        let id = self.ask(kind, body)?;
        self.reply(kind, id)
    }

    /// A round trip, which shows that the connection is open and that all before it has been read.
    pub(crate) fn ping(&mut self) -> Outcome {
        self.send(kind::PING, Pb::new())?;
        self.wait("PONG", |frame| frame.kind == kind::PONG).map(drop)
    }

    /// Runs `step` while this connection answers PINGs, as it must to keep what another connection asks for.
    pub(crate) fn answering<T>(&mut self, step: impl FnOnce() -> T) -> T {
        let (done, waiting) = mpsc::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(move || {
                while waiting.try_recv() == Err(TryRecvError::Empty) && self.poll(QUIET / 30, |_| false).is_ok() {}
            });
            let _done = done;
            step()
        })
    }

    pub(crate) fn wait(&mut self, what: &str, wanted: impl Fn(&Frame) -> bool) -> Outcome<Frame> {
        self.poll(self.patience, wanted)?.ok_or_else(|| failed(what, format!("none in {:?}", self.patience)))
    }

    /// The first wanted frame that has come or comes in time.
    pub(crate) fn poll(&mut self, within: Duration, wanted: impl Fn(&Frame) -> bool) -> Outcome<Option<Frame>> {
        if let Some(index) = self.inbox.iter().position(&wanted) {
            return Ok(self.inbox.remove(index));
        }
        let deadline = Instant::now() + within;
        while let Some(frame) = self.pipe.read(deadline)? {
            if wanted(&frame) {
                return Ok(Some(frame));
            } else if frame.kind == kind::PING {
                self.send(kind::PONG, Pb::new())?;
            } else {
                holds(self.inbox.len() < 10_000, "an end to frames that nobody asked for", frame.kind)?;
                self.inbox.push_back(frame);
            }
            if Instant::now() > deadline + QUIET {
                break;
            }
        }
        Ok(None)
    }

    /// Succeeds if the broker closes the connection without an ERROR first.
    pub(crate) fn expect_close(&mut self) -> Outcome {
        const EXPECTED: &str = "the connection to close without a reply";
        match self.poll(self.patience, |frame| !matches!(frame.kind, kind::PING | kind::MESSAGE)) {
            Err(Stop::Closed) => Ok(()),
            Err(other) => Err(other),
            Ok(Some(frame)) => Err(failed(EXPECTED, format!("command type {}", frame.kind))),
            Ok(None) => Err(failed(EXPECTED, format!("still open after {:?}", self.patience))),
        }
    }
}
