//! The flags that name certificates and keys.

use std::path::PathBuf;
use std::time::Duration;

use geminga::auth::ClientCertificate;
use geminga::keys::KeyRing;
use geminga::{ClientBuilder, Encryption, Identity, ProducerOptions, Tls};

#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct Certificates {
    /// A file with the authorities to trust, in place of the system's
    #[arg(long, global = true, value_name = "PEM")]
    pub(crate) tls_ca: Option<PathBuf>,
    /// A file with a client certificate
    #[arg(long, global = true, value_name = "PEM", requires = "tls_key")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// A file with the client certificate's key
    #[arg(long, global = true, value_name = "PEM", requires = "tls_cert")]
    pub(crate) tls_key: Option<PathBuf>,
}

impl Certificates {
    /// Adds them to any other TLS settings. A client certificate authenticates, unless there are other credentials.
    pub(crate) fn apply(&self, builder: ClientBuilder, tls: Option<Tls>, has_credentials: bool) -> ClientBuilder {
        let tls = self.tls_ca.iter().fold(tls, |tls, file| Some(tls.unwrap_or_default().trust(file)));
        let identity = self.tls_cert.as_ref().zip(self.tls_key.as_ref()).map(|(chain, key)| Identity::new(chain, key));
        match identity {
            Some(identity) if has_credentials => builder.tls(tls.unwrap_or_default().identity(identity)),
            Some(identity) => builder.tls(tls.unwrap_or_default()).authentication(ClientCertificate::new(identity)),
            None => tls.into_iter().fold(builder, ClientBuilder::tls),
        }
    }
}

/// A recipient's name, and the file with its key.
pub(crate) type NamedKey = (String, PathBuf);

pub(crate) fn named_key(text: &str) -> Result<NamedKey, &'static str> {
    text.split_once('=').map(|(name, file)| (name.to_owned(), file.into())).ok_or("expected NAME=PEM")
}

pub(crate) fn key_ring(public: &[NamedKey], private: &[NamedKey]) -> KeyRing {
    let keys = public.iter().fold(KeyRing::new(), |keys, (name, file)| keys.public(name, file.clone()));
    private.iter().fold(keys, |keys, (name, file)| keys.private(name, file.clone()))
}

pub(crate) fn encrypt_for(
    options: ProducerOptions,
    recipients: &[NamedKey],
    rotate_after: Option<Duration>,
) -> ProducerOptions {
    if recipients.is_empty() {
        return options;
    }
    let encryption = Encryption::for_recipients(recipients.iter().map(|(name, _)| name));
    options.encryption(rotate_after.into_iter().fold(encryption, Encryption::rotate_after))
}
