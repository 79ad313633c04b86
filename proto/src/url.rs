//! Service URLs and the addresses in them.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;
use std::sync::Arc;

/// Where a cluster is: a scheme and one or more hosts, as in `pulsar+ssl://a,b:7000,[::1]`.
///
/// | Scheme | Default port |
/// |---|---|
/// | `pulsar` | 6650 |
/// | `pulsar+ssl` | 6651 |
/// | `http` | 80 |
/// | `https` | 443 |
///
/// Hosts are separated by `,` or `;`. A path is allowed and dropped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub struct ServiceUrl {
    tls: bool,
    http: bool,
    addresses: Vec<Address>,
}

impl ServiceUrl {
    /// Reads a URL.
    pub fn parse(url: &str) -> Result<Self, UrlError> {
        // Before anything that quotes the URL, since it may hold a password.
        if url.contains('@') {
            return Err(UrlError::Credentials);
        }
        let (scheme, rest) = url.trim().split_once("://").ok_or_else(|| UrlError::Scheme(url.into()))?;
        let (tls, http, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "pulsar" => (false, false, 6650),
            "pulsar+ssl" => (true, false, 6651),
            "http" => (false, true, 80),
            "https" => (true, true, 443),
            _ => return Err(UrlError::Scheme(url.into())),
        };
        let hosts = rest.find(['/', '?', '#']).map_or(rest, |end| &rest[..end]);
        let addresses = hosts.split([',', ';']).map(|host| Address::parse(host.trim(), default_port));
        Ok(Self { tls, http, addresses: addresses.collect::<Result<_, _>>()? })
    }

    /// Whether connections use TLS.
    pub fn is_tls(&self) -> bool {
        self.tls
    }

    /// Whether lookups go over HTTP.
    pub fn is_http(&self) -> bool {
        self.http
    }

    /// The hosts, in the order given. There is at least one.
    pub fn addresses(&self) -> &[Address] {
        &self.addresses
    }
}

impl fmt::Display for ServiceUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = match (self.http, self.tls) {
            (false, false) => "pulsar://",
            (false, true) => "pulsar+ssl://",
            (true, false) => "http://",
            (true, true) => "https://",
        };
        for address in &self.addresses {
            write!(f, "{separator}{address}")?;
            separator = ",";
        }
        Ok(())
    }
}

impl FromStr for ServiceUrl {
    type Err = UrlError;

    fn from_str(url: &str) -> Result<Self, UrlError> {
        Self::parse(url)
    }
}

/// A host name or IP address, and a port. Cloning is cheap.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    host: Arc<str>,
    port: u16,
}

impl Address {
    /// An address of `host`, which may be an IPv6 address with or without brackets.
    pub fn new(host: impl AsRef<str>, port: u16) -> Self {
        let host = host.as_ref();
        Self { host: host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host).into(), port }
    }

    /// The host, without brackets, as resolvers and certificate checks want it.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    fn parse(text: &str, default_port: u16) -> Result<Self, UrlError> {
        let bad_host = || UrlError::Host(text.into());
        let is_name = |name: &str| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        };
        let (host, port) = match text.strip_prefix('[') {
            Some(bracketed) => {
                let (host, rest) = bracketed.split_once(']').ok_or_else(bad_host)?;
                let (ip, zone) = host.split_once('%').map_or((host, None), |(ip, zone)| (ip, Some(zone)));
                if ip.parse::<Ipv6Addr>().is_err() || !zone.is_none_or(is_name) {
                    return Err(bad_host());
                }
                (host, if rest.is_empty() { None } else { Some(rest.strip_prefix(':').ok_or_else(bad_host)?) })
            }
            None if text.is_empty() => return Err(UrlError::NoHost),
            None => {
                let (host, port) = text.rsplit_once(':').map_or((text, None), |(host, port)| (host, Some(port)));
                if !is_name(host) {
                    return Err(bad_host());
                }
                (host, port)
            }
        };
        let port = match port {
            None => default_port,
            Some(digits) => (digits.parse().ok())
                .filter(|&port| port != 0 && !digits.starts_with('+'))
                .ok_or_else(|| UrlError::Port(text.into()))?,
        };
        Ok(Self::new(host, port))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Why a text is not a [`ServiceUrl`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[doc(hidden)]
pub enum UrlError {
    /// This URL has no scheme, or an unknown one.
    #[error("the service URL `{0}` must start with pulsar://, pulsar+ssl://, http:// or https://")]
    Scheme(String),
    /// The list of hosts, or an item of it, is empty.
    #[error("a host is missing in the service URL")]
    NoHost,
    /// This item is not a host name or an IP address.
    #[error("`{0}` in the service URL is not a host name, an IPv4 address, or an IPv6 address in brackets")]
    Host(String),
    /// This item's port is not valid.
    #[error("the port of `{0}` in the service URL is not a number from 1 to 65535")]
    Port(String),
    /// The URL has a `user@` part.
    #[error("a service URL cannot hold credentials (it has an `@`); give them as the client's authentication")]
    Credentials,
}
