//! The workloads on the async client.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use geminga::keys::KeyRing;
use geminga::runtime::Runtime;
use geminga::{Client, Consumer, Producer, Tls};

use crate::workload::{Workload, file};
use crate::{Failure, Tally};

pub(crate) async fn run(runtime: impl Runtime + Clone, workload: &'static Workload) -> Result<(), Failure> {
    let mut builder = Client::builder(runtime.clone(), &workload.url);
    if workload.url.starts_with("pulsar+ssl") {
        builder = builder.tls(Tls::new().trust(file("ca.pem")?));
    }
    if workload.flag("encrypted").is_some() {
        builder = builder.keys(KeyRing::new().public("race", file("server.pem")?));
    }
    let (client, mut tally) = (builder.build()?, Tally::start());
    if workload.mode == "consume" {
        let consumer = client.consumer(workload.consumer()).await?;
        tally.count = share(&runtime, workload, |places| consume(consumer.clone(), workload, places)).await?;
        consumer.close().await?;
    } else {
        let producer = client.producer(workload.producer()).await?;
        let consumer =
            if workload.mode == "deliver" { Some(client.consumer(workload.consumer()).await?) } else { None };
        tally = Tally::start();
        match workload.mode.as_str() {
            "produce" => {
                tally.count = share(&runtime, workload, |places| produce(producer.clone(), workload, places)).await?;
            }
            "rtt" => round_trips(&producer, workload, &mut tally).await?,
            "pace" | "deliver" => pace(producer, consumer, workload, &mut tally).await?,
            _ => return Err("the modes are produce, consume, rtt, pace and deliver".into()),
        }
    }
    tally.print();
    Ok(client.close().await?)
}

/// Gives each task an equal part of the places, and adds up their counts.
async fn share<F>(runtime: &impl Runtime, workload: &Workload, task: impl Fn(Range<u64>) -> F) -> Result<u64, Failure>
where
    F: Future<Output = Result<u64, Failure>> + Send + 'static,
{
    let (tasks, (report, reports), mut count) = (workload.number("tasks"), smol::channel::unbounded(), 0);
    for index in 0..tasks {
        let (task, report) =
            (task(workload.count * index / tasks..workload.count * (index + 1) / tasks), report.clone());
        runtime.spawn(Box::pin(async move { drop(report.try_send(task.await)) }));
    }
    for _ in 0..tasks {
        count += reports.recv().await??;
    }
    Ok(count)
}

async fn consume(consumer: Consumer, workload: &Workload, places: Range<u64>) -> Result<u64, Failure> {
    let mut count = 0;
    for _ in places {
        let message = consumer.recv().await?;
        assert_eq!(message.payload().len(), workload.size);
        consumer.ack(&message)?;
        count += 1;
    }
    Ok(count)
}

async fn produce(producer: Producer, workload: &Workload, places: Range<u64>) -> Result<u64, Failure> {
    let window = (workload.window / workload.number("tasks")).max(1) as usize;
    let (mut pending, mut scratch, mut count) = (VecDeque::with_capacity(window), String::new(), 0);
    for place in places {
        pending.push_back(match workload.bare(place) {
            Some(payload) => producer.enqueue(payload).await?,
            None => producer.enqueue(workload.message(place, &mut scratch)).await?,
        });
        if pending.len() == window
            && let Some(oldest) = pending.pop_front()
        {
            oldest.await?;
            count += 1;
        }
    }
    for receipt in pending {
        receipt.await?;
        count += 1;
    }
    Ok(count)
}

async fn round_trips(producer: &Producer, workload: &Workload, tally: &mut Tally) -> Result<(), Failure> {
    for place in 0..workload.count {
        let sent = Instant::now();
        producer.send(workload.message(place, &mut String::new())).await?;
        tally.round_trips.push(sent.elapsed());
        tally.count += 1;
    }
    Ok(())
}

/// Times each message from when it was due, to its receipt, or with a consumer to its delivery.
async fn pace(
    producer: Producer,
    consumer: Option<Consumer>,
    workload: &'static Workload,
    tally: &mut Tally,
) -> Result<(), Failure> {
    let (start, (hand_over, receipts)) = (tally.start, smol::channel::unbounded());
    let due = move |place: u64| start + Duration::from_micros(100 * place);
    // A runtime's timers are too coarse for this pace, so a thread keeps it, as in the other drivers.
    std::thread::spawn(move || {
        for place in 0..workload.count {
            std::thread::sleep(due(place).saturating_duration_since(Instant::now()));
            let _ = hand_over.try_send(producer.try_send(&workload.message(place, &mut String::new())));
        }
    });
    tally.round_trips.reserve(workload.count as usize);
    for place in 0..workload.count {
        match &consumer {
            Some(consumer) => consumer.ack(&consumer.recv().await?)?,
            None => drop(receipts.recv().await??.await?),
        }
        tally.round_trips.push(due(place).elapsed());
        tally.count += 1;
    }
    while let Ok(receipt) = receipts.recv().await {
        receipt?.await?;
    }
    Ok(())
}
