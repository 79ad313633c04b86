//! Many threads on shared handles, with futures that are cancelled and runtimes that end.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::thread;

use futures_lite::future::{block_on, poll_once};
use geminga::runtime::{Smol, Tokio};
use geminga::*;
use geminga_broker::Broker;
use geminga_conformance::{Lab, embedded};

use crate::ms;

embedded! { threads_share_handles_and_cancel_at_every_poll }

/// Polls at most `polls` times, and then drops the future.
fn cancel_after<T>(polls: usize, future: impl Future<Output = T>) -> Option<T> {
    let mut future = std::pin::pin!(future);
    (0..polls).find_map(|_| block_on(poll_once(&mut future)).or_else(|| (thread::yield_now(), None).1))
}

async fn threads_share_handles_and_cancel_at_every_poll(lab: Lab) {
    const SENDERS: usize = 12;
    const EACH: usize = 150;
    let (topic, client) = (lab.partitioned("t", 3), lab.client_with(lab.options().send_budget(8 << 10)));
    let consumer = client.consumer(lab.subscription(&topic).queue_size(16)).await.unwrap();
    let producer = client.producer(ProducerOptions::new(&topic).compression(Compression::Lz4)).await.unwrap();
    let received = Mutex::new(BTreeSet::new());
    thread::scope(|scope| {
        for sender in 0..SENDERS {
            let (producer, client, topic) = (producer.clone(), &client, &topic);
            scope.spawn(move || {
                for number in 0..EACH {
                    let message = Outgoing::new(format!("{sender} {number:04}")).key(sender.to_string());
                    // A cancelled wait for room has sent nothing, so trying again makes no duplicate.
                    cancel_after(number % 4, producer.enqueue(&message))
                        .unwrap_or_else(|| block_on(producer.enqueue(&message)))
                        .unwrap();
                    match number % 50 {
                        7 => drop(cancel_after(sender, client.producer(topic))),
                        8 => drop(cancel_after(sender, client.reader(topic))),
                        9 => drop(cancel_after(sender, producer.flush())),
                        _ => {}
                    }
                }
            });
        }
        for receiver in 0..4 {
            let (consumer, received) = (consumer.clone(), &received);
            scope.spawn(move || {
                while let Ok(message) =
                    cancel_after(receiver, consumer.recv()).unwrap_or_else(|| block_on(consumer.recv()))
                {
                    let _ = consumer.ack(&message);
                    let mut received = received.lock().unwrap();
                    if received.insert(message.payload().to_vec()) && received.len() == SENDERS * EACH {
                        block_on(consumer.close()).unwrap();
                    }
                }
            });
        }
        (0..5).for_each(|_| (lab.broker().cut_connections(), thread::sleep(ms(15))).0);
    });
    producer.close().await.unwrap();
    let stored: Vec<_> = (0..3).flat_map(|index| lab.broker().stored(&format!("{topic}-partition-{index}"))).collect();
    assert_eq!(stored.len(), SENDERS * EACH);
    for sender in 0..SENDERS {
        assert!(
            stored
                .iter()
                .filter(|message| message.key() == Some(&sender.to_string()))
                .map(|message| message.payload())
                .is_sorted()
        );
    }
    lab.eventually(|| {
        Usage::default() == {
            let mut usage = client.usage();
            usage.links = 0;
            usage
        }
    })
    .await;
}

/// Leaves one waiter of each kind, has `end_runtime` run, and checks that all of them fail.
fn waiters_fail(client: &Client, broker: &Broker, end_runtime: impl FnOnce()) {
    let consumer = block_on(client.consumer(ConsumerOptions::new("t", "sub"))).unwrap();
    let producer = block_on(client.producer(ProducerOptions::new("t").max_pending(1).send_timeout(None))).unwrap();
    broker.stall(true);
    let receipt = block_on(producer.enqueue("x")).unwrap();
    thread::scope(|scope| {
        let waiters = [
            scope.spawn(|| block_on(receipt).map(drop).map_err(Error::from)),
            scope.spawn(|| block_on(producer.send("y")).map(drop).map_err(Error::from)),
            scope.spawn(|| block_on(consumer.recv()).map(drop)),
            scope.spawn(|| block_on(consumer.stats()).map(drop)),
            scope.spawn(|| block_on(client.reader("u")).map(drop)),
        ];
        end_runtime();
        waiters
            .into_iter()
            .for_each(|waiter| assert_eq!(waiter.join().unwrap().unwrap_err().kind(), ErrorKind::Closed));
    });
}

#[test]
fn every_waiter_fails_when_tokio_ends() {
    let (broker, runtime) = (Broker::start().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let client = runtime.block_on(async { Client::new(Tokio::current(), broker.url()) }).unwrap();
    waiters_fail(&client, &broker, || drop(runtime));
}

#[test]
fn every_waiter_fails_when_a_smol_executor_ends() {
    let (broker, executor, (stop, stopped)) =
        (Broker::start().unwrap(), Arc::new(smol::Executor::new()), smol::channel::bounded::<()>(1));
    let client = Client::new(Smol::on(&executor), broker.url()).unwrap();
    let worker = thread::spawn(move || smol::block_on(executor.run(stopped.recv())));
    waiters_fail(&client, &broker, || drop((stop, worker)));
}

#[test]
fn handles_and_futures_move_between_threads() {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    fn sent(_: impl Send) {}
    let _ = (
        shared::<Client>,
        shared::<Producer>,
        shared::<ProducerSet>,
        shared::<Consumer>,
        shared::<Reader>,
        shared::<TableView>,
    );
    let _ = (shared::<Message>, shared::<Error>, shared::<SendError>);
    let _ = |client: Client,
             producer: Producer,
             set: ProducerSet,
             consumer: Consumer,
             transaction: Transaction,
             id: MessageId| {
        sent((client.producer("t"), client.reader("t"), client.table_view("t"), client.begin(ms(1)), client.close()));
        sent((
            producer.send("x"),
            producer.send_all(&[]),
            producer.flush(),
            producer.wait_until(|_| true),
            set.send("t", "x"),
        ));
        sent((
            consumer.recv(),
            consumer.recv_many(&mut Vec::new(), 1),
            consumer.seek(StartAt::Earliest),
            consumer.ack_confirmed([id]),
        ));
        sent(transaction.commit());
    };
    assert!(size_of::<Message>() <= 32 && size_of::<Receipt>() <= 24);
}
