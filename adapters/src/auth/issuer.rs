//! What OAuth2 and Athenz share: asking a server for a token, and keeping it for a while.

use std::fmt;
use std::time::{Duration, Instant};

use serde_json::Value;
use zeroize::Zeroizing;

use super::{AuthContext, AuthStep};
use crate::driver::Driver;
use crate::http::{HttpClient, Request, Url, escape};
use crate::tls::Connector;
use crate::{Error, ErrorKind, Tls};

pub(super) struct Issuer {
    name: &'static str,
    tls: Connector,
    /// Whether the user gave TLS settings.
    wants_tls: bool,
    pub(super) timeout: Duration,
    pub(super) refresh_before: Duration,
    /// Held while a token is fetched, so that many connections cause one request.
    kept: async_lock::Mutex<Option<Kept>>,
}

pub(super) struct Issued {
    pub(super) token: Zeroizing<String>,
    pub(super) life: Duration,
}

struct Kept {
    token: Zeroizing<String>,
    serial: u64,
    renew_at: Instant,
    expires_at: Instant,
}

/// The serial of the token that a connection was last given.
#[derive(Default)]
struct Given(Option<u64>);

impl Issuer {
    pub(super) fn new(name: &'static str) -> Self {
        let (timeout, refresh_before) = (Duration::from_secs(5), Duration::from_secs(60));
        Self {
            name,
            tls: Connector::new(Tls::new()),
            wants_tls: false,
            timeout,
            refresh_before,
            kept: async_lock::Mutex::new(None),
        }
    }

    pub(super) fn set_tls(&mut self, tls: Tls) {
        (self.tls, self.wants_tls) = (Connector::new(tls), true);
    }

    pub(super) fn tls(&self) -> &Connector {
        &self.tls
    }

    /// Settings for TLS must never be ignored in favour of plain text.
    pub(super) fn check_url(&self, url: &Url) -> Result<(), Error> {
        if self.wants_tls && !url.is_tls() {
            let text = format_args!("there are TLS settings for {}, but {url} is plain text", self.name);
            return Err(Error::new(ErrorKind::InvalidSettings, text));
        }
        Ok(())
    }

    /// The kept token, or a new one from `fetch` if that is near its end or a broker has turned it down.
    pub(super) async fn token(
        &self,
        context: &mut AuthContext,
        fetch: impl Future<Output = Result<Issued, Error>>,
    ) -> Result<Zeroizing<String>, Error> {
        let mut kept = self.kept.lock().await;
        let (start, given) = (context.runtime().now(), context.state::<Given>().0);
        let refused = |kept: &Kept| *context.step() == AuthStep::Refresh && given.is_none_or(|it| it == kept.serial);
        let kept = match &mut *kept {
            Some(kept) if start < kept.renew_at && !refused(kept) => kept,
            slot => match (fetch.await, context.runtime().now(), slot) {
                (Ok(Issued { token, life }), _, slot) => {
                    let (life, serial) = (life.min(MAX_LIFE), slot.as_ref().map_or(0, |kept| kept.serial + 1));
                    let renew_at = start + life - self.refresh_before.min(life / 2);
                    slot.insert(Kept { token, serial, renew_at, expires_at: start + life })
                }
                (Err(error), now, Some(kept)) if error.is_retryable() && now < kept.expires_at && !refused(kept) => {
                    tracing::warn!(%error, "could not renew the token early");
                    kept.renew_at = kept.expires_at.min(now + EARLY_RETRY);
                    kept
                }
                (Err(error), ..) => return Err(error),
            },
        };
        context.state::<Given>().0 = Some(kept.serial);
        Ok(kept.token.clone())
    }

    /// Sorts failures into outages and rejections. `secret` is kept out of them, even if the server repeats it.
    pub(super) async fn json(&self, driver: &Driver, request: Request<'_>, secret: &str) -> Result<Value, Error> {
        let (name, url) = (self.name, request.url);
        self.check_url(url)?;
        let client = HttpClient { driver, tls: &self.tls, timeout: self.timeout, max_body: MAX_BODY };
        let response = client.send(request).await.map_err(|error| {
            let kind = if error.is_retryable() { ErrorKind::CredentialsUnavailable } else { error.kind() };
            Error::new(kind, format_args!("could not ask {name} at {url}")).because(error)
        })?;
        let json: Value = serde_json::from_slice(&Zeroizing::new(response.body)).unwrap_or_default();
        let (kind, verb) = match response.status {
            200 if json.is_object() => return Ok(json),
            200 => return Err(self.unusable("a JSON object").at(url.address())),
            408 | 429 | 500.. => (ErrorKind::CredentialsUnavailable, "is unavailable"),
            _ => (ErrorKind::CredentialsRejected, "refused"),
        };
        let mut said = format!("HTTP {}", response.status);
        for text in ["error", "error_description", "message"].iter().filter_map(|field| json[field].as_str()) {
            let text = if secret.is_empty() {
                text.into()
            } else {
                text.replace(secret, "…").replace(&escape(secret), "…")
            };
            said = format!("{said}: {}", &text[..text.floor_char_boundary(MAX_TEXT)]);
        }
        Err(Error::new(kind, format_args!("{name} at {url} {verb}: {said}")).at(url.address()))
    }

    /// A text field that must be there.
    pub(super) fn take(&self, json: &mut Value, field: &str) -> Result<Zeroizing<String>, Error> {
        match json.get_mut(field).map(Value::take) {
            Some(Value::String(text)) if !text.is_empty() => Ok(Zeroizing::new(text)),
            _ => Err(self.unusable(field)),
        }
    }

    pub(super) fn unusable(&self, missing: &str) -> Error {
        Error::new(ErrorKind::CredentialsRejected, format_args!("the answer of {} lacks {missing}", self.name))
    }
}

impl fmt::Debug for Issuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Issuer").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

/// Some servers send a number as text.
pub(super) fn seconds(value: &Value) -> Option<Duration> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    Duration::try_from_secs_f64(number.max(0.0)).ok()
}

const EARLY_RETRY: Duration = Duration::from_secs(5);
const MAX_LIFE: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_BODY: usize = 1 << 20;
const MAX_TEXT: usize = 512;
