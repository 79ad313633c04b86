//! The OAuth2 client credentials flow.

use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::issuer::{Issued, Issuer, seconds};
use super::{AuthContext, Authentication};
use crate::driver::Driver;
use crate::http::{Request, Url, escape};
use crate::runtime::BoxFuture;
use crate::{Credentials, Error, ErrorKind, Material, Tls};

/// Authenticates by an access token from an OAuth2 server, got with a client's id and secret.
///
/// All connections share one token. One that is near its end is renewed when next needed, and still used if the
/// server is down.
#[must_use]
pub struct OAuth2 {
    issuer_url: String,
    key_file: Material,
    audience: Option<String>,
    scope: Option<String>,
    endpoint: Mutex<Option<Url>>,
    issuer: Issuer,
}

struct KeyFile {
    id: String,
    secret: Zeroizing<String>,
    issuer_url: Url,
    scope: Option<String>,
}

impl OAuth2 {
    /// `key_file` is JSON with `client_id` and `client_secret`, and is read again for each token. Its `issuer_url` is
    /// used if `issuer_url` is empty, and its `scope` if none is set.
    pub fn new(issuer_url: impl Into<String>, key_file: impl Into<Material>) -> Self {
        let (issuer_url, key_file, issuer) = (issuer_url.into(), key_file.into(), Issuer::new("the OAuth2 server"));
        Self { issuer_url, key_file, audience: None, scope: None, endpoint: Mutex::new(None), issuer }
    }

    /// As [`new`](Self::new), without a key file.
    pub fn with_secret(issuer_url: impl Into<String>, client_id: &str, client_secret: &str) -> Self {
        let key_file = json!({ "client_id": client_id, "client_secret": client_secret });
        Self::new(issuer_url, Material::bytes(key_file.to_string()))
    }

    /// Whom the token is for.
    pub fn audience(mut self, audience: impl Into<String>) -> Self {
        self.audience = Some(audience.into());
        self
    }

    /// The scopes to ask for, separated by spaces.
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.scope = Some(scope.into());
        self
    }

    /// How long before its end a token is renewed; at most half its life. Default: 60 s.
    pub fn refresh_before(mut self, margin: Duration) -> Self {
        self.issuer.refresh_before = margin;
        self
    }

    /// How long one request to the server may take. Default: 5 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.issuer.timeout = timeout;
        self
    }

    /// TLS towards the OAuth2 server. The client's own settings are for brokers alone. Default: the system's roots.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.issuer.set_tls(tls);
        self
    }

    async fn fetch(&self, driver: &Driver) -> Result<Issued, Error> {
        // It could be read when the client was built, so it is being replaced.
        let unreadable = |error| Error::new(ErrorKind::CredentialsUnavailable, format_args!("no OAuth2 key: {error}"));
        let key = self.parse(&self.key_file.load(&*driver.runtime).await.map_err(unreadable)?)?;
        // It is put back only if it works, so that an endpoint that has moved is found.
        let known = self.endpoint.lock().unwrap_or_else(PoisonError::into_inner).take();
        let url = match known {
            Some(url) => url,
            None => self.discover(driver, &key.issuer_url).await?,
        };
        let mut form = Zeroizing::new(format!("grant_type=client_credentials&client_id={}", escape(&key.id)));
        let (audience, scope) = (self.audience.as_ref(), self.scope.as_ref().or(key.scope.as_ref()));
        for (name, value) in [("audience", audience), ("scope", scope), ("client_secret", Some(&*key.secret))] {
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                form.extend(["&", name, "=", &Zeroizing::new(escape(value))]);
            }
        }
        let headers = &[("Content-Type", "application/x-www-form-urlencoded")];
        let request = Request { method: "POST", url: &url, headers, body: form.as_bytes(), any_host: false };
        let mut json = self.issuer.json(driver, request, &key.secret).await?;
        let token = self.issuer.take(&mut json, "access_token")?;
        *self.endpoint.lock().unwrap_or_else(PoisonError::into_inner) = Some(url);
        Ok(Issued { token, life: seconds(&json["expires_in"]).unwrap_or(UNSTATED_LIFE) })
    }

    async fn discover(&self, driver: &Driver, issuer: &Url) -> Result<Url, Error> {
        let url = issuer.extend("/.well-known/openid-configuration");
        let request = Request { method: "GET", url: &url, headers: &[], body: b"", any_host: true };
        url.follow(&self.issuer.take(&mut self.issuer.json(driver, request, "").await?, "token_endpoint")?)
    }

    fn parse(&self, bytes: &[u8]) -> Result<KeyFile, Error> {
        let bad = |why: fmt::Arguments<'_>| {
            Error::new(ErrorKind::CredentialsRejected, format_args!("the OAuth2 key in {} {why}", self.key_file))
        };
        let mut json: Value = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
            .map_err(|error| bad(format_args!("is not JSON (line {})", error.line())))?;
        let mut text = |field: &str| match json.get_mut(field).map(Value::take) {
            Some(Value::String(text)) if !text.is_empty() => Ok(text),
            _ => Err(bad(format_args!("lacks {field}"))),
        };
        let (id, secret) = (text("client_id")?, Zeroizing::new(text("client_secret")?));
        let issuer_url = if self.issuer_url.is_empty() { text("issuer_url")? } else { self.issuer_url.clone() };
        Ok(KeyFile { id, secret, issuer_url: Url::parse(&issuer_url)?, scope: text("scope").ok() })
    }
}

impl Authentication for OAuth2 {
    fn credentials<'a>(&'a self, context: &'a mut AuthContext) -> BoxFuture<'a, Result<Credentials, Error>> {
        let driver = context.driver.clone();
        Box::pin(async move { self.issuer.token(context, self.fetch(&driver)).await.map(Credentials::token) })
    }

    fn check(&self) -> Result<(), Error> {
        let unreadable = |error| Error::new(ErrorKind::CredentialsRejected, format_args!("no OAuth2 key: {error}"));
        let key = self.parse(&self.key_file.read().map_err(unreadable)?)?;
        if key.issuer_url.is_tls() { self.issuer.tls().check() } else { self.issuer.check_url(&key.issuer_url) }
    }
}

impl fmt::Debug for OAuth2 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuth2")
            .field("issuer_url", &Url::parse(&self.issuer_url).ok())
            .field("key_file", &self.key_file)
            .field("audience", &self.audience)
            .field("scope", &self.scope)
            .finish_non_exhaustive()
    }
}

const UNSTATED_LIFE: Duration = Duration::from_secs(300);
