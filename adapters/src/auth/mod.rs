//! Ways to tell a broker who the client is, for
//! [`ClientBuilder::authentication`](crate::ClientBuilder::authentication).
//!
//! [`Credentials`] that never change, such as [`Credentials::basic`], are an [`Authentication`] as they are.
//!
//! The protocol core only knows when credentials are needed: for a new connection, for a broker's challenge, or because
//! the last ones have run out. Each time, the client calls the [`Authentication`] with an [`AuthContext`] that says
//! which it is, and takes the answer back to the core.

#[cfg(feature = "athenz")]
mod athenz;
#[cfg(any(feature = "oauth2", feature = "athenz"))]
mod issuer;
#[cfg(feature = "athenz")]
mod ntoken;
#[cfg(feature = "oauth2")]
mod oauth2;
#[cfg(feature = "auth-plugins")]
mod parameters;
#[cfg(feature = "auth-plugins")]
mod plugin;
mod token;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use geminga_core::AuthStep;
use geminga_core::{Address, Credentials, Error};

#[cfg(feature = "athenz")]
pub use self::athenz::Athenz;
#[cfg(feature = "oauth2")]
pub use self::oauth2::OAuth2;
#[cfg(feature = "auth-plugins")]
pub use self::plugin::{from_plugin, ignored_parameters};
pub use self::token::Token;
use crate::dialer::Dialer;
use crate::runtime::{BoxFuture, Runtime};
#[cfg(feature = "_tls")]
use crate::tls::Identity;

/// A source of credentials. It is asked for each new connection, each challenge and each HTTP lookup.
///
/// ```
/// use geminga::auth::{AuthContext, AuthStep, Authentication};
/// use geminga::{Credentials, Error, runtime::BoxFuture};
///
/// struct Echo;
///
/// impl Authentication for Echo {
///     fn credentials<'a>(&'a self, context: &'a mut AuthContext) -> BoxFuture<'a, Result<Credentials, Error>> {
///         Box::pin(async move {
///             Ok(match context.step() {
///                 AuthStep::Challenge(data) => Credentials::new("echo", data.to_vec()),
///                 _ => Credentials::new("echo", "hello"),
///             })
///         })
///     }
/// }
/// ```
pub trait Authentication: Send + Sync + 'static {
    /// The answer to [`AuthContext::step`]. The future is dropped if the connection ends first.
    ///
    /// # Errors
    ///
    /// Fail with [`CredentialsUnavailable`](crate::ErrorKind::CredentialsUnavailable) to be asked again after a
    /// back-off, and with [`CredentialsRejected`](crate::ErrorKind::CredentialsRejected) to fail the open.
    fn credentials<'a>(&'a self, context: &'a mut AuthContext) -> BoxFuture<'a, Result<Credentials, Error>>;

    /// Finds mistakes in the settings, once, when the client is built.
    ///
    /// # Errors
    ///
    /// Whatever this gives is the error of [`ClientBuilder::build`](crate::ClientBuilder::build).
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    /// The certificate that connections to brokers must show for this method to work.
    #[cfg(feature = "_tls")]
    fn identity(&self) -> Option<Identity> {
        None
    }
}

macro_rules! forward {
    ($($pointer:ident),*) => {$(
        impl<A: Authentication + ?Sized> Authentication for $pointer<A> {
            fn credentials<'a>(&'a self, context: &'a mut AuthContext) -> BoxFuture<'a, Result<Credentials, Error>> {
                (**self).credentials(context)
            }

            fn check(&self) -> Result<(), Error> {
                (**self).check()
            }

            #[cfg(feature = "_tls")]
            fn identity(&self) -> Option<Identity> {
                (**self).identity()
            }
        }
    )*};
}

forward!(Arc, Box);

impl Authentication for Credentials {
    fn credentials<'a>(&'a self, _: &'a mut AuthContext) -> BoxFuture<'a, Result<Credentials, Error>> {
        Box::pin(std::future::ready(Ok(self.clone())))
    }
}

/// Authenticates by a client certificate, whose common name is the role.
///
/// ```no_run
/// use geminga::auth::ClientCertificate;
/// use geminga::{Client, Identity, runtime::Tokio};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), geminga::Error> {
/// let client = Client::builder(Tokio::current(), "pulsar+ssl://pulsar.example:6651")
///     .authentication(ClientCertificate::new(Identity::new("billing.crt", "billing.key")))
///     .build()?;
/// # client.close().await
/// # }
/// ```
#[cfg(feature = "_tls")]
#[derive(Clone, Debug)]
pub struct ClientCertificate(Identity);

#[cfg(feature = "_tls")]
impl ClientCertificate {
    /// Shows `identity` on every connection to a broker.
    pub fn new(identity: Identity) -> Self {
        Self(identity)
    }
}

#[cfg(feature = "_tls")]
impl Authentication for ClientCertificate {
    fn credentials<'a>(&'a self, _: &'a mut AuthContext) -> BoxFuture<'a, Result<Credentials, Error>> {
        Box::pin(std::future::ready(Ok(Credentials::client_certificate())))
    }

    fn identity(&self) -> Option<Identity> {
        Some(self.0.clone())
    }
}

/// Why an [`Authentication`] is asked, and for whom.
pub struct AuthContext {
    dialer: Arc<Dialer>,
    address: Address,
    step: AuthStep,
    memory: Memory,
    /// Shared with the task that runs the method. That task must read it while the method's future has this context
    /// borrowed.
    outlives_connection: Arc<AtomicBool>,
}

/// The values of [`AuthContext::state`] for one connection, at most one of each type. The driver keeps them between
/// steps.
pub(crate) type Memory = Vec<Box<dyn Any + Send + Sync>>;

impl AuthContext {
    pub(crate) fn new(dialer: Arc<Dialer>, address: Address, step: AuthStep, memory: Memory) -> Self {
        Self { dialer, address, step, memory, outlives_connection: Arc::default() }
    }

    /// Has the method's future run to its end even if the connection ends first. It must have time limits of its own.
    #[cfg(any(feature = "oauth2", feature = "athenz"))]
    fn outlive_connection(&self) {
        self.outlives_connection.store(true, std::sync::atomic::Ordering::Relaxed);
    }

    pub(crate) fn outlives_connection(&self) -> Arc<AtomicBool> {
        self.outlives_connection.clone()
    }

    pub(crate) fn into_memory(self) -> Memory {
        self.memory
    }

    /// What the credentials answer.
    pub fn step(&self) -> &AuthStep {
        &self.step
    }

    /// The host that will get them.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The client's runtime.
    pub fn runtime(&self) -> &dyn Runtime {
        self.dialer.runtime()
    }

    /// This connection's value of the type `T`. It lasts from step to step, and is dropped with the connection.
    pub fn state<T: Default + Send + Sync + 'static>(&mut self) -> &mut T {
        if !self.memory.iter().any(|value| value.is::<T>()) {
            self.memory.push(Box::new(T::default()));
        }
        self.memory.iter_mut().find_map(|value| value.downcast_mut()).expect("it is there by now")
    }
}

impl fmt::Debug for AuthContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AuthContext").field("address", &self.address).finish_non_exhaustive()
    }
}
