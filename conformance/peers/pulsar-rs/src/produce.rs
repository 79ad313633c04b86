//! The verbs `produce` and `produce-keyed`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use pulsar::compression::Compression;
use pulsar::producer::{Message, ProducerOptions};
use pulsar::routing_policy::{CustomRoutingPolicy, RoutingPolicy};
use pulsar::{Producer, TokioExecutor};

use crate::args::Args;
use crate::{Client, Outcome, id_text, partition_of, partitions};

pub async fn produce(client: &Client, args: &Args, topic: &str, index: i64, receipts: bool, records: &str) -> Outcome {
    let items = match records {
        "-" => std::io::stdin().lines().collect::<Result<Vec<_>, _>>()?,
        list => list.split(',').map(String::from).collect(),
    };
    let messages = items.iter().map(|item| message(args, args.get("key"), item)).collect::<Outcome<Vec<_>>>()?;
    let names = partitions(client, topic, index).await?;
    let mut producer =
        open(client, args, if index == -1 { topic } else { &names[0] }, args.get("key").is_some()).await?;
    let mut sends = Vec::new();
    for message in messages {
        // A receipt does not name its partition, so the choice is noted before the send.
        let name = route(&names, &message, sends.len());
        sends.push((producer.send_non_blocking(message).await?, name));
    }
    if args.number::<u32>("batch")?.is_some_and(|size| size > 1) {
        producer.send_batch().await?;
    }
    if !receipts {
        // The crate does not tell when a message is written.
        tokio::time::sleep(Duration::from_millis(300)).await;
        return Ok(());
    }
    for (send, name) in sends {
        println!("id={}", id_text(&send.await?.message_id.ok_or("a receipt without an id")?, name));
    }
    Ok(producer.close().await?)
}

pub async fn keyed(client: &Client, args: &Args, topic: &str, key: &str, record: &str) -> Outcome {
    // The crate has one hash, a Murmur3, so `--hash` changes nothing.
    let (message, names) = (message(args, Some(key), record)?, partitions(client, topic, -1).await?);
    let name = route(&names, &message, 0);
    let receipt = open(client, args, topic, true).await?.send_non_blocking(message).await?.await?;
    println!(
        "partition={}\nid={}",
        partition_of(name),
        id_text(&receipt.message_id.ok_or("a receipt without an id")?, name)
    );
    Ok(())
}

/// Where the message that has this place goes: by the crate's hash if it has a key, otherwise [`InTurn`].
fn route<'a>(names: &'a [String], message: &Message, place: usize) -> &'a str {
    let by_key = |key: &String| RoutingPolicy::compute_partition_index_for_key(key, names.len());
    &names[message.partition_key.as_ref().map_or(place % names.len(), by_key)]
}

/// Round robin from partition 0. The crate's own starts at a random one, and does not tell which.
#[derive(Default)]
struct InTurn(AtomicUsize);

impl CustomRoutingPolicy for InTurn {
    fn route(&self, _: &Message, partitions: usize) -> usize {
        self.0.fetch_add(1, Ordering::Relaxed) % partitions
    }
}

fn message(args: &Args, key: Option<&str>, record: &str) -> Outcome<Message> {
    let pairs = args.all("property").map(|pair| pair.split_once('=').map(|(name, value)| (name.into(), value.into())));
    Ok(Message {
        payload: hex::decode(record)?,
        partition_key: key.map(hex::decode).transpose()?.map(String::from_utf8).transpose()?,
        properties: pairs.collect::<Option<_>>().ok_or("--property takes NAME=VALUE")?,
        ..Default::default()
    })
}

async fn open(client: &Client, args: &Args, topic: &str, is_keyed: bool) -> Outcome<Producer<TokioExecutor>> {
    let compression = match args.get("compression") {
        None | Some("none") => None,
        Some("lz4") => Some(Compression::Lz4(Default::default())),
        Some("zlib") => Some(Compression::Zlib(Default::default())),
        Some("zstd") => Some(Compression::Zstd(Default::default())),
        Some("snappy") => Some(Compression::Snappy(Default::default())),
        Some(other) => return Err(format!("there is no codec {other}").into()),
    };
    let options = ProducerOptions {
        compression,
        batch_size: args.number("batch")?.filter(|size| *size > 1),
        block_queue_if_full: true,
        routing_policy: Some(if is_keyed {
            RoutingPolicy::RoundRobin
        } else {
            RoutingPolicy::Custom(Arc::new(InTurn::default()))
        }),
        ..Default::default()
    };
    Ok(client.producer().with_topic(topic).with_options(options).build().await?)
}
