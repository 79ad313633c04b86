//! Variants, beyond the runtimes in common.rs: `yield` lets the connection task run every quarter
//! of the window or queue; `no-timeout` turns the send timeout off; `ack-batch` collects 1000 ids
//! by hand for each `ack_batch`, in place of pipelined `ack` futures.
//! Not raced, as they are slower: `await-ack` awaits each ack as the crate's front page does; `grouped`
//! uses `ack_grouped` at 100 ms, `grouped-1ms` at 1 ms.

#[path = "../../common.rs"]
mod common;

use common::*;
use magnetar::PulsarClient;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

tokio_main!(run);

async fn run(a: Args) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let client = PulsarClient::builder().service_url(&a.url).build().await?;
    let (mut done, mut round_trips, yields) = (0, Vec::new(), a.has("yield"));

    if a.mode == "consume" {
        let start = Instant::now();
        let mut builder = client.consumer(&a.topic).subscription("race").receiver_queue_size(RECEIVER_QUEUE);
        let group = [("grouped", 100), ("grouped-1ms", 1)].into_iter().find(|g| a.has(g.0));
        let group = group.map(|g| Duration::from_millis(g.1));
        if let Some(time) = group {
            builder = builder.ack_group_time(time);
        }
        let consumer = builder.subscribe().await?;
        let ack_window = if a.has("await-ack") { 1 } else { RECEIVER_QUEUE };
        let ack_batch = a.has("ack-batch");
        let (mut acks, mut batches, mut ids) = (VecDeque::new(), VecDeque::new(), Vec::new());
        while done < a.count {
            let message = consumer.receive().await?;
            assert_eq!(message.payload.len(), a.size);
            if group.is_some() {
                consumer.ack_grouped(message.message_id);
            } else if ack_batch {
                ids.push(message.message_id);
                if ids.len() == RECEIVER_QUEUE || done + 1 == a.count {
                    batches.push_back(consumer.ack_batch(std::mem::take(&mut ids)));
                    if batches.len() > 2 {
                        batches.pop_front().unwrap().await?;
                    }
                }
            } else {
                acks.push_back(consumer.ack(message.message_id));
                if acks.len() == ack_window {
                    acks.pop_front().unwrap().await?;
                }
            }
            done += 1;
            if yields && done % (RECEIVER_QUEUE as u64 / 4) == 0 {
                tokio::task::yield_now().await;
            }
        }
        for ack in acks {
            ack.await?;
        }
        for batch in batches {
            batch.await?;
        }
        consumer.close().await?;
        report(done, start, round_trips);
        return Ok(());
    }

    let mut builder = client.producer(&a.topic);
    if a.batching {
        builder = builder.batching(BATCH_MESSAGES, BATCH_BYTES).batching_max_publish_delay(BATCH_DELAY);
    }
    if a.has("no-timeout") {
        builder = builder.disable_send_timeout();
    }
    let producer = builder.create().await?;
    let payload: &'static [u8] = vec![b'x'; a.size].leak(); // becomes `Bytes` with no copy
    let start = Instant::now();
    if a.mode == "rtt" {
        while done < a.count {
            let t = Instant::now();
            producer.send_bytes(payload).await?;
            round_trips.push(t.elapsed());
            done += 1;
        }
    } else {
        let mut pending = VecDeque::with_capacity(a.window);
        let yield_every = (a.window as u64).div_ceil(4);
        for i in 1..=a.count {
            pending.push_back(producer.send_bytes(payload));
            if pending.len() == a.window {
                pending.pop_front().unwrap().await?;
                done += 1;
            }
            if yields && i % yield_every == 0 {
                tokio::task::yield_now().await;
            }
        }
        for receipt in pending {
            receipt.await?;
            done += 1;
        }
    }
    report(done, start, round_trips);
    Ok(producer.close().await?)
}
