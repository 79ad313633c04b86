//! Which host of which service URL takes the next question.

use geminga_proto::ServiceUrl;

use super::redial::Setback;
use super::{Lane, Route};
use crate::context::Cx;
use crate::options::require;
use crate::random::Random;
use crate::signal::{Signal, Target};
use crate::time::Time;
use crate::timers::{Alarm, Timer};
use crate::{ClientOptions, Error, ErrorKind, LinkId};

pub(super) struct Cluster {
    primary: ServiceUrl,
    secondary: Option<ServiceUrl>,
    on_secondary: bool,
    /// Counts up through the hosts of whichever URL is asked.
    turn: usize,
    /// The host that got the last question.
    asked: Option<Route>,
    unreachable_since: Option<Time>,
    /// The link that watches the primary while the secondary is in use.
    probe: Option<LinkId>,
    timer: Timer,
}

impl Cluster {
    pub(super) fn new(options: &ClientOptions, random: &mut Random) -> Result<Self, Error> {
        let primary = ServiceUrl::parse(&options.url)?;
        let secondary = options.failover.as_ref().map(|failover| ServiceUrl::parse(&failover.url)).transpose()?;
        if secondary.as_ref().is_some_and(|url| url.is_tls() != primary.is_tls()) {
            return Err(Error::settings("the failover URL must use TLS exactly if the service URL does"));
        }
        if primary.is_http() || secondary.as_ref().is_some_and(ServiceUrl::is_http) {
            require(cfg!(feature = "http-lookup"), "an HTTP service URL needs the cargo feature `http-lookup`")?;
            require(options.lookup_properties.is_empty(), "lookup properties cannot be sent over HTTP")?;
        }
        let turn = random.below(primary.addresses().len() as u32) as usize;
        let timer = Timer::default();
        Ok(Self {
            primary,
            secondary,
            on_secondary: false,
            turn,
            asked: None,
            unreachable_since: None,
            probe: None,
            timer,
        })
    }

    pub(super) fn entrance(&mut self, other: Option<&ServiceUrl>) -> Route {
        self.asked.insert(host(other.unwrap_or(self.active()), self.turn)).clone()
    }

    fn active(&self) -> &ServiceUrl {
        self.secondary.as_ref().filter(|_| self.on_secondary).unwrap_or(&self.primary)
    }

    fn is_entrance(&self, route: &Route) -> bool {
        route.behind.is_none() && self.active().addresses().contains(&route.dial)
    }

    fn pass_over(&mut self, route: &Route) {
        if self.asked.take_if(|asked| asked == route).is_some() {
            self.turn = self.turn.wrapping_add(1);
        }
    }
}

impl Cx<'_> {
    /// A question on this link has no answer. The next goes to another host, and perhaps over a new connection.
    pub(super) fn ask_elsewhere(&mut self, id: LinkId, setback: Setback) {
        let now = self.io.now();
        let net = &mut self.net;
        let Some(link) = net.links.get(&id) else { return };
        net.cluster.pass_over(&link.route);
        // A link that is still connecting has a deadline of its own, and a redirect names one broker, not several.
        let can_redial = link.phase == super::link::Phase::Ready
            && link.lane != Lane::Retired
            && !link.route.http
            && net.cluster.is_entrance(&link.route);
        if can_redial && net.redial.failed(now, setback) && !matches!(link.lane, Lane::Traffic(_)) {
            self.retire(id);
        }
    }

    pub(super) fn service_reached(&mut self, route: &Route) {
        if self.net.cluster.is_entrance(route) {
            self.net.cluster.unreachable_since = None;
        }
    }

    pub(super) fn service_failed(&mut self, route: &Route, was_ready: bool) {
        let now = self.io.now();
        let Cx { net, options, .. } = self;
        net.cluster.pass_over(route);
        let Some(failover) = &options.failover else { return };
        if was_ready || !net.cluster.is_entrance(route) {
            return;
        }
        if net
            .links
            .values()
            .any(|link| link.phase == super::link::Phase::Ready && net.cluster.is_entrance(&link.route))
        {
            return;
        }
        if now.since(*net.cluster.unreachable_since.get_or_insert(now)) >= failover.after {
            self.switch_cluster();
        }
    }

    pub(crate) fn cluster_alarm(&mut self, alarm: Alarm) {
        if !self.net.cluster.timer.rang(alarm) {
            return;
        }
        match self.net.cluster.probe.and_then(|probe| self.peer(probe)) {
            Some(_) => self.switch_cluster(),
            None => self.probe_primary(),
        }
    }

    pub(crate) fn stop_probing(&mut self) {
        let (net, timers) = (&mut *self.net, self.io.timers());
        timers.cancel(&mut net.cluster.timer);
        net.cluster.probe.take().inspect(|&probe| self.release(probe));
    }

    fn switch_cluster(&mut self) {
        self.stop_probing();
        let cluster = &mut self.net.cluster;
        (cluster.on_secondary, cluster.unreachable_since) = (!cluster.on_secondary, None);
        let error = Error::new(ErrorKind::Connection, format_args!("switching to the cluster at {}", cluster.active()));
        let logged = error.clone();
        self.io.log(move || tracing::warn!("{logged}"));
        self.remove_all_links(&error);
        self.io.signal(Target::Cluster, Signal::ClusterChanged);
        if self.net.cluster.on_secondary {
            self.probe_primary();
        }
    }

    /// The client goes back once one link to the primary has lasted a whole period.
    fn probe_primary(&mut self) {
        let Some(period) = self.options.failover.as_ref().and_then(|failover| failover.back_after) else { return };
        self.stop_probing();
        let (turn, at) = (self.io.random().next() as usize, self.io.now() + period);
        let probe = self.pooled(host(&self.net.cluster.primary, turn), Lane::Traffic(0));
        self.acquire(probe);
        let (net, timers) = (&mut *self.net, self.io.timers());
        net.cluster.probe = Some(probe);
        timers.set(&mut net.cluster.timer, at, Target::Cluster);
    }
}

fn host(url: &ServiceUrl, turn: usize) -> Route {
    Route {
        dial: url.addresses()[turn % url.addresses().len()].clone(),
        behind: None,
        tls: url.is_tls(),
        http: url.is_http(),
    }
}
