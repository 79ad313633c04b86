//! The policies that a namespace and a topic can both have.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Method::{Delete, Get, Post};
use super::{Admin, Call, Method, SECOND, invalid, whole_units};
use crate::Error;

/// Whose policy a call is about. A topic's own overrides its namespace's, which overrides the broker's default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope<'a> {
    /// That of `tenant/namespace`.
    Namespace(&'a str),
    /// A topic's own.
    Topic(&'a str),
    /// The one in force on a topic, wherever it comes from. It can only be read.
    AppliedTo(&'a str),
}

/// How much a topic keeps of what every subscription has acknowledged. A message goes once either limit is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retention {
    /// The oldest to keep, or `None` for no limit. It is rounded up to minutes.
    pub time: Option<Duration>,
    /// The most to keep, or `None` for no limit. It is rounded up to MiB.
    pub bytes: Option<u64>,
}

impl Retention {
    /// Keeps messages within both limits. They are both zero, which keeps nothing, or neither is.
    pub fn new(time: impl Into<Option<Duration>>, bytes: impl Into<Option<u64>>) -> Self {
        Self { time: time.into(), bytes: bytes.into() }
    }
}

/// A limit on what a subscription may leave unacknowledged, and what happens beyond it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BacklogQuota {
    /// On the backlog's size in bytes.
    Size(u64, QuotaAction),
    /// On the age of its oldest message, rounded up to seconds.
    Age(Duration, QuotaAction),
}

/// The kinds of [`BacklogQuota`]. One of each can be set at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuotaKind {
    /// That on size.
    Size,
    /// That on age.
    Age,
}

/// What a broker does about a backlog that is over its quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum QuotaAction {
    /// Producers wait.
    #[serde(rename = "producer_request_hold")]
    HoldProducers,
    /// Producers fail.
    #[serde(rename = "producer_exception")]
    RefuseProducers,
    /// The oldest messages are acknowledged, and so lost.
    #[serde(rename = "consumer_backlog_eviction")]
    Evict,
}

/// `None` stands for a policy that is not set: reading gives it, and setting it removes the policy. A change reaches
/// the brokers that serve the topics shortly after the call returns.
impl Admin {
    /// The retention.
    pub async fn retention(&self, scope: Scope<'_>) -> Result<Option<Retention>, Error> {
        Ok(self.policy::<StoredRetention>(scope, "retention").await?.map(|stored| Retention {
            time: u32::try_from(stored.minutes).ok().map(|minutes| MINUTE * minutes),
            bytes: u64::try_from(stored.megabytes).ok().map(|megabytes| megabytes.saturating_mul(MIB)),
        }))
    }

    /// Sets the retention.
    pub async fn set_retention(&self, scope: Scope<'_>, retention: impl Into<Option<Retention>>) -> Result<(), Error> {
        let Some(Retention { time, bytes }) = retention.into() else {
            return self.change(scope.call(Delete, "retention")?).await;
        };
        let minutes = time.map_or(Ok(-1), |time| whole_units(time, MINUTE))?;
        let megabytes = bytes.map_or(-1, |bytes| bytes.div_ceil(MIB) as i64);
        self.change(scope.call(Post, "retention")?.json(&StoredRetention { minutes, megabytes })).await
    }

    /// The age at which messages are acknowledged for every subscription. Zero means never.
    pub async fn message_ttl(&self, scope: Scope<'_>) -> Result<Option<Duration>, Error> {
        Ok(self.policy(scope, "messageTTL").await?.map(Duration::from_secs))
    }

    /// Sets that age, rounded up to seconds.
    pub async fn set_message_ttl(&self, scope: Scope<'_>, ttl: impl Into<Option<Duration>>) -> Result<(), Error> {
        let call = match (ttl.into().map(|ttl| whole_units(ttl, SECOND)).transpose()?, scope) {
            (None, _) => scope.call(Delete, "messageTTL")?,
            (Some(seconds), Scope::Namespace(_)) => scope.call(Post, "messageTTL")?.json(&seconds),
            (Some(seconds), _) => scope.call(Post, "messageTTL")?.query("messageTTL", seconds),
        };
        self.change(call).await
    }

