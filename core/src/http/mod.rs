//! As much of HTTP/1.1 as a client of JSON services needs, without I/O. Requests and responses hold secrets, so
//! nothing here logs them or shows them in `Debug`.

mod response;
mod url;

use std::fmt::Write as _;
use std::time::Duration;

pub use self::response::{Response, ResponseParser};
pub use self::url::{Url, escape};
use crate::options::CredentialSource;
use crate::{ClientOptions, Credentials, Error, ErrorKind};

/// Appends a request to `out`. Nothing is appended if a header cannot be sent.
pub fn write_request(
    out: &mut Vec<u8>,
    method: &str,
    url: &Url,
    headers: &[(&str, &str)],
    body: &[u8],
) -> Result<(), Error> {
    let is_token = |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':');
    if let Some((name, _)) = headers.iter().find(|(name, value)| !is_token(name) || value.contains(char::is_control)) {
        let text = format_args!("the HTTP header {name:?} has a character that a header cannot have");
        return Err(Error::new(ErrorKind::CredentialsRejected, text));
    }
    let mut head = format!("{method} {} HTTP/1.1\r\nHost: {}\r\n{COMMON_HEADERS}", url.target(), url.authority());
    if method != "GET" {
        let _ = write!(head, "Content-Length: {}\r\n", body.len());
    }
    out.extend_from_slice(head.as_bytes());
    for part in headers.iter().flat_map(|&(name, value)| [name, ": ", value, "\r\n"]).chain(["\r\n"]) {
        out.extend_from_slice(part.as_bytes());
    }
    out.extend_from_slice(body);
    Ok(())
}

#[doc(hidden)]
impl Credentials {
    /// The headers that carry them to a broker.
    pub fn http_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let method = Some(self.method()).filter(|&method| method != "none");
        self.http_header().into_iter().chain(method.map(|method| ("X-Pulsar-Auth-Method-Name", method)))
    }
}

/// What an HTTP client outside the core takes from the options.
#[doc(hidden)]
impl ClientOptions {
    pub fn fixed_credentials(&self) -> Option<&Credentials> {
        if let CredentialSource::Fixed(credentials) = &self.credentials { Some(credentials) } else { None }
    }

    pub fn dial_timeout(&self) -> Duration {
        self.connect_timeout
    }
}

/// How many redirects are followed, as in the official clients.
pub const MAX_REDIRECTS: u8 = 20;

const COMMON_HEADERS: &str =
    concat!("User-Agent: Geminga/", env!("CARGO_PKG_VERSION"), "\r\nAccept: application/json\r\n");

/// A server's text without the secret that it was sent, which it can repeat.
pub fn hide_secret(text: &str, sent: Option<&crate::Credentials>) -> String {
    let secret = sent.and_then(crate::Credentials::http_header).and_then(|(_, value)| value.split_whitespace().last());
    secret.map_or_else(|| text.to_owned(), |secret| text.replace(secret, "…"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_cannot_add_another() {
        let (url, mut out) = (Url::parse("http://a/b").unwrap(), Vec::new());
        let error = write_request(&mut out, "GET", &url, &[("A", "secret\r\nB: c")], b"").unwrap_err();
        assert!(out.is_empty() && !error.to_string().contains("secret"));
        write_request(&mut out, "POST", &url, &[("A", "b")], b"hi").unwrap();
        assert!(out.starts_with(b"POST /b HTTP/1.1\r\nHost: a\r\n") && out.ends_with(b"Length: 2\r\nA: b\r\n\r\nhi"));
    }
}
