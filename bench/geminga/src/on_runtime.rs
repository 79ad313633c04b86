//! The workloads on the async client.

use std::collections::VecDeque;
use std::time::Instant;

use geminga::runtime::Runtime;
use geminga::{Client, Error};

use crate::{Tally, Workload};

pub(crate) async fn run(runtime: impl Runtime, workload: Workload) -> Result<(), Error> {
    let client = Client::new(runtime, &workload.url)?;
    if workload.mode == "consume" {
        let mut tally = Tally::start();
        let consumer = client.consumer(workload.consumer()).await?;
        while tally.count < workload.count {
            let message = consumer.recv().await?;
            assert_eq!(message.payload().len(), workload.payload.len());
            consumer.ack(&message)?;
            tally.count += 1;
        }
        consumer.close().await?;
        tally.print();
        return client.close().await;
    }
    let producer = client.producer(workload.producer()).await?;
    let (mut tally, mut pending) = (Tally::start(), VecDeque::new());
    for _ in 0..workload.count {
        if workload.mode == "rtt" {
            let sent = Instant::now();
            producer.send(&workload.payload).await?;
            tally.round_trips.push(sent.elapsed());
            tally.count += 1;
            continue;
        }
        pending.push_back(producer.enqueue(&workload.payload).await?);
        if pending.len() as u64 == workload.window
            && let Some(oldest) = pending.pop_front()
        {
            oldest.await?;
            tally.count += 1;
        }
    }
    for receipt in pending {
        receipt.await?;
        tally.count += 1;
    }
    tally.print();
    client.close().await
}
