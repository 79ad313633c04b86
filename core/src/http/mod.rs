//! As much of HTTP/1.1 as a client of JSON services needs, without I/O. It serves HTTP lookup here, and the admin calls
//! and the token servers in the `geminga` crate.
//!
//! An [`Exchange`] writes a request and follows its redirects, and a [`ResponseParser`] reads what a connection brings.
//! Requests and responses hold secrets, so nothing here logs them or shows them in `Debug`.
//!
//! `ureq-proto` reads status lines, and says where bodies and chunks end. It logs what passes through it, so it is
//! given no request, no other header and no content: `head.rs`, `body.rs` and `request.rs` say how.

mod body;
mod exchange;
mod head;
mod parser;
mod request;
mod response;
mod url;

use std::time::Duration;

pub use self::exchange::{Exchange, Next, Policy};
pub use self::parser::ResponseParser;
pub use self::response::Response;
pub use self::url::{Url, escape};
use crate::credentials::Credentials;
use crate::options::{ClientOptions, CredentialSource};

/// A server's text without the secret that it was sent, which it can repeat.
pub fn hide_secret(text: &str, sent: Option<&Credentials>) -> String {
    // The secret is the last word of the header, after any scheme such as `Bearer`.
    let secret = sent.and_then(Credentials::http_header).and_then(|(_, value)| value.split_whitespace().last());
    match secret {
        Some(secret) => text.replace(secret, "…"),
        None => text.to_owned(),
    }
}

/// The headers that carry credentials to a broker.
pub fn credential_headers(credentials: &Credentials) -> impl Iterator<Item = (&str, &str)> {
    let method = match credentials.method() {
        "none" => None,
        method => Some(("X-Pulsar-Auth-Method-Name", method)),
    };
    credentials.http_header().into_iter().chain(method)
}

/// The options' credentials, unless they are to be requested for each connection.
pub fn fixed_credentials(options: &ClientOptions) -> Option<&Credentials> {
    match &options.credentials {
        CredentialSource::Fixed(credentials) => Some(credentials),
        CredentialSource::Requested => None,
    }
}

/// How long the options let a connection take to be made.
pub fn connect_timeout(options: &ClientOptions) -> Duration {
    options.connect_timeout
}
