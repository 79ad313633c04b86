//! The trait by which a program gives the client its keys, and the question that the client puts to it.

use geminga_core::{Error, WrappedKey};

use super::key::Key;
use crate::runtime::BoxFuture;

/// Finds keys by name. [`KeyRing`](super::KeyRing) is one, and so is an async function of a [`KeyQuery`].
///
/// ```
/// use geminga::keys::{Key, KeyQuery, KeySource};
///
/// fn in_directory() -> impl KeySource {
///     |query: KeyQuery| async move {
///         Ok(match (query.name(), query.is_private()) {
///             ("billing", true) => vec![Key::new("/keys/billing.key")],
///             ("billing", false) => vec![Key::new("/keys/billing.pub")],
///             _ => Vec::new(),
///         })
///     }
/// }
/// ```
pub trait KeySource: Send + Sync + 'static {
    /// The keys of that name; none if it is unknown. Of public keys the first is used; private keys are tried in turn.
    /// The future is dropped after the operation timeout.
    ///
    /// # Errors
    ///
    /// Fail with [`KeyFault::Unavailable`](crate::KeyFault::Unavailable) to be asked again.
    fn find(&self, query: KeyQuery) -> BoxFuture<'_, Result<Vec<Key>, Error>>;

    /// Finds mistakes in the settings, once, when the client is built.
    ///
    /// # Errors
    ///
    /// Whatever this gives is the error of [`ClientBuilder::build`](crate::ClientBuilder::build).
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }
}

impl<F, R> KeySource for F
where
    F: Fn(KeyQuery) -> R + Send + Sync + 'static,
    R: Future<Output = Result<Vec<Key>, Error>> + Send + 'static,
{
    fn find(&self, query: KeyQuery) -> BoxFuture<'_, Result<Vec<Key>, Error>> {
        Box::pin(self(query))
    }
}

/// Which key is wanted.
#[derive(Clone, Debug)]
pub struct KeyQuery {
    name: String,
    private: bool,
    metadata: Vec<(String, String)>,
}

impl KeyQuery {
    pub(super) fn for_public_key(recipient: &str) -> Self {
        Self { name: recipient.to_owned(), private: false, metadata: Vec::new() }
    }

    pub(super) fn for_private_key(wrapped: &WrappedKey) -> Self {
        Self { name: wrapped.recipient().to_owned(), private: true, metadata: wrapped.metadata() }
    }

    /// The recipient's name. That of a private key comes from a message: do not make a path of it unchecked.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the private key is wanted, rather than the public one.
    pub fn is_private(&self) -> bool {
        self.private
    }

    /// What the producer [attached](Key::metadata) to the public key.
    pub fn metadata(&self) -> &[(String, String)] {
        &self.metadata
    }
}
