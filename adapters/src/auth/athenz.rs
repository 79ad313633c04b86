//! Authentication by an Athenz role token.
//!
//! Role tokens come from ZTS, the token server of Athenz. A service proves to it who it is with a certificate, or with
//! an NToken (see `ntoken.rs`). This file makes that request. The [`Issuer`] sends it, keeps the role token, and
//! decides when the next one is needed.

use std::fmt;
use std::time::{Duration, SystemTime};

use geminga_core::{Credentials, Error, ErrorKind};
use zeroize::Zeroizing;

use super::issuer::{Issued, Issuer, Renewal, seconds};
use super::ntoken::{Service, is_name};
use super::{AuthContext, Authentication, Token};
use crate::dialer::Dialer;
use crate::http::{ProxySettings, Request, Url, escape};
use crate::material::Material;
use crate::runtime::{BoxFuture, blocking};
use crate::tls::{Identity, Tls};

/// Authenticates by an Athenz role token. One from ZTS is shared by all connections, and renewed as
/// [`refresh_before`](Self::refresh_before) says.
///
/// ```no_run
/// use geminga::{Client, auth::Athenz, runtime::Tokio};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), geminga::Error> {
/// // The service `till` of the domain `shop` asks for its roles in the domain `pulsar`.
/// let athenz = Athenz::service_key("https://zts.example:4443", "pulsar", "shop", "till", "/run/secrets/till.key");
/// let client = Client::builder(Tokio::current(), "pulsar+ssl://pulsar.example:6651").authentication(athenz).build()?;
/// # client.close().await
/// # }
/// ```
#[must_use]
pub struct Athenz {
    proof: Proof,
    zts_url: String,
    provider_domain: String,
    key_id: String,
    principal_header: String,
    role_header: String,
    issuer: Issuer,
}

/// How the client shows ZTS who it is.
#[derive(Debug)]
enum Proof {
    /// It does not ask ZTS, because it is given the role token.
    Given(Token),
    /// By an NToken that it signs.
    Signature(Service),
    /// By a certificate in the TLS handshake.
    Certificate(Identity),
}

impl Athenz {
    /// Uses a role token that something else keeps fresh, such as a sidecar that writes a file.
    pub fn role_token(token: Token) -> Self {
        Self::with_proof(Proof::Given(token), String::new(), String::new())
    }

    /// Gets role tokens from ZTS for an NToken, which is signed with the service's private key (PEM; RSA or P-256).
    pub fn service_key(
        zts_url: impl Into<String>,
        provider_domain: impl Into<String>,
        tenant_domain: impl Into<String>,
        tenant_service: impl Into<String>,
        private_key: impl Into<Material>,
    ) -> Self {
        let service = Service::new(tenant_domain.into(), tenant_service.into(), private_key.into());
        Self::with_proof(Proof::Signature(service), zts_url.into(), provider_domain.into())
    }

    /// Gets role tokens from ZTS by showing it the service's certificate.
    pub fn certificate(zts_url: impl Into<String>, provider_domain: impl Into<String>, identity: Identity) -> Self {
        Self::with_proof(Proof::Certificate(identity), zts_url.into(), provider_domain.into()).tls(Tls::new())
    }

    /// The id under which the service's public key is registered. Default: `0`.
    pub fn key_id(mut self, id: impl Into<String>) -> Self {
        self.key_id = id.into();
        self
    }

    /// The header that takes the NToken to ZTS. Default: `Athenz-Principal-Auth`.
    pub fn principal_header(mut self, name: impl Into<String>) -> Self {
        self.principal_header = name.into();
        self
    }

    /// The header that takes the role token to a broker over HTTP. Default: `Athenz-Role-Auth`.
    pub fn role_header(mut self, name: impl Into<String>) -> Self {
        self.role_header = name.into();
        self
    }

    /// How long before its end a role token is renewed; at most half its life. Default: 60 s.
    pub fn refresh_before(mut self, margin: Duration) -> Self {
        self.issuer.renewal = Renewal::Before(margin);
        self
    }

    /// Sets both [`connect_timeout`](Self::connect_timeout) and [`read_timeout`](Self::read_timeout).
    pub fn timeout(self, timeout: Duration) -> Self {
        self.connect_timeout(timeout).read_timeout(timeout)
    }

