//! What only Geminga's other crates need. It can change in any release.

pub use crate::time::{event_time_from_wire, event_time_to_wire};

/// The HTTP codec.
#[cfg(feature = "_http")]
pub mod http {
    pub use crate::http::{MAX_REDIRECTS, Response, ResponseParser, Url, escape, hide_secret, write_request};
}
