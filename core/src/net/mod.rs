//! Links to brokers: the pool, handshakes, keep-alive, calls and lookups.

mod calls;
mod cluster;
mod frames;
mod handshake;
#[cfg(feature = "http-lookup")]
mod http;
mod inbound;
mod keep_alive;
mod link;
mod lookup;
mod peer;
mod redial;
mod transmit;

use geminga_proto::Address;
use rustc_hash::FxHashMap;

use self::calls::Call;
use self::cluster::Cluster;
pub(crate) use self::inbound::Incoming;
pub use self::inbound::{Inbound, Input};
pub(crate) use self::keep_alive::PingNumber;
use self::link::Link;
pub(crate) use self::lookup::Question;
pub(crate) use self::peer::Feature;
use self::redial::Redial;
pub use self::transmit::Transmit;
use crate::ids::{CallId, WireId};
use crate::random::Random;
use crate::signal::Target;
use crate::{ClientOptions, Error, LinkId};

pub(crate) struct Net {
    links: FxHashMap<LinkId, Link>,
    pool: FxHashMap<(Route, Lane), LinkId>,
    calls: FxHashMap<CallId, Call>,
    bindings: FxHashMap<WireId, (LinkId, Target)>,
    cluster: Cluster,
    redial: Redial,
    next_lane: u32,
}

impl Net {
    pub(crate) fn new(options: &ClientOptions, random: &mut Random) -> Result<Self, Error> {
        Ok(Self {
            links: FxHashMap::default(),
            pool: FxHashMap::default(),
            calls: FxHashMap::default(),
            bindings: FxHashMap::default(),
            cluster: Cluster::new(options, random)?,
            redial: Redial::default(),
            next_lane: 0,
        })
    }

    /// Who gets the frames that `link` brings for this id.
    #[inline]
    pub(crate) fn bound(&self, link: LinkId, wire: u64) -> Option<Target> {
        self.bindings.get(&WireId(wire)).filter(|(own, _)| *own == link).map(|&(_, target)| target)
    }

    pub(crate) fn link_count(&self) -> usize {
        self.links.len()
    }

    pub(crate) fn open_calls(&self) -> usize {
        self.calls.len() + self.bindings.len()
    }
}

/// How to reach one broker.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    dial: Address,
    /// The broker behind `dial`, if that is a proxy.
    behind: Option<Backend>,
    tls: bool,
    /// Whether it leads to a web server, which only takes questions.
    http: bool,
}

/// A broker as a proxy names it. The client never dials it, so its scheme need not be the client's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Backend {
    address: Address,
    /// Whether the proxy speaks TLS to it.
    tls: bool,
}

impl Route {
    /// The route to the broker that a close named, through the same proxy as `self` if there is one.
    fn toward(&self, plain: &Option<String>, secure: &Option<String>) -> Option<Self> {
        let tls = self.behind.as_ref().map_or(self.tls, |backend| backend.tls);
        let address = lookup::broker_url(tls, plain, secure).ok()?.addresses()[0].clone();
        Some(match self.behind {
            Some(_) => Self { behind: Some(Backend { address, tls }), ..self.clone() },
            None => Self { dial: address, ..self.clone() },
        })
    }

    /// The broker that answers on this route.
    fn broker(&self) -> &Address {
        self.behind.as_ref().map_or(&self.dial, |backend| &backend.address)
    }
}

/// Tells apart the links of one route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Lane {
    Traffic(u32),
    /// A namespace's listing is one frame of any size, so it has a link of its own with a higher limit.
    Listings,
    /// Lookups that have left the link that they shared with messages: see [`Redial`].
    Questions,
    /// A link that questions have left. It is no longer in the pool, and closes with its last user.
    Retired,
    /// An HTTP link that has had its last response, and is no longer in the pool.
    #[cfg(feature = "http-lookup")]
    Spent,
}
