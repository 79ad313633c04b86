//! What a client shows a broker to say who it is.

use std::fmt;

use geminga_proto::internal::base64;
use zeroize::Zeroizing;

/// An authentication method's name and its data. `Debug` does not show the data.
///
/// ```
/// use geminga_core::{ClientOptions, Credentials};
///
/// // A token from a file usually ends in a line break.
/// let credentials = Credentials::token("secret\n");
/// assert_eq!(credentials.http_header(), Some(("Authorization", "Bearer secret")));
///
/// let options = ClientOptions::new("pulsar://localhost:6650").credentials(credentials);
/// assert!(!format!("{options:?}").contains("secret"));
/// ```
#[derive(Clone)]
pub struct Credentials {
    method: String,
    data: Zeroizing<Vec<u8>>,
    /// The name and the value of the HTTP header, for a method that has one.
    header: Option<(String, Zeroizing<String>)>,
}

impl Credentials {
    /// Any method that the broker has a provider for.
    pub fn new(method: impl Into<String>, data: impl Into<Vec<u8>>) -> Self {
        Self { method: method.into(), data: Zeroizing::new(data.into()), header: None }
    }

    /// A token, such as a JWT or an OAuth2 access token. White space around it is dropped.
    pub fn token(token: impl AsRef<str>) -> Self {
        // A token often comes from a file, which some editors start with a byte order mark.
        let token = token.as_ref().trim_start_matches('\u{feff}').trim();
        Self::new("token", token).with_http_header("Authorization", format!("Bearer {token}"))
    }

    /// A user name and a password.
    pub fn basic(user: &str, password: &str) -> Self {
        let pair = format!("{user}:{password}");
        let header = format!("Basic {}", base64::encode(pair.as_bytes()));
        Self::new("basic", pair).with_http_header("Authorization", header)
    }

    /// The client certificate of the TLS connection.
    pub fn client_certificate() -> Self {
        Self::new("tls", Vec::new())
    }

    /// Sets the header that carries these credentials over HTTP.
    #[must_use]
    pub fn with_http_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.header = Some((name.into(), Zeroizing::new(value.into())));
        self
    }

    /// The method's name.
    pub fn method(&self) -> &str {
        &self.method
    }

    /// The name and value of the header that carries these credentials over HTTP. The value is secret.
    pub fn http_header(&self) -> Option<(&str, &str)> {
        self.header.as_ref().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// A copy of the data for a command. It too is zeroed when it is dropped.
    pub(crate) fn data(&self) -> bytes::Bytes {
        bytes::Bytes::from_owner(self.data.clone())
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("method", &self.method).finish_non_exhaustive()
    }
}
