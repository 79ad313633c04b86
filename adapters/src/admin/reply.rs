//! What a broker answers.

use std::fmt;

use geminga_core::internal::http::hide_secret;
use geminga_core::{Credentials, Error, ErrorKind};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::malformed;
use crate::http::{Response, Url};

/// A successful reply to [`Admin::call`](super::Admin::call).
pub struct Reply {
    response: Response,
    url: Url,
}

impl Reply {
    pub(super) fn new(response: Response, url: Url) -> Self {
        Self { response, url }
    }

    /// The status, from 200 to 299.
    pub fn status(&self) -> u16 {
        self.response.status
    }

    /// The first header of that name, in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.response.header(name)
    }

    /// The body.
    pub fn body(&self) -> &[u8] {
        &self.response.body
    }

    /// The body as text.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Protocol`] if it is not UTF-8.
    pub fn text(&self) -> Result<&str, Error> {
        str::from_utf8(self.body()).map_err(|error| self.malformed(error))
    }

    /// The body as JSON. An empty one is `null`, and arrays and objects may be nested 127 deep.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Protocol`] if it is not JSON, is nested more deeply, or does not fit `T`.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        // By way of a tree, as the parser does not limit the depth of what `T` skips.
        parse(self.body()).and_then(serde_json::from_value).map_err(|error| self.malformed(error))
    }

    pub(super) fn headers(&self) -> &[(String, String)] {
        &self.response.headers
    }

    pub(super) fn malformed(&self, why: impl fmt::Display) -> Error {
        malformed(shorten(&why.to_string())).at(self.url.address())
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("status", &self.status()).field("bytes", &self.body().len()).finish()
    }
}

/// The error for a status, with the reason from JSON, from the title of a web server's page or from plain text.
pub(super) fn refusal(response: &Response, credentials: Option<&Credentials>) -> Error {
    let json = parse(&response.body).unwrap_or_default();
    let text = String::from_utf8_lossy(&response.body);
    let reason = json["reason"].as_str().or(json["message"].as_str()).or_else(|| response.title()).unwrap_or(&text);
    let reason = shorten(&hide_secret(reason, credentials));
    let colon = if reason.is_empty() { "" } else { ": " };
    Error::new(ErrorKind::Http(response.status), format_args!("HTTP {}{colon}{reason}", response.status))
}

pub(super) fn parse(text: &[u8]) -> serde_json::Result<Value> {
    match without_bom(text).trim_ascii() {
        [] => Ok(Value::Null),
        text => serde_json::from_slice(text),
    }
}

pub(super) fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)
}

/// One line, fit for a terminal.
fn shorten(text: &str) -> String {
    let text = text.trim();
    let text = &text[..text.floor_char_boundary(MAX_REASON)];
    let words = text.split(|character: char| character.is_whitespace() || character.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

const MAX_REASON: usize = 1024;
