//! A relay between a client and the broker that records frames and, by a rule, loses, delays or forges them.

use std::collections::HashMap;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::outcome::{Expecting as _, Outcome, Stop};
use crate::wire::numbers::{connect, kind, located};
use crate::wire::{Dialer, Frame, Pipe, Route, Stream};

/// What the relay does with a frame, which the rule may have changed.
pub(crate) enum Action {
    Pass,
    Lose,
    /// Closes both sides without passing the frame on.
    Cut,
    /// Passes nothing in either direction for this long, and then goes on.
    Stall(Duration),
    /// Keeps the frame, and gives this one to its sender.
    Answer(Frame),
    /// Passes these on in its place.
    Replace(Vec<Frame>),
    /// Passes it on a few bytes at a time.
    Dribble,
}

type Rule = Box<dyn FnMut(&mut Frame) -> Action + Send>;

/// Listens on loopback until dropped. Lookups are rewritten, so that the client never goes round it.
pub(crate) struct Relay {
    shared: Arc<Shared>,
    pub(crate) url: String,
}

struct Shared {
    dialer: Dialer,
    tls: Option<Arc<ServerConfig>>,
    rule: Mutex<Rule>,
    log: Mutex<Vec<(Instant, Frame)>>,
    /// Each broker is behind a port of its own.
    urls: Mutex<HashMap<Route, String>>,
    stopped: AtomicBool,
}

impl Relay {
    /// With `tls`, clients connect over TLS, whatever the broker speaks.
    pub(crate) fn start(
        dialer: &Dialer,
        tls: Option<Arc<ServerConfig>>,
        rule: impl FnMut(&mut Frame) -> Action + Send + 'static,
    ) -> Outcome<Self> {
        let shared = Arc::new(Shared {
            dialer: dialer.clone(),
            tls,
            rule: Mutex::new(Box::new(rule)),
            log: Mutex::default(),
            urls: Mutex::default(),
            stopped: AtomicBool::new(false),
        });
        Ok(Self { url: shared.url_for(dialer.service_route())?, shared })
    }

    /// A dialer that goes through this relay, which must be without TLS.
    pub(crate) fn dialer(&self) -> Outcome<Dialer> {
        Dialer::new(&self.url, self.shared.dialer.patience)
    }

    /// The frames of one type that have reached the relay, as their sender wrote them.
    pub(crate) fn seen(&self, kind: u32) -> Vec<Frame> {
        self.timed(kind).into_iter().map(|(_, frame)| frame).collect()
    }

    pub(crate) fn timed(&self, kind: u32) -> Vec<(Instant, Frame)> {
        locked(&self.shared.log).iter().filter(|(_, frame)| frame.kind == kind).cloned().collect()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::Relaxed);
    }
}

/// A rule that acts on the `nth` frame of a type, counted from 1, and passes all else.
pub(crate) fn on_nth(
    kind: u32,
    nth: usize,
    mut act: impl FnMut(&mut Frame) -> Action,
) -> impl FnMut(&mut Frame) -> Action {
    let mut count = 0;
    move |frame| {
        count += usize::from(frame.kind == kind);
        if frame.kind == kind && count == nth { act(frame) } else { Action::Pass }
    }
}

/// A rule that acts on every frame of a type, and passes all else.
pub(crate) fn on_each(kind: u32, mut act: impl FnMut(&mut Frame) -> Action) -> impl FnMut(&mut Frame) -> Action {
    move |frame| if frame.kind == kind { act(frame) } else { Action::Pass }
}

impl Shared {
    fn is_running(&self) -> bool {
        !self.stopped.load(Ordering::Relaxed)
    }

    fn url_for(self: &Arc<Self>, route: Route) -> Outcome<String> {
        let mut urls = locked(&self.urls);
        if let Some(url) = urls.get(&route) {
            return Ok(url.clone());
        }
        let listener = TcpListener::bind("127.0.0.1:0").expecting("a free port")?;
        listener.set_nonblocking(true).expecting("a listener")?;
        let port = listener.local_addr().expecting("a listener")?.port();
        let url = if self.tls.is_some() { "pulsar+ssl://localhost" } else { "pulsar://127.0.0.1" };
        let url = urls.entry(route.clone()).or_insert(format!("{url}:{port}")).clone();
        let this = self.clone();
        thread::spawn(move || {
            while this.is_running() {
                let Ok((socket, _)) = listener.accept() else {
                    thread::sleep(2 * TICK);
                    continue;
                };
                let (this, route) = (this.clone(), route.clone());
                // An error means that one side has gone, and dropping the other tells it so.
                thread::spawn(move || this.serve(socket, &route));
            }
        });
        Ok(url)
    }

    fn serve(self: &Arc<Self>, socket: TcpStream, route: &Route) -> Outcome {
        let stream = match &self.tls {
            None => Stream::Plain(socket),
            Some(tls) => {
                let session = ServerConnection::new(tls.clone()).expecting("a TLS session")?;
                Stream::Server(Box::new(StreamOwned::new(session, socket)))
            }
        };
        let (mut client, mut broker) = (Pipe::new(stream, self.dialer.patience), self.dialer.pipe(&route.address)?);
        while self.is_running() {
            // A client that has gone may have left frames behind, so only its own end of input ends the connection.
            let up = self.carry(&mut client, &mut broker, route)?;
            let down = self.carry(&mut broker, &mut client, route)?;
            if !(up || down) {
                thread::sleep(TICK);
            }
        }
        Ok(())
    }

    /// Handles one frame, if there is one.
    fn carry(self: &Arc<Self>, from: &mut Pipe, to: &mut Pipe, route: &Route) -> Outcome<bool> {
        let Some(mut frame) = from.read(Instant::now())? else { return Ok(false) };
        let mut log = locked(&self.log);
        if log.len() < MAX_LOG {
            log.push((Instant::now(), frame.clone()));
        }
        drop(log);
        self.readdress(&mut frame, route)?;
        let action = locked(&self.rule)(&mut frame);
        let _ = match action {
            Action::Pass => to.write(&frame.encode()),
            Action::Lose => Ok(()),
            Action::Cut => return Err(Stop::Closed),
            Action::Stall(time) => {
                thread::sleep(time);
                to.write(&frame.encode())
            }
            Action::Answer(answer) => from.write(&answer.encode()),
            Action::Replace(frames) => to.write(&frames.iter().flat_map(Frame::encode).collect::<Vec<_>>()),
            Action::Dribble => {
                frame.encode().chunks(3).try_for_each(|piece| to.write(piece).map(|()| thread::sleep(TICK)))
            }
        };
        Ok(true)
    }

    /// Towards the broker the relay uses its own credentials and route; towards the client it is the whole cluster.
    fn readdress(self: &Arc<Self>, frame: &mut Frame, route: &Route) -> Outcome {
        let body = frame.body.clone();
        if frame.kind == kind::CONNECT {
            frame.body = (body.set_some(connect::PROXY_TO, route.behind.as_deref()))
                .set(connect::AUTH_METHOD, self.dialer.auth.0)
                .set(connect::AUTH_DATA, self.dialer.auth.1.as_str());
        } else if frame.kind == kind::LOOKUP_RESPONSE
            && let Ok(route) = self.dialer.route_of(&body)
        {
            let url = self.url_for(route)?;
            let tls_url = self.tls.as_ref().map(|_| url.clone());
            frame.body =
                body.set(located::URL, url).set_some(located::TLS_URL, tls_url).without(located::THROUGH_PROXY);
        }
        Ok(())
    }
}

/// A check that panics must not take the others with it.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

const TICK: Duration = Duration::from_millis(1);
const MAX_LOG: usize = 100_000;