    /// How long it may take to connect to ZTS. Default: 10 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.issuer.connect_timeout = timeout;
        self
    }

    /// How long ZTS may take to answer a request. Default: 30 s.
    pub fn read_timeout(mut self, timeout: Duration) -> Self {
        self.issuer.read_timeout = timeout;
        self
    }

    /// The proxy on the way to an `https://` server, as `http://[USER:PASSWORD@]HOST:PORT`. An empty URL means none.
    /// Default: that of `HTTPS_PROXY`, unless `NO_PROXY` lists the server.
    pub fn proxy(mut self, url: impl Into<String>) -> Self {
        self.issuer.proxy = ProxySettings::new(url.into());
        self
    }

    /// TLS towards ZTS. The client's own settings are for brokers alone. Default: the system's roots.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.issuer.set_tls(match &self.proof {
            Proof::Certificate(identity) => tls.identity(identity.clone()),
            Proof::Given(_) | Proof::Signature(_) => tls,
        });
        self
    }

    fn with_proof(proof: Proof, zts_url: String, provider_domain: String) -> Self {
        Self {
            proof,
            zts_url,
            provider_domain,
            key_id: "0".into(),
            principal_header: "Athenz-Principal-Auth".into(),
            role_header: "Athenz-Role-Auth".into(),
            issuer: Issuer::new("ZTS"),
        }
    }

    /// Where to ask for a role token that lasts from two hours to a day. The setting may end in `/zts/v1` or not.
    fn url(&self) -> Result<Url, Error> {
        let (domain, base) = (escape(&self.provider_domain), self.zts_url.trim_end_matches('/'));
        let base = Url::parse(base.strip_suffix("/zts/v1").unwrap_or(base))?;
        Ok(base.extend(&format!("/zts/v1/domain/{domain}/token?minExpiryTime=7200&maxExpiryTime=86400")))
    }

    async fn fetch(&self, dialer: &Dialer) -> Result<Issued, Error> {
        let mut ntoken = Zeroizing::default();
        if let Proof::Signature(service) = &self.proof {
            let service = service.clone();
            let key_id = self.key_id.clone();
            let provider = self.issuer.tls().provider()?;
            ntoken = blocking(dialer.runtime(), move || service.ntoken(&key_id, since_1970(), &provider)).await??;
        }
        let url = self.url()?;
        let header = if ntoken.is_empty() { None } else { Some((&*self.principal_header, &**ntoken)) };
        let request = Request { method: "GET", url: &url, headers: header.as_slice(), body: b"", any_host: false };
        // The signature is the secret part of an NToken, so it is what must stay out of errors if ZTS repeats it.
        let signature = ntoken.rsplit(";s=").next().unwrap_or_default();
        let mut json = self.issuer.json(dialer, request, signature).await?;
        let expiry = seconds(&json["expiryTime"]).ok_or_else(|| self.issuer.unusable("expiryTime"))?;
        Ok(Issued { token: self.issuer.take(&mut json, "token")?, life: expiry.saturating_sub(since_1970()) })
    }
}

impl Authentication for Athenz {
    fn credentials<'a>(&'a self, context: &'a mut AuthContext) -> BoxFuture<'a, Result<Credentials, Error>> {
        let dialer = context.dialer.clone();
        Box::pin(async move {
            let token = match &self.proof {
                Proof::Given(token) => token.read(context).await?,
                Proof::Signature(_) | Proof::Certificate(_) => self.issuer.token(context, self.fetch(&dialer)).await?,
            };
            Ok(Credentials::new("athenz", token.as_bytes()).with_http_header(&self.role_header, token.as_str()))
        })
    }

    fn check(&self) -> Result<(), Error> {
        let refuse = |text| Err(Error::new(ErrorKind::InvalidSettings, text));
        if let Proof::Given(_) = self.proof {
            return Ok(());
        }
        if !is_name(&self.provider_domain) {
            return refuse("the Athenz provider domain is not a name");
        }
        if let Proof::Signature(service) = &self.proof {
            if !service.has_valid_names() || !is_name(&self.key_id) {
                return refuse("the Athenz tenant domain, service or key id is not a name");
            }
            // Signing once shows that the key can be read, and is of a kind that Athenz takes.
            service.ntoken(&self.key_id, since_1970(), &*self.issuer.tls().provider()?)?;
        }
        let url = self.url()?;
        if matches!(self.proof, Proof::Certificate(_)) && !url.is_tls() {
            return refuse("a certificate can only be shown to ZTS at an https:// URL");
        }
        self.issuer.check_url(&url)?;
        self.issuer.tls().check()
    }
}

impl fmt::Debug for Athenz {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Athenz")
            .field("proof", &self.proof)
            .field("provider_domain", &self.provider_domain)
            .finish_non_exhaustive()
    }
}

fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
