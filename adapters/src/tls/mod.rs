//! TLS, for `pulsar+ssl://` and `https://` URLs. The protocol core knows nothing of it but the server's name.
//!
//! The user gives [`Tls`] settings, perhaps with an [`Identity`]. A [`Connector`] holds them, and turns a plain socket
//! into an encrypted one. It makes a new rustls configuration for each connection, so that replaced files take effect.
//! In the handshake, `verifier` judges the server's certificate and `fault` names any failure. Afterwards, `stream` is
//! the socket that the rest of the client reads and writes.

mod common_name;
mod connector;
mod fault;
mod identity;
mod read_ahead;
mod settings;
mod stream;
mod system_roots;
mod verifier;

pub(crate) use self::connector::Connector;
pub use self::identity::Identity;
#[cfg(feature = "athenz")]
pub(crate) use self::identity::signing_key;
pub use self::settings::{Tls, TlsVersion};
