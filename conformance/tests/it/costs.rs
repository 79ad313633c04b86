//! What batched traffic costs the async client, in counts that do not depend on the machine.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::future::poll_fn;
use futures_lite::{AsyncRead, AsyncWrite};
use geminga::runtime::{BoxFuture, Runtime, Smol, Socket, Timer};
use geminga::*;
use geminga_broker::Broker;

const BATCHES: u64 = 40;
const MEMBERS: u64 = 500;

#[test]
fn allocations_writes_and_wake_ups_are_per_batch() {
    let (broker, executor) = (Broker::start().unwrap(), Arc::new(smol::Executor::new()));
    let counts = Arc::new(Counts::default());
    let client = Client::new(Counting(Smol::on(&executor), counts.clone()), broker.url()).unwrap();
    let batching = Batching::default().max_messages(MEMBERS as u32).linger(true).max_delay(Duration::from_secs(20));
    let options = ConsumerOptions::new("t", "s").initial_position(InitialPosition::Earliest);
    let producer = smol::block_on(executor.run(client.producer(ProducerOptions::new("t").batching(batching)))).unwrap();
    // Everything runs on this thread, whose allocations are the ones that are counted.
    let per_batch = |work: BoxFuture<'_, ()>| {
        let made = allocation_counter::measure(|| smol::block_on(executor.run(counts.of(work))));
        [made.count_total, counts.writes.swap(0, Relaxed), counts.polls.swap(0, Relaxed)].map(|count| count / BATCHES)
    };
    let sending = per_batch(Box::pin(async {
        for _ in 0..BATCHES * MEMBERS {
            producer.enqueue(&[0; 100]).await.unwrap();
        }
        producer.flush().await.unwrap();
    }));
    assert!(sending[0] <= 10 && sending[1] <= 2 && sending[2] <= 4, "{sending:?}");
    let consumer = smol::block_on(executor.run(client.consumer(options))).unwrap();
    let receiving = per_batch(Box::pin(async {
        for _ in 0..BATCHES * MEMBERS {
            consumer.ack(&consumer.recv().await.unwrap()).unwrap();
        }
    }));
    assert!(receiving[0] <= 10 && receiving[1] <= 2 && receiving[2] <= 8, "{receiving:?}");
}

#[derive(Debug, Default)]
struct Counts {
    writes: AtomicU64,
    polls: AtomicU64,
}

impl Counts {
    async fn of(&self, mut task: BoxFuture<'_, ()>) {
        poll_fn(|cx| {
            self.polls.fetch_add(1, Relaxed);
            task.as_mut().poll(cx)
        })
        .await;
    }
}

/// A runtime or a socket that counts.
#[derive(Debug)]
struct Counting<T>(T, Arc<Counts>);

impl Runtime for Counting<Smol> {
    fn timer(&self) -> Box<dyn Timer> {
        self.0.timer()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        let counts = self.1.clone();
        self.0.spawn(Box::pin(async move { counts.of(task).await }));
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.0.spawn_blocking(work);
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        let (socket, counts) = (self.0.connect(address), self.1.clone());
        Box::pin(async move { Ok(Box::new(Counting(socket.await?, counts)) as Box<dyn Socket>) })
    }
}

impl AsyncRead for Counting<Box<dyn Socket>> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Counting<Box<dyn Socket>> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.1.writes.fetch_add(1, Relaxed);
        Pin::new(&mut self.0).poll_write_vectored(cx, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_close(cx)
    }
}
