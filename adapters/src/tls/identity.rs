//! A client certificate, its chain and its key.

use std::fmt;
use std::sync::Arc;

use futures_rustls::pki_types::{CertificateDer, PrivateKeyDer};
use futures_rustls::rustls::crypto::CryptoProvider;
use futures_rustls::rustls::sign::{CertifiedKey, SigningKey};
use futures_rustls::rustls::{self, CertificateError, InconsistentKeys};

use super::fault::bad_material;
use crate::runtime::BoxFuture;
use crate::{Error, Material, pem};

/// A client certificate with its private key.
#[derive(Clone)]
pub struct Identity(Kind);

#[derive(Clone)]
enum Kind {
    Fixed(Pair),
    Supplied(Arc<dyn Fn() -> BoxFuture<'static, Result<Pair, Error>> + Send + Sync>),
}

#[derive(Clone, Debug)]
pub(super) struct Pair {
    chain: Material,
    key: Material,
}

impl Identity {
    /// `chain` is PEM: our certificate, then any intermediates. `key` is PEM: PKCS#1, PKCS#8 or SEC1. They can be one
    /// file. Files are read again for each connection, so a renewed certificate needs no restart.
    pub fn new(chain: impl Into<Material>, key: impl Into<Material>) -> Self {
        Self(Kind::Fixed(Pair { chain: chain.into(), key: key.into() }))
    }

    /// Asks for the chain and the key before each handshake. An error of the kind
    /// [`CredentialsUnavailable`](crate::ErrorKind::CredentialsUnavailable) is retried.
    pub fn supplier<F>(supply: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(Material, Material), Error>> + Send + 'static,
    {
        Self(Kind::Supplied(Arc::new(move || {
            let supplied = supply();
            Box::pin(async move { supplied.await.map(|(chain, key)| Pair { chain, key }) })
        })))
    }

    pub(super) fn fixed(&self) -> Option<&Pair> {
        if let Kind::Fixed(pair) = &self.0 { Some(pair) } else { None }
    }

    pub(super) async fn current(&self) -> Result<Pair, Error> {
        match &self.0 {
            Kind::Fixed(pair) => Ok(pair.clone()),
            Kind::Supplied(supply) => supply().await,
        }
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fixed() {
            Some(Pair { chain, key }) => f.debug_struct("Identity").field("chain", chain).field("key", key).finish(),
            None => f.write_str("Identity(supplier)"),
        }
    }
}

impl Pair {
    /// Blocks.
    pub(super) fn read(&self, provider: &CryptoProvider) -> Result<CertifiedKey, Error> {
        let Self { chain, key } = self;
        let certified = CertifiedKey::new(certificates(chain)?, signing_key(key, provider)?);
        match certified.keys_match() {
            Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
                Err(bad_material(format_args!("the key in {key} does not belong to the first certificate in {chain}")))
            }
            Err(rustls::Error::InvalidCertificate(CertificateError::BadEncoding)) => {
                Err(bad_material(format_args!("{chain} has a malformed certificate")))
            }
            // Brokers accept certificates that rustls will not look into, such as those of X.509 version 1.
            _ => Ok(certified),
        }
    }
}

/// Blocks. There is at least one.
pub(super) fn certificates(material: &Material) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Vec<_> = (blocks(material)?.iter())
        .filter(|block| block.label == "CERTIFICATE")
        .map(|block| CertificateDer::from(block.der.to_vec()))
        .collect();
    if found.is_empty() { Err(bad_material(format_args!("{material} holds no PEM certificate"))) } else { Ok(found) }
}

/// Blocks.
pub(crate) fn signing_key(material: &Material, provider: &CryptoProvider) -> Result<Arc<dyn SigningKey>, Error> {
    let key = blocks(material)?.iter().find_map(|block| match &*block.label {
        "RSA PRIVATE KEY" => Some(PrivateKeyDer::Pkcs1(block.der.to_vec().into())),
        "EC PRIVATE KEY" => Some(PrivateKeyDer::Sec1(block.der.to_vec().into())),
        "PRIVATE KEY" => Some(PrivateKeyDer::Pkcs8(block.der.to_vec().into())),
        _ => None,
    });
    let key = key.ok_or_else(|| bad_material(format_args!("{material} holds no PEM private key")))?;
    (provider.key_provider.load_private_key(key))
        .map_err(|_| bad_material(format_args!("the private key in {material} is malformed or of an unsupported kind")))
}

fn blocks(material: &Material) -> Result<Vec<pem::Block>, Error> {
    pem::blocks(&material.read().map_err(bad_material)?).map_err(|why| bad_material(format_args!("{material} {why}")))
}
