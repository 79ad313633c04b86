//! Runs the TLS handshake on a connected socket.
//!
//! A client has one connector for its brokers, and each token server has another, so that what is trusted for one is
//! not trusted for the other.

use std::sync::Arc;

use futures_rustls::TlsConnector;
use futures_rustls::pki_types::ServerName;
use futures_rustls::rustls::ClientConfig;
use geminga_core::Error;

use super::fault::{bad_setting, in_handshake};
use super::read_ahead::ReadAhead;
use super::settings::Tls;
use super::stream::Stream;
use super::system_roots::SystemRoots;
use crate::runtime::{Runtime, Socket, blocking};

/// TLS settings in use. Clones share them.
#[derive(Clone, Debug)]
pub(crate) struct Connector(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    settings: Tls,
    system_roots: SystemRoots,
}

impl Connector {
    pub(crate) fn new(settings: Tls) -> Self {
        Self(Arc::new(Inner { settings, system_roots: SystemRoots::default() }))
    }

    /// Finds what is wrong with the settings and their files. It blocks.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.0.settings.check()
    }

    /// The cryptography that connections use, with which an Athenz NToken is also signed.
    #[cfg(feature = "athenz")]
    pub(crate) fn provider(&self) -> Result<Arc<futures_rustls::rustls::crypto::CryptoProvider>, Error> {
        self.0.settings.crypto_provider()
    }

    /// Shakes hands with the server, whose certificate must be for `name`, and gives the encrypted socket.
    pub(crate) async fn secure(
        &self,
        runtime: &dyn Runtime,
        name: &str,
        socket: Box<dyn Socket>,
    ) -> Result<Box<dyn Socket>, Error> {
        // The zone in an address such as `fe80::1%eth0` picks an interface of this machine, so no certificate has it.
        let without_zone = name.split('%').next().unwrap_or(name);
        let server_name = ServerName::try_from(without_zone.to_owned())
            .map_err(|_| bad_setting(&format!("{name} is not a name that a certificate can have")))?;
        let connector = TlsConnector::from(self.config(runtime).await?);
        let tls = connector.connect(server_name, ReadAhead::new(socket)).await.map_err(|error| in_handshake(&error))?;
        Ok(Box::new(Stream::new(tls)))
    }

    /// The configuration for one connection, from the files as they are now.
    async fn config(&self, runtime: &dyn Runtime) -> Result<Arc<ClientConfig>, Error> {
        if let Some(config) = self.0.settings.ready_made() {
            return Ok(config.clone());
        }
        let identity = self.0.settings.current_identity().await?;
        let inner = self.0.clone();
        let read_files = move || {
            let roots = inner.settings.roots(&inner.system_roots)?;
            inner.settings.client_config(roots, identity.as_ref()).map(Arc::new)
        };
        blocking(runtime, read_files).await?
    }
}
