//! Questions for a cluster whose service URL is `http://` or `https://`. Such a link carries one request at a time,
//! each with fresh credentials, and an answer is handed on as the command that a broker would have sent.

mod inbound;
mod rest;

use std::collections::VecDeque;
use std::time::Duration;

use geminga_proto::internal::pb;

pub(super) use self::inbound::Responses;
use super::link::Phase;
use super::{Lane, Route};
use crate::context::Cx;
use crate::http::{MAX_REDIRECTS, Response, Url, write_request};
use crate::ids::CallId;
use crate::options::CredentialSource;
use crate::signal::Target;
use crate::{AuthStep, Credentials, Error, ErrorKind, LinkId};

/// A link's requests.
#[derive(Default)]
pub(super) struct Exchanges {
    waiting: VecDeque<Exchange>,
    /// The one that waits for credentials, or for its response.
    current: Option<Exchange>,
    sent: bool,
}

struct Exchange {
    /// None for a ping.
    call: Option<CallId>,
    url: Url,
    redirects: u8,
    /// Whether its first credentials were refused.
    refreshed: bool,
    /// What was last sent with it.
    credentials: Option<Credentials>,
}

impl Cx<'_> {
    /// Puts the call's question to `entrance`.
    pub(super) fn ask_over_http(&mut self, id: CallId, entrance: Route) {
        let Some(inquiry) = self.net.calls.get(&id).and_then(|call| call.inquiry.as_ref()) else { return };
        let url = Url::new(entrance.tls, entrance.dial, rest::target(&inquiry.question, self.options));
        self.enqueue_exchange(id, Exchange { call: Some(id), url, redirects: 0, refreshed: false, credentials: None });
    }

    pub(super) fn http_connected(&mut self, id: LinkId) {
        self.start_exchange(id);
        self.ping_if_idle(id);
    }

    /// Sends the current request.
    pub(super) fn http_authenticate(&mut self, id: LinkId, credentials: Option<&Credentials>) {
        let Some(link) = self.net.links.get_mut(&id) else { return };
        let Some(exchange) = link.exchanges.current.as_mut().filter(|_| !link.exchanges.sent) else { return };
        exchange.credentials = credentials.cloned();
        let headers: Vec<_> = credentials.into_iter().flat_map(Credentials::http_headers).collect();
        if let Err(error) = write_request(&mut link.urgent, "GET", &exchange.url, &headers, b"") {
            return self.fail_link(id, error);
        }
        link.exchanges.sent = true;
        if link.phase == Phase::Connected {
            link.phase = Phase::Greeting;
        }
        self.request_write(id);
    }

    /// The keep-alive tick of a link that has had a response.
    pub(super) fn http_tick(&mut self, id: LinkId) {
        let Some(link) = self.net.links.get_mut(&id) else { return };
        let (heard, users, current) = (link.keep_alive.take_heard(), link.users, link.exchanges.current.as_ref());
        match current.map(|exchange| exchange.call) {
            Some(call) if !heard && !call.is_some_and(|call| self.net.calls.contains_key(&call)) => {
                return self.fail_link(id, Error::timeout("waiting for an HTTP response"));
            }
            None if users == 0 => {
                return self.remove_link(id, &Error::new(ErrorKind::Connection, "the connection was idle"));
            }
            _ => self.ping_if_idle(id),
        }
        self.arm_tick(id);
    }

    /// An error ends the link.
    pub(crate) fn http_answered(&mut self, id: LinkId, response: &Response) -> Result<(), Error> {
        let Some(link) = self.net.links.get_mut(&id) else { return Ok(()) };
        let exchange = link.exchanges.current.take_if(|_| std::mem::take(&mut link.exchanges.sent));
        let exchange = exchange.ok_or_else(|| Error::protocol("an HTTP response came that nothing asked for"))?;
        let route = link.route.clone();
        link.keep_alive.frame_came();
        // A load balancer with nothing behind it also answers.
        let serving = !matches!(response.status, 502..=504);
        if serving && std::mem::replace(&mut link.phase, Phase::Ready) != Phase::Ready {
            self.arm_tick(id);
            self.service_reached(&route);
        }
        let unavailable = (!serving).then(|| rest::refusal(response, exchange.credentials.as_ref()));
        if !response.reusable && serving {
            self.close_after(id, exchange, response);
            return Ok(());
        }
        self.settle_exchange(id, exchange, response);
        match unavailable {
            Some(error) if !response.reusable || self.peer(id).is_none() => return Err(error),
            _ => self.start_exchange(id),
        }
        Ok(())
    }

    /// Takes a link's last response, and moves its other requests to links of their own.
    fn close_after(&mut self, id: LinkId, exchange: Exchange, response: &Response) {
        let net = &mut *self.net;
        let Some(link) = net.links.get_mut(&id) else { return };
        let waiting = std::mem::take(&mut link.exchanges.waiting);
        // Out of the pool, so that nothing more is put on it.
        net.pool.remove(&(link.route.clone(), std::mem::replace(&mut link.lane, Lane::Spent)));
        self.settle_exchange(id, exchange, response);
        for exchange in waiting {
            exchange
                .call
                .into_iter()
                .zip([exchange])
                .for_each(|(call, exchange)| self.enqueue_exchange(call, exchange));
        }
        self.remove_link(id, &Error::new(ErrorKind::Connection, "the server closed the connection"));
    }

    fn settle_exchange(&mut self, link: LinkId, exchange: Exchange, response: &Response) {
        let Some(id) = exchange.call else { return };
        let Some(inquiry) = self.net.calls.get(&id).and_then(|call| call.inquiry.as_ref()) else { return };
        let can_refresh = !exchange.refreshed && matches!(self.options.credentials, CredentialSource::Requested);
        let answer = match response.location().map(|location| exchange.url.follow(location)) {
            Some(Ok(url)) if exchange.redirects < MAX_REDIRECTS => {
                return self.enqueue_exchange(id, Exchange { url, redirects: exchange.redirects + 1, ..exchange });
            }
            Some(Ok(_)) => Err(Error::protocol(format_args!("it was redirected more than {MAX_REDIRECTS} times"))),
            Some(Err(error)) => Err(error),
            None if response.status == 401 && can_refresh => {
                return self.enqueue_exchange(id, Exchange { refreshed: true, ..exchange });
            }
            None if response.status != 200 => Err(rest::refusal(response, exchange.credentials.as_ref())),
            None => rest::answer(&inquiry.question, response),
        };
        match answer {
            Ok(rest::Answer::Command(command)) => self.inquiry_answered(id, link, Ok(*command)),
            Ok(rest::Answer::AskAt(owner)) => self.ask_owner(id, &owner),
            Err(error) => self.inquiry_answered(id, link, Err(error)),
        }
    }

    fn ask_owner(&mut self, id: CallId, owner: &pb::CommandLookupTopicResponse) {
        let Some(inquiry) = self.net.calls.get_mut(&id).and_then(|call| call.inquiry.as_mut()) else { return };
        match (inquiry.route(owner), inquiry.question.clone()) {
            (Ok(route), question) => {
                let link = self.pooled(route, Lane::Traffic(0));
                self.send_call(id, link, self.phrase(&question, id, false));
            }
            (Err(error), _) => self.finish(id, Err(error)),
        }
    }

    /// Picks the least busy of the host's links, and makes a new one only if all the others are busy.
    fn enqueue_exchange(&mut self, call: CallId, exchange: Exchange) {
        if !self.net.calls.contains_key(&call) {
            return;
        }
        let route =
            Route { dial: exchange.url.address().clone(), behind: None, tls: exchange.url.is_tls(), http: true };
        let load = |lane: &Lane| {
            let link = self.net.pool.get(&(route.clone(), *lane)).and_then(|id| self.net.links.get(id));
            link.map_or(1, |link| 2 * (link.exchanges.waiting.len() + usize::from(link.exchanges.current.is_some())))
        };
        let lane = (0..LINKS_PER_HOST).map(Lane::Traffic).min_by_key(load).unwrap_or(Lane::Traffic(0));
        let id = self.pooled(route, lane);
        self.put_on(call, id, "an HTTP request", |_| {});
        self.net.links.get_mut(&id).into_iter().zip([exchange]).for_each(|(link, exchange)| {
            link.exchanges.waiting.push_back(exchange);
        });
        self.start_exchange(id);
    }

    fn start_exchange(&mut self, id: LinkId) {
        let net = &mut *self.net;
        let Some(link) = net.links.get_mut(&id).filter(|link| link.phase != Phase::Dialing) else { return };
        let Exchanges { waiting, current: current @ None, .. } = &mut link.exchanges else { return };
        let wanted = |exchange: &Exchange| exchange.call.is_some_and(|call| net.calls.contains_key(&call));
        *current = std::iter::from_fn(|| waiting.pop_front()).find(wanted);
        if let Some(refreshed) = current.as_ref().map(|exchange| exchange.refreshed) {
            self.need_credentials(id, if refreshed { AuthStep::Refresh } else { AuthStep::Connect });
        }
    }

    /// Only the link that watches a cluster after a failover is held with nothing to ask.
    fn ping_if_idle(&mut self, id: LinkId) {
        let Some(link) = self.net.links.get_mut(&id).filter(|link| link.exchanges.current.is_none()) else { return };
        let url = Url::new(link.route.tls, link.route.dial.clone(), "/status.html".to_owned());
        link.exchanges.current = Some(Exchange { call: None, url, redirects: 0, refreshed: false, credentials: None });
        self.http_authenticate(id, None);
    }

    fn arm_tick(&mut self, id: LinkId) {
        let at = self.io.now() + self.options.keep_alive.min(MAX_IDLE);
        let (net, timers) = (&mut *self.net, self.io.timers());
        net.links.get_mut(&id).into_iter().for_each(|link| timers.set(&mut link.timer, at, Target::Link(id)));
    }
}

const LINKS_PER_HOST: u32 = 4;
/// A broker's web server hangs up after 30 s.
const MAX_IDLE: Duration = Duration::from_secs(10);
