//! The settings that the adapters add to the core's.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, io};

use crate::auth::Authentication;
use crate::driver::{Core, Driver, Resolver, SecuritySettings};
use crate::observe::{Interceptor, Observers};
use crate::runtime::Runtime;
use crate::{Address, Client, ClientOptions, Error};

/// The settings of a [`Client`] for I/O, security and observing, from [`Client::builder`].
#[must_use]
pub struct ClientBuilder {
    runtime: Box<dyn Runtime>,
    options: ClientOptions,
    resolver: Option<Resolver>,
    security: SecuritySettings,
    observers: Observers,
}

impl ClientBuilder {
    pub(crate) fn new(runtime: Box<dyn Runtime>, options: ClientOptions) -> Self {
        Self {
            runtime,
            options,
            resolver: None,
            security: SecuritySettings::default(),
            observers: Observers::default(),
        }
    }

    /// Finds the socket addresses of a host and port, on every dial, in place of the system's resolver.
    pub fn resolver<F>(mut self, resolve: impl Fn(Address) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
    {
        self.resolver = Some(Box::new(move |address| Box::pin(resolve(address))));
        self
    }

    /// Sets whom to trust and how to talk. The service URL must then be `pulsar+ssl://` or `https://`.
    #[cfg(feature = "_tls")]
    pub fn tls(mut self, tls: crate::Tls) -> Self {
        self.security.tls = Some(tls);
        self
    }

    /// Sets where credentials come from, in place of [`ClientOptions::credentials`].
    pub fn authentication(mut self, authentication: impl Authentication) -> Self {
        self.security.authentication = Some(Arc::new(authentication));
        self
    }

    /// Sets where the keys of end-to-end encryption come from.
    #[cfg(feature = "encryption")]
    pub fn keys(mut self, keys: impl crate::keys::KeySource) -> Self {
        self.security.keys = Some(Arc::new(keys));
        self
    }

    /// Adds an interceptor. They run in the order that they were added.
    pub fn interceptor(mut self, interceptor: impl Interceptor) -> Self {
        self.observers.interceptors.push(Box::new(interceptor));
        self
    }

    /// Makes a `tracing` span for each send, receive, ack and reconnect, at the level `INFO` and with the target
    /// `geminga`. Default: off.
    pub fn spans(mut self, on: bool) -> Self {
        self.observers.spans = on;
        self
    }

    /// Makes the client, or says which setting is wrong. It reads certificates and keys once, to check them.
    pub fn build(self) -> Result<Client, Error> {
        let (now, seed) = ((self.runtime.now(), SystemTime::now()), RandomState::new().hash_one(std::process::id()));
        let (security, options) = self.security.finish(self.options)?;
        let core = Core::new(&now, options.offload(true), seed)?;
        Ok(Client {
            owner: Arc::new(Driver::start(self.runtime, core, self.resolver, security, self.observers.if_any())),
        })
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("options", &self.options).finish_non_exhaustive()
    }
}
