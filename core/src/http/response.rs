//! A response, as a value.

use std::fmt;

/// A whole response.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Response {
    /// The status code.
    pub status: u16,
    /// Names as they were sent, and values.
    pub headers: Vec<(String, String)>,
    /// The body, without its chunking.
    pub body: Vec<u8>,
    /// Whether the connection can take another request.
    pub reusable: bool,
}

impl Response {
    /// The first header of that name, in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// Where the request is to be repeated, if this is a redirect.
    pub fn location(&self) -> Option<&str> {
        match self.status {
            301..=303 | 307 | 308 => self.header("location"),
            _ => None,
        }
    }

    /// The title of the page in which a web server has put its error, as Jetty does for a caller that it does not know.
    pub fn title(&self) -> Option<&str> {
        Some(str::from_utf8(&self.body).ok()?.split_once("<title>")?.1.split_once("</title>")?.0)
    }

    /// Whether the header of that name is a list with this token in it.
    pub(super) fn lists(&self, name: &str, token: &str) -> bool {
        self.header(name).is_some_and(|value| value.split(',').any(|item| item.trim().eq_ignore_ascii_case(token)))
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response").field("status", &self.status).finish_non_exhaustive()
    }
}
