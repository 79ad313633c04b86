//! The contract's options for credentials, TLS and encryption.

use std::path::PathBuf;

use geminga::auth::ClientCertificate;
use geminga::keys::KeyRing;
use geminga::{
    ClientBuilder, ClientOptions, ConsumerOptions, Credentials, DecryptionFailure, Encryption, Identity,
    ProducerOptions, ReaderOptions, Tls,
};
use geminga_core::{Client, Clock, Request};

use super::Failure;
use super::args::Driver;

#[derive(Clone, Debug, clap::Args)]
pub(super) struct Security {
    /// A token to authenticate with
    #[arg(long, global = true, value_name = "TEXT", allow_hyphen_values = true, overrides_with = "token")]
    token: Option<String>,
    /// A file with the authorities to trust
    #[arg(long, global = true, value_name = "PEM")]
    tls_ca: Option<PathBuf>,
    /// A file with a client certificate
    #[arg(long, global = true, value_name = "PEM", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// A file with the client certificate's key
    #[arg(long, global = true, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Encrypt for this recipient, whose public key is in this file
    #[arg(long, global = true, value_name = "NAME=PEM", value_parser = named_file)]
    encrypt: Vec<(String, PathBuf)>,
    /// Decrypt as this recipient, whose private key is in this file
    #[arg(long, global = true, value_name = "NAME=PEM", value_parser = named_file)]
    decrypt: Vec<(String, PathBuf)>,
}

impl Security {
    pub(super) fn features(driver: Driver) -> &'static [&'static str] {
        match driver {
            Driver::Loop => &["token", "encrypt", "decrypt"],
            Driver::Tokio | Driver::Smol => &["token", "encrypt", "decrypt", "tls-ca", "tls-cert", "tls-key"],
        }
    }

    pub(super) fn client_options(&self, driver: Driver, options: ClientOptions) -> Result<ClientOptions, Failure> {
        if matches!(driver, Driver::Loop) && (self.tls_ca.is_some() || self.tls_cert.is_some()) {
            return Err("--runtime loop has no TLS".into());
        }
        Ok(self.token.iter().fold(options, |options, token| options.credentials(Credentials::token(token))))
    }

    pub(super) fn builder(&self, builder: ClientBuilder) -> ClientBuilder {
        let builder = builder.keys(self.keys());
        let tls = self.tls_ca.iter().fold(Tls::new(), |tls, file| tls.trust(file.clone()));
        match self.tls_cert.clone().zip(self.tls_key.clone()).map(|(chain, key)| Identity::new(chain, key)) {
            Some(identity) if self.token.is_some() => builder.tls(tls.identity(identity)),
            Some(identity) => builder.tls(tls).authentication(ClientCertificate::new(identity)),
            None if self.tls_ca.is_some() => builder.tls(tls),
            None => builder,
        }
    }

    pub(super) fn producer(&self, options: ProducerOptions) -> ProducerOptions {
        if self.encrypt.is_empty() {
            return options;
        }
        options.encryption(Encryption::for_recipients(self.encrypt.iter().map(|(name, _)| name.clone())))
    }

    pub(super) fn consumer(&self, options: ConsumerOptions) -> ConsumerOptions {
        if self.decrypt.is_empty() { options } else { options.decrypt(DecryptionFailure::Fail) }
    }

    pub(super) fn reader(&self, options: ReaderOptions) -> ReaderOptions {
        if self.decrypt.is_empty() { options } else { options.decrypt(DecryptionFailure::Fail) }
    }

    /// Answers, for the plain loop, a request that is not about its sockets.
    pub(super) fn serve(&self, client: &mut Client, clock: &impl Clock, request: Request) {
        match request {
            Request::WrapKey(request) => client.handle_sealing_key(clock, &request, self.keys().wrap_key(&request)),
            Request::UnwrapKey(request) => {
                client.handle_data_key(clock, &request, self.keys().unwrap_key(&request));
            }
            other => client.decline(clock, other),
        }
    }

    fn keys(&self) -> KeyRing {
        let keys = self.encrypt.iter().fold(KeyRing::new(), |keys, (name, file)| keys.public(name, file.clone()));
        self.decrypt.iter().fold(keys, |keys, (name, file)| keys.private(name, file.clone()))
    }
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    text.split_once('=').map(|(name, file)| (name.to_owned(), file.into())).ok_or("expected NAME=PEM")
}
