//! The contract's verbs and options.

use std::time::Duration;

use clap::{Subcommand, ValueEnum};
use geminga::{ClientOptions, MessageId};

use super::Failure;
use super::security::Security;
use super::text::{parse_id, parse_key};
use super::values::Values;
use crate::flags::{Codec, Hash, Kind, pair};

/// Act as the client under test for a conformance harness, on the broker in PULSAR_SERVICE_URL
#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(super) verb: Verb,
    /// What drives the client; `loop` is a plain poll loop round the core
    #[arg(long, global = true, value_enum, default_value = "tokio", overrides_with = "runtime")]
    pub(super) runtime: Driver,
    /// The connect, operation and send timeouts
    #[arg(long, global = true, value_name = "SECONDS", value_parser = seconds, overrides_with = "timeout")]
    pub(super) timeout: Option<Duration>,
    /// Records are values as plain JSON: string, int64, avro=FILE or json=FILE
    #[arg(long, global = true, value_name = "TYPE[=FILE]", overrides_with = "schema")]
    pub(super) schema: Option<String>,
    #[command(flatten)]
    pub(super) security: Security,
}

#[derive(Debug, Subcommand)]
pub(super) enum Verb {
    /// Print the client's name, roles and options
    Capabilities,
    /// Print a topic's partitions and the last id of each
    Metadata { topic: String },
    /// Send records in order
    Produce(Produce),
    /// Send one record, routed by its key
    ProduceKeyed(ProduceKeyed),
    /// Read to the end without moving a subscription
    Fetch(Fetch),
    /// Take messages from a subscription
    Consume(Consume),
}

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true)]
pub(super) struct Produce {
    pub(super) topic: String,
    /// An index, or -1 for the topic as a whole
    #[arg(value_parser = partition)]
    pub(super) partition: Partition,
    pub(super) ack: Wait,
    /// A comma list in hex, or - for one per line of standard input
    pub(super) records: String,
    #[arg(long)]
    pub(super) compression: Option<Codec>,
    /// The most messages in a batch; 0 turns batching off
    #[arg(long)]
    pub(super) batch: Option<u32>,
    /// Split larger messages into chunks of at most this payload
    #[arg(long, value_name = "BYTES")]
    pub(super) chunk: Option<usize>,
    /// A text key for every record
    #[arg(long, value_name = "HEX", value_parser = parse_key)]
    pub(super) key: Option<String>,
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair, allow_hyphen_values = true)]
    pub(super) property: Vec<(String, String)>,
    /// Send in one transaction
    #[arg(long)]
    pub(super) txn: Option<Ending>,
}

#[derive(Debug, clap::Args)]
pub(super) struct ProduceKeyed {
    pub(super) topic: String,
    /// The hex of its UTF-8
    #[arg(value_parser = parse_key)]
    pub(super) key: String,
    pub(super) record: String,
    #[arg(long)]
    pub(super) hash: Option<Hash>,
}

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true)]
pub(super) struct Fetch {
    pub(super) topic: String,
    /// An index, or -1 for the topic as a whole
    #[arg(value_parser = partition)]
    pub(super) partition: Partition,
    /// `earliest`, or an id
    #[arg(value_name = "START", value_parser = parse_id, allow_hyphen_values = true)]
    pub(super) from: MessageId,
    pub(super) max_bytes: u64,
    #[arg(long, default_value = "inclusive")]
    pub(super) start: Inclusion,
}

#[derive(Debug, clap::Args)]
pub(super) struct Consume {
    /// A topic, a comma list, or a pattern
    pub(super) topic: String,
    pub(super) subscription: String,
    pub(super) count: u64,
    #[arg(long = "type", default_value = "exclusive")]
    pub(super) kind: Kind,
    #[arg(long, action = clap::ArgAction::Set, default_value = "false")]
    pub(super) pattern: bool,
    /// The receive queue's size
    #[arg(long)]
    pub(super) queue: Option<u32>,
    /// all, none, cumulative, nack, or the places to ack, such as 0,2
    #[arg(long, default_value = "all", value_parser = acking)]
    pub(super) ack: Acking,
    #[arg(long, action = clap::ArgAction::Set)]
    pub(super) batch_index_ack: Option<bool>,
    #[arg(long, value_name = "MILLISECONDS")]
    pub(super) nack_delay: Option<u64>,
    /// Dead-letter a message after this many redeliveries
    #[arg(long)]
    pub(super) dead_letter: Option<u32>,
    /// Stop after this long without a message
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "10")]
    pub(super) idle: Duration,
    /// Acknowledge in one transaction
    #[arg(long)]
    pub(super) txn: Option<Ending>,
}

impl Args {
    pub(super) fn values(&self) -> Result<Values, Failure> {
        Values::new(self.schema.as_deref())
    }

    pub(super) fn client_options(&self) -> Result<ClientOptions, Failure> {
        let url = std::env::var("PULSAR_SERVICE_URL").map_err(|_| "PULSAR_SERVICE_URL must hold the broker's URL")?;
        let transactions = matches!(
            &self.verb,
            Verb::Produce(Produce { txn: Some(_), .. }) | Verb::Consume(Consume { txn: Some(_), .. })
        );
        let mut options = ClientOptions::new(url).transactions(transactions);
        if let Some(timeout) = self.timeout {
            options = options.connect_timeout(timeout).operation_timeout(timeout);
        }
        self.security.client_options(self.runtime, options)
    }
}

macro_rules! choices {
    ($($name:ident { $($variant:ident),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
        pub(super) enum $name { $($variant),* }
    )*};
}

choices! {
    Driver { Tokio, Smol, Loop }
    Wait { Receipt, None }
    Ending { Commit, Abort }
    Inclusion { Inclusive, Exclusive }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Partition(pub(super) Option<u32>);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Acking {
    All,
    None,
    Cumulative,
    Nack,
    Places(Vec<u64>),
}

fn partition(text: &str) -> Result<Partition, &'static str> {
    if text == "-1" {
        Ok(Partition(None))
    } else {
        text.parse().map(|index| Partition(Some(index))).map_err(|_| "expected an index or -1")
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected a number of seconds")
}

fn acking(text: &str) -> Result<Acking, &'static str> {
    Ok(match text {
        "all" => Acking::All,
        "none" => Acking::None,
        "cumulative" => Acking::Cumulative,
        "nack" => Acking::Nack,
        _ => Acking::Places(
            text.split(',')
                .map(str::parse)
                .collect::<Result<_, _>>()
                .map_err(|_| "expected all, none, cumulative, nack or a comma list of places")?,
        ),
    })
}
