//! The contract's options for credentials.

use geminga::{ClientBuilder, ClientOptions, ConsumerOptions, Credentials, ProducerOptions, ReaderOptions};
use geminga_core::{Client, Clock, Request};

use super::Failure;
use super::args::Driver;

#[derive(Clone, Debug, clap::Args)]
pub(super) struct Security {
    /// A token to authenticate with
    #[arg(long, global = true, value_name = "TEXT", allow_hyphen_values = true, overrides_with = "token")]
    token: Option<String>,
}

impl Security {
    pub(super) fn features(_: Driver) -> &'static [&'static str] {
        &["token"]
    }

    pub(super) fn client_options(&self, options: ClientOptions) -> Result<ClientOptions, Failure> {
        Ok(self.token.iter().fold(options, |options, token| options.credentials(Credentials::token(token))))
    }

    pub(super) fn builder(&self, builder: ClientBuilder) -> Result<ClientBuilder, Failure> {
        Ok(builder)
    }

    pub(super) fn producer(&self, options: ProducerOptions) -> ProducerOptions {
        options
    }

    pub(super) fn consumer(&self, options: ConsumerOptions) -> ConsumerOptions {
        options
    }

    pub(super) fn reader(&self, options: ReaderOptions) -> ReaderOptions {
        options
    }

    /// Answers, for the plain loop, a request that is not about its sockets.
    pub(super) fn serve(&self, client: &mut Client, clock: &impl Clock, request: Request) {
        client.decline(clock, request);
    }
}