    /// The backlog quota of one kind. A namespace without its own shows the broker's default, if that has a limit.
    pub async fn backlog_quota(&self, scope: Scope<'_>, kind: QuotaKind) -> Result<Option<BacklogQuota>, Error> {
        let all: Option<BTreeMap<String, StoredQuota>> = self.policy(scope, "backlogQuotaMap").await?;
        Ok(all.and_then(|mut all| all.remove(kind.name())).and_then(|quota| match kind {
            QuotaKind::Size => Some(BacklogQuota::Size(quota.limit_size.try_into().ok()?, quota.policy)),
            QuotaKind::Age => Some(BacklogQuota::Age(SECOND * quota.limit_time.try_into().ok()?, quota.policy)),
        }))
    }

    /// Sets a backlog quota. It is a 412 unless it is below the retention, if there is one.
    pub async fn set_backlog_quota(&self, scope: Scope<'_>, quota: BacklogQuota) -> Result<(), Error> {
        let (kind, limit_size, limit_time, policy) = match quota {
            BacklogQuota::Size(bytes, action) => (QuotaKind::Size, bytes.try_into().unwrap_or(i64::MAX), -1, action),
            BacklogQuota::Age(age, action) => (QuotaKind::Age, -1, whole_units(age, SECOND)?, action),
        };
        let call = scope.call(Post, "backlogQuota")?.query("backlogQuotaType", kind.name());
        self.change(call.json(&StoredQuota { limit_size, limit_time, policy })).await
    }

    /// Removes the backlog quota of one kind.
    pub async fn remove_backlog_quota(&self, scope: Scope<'_>, kind: QuotaKind) -> Result<(), Error> {
        self.change(scope.call(Delete, "backlogQuota")?.query("backlogQuotaType", kind.name())).await
    }

    /// Whether messages that repeat a producer's sequence id are dropped.
    pub async fn deduplication(&self, scope: Scope<'_>) -> Result<Option<bool>, Error> {
        self.policy(scope, scope.deduplication_route()).await
    }

    /// Turns de-duplication on or off.
    pub async fn set_deduplication(&self, scope: Scope<'_>, on: impl Into<Option<bool>>) -> Result<(), Error> {
        let route = scope.deduplication_route();
        self.change(on.into().map_or_else(|| scope.call(Delete, route), |on| Ok(scope.call(Post, route)?.json(&on)))?)
            .await
    }

    async fn policy<T: DeserializeOwned>(&self, scope: Scope<'_>, route: &str) -> Result<Option<T>, Error> {
        self.ask(scope.call(Get, route)?).await
    }
}

impl Scope<'_> {
    fn call(self, method: Method, route: &str) -> Result<Call, Error> {
        let owner = match self {
            Self::Namespace(namespace) => Call::namespace(method, namespace),
            Self::Topic(topic) => Call::topic(method, topic),
            Self::AppliedTo(topic) if method == Get => Call::topic(method, topic).query("applied", true),
            Self::AppliedTo(_) => return Err(invalid("a policy is set on a topic or on a namespace")),
        };
        Ok(owner.path(route))
    }

    fn deduplication_route(self) -> &'static str {
        if matches!(self, Self::Namespace(_)) { "deduplication" } else { "deduplicationEnabled" }
    }
}

impl QuotaKind {
    fn name(self) -> &'static str {
        match self {
            Self::Size => "destination_storage",
            Self::Age => "message_age",
        }
    }
}

/// In this and the next, a negative limit is none.
#[derive(Serialize, Deserialize)]
struct StoredRetention {
    #[serde(rename = "retentionTimeInMinutes")]
    minutes: i32,
    #[serde(rename = "retentionSizeInMB")]
    megabytes: i64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredQuota {
    limit_size: i64,
    limit_time: i32,
    policy: QuotaAction,
}

const MINUTE: Duration = Duration::from_secs(60);
const MIB: u64 = 1 << 20;
