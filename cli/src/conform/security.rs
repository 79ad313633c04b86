//! The contract's options for credentials, TLS and encryption.

use geminga::keys::KeyRing;
use geminga::{
    ClientBuilder, ClientOptions, ConsumerOptions, Credentials, DecryptionFailure, ProducerOptions, ReaderOptions,
};
use geminga_core::{Client, Clock, Request};

use super::Failure;
use super::args::Driver;
use crate::security::{Certificates, NamedKey, encrypt_for, key_ring, named_key};

#[derive(Clone, Debug, clap::Args)]
pub(super) struct Security {
    /// A token to authenticate with
    #[arg(long, global = true, value_name = "TEXT", allow_hyphen_values = true, overrides_with = "token")]
    token: Option<String>,
    #[command(flatten)]
    certificates: Certificates,
    /// Encrypt for this recipient, whose public key is in this file
    #[arg(long, global = true, value_name = "NAME=PEM", value_parser = named_key)]
    encrypt: Vec<NamedKey>,
    /// Decrypt as this recipient, whose private key is in this file
    #[arg(long, global = true, value_name = "NAME=PEM", value_parser = named_key)]
    decrypt: Vec<NamedKey>,
}

impl Security {
    pub(super) fn features(driver: Driver) -> &'static [&'static str] {
        match driver {
            Driver::Loop => &["token", "encrypt", "decrypt"],
            Driver::Tokio | Driver::Smol => &["token", "encrypt", "decrypt", "tls-ca", "tls-cert", "tls-key"],
        }
    }

    pub(super) fn client_options(&self, driver: Driver, options: ClientOptions) -> Result<ClientOptions, Failure> {
        if matches!(driver, Driver::Loop)
            && (self.certificates.tls_ca.is_some() || self.certificates.tls_cert.is_some())
        {
            return Err("--runtime loop has no TLS".into());
        }
        Ok(self.token.iter().fold(options, |options, token| options.credentials(Credentials::token(token))))
    }

    pub(super) fn builder(&self, builder: ClientBuilder) -> ClientBuilder {
        self.certificates.apply(builder.keys(self.keys()), None, self.token.is_some())
    }

    pub(super) fn producer(&self, options: ProducerOptions) -> ProducerOptions {
        encrypt_for(options, &self.encrypt, None)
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
        key_ring(&self.encrypt, &self.decrypt)
    }
}
