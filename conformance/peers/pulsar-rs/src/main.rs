//! The conformance contract (docs/conformance.md) on the `pulsar` crate.
//!
//! Options for which the crate has no setting are not declared: chunks, encryption, schemas with encoding,
//! transactions, client certificates, batch-index acks, a nack delay and an exclusive start.

mod args;
mod consume;
mod produce;

use std::process::ExitCode;
use std::time::Duration;

use args::Args;
use pulsar::proto::MessageIdData;
use pulsar::{Authentication, ConnectionRetryOptions, OperationRetryOptions, Pulsar, TokioExecutor};

type Client = Pulsar<TokioExecutor>;
type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let runtime = tokio::runtime::Runtime::new().expect("a runtime");
    let outcome = runtime.block_on(run());
    runtime.shutdown_background();
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // The broker's code is nested in one of several error types, each of which prints it.
    let text = format!("{error:?}");
    match REFUSALS.split(' ').find(|code| text.contains(code)) {
        Some(code) => println!("error={code}"),
        None => {
            eprintln!("{error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

async fn run() -> Outcome {
    let args = Args::parse()?;
    match args.words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["capabilities"] => {
            println!("name=pulsar crate 6.9.1\nroles=producer,consumer\nfeatures={}", args::OPTIONS);
            Ok(())
        }
        ["metadata", topic] => consume::metadata(&connect(&args).await?, topic).await,
        ["produce", topic, partition, ack @ ("receipt" | "none"), records] => {
            produce::produce(&connect(&args).await?, &args, topic, partition.parse()?, ack == "receipt", records).await
        }
        ["produce-keyed", topic, key, record] => {
            produce::keyed(&connect(&args).await?, &args, topic, key, record).await
        }
        ["fetch", topic, partition, start, room] => {
            consume::fetch(&connect(&args).await?, &args, topic, partition.parse()?, start, room.parse()?).await
        }
        ["consume", topic, subscription, count] => {
            consume::consume(&connect(&args).await?, &args, topic, subscription, count.parse()?).await
        }
        _ => Err("unknown verb, or the wrong arguments for it".into()),
    }
}

async fn connect(args: &Args) -> Outcome<Client> {
    let mut builder = Pulsar::builder(std::env::var("PULSAR_SERVICE_URL")?, TokioExecutor);
    if let Some(timeout) = args.number("timeout")?.map(Duration::from_secs_f64) {
        // The crate bounds retries by count, so the counts are set to fill about that time.
        let operations =
            OperationRetryOptions { operation_timeout: timeout, retry_delay: timeout / 4, max_retries: Some(4) };
        let connections = ConnectionRetryOptions { connection_timeout: timeout, max_retries: 3, ..Default::default() };
        builder = builder.with_operation_retry_options(operations).with_connection_retry_options(connections);
    }
    if let Some(token) = args.get("token") {
        builder = builder.with_auth(Authentication { name: "token".into(), data: token.into() });
    }
    if let Some(path) = args.get("tls-ca") {
        builder = builder.with_certificate_chain_file(path)?;
    }
    Ok(builder.build().await?)
}

/// The names of the partitions that TOPIC and PARTITION stand for.
async fn partitions(client: &Client, topic: &str, index: i64) -> Outcome<Vec<String>> {
    let count = i64::from(client.lookup_partitioned_topic_number(topic).await?);
    let name = |index| format!("{topic}-partition-{index}");
    match index {
        -1 if count == 0 => Ok(vec![topic.into()]),
        -1 => Ok((0..count).map(name).collect()),
        _ if (0..count).contains(&index) => Ok(vec![name(index)]),
        _ => Err("TopicNotFound".into()),
    }
}

fn partition_of(topic: &str) -> i32 {
    topic.rsplit_once("-partition-").and_then(|(_, index)| index.parse().ok()).unwrap_or(-1)
}

fn id_text(id: &MessageIdData, topic: &str) -> String {
    format!(
        "{}:{}:{}:{}",
        id.ledger_id as i64,
        id.entry_id as i64,
        partition_of(topic).max(id.partition()),
        id.batch_index()
    )
}

const REFUSALS: &str = "AuthenticationError AuthorizationError ConsumerBusy ProducerBusy ProducerFenced TopicNotFound \
    SubscriptionNotFound TopicTerminatedError InvalidTopicName IncompatibleSchema NotAllowedError MetadataError";
