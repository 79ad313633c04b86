//! The admin calls: tenants, namespaces, topics, subscriptions, policies and schemas, over the broker's HTTP port.
//!
//! ```no_run
//! # async fn run(client: geminga::Client) -> Result<(), geminga::Error> {
//! use geminga::admin::NewTopic;
//! use geminga::{ErrorKind, MessageId};
//!
//! let admin = client.admin("http://localhost:8080")?;
//! match admin.create_topic(NewTopic::new("orders").partitions(4)).await {
//!     Err(error) if error.kind() == ErrorKind::Http(409) => println!("it is there already"),
//!     other => other?,
//! }
//! admin.create_subscription("orders", "billing", MessageId::EARLIEST).await?;
//! println!("{} bytes", admin.stats("orders").await?.storage_size);
//! # Ok(())
//! # }
//! ```

mod call;
mod compare;
mod namespaces;
mod peek;
mod policies;
mod reply;
mod schemas;
mod stats;
mod subscriptions;
mod topics;
mod transport;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;

pub use self::call::{Call, Method};
pub use self::compare::{Comparison, Difference};
pub use self::namespaces::Tenant;
pub use self::peek::Peeked;
pub use self::policies::{BacklogQuota, QuotaAction, QuotaKind, Retention, Scope};
pub use self::reply::Reply;
pub use self::schemas::SchemaVersion;
pub use self::stats::{ConnectedConsumer, ConnectedProducer, SubscriptionStats, TopicStats};
pub use self::topics::{Compaction, NewTopic};
use self::transport::Transport;
use crate::{Client, Error, ErrorKind};

/// A broker's admin interface, from [`Client::admin`]. Clones share it.
///
/// A refusal is an [`ErrorKind::Http`] with the status, and its text has the broker's reason: 401 for credentials that
/// are missing or refused, 403 for a role that may not, 404 for something that does not exist, 409 for something that
/// already does, and 412 for something in use or an invalid value.
///
/// A request that may have reached the broker is not repeated. After a timeout, a lost connection or a dropped future,
/// a change may or may not have been made.
#[derive(Clone)]
pub struct Admin(Arc<Transport>);

impl Client {
    /// The admin interface at a URL or with [`AdminOptions`]. It has this client's runtime, resolver, TLS settings and
    /// credentials. If the service URL uses TLS, this URL must too.
    pub fn admin(&self, options: impl Into<AdminOptions>) -> Result<Admin, Error> {
        Transport::new(self, options.into()).map(|transport| Admin(Arc::new(transport)))
    }
}

impl Admin {
    /// Succeeds if the broker can store a message and read it back.
    pub async fn health(&self) -> Result<(), Error> {
        self.change(Call::v2(Method::Get, "brokers/health")).await
    }

    /// The broker's version, such as `4.2.4`.
    pub async fn version(&self) -> Result<String, Error> {
        Ok(self.call(Call::v2(Method::Get, "brokers/version")).await?.text()?.trim().trim_matches('"').to_owned())
    }

    /// Calls any route. A status other than 2xx is an error, as for every other call.
    pub async fn call(&self, call: Call) -> Result<Reply, Error> {
        self.0.send(call).await
    }

    async fn ask<T: DeserializeOwned>(&self, call: Call) -> Result<T, Error> {
        self.call(call).await?.json()
    }

    async fn change(&self, call: Call) -> Result<(), Error> {
        self.call(call).await.map(drop)
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Admin").field(&self.0.bases()).finish()
    }
}

/// Where an [`Admin`] calls, and its limits.
#[derive(Clone, Debug)]
#[must_use]
pub struct AdminOptions {
    url: String,
    timeout: Option<Duration>,
    max_reply_size: usize,
}

impl AdminOptions {
    /// Defaults for a URL such as `http://localhost:8080`, or `https://a:8443,b:8443/pulsar` for several hosts and a
    /// path that comes before every route. A host that cannot be reached is passed over.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), timeout: None, max_reply_size: 32 << 20 }
    }

    /// How long a request may take with all its redirects. Default: the client's operation timeout.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// The largest body of a reply. A larger one is refused as soon as that is known. Default: 32 MiB.
    pub fn max_reply_size(mut self, bytes: usize) -> Self {
        self.max_reply_size = bytes;
        self
    }
}

impl<T: Into<String>> From<T> for AdminOptions {
    fn from(url: T) -> Self {
        Self::new(url)
    }
}

/// Turns a 404 into `None`.
fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.kind() == ErrorKind::Http(404) => Ok(None),
        other => other.map(Some),
    }
}

fn invalid(text: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidCall, text)
}

fn malformed(why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Protocol, format_args!("the reply is not what a broker sends: {why}"))
}

/// The broker counts in 32-bit whole units. Rounding up never removes a message sooner than was asked.
fn whole_units(time: Duration, unit: Duration) -> Result<i32, Error> {
    (time.as_nanos().div_ceil(unit.as_nanos()).try_into())
        .map_err(|_| invalid(format_args!("{time:?} is longer than a broker can count")))
}

/// A time in milliseconds since 1970, where 0 stands for none.
fn from_millis(millis: u64) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis)).filter(|_| millis != 0)
}

const SECOND: Duration = Duration::from_secs(1);
