//! The verbs `metadata`, `fetch` and `consume`.

use std::time::Duration;

use futures_util::StreamExt as _;
use pulsar::consumer::{ConsumerOptions, DeadLetterPolicy, InitialPosition, Message};
use pulsar::proto::MessageIdData;
use pulsar::reader::Reader;
use pulsar::{SubType, TokioExecutor};
use tokio::time::timeout;

use crate::args::Args;
use crate::{Client, Outcome, id_text, partition_of, partitions};

pub async fn metadata(client: &Client, topic: &str) -> Outcome {
    let names = partitions(client, topic, -1).await?;
    println!("partitions={}", if names[0] == topic { 0 } else { names.len() });
    for name in names {
        let last = reader(client, &name, None).await?.get_last_message_id().await?;
        println!("partition={} {}", partition_of(&name), last_text(&last, &name));
    }
    Ok(())
}

pub async fn fetch(client: &Client, args: &Args, topic: &str, index: i64, start: &str, mut room: i64) -> Outcome {
    let start = (start != "earliest").then(|| parse_id(start)).transpose()?;
    let wait = Duration::from_secs_f64(args.number("timeout")?.unwrap_or(10.0));
    for name in partitions(client, topic, index).await? {
        let mut reader = reader(client, &name, start.clone()).await?;
        let last = reader.get_last_message_id().await?;
        println!("highWatermark={}", last_text(&last, &name));
        let mut is_done = (last.entry_id as i64) < 0 || start.as_ref().is_some_and(|start| place(start) > place(&last));
        while !is_done {
            let message = match timeout(wait, reader.next()).await?.ok_or("the reader has ended")? {
                Ok(message) => message,
                Err(error) => {
                    eprintln!("cannot read a message: {error}");
                    continue;
                }
            };
            is_done = place(message.message_id()) >= place(&last);
            room -= message.payload.data.len() as i64;
            if room < 0 {
                println!("truncatedRecordBytes={}", message.payload.data.len());
                return Ok(());
            }
            print(&message);
        }
    }
    Ok(())
}

pub async fn consume(client: &Client, args: &Args, topic: &str, subscription: &str, count: usize) -> Outcome {
    let mut builder = (client.consumer().with_subscription(subscription))
        .with_options(ConsumerOptions::default().with_initial_position(InitialPosition::Earliest));
    builder = match args.get("pattern") {
        Some("true") => builder.with_topic_regex(regex::Regex::new(&format!(r"^(?:{topic})(-partition-\d+)?$"))?),
        _ => builder.with_topics(topic.split(',')),
    };
    if let Some(name) = args.get("type") {
        let types = [SubType::Exclusive, SubType::Shared, SubType::Failover, SubType::KeyShared];
        let place = ["exclusive", "shared", "failover", "key-shared"].iter().position(|known| *known == name);
        builder = builder.with_subscription_type(types[place.ok_or("there is no such subscription type")?]);
    }
    if let Some(size) = args.number("queue")? {
        builder = builder.with_batch_size(size);
    }
    if let Some(max_redeliver_count) = args.number("dead-letter")? {
        let dead_letter_topic = format!("{topic}-{subscription}-DLQ");
        builder = builder.with_dead_letter_policy(DeadLetterPolicy { max_redeliver_count, dead_letter_topic });
    }
    let mut consumer = builder.build::<Vec<u8>>().await?;
    println!("subscribed=true");

    let (ack, idle) = (args.get("ack").unwrap_or("all"), Duration::from_secs_f64(args.number("idle")?.unwrap_or(10.0)));
    let (mut place, mut last) = (0, None);
    while place < count {
        let Ok(next) = timeout(idle, consumer.next()).await else { break };
        let Ok(message) = next.ok_or("the consumer has ended")?.inspect_err(|error| eprintln!("cannot read: {error}"))
        else {
            continue;
        };
        print(&message);
        if ack == "nack" {
            consumer.nack(&message).await?;
        } else if ack == "all" || ack.split(',').any(|wanted| wanted == place.to_string()) {
            consumer.ack(&message).await?;
        }
        (place, last) = (place + 1, Some(message));
    }
    if let Some(last) = last.filter(|_| ack == "cumulative") {
        consumer.cumulative_ack(&last).await?;
    }
    // Acks are only queued for a background task, and closing does not wait for it.
    tokio::time::sleep(Duration::from_millis(200)).await;
    Ok(consumer.close().await?)
}

async fn reader(client: &Client, topic: &str, start: Option<MessageIdData>) -> Outcome<Reader<Vec<u8>, TokioExecutor>> {
    let options = ConsumerOptions::default().durable(false);
    let options = match start {
        Some(start) => options.starting_on_message(start),
        None => options.with_initial_position(InitialPosition::Earliest),
    };
    Ok(client.reader().with_topic(topic).with_options(options).into_reader().await?)
}

fn print(message: &Message<Vec<u8>>) {
    println!("id={}", id_text(message.message_id(), &message.topic));
    message.key().iter().for_each(|key| println!("key={}", hex::encode(key)));
    for pair in &message.metadata().properties {
        println!("property={}={}", hex::encode(&pair.key), hex::encode(&pair.value));
    }
    println!("record={}", hex::encode(&message.payload.data));
}

fn last_text(id: &MessageIdData, topic: &str) -> String {
    if (id.entry_id as i64) < 0 { "none".into() } else { id_text(id, topic) }
}

fn place(id: &MessageIdData) -> (u64, u64, i32) {
    (id.ledger_id, id.entry_id, id.batch_index().max(0))
}

fn parse_id(text: &str) -> Outcome<MessageIdData> {
    let parts = text.split(':').map(str::parse).collect::<Result<Vec<i64>, _>>()?;
    let [ledger, entry, _, index] = parts[..] else { return Err("an id has four parts".into()) };
    let batch_index = (index >= 0).then_some(index as i32);
    Ok(MessageIdData { ledger_id: ledger as u64, entry_id: entry as u64, batch_index, ..Default::default() })
}
