//! Checks under shuttle, which tries many orders of the threads at every lock, that no wake-up is ever lost.
//!
//! Timers never ring here, so a lost wake-up cannot hide behind a deadline: it shows as a deadlock.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Instant;
use std::{fmt, io};

use geminga_proto::FrameParser;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::direct::{MessageHead, Position, ReceiptHead};
use geminga_proto::internal::pb;
use shuttle::future::block_on;
use shuttle::scheduler::RandomScheduler;
use shuttle::thread;

use crate::runtime::{BoxFuture, Runtime, Socket, Timer};
use crate::*;

#[test]
fn senders_on_a_tiny_budget_all_get_their_turn() {
    check(|| {
        let client = client(ClientOptions::new(URL).send_budget(1));
        let producers = [Compression::None, Compression::Lz4]
            .map(|codec| block_on(client.producer(ProducerOptions::new("t").compression(codec))).unwrap());
        let senders = [0, 0, 1].map(|index| producers[index].clone()).map(|producer| {
            thread::spawn(move || {
                poll_and_drop(producer.enqueue("cancelled"));
                block_on(producer.send("x")).unwrap();
            })
        });
        for sender in senders {
            sender.join().unwrap();
        }
        block_on(client.close()).unwrap();
        assert_eq!(client.usage(), Usage::default());
    });
}

#[test]
fn receivers_that_give_up_swallow_no_wake_up() {
    check(|| {
        let client = client(ClientOptions::new(URL));
        let consumer = block_on(client.consumer(ConsumerOptions::new("t", "s").queue_size(1))).unwrap();
        let receivers = [consumer.clone(), consumer].map(|consumer| {
            thread::spawn(move || {
                poll_and_drop(consumer.recv()).unwrap_or_else(|| block_on(consumer.recv())).unwrap().id()
            })
        });
        let producer =
            block_on(client.producer(ProducerOptions::new("t").batching(None).compression(Compression::Lz4))).unwrap();
        assert!(block_on(producer.send_all(&["a".into(), "b".into()])).iter().all(Result::is_ok));
        let [first, second] = receivers.map(|receiver| receiver.join().unwrap());
        assert_ne!(first, second);
        block_on(client.close()).unwrap();
    });
}

#[test]
fn a_close_wakes_every_waiter() {
    check(|| {
        let client = client(ClientOptions::new(URL));
        let consumer = block_on(client.consumer(ConsumerOptions::new("t", "s").start_paused(true))).unwrap();
        let producer = block_on(client.producer(ProducerOptions::new("t").max_pending(1))).unwrap();
        let watcher = producer.clone();
        let waiters = [
            thread::spawn(move || assert_eq!(block_on(consumer.recv()).unwrap_err().kind(), ErrorKind::Closed)),
            thread::spawn(move || assert_eq!(block_on(watcher.wait_until(|_| false)).state(), State::Closed)),
            thread::spawn(move || {
                assert_eq!(block_on(producer.send_all(&["a".into(), "b".into(), "c".into()])).len(), 3)
            }),
        ];
        block_on(client.close()).unwrap();
        for waiter in waiters {
            waiter.join().unwrap();
        }
    });
}

#[test]
fn senders_of_a_set_get_their_turn_while_its_producers_come_and_go() {
    check(|| {
        let client = client(ClientOptions::new(URL).send_budget(1));
        let options = ProducerOptions::default().routing(Routing::custom(|_, _| 0));
        let set = client.producer_set(options, 1).unwrap();
        let senders = ["a", "b", "a"].map(|topic| {
            let set = set.clone();
            thread::spawn(move || {
                poll_and_drop(set.enqueue(topic, "cancelled"));
                block_on(set.send(topic, "x")).unwrap();
            })
        });
        for sender in senders {
            sender.join().unwrap();
        }
        block_on(client.close()).unwrap();
        assert_eq!(client.usage(), Usage::default());
    });
}

#[test]
fn a_sender_that_yields_is_not_overtaken_by_a_try_send_and_leaves_nothing_if_it_gives_up() {
    check(|| {
        let client = client(ClientOptions::new(URL));
        let producer = block_on(client.producer("t")).unwrap();
        let mut cx = Context::from_waker(Waker::noop());
        let whole_turn = Bytes::from(vec![0; 256 << 10]);
        let mut yielder = loop {
            let mut enqueue = Box::pin(producer.enqueue(&whole_turn));
            if enqueue.as_mut().poll(&mut cx).is_pending() {
                break enqueue;
            }
        };
        assert!(matches!(producer.try_send(&"overtaker".into()), Err(NotAccepted::ProducerFull)));
        let other = producer.clone();
        let behind = thread::spawn(move || block_on(other.send("behind")).unwrap());
        if shuttle::rand::RngCore::next_u32(&mut shuttle::rand::thread_rng()).is_multiple_of(2) {
            assert!(yielder.as_mut().poll(&mut cx).is_ready());
        }
        drop(yielder);
        behind.join().unwrap();
        block_on(client.close()).unwrap();
    });
}

#[test]
fn receipts_that_are_kept_have_their_own_outcomes_while_others_are_used_again() {
    check(|| {
        let client = client(ClientOptions::new(URL));
        let batching = Batching::default().keys(KeyBatching::Grouped).linger(true);
        let producer = block_on(client.producer(ProducerOptions::new("t").batching(batching))).unwrap();
        let enqueue = |key| block_on(producer.enqueue(Outgoing::new("x").key(key))).unwrap();
        let kept = ["a", "b", "a"].map(enqueue);
        for _ in 0..3 {
            block_on(producer.flush()).unwrap();
            enqueue("dropped");
        }
        let places = kept.map(|receipt| block_on(receipt).unwrap().id().map(|id| (id.entry(), id.batch_index())));
        assert_eq!(places, [Some((2, Some(0))), Some((1, None)), Some((2, Some(1)))]);
        block_on(client.close()).unwrap();
    });
}

#[test]
fn a_follower_of_states_is_woken_when_the_runtime_drops_an_idle_client() {
    /// It keeps the tasks that it is given, and never runs them.
    #[derive(Clone, Default)]
    struct Stopped(Arc<Mutex<Vec<BoxFuture<'static, ()>>>>);

    impl fmt::Debug for Stopped {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("Stopped")
        }
    }

    impl Runtime for Stopped {
        fn timer(&self) -> Box<dyn Timer> {
            Box::new(Model(Instant::now()))
        }

        fn spawn(&self, task: BoxFuture<'static, ()>) {
            self.0.lock().unwrap().push(task);
        }

        fn spawn_blocking(&self, _: Box<dyn FnOnce() + Send>) {}

        fn connect(&self, _: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
            Box::pin(std::future::pending())
        }
    }

    check(|| {
        let runtime = Stopped::default();
        let client = Client::new(runtime.clone(), URL).unwrap();
        let mut changes = client.state_changes();
        let follower = thread::spawn(move || block_on(changes.recv()));
        runtime.0.lock().unwrap().clear();
        assert!(follower.join().unwrap().is_none());
    });
}

const URL: &str = "pulsar://127.0.0.1";

fn check(scenario: impl Fn() + Send + Sync + 'static) {
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 20;
    shuttle::Runner::new(RandomScheduler::new_from_seed(1, 500), config).run(scenario);
}

fn client(options: ClientOptions) -> Client {
    Client::new(Model(Instant::now()), options).unwrap()
}

fn poll_and_drop<T>(future: impl Future<Output = T>) -> Option<T> {
    if let Poll::Ready(value) = std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Some(value)
    } else {
        None
    }
}

#[derive(Debug)]
struct Model(Instant);

impl Runtime for Model {
    fn now(&self) -> Instant {
        self.0
    }

    fn timer(&self) -> Box<dyn Timer> {
        Box::new(Self(self.0))
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        thread::spawn(|| block_on(task));
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        thread::spawn(work);
    }

    fn connect(&self, _: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        let peer = Echo {
            parser: FrameParser::new(1 << 20),
            output: Vec::new(),
            reader: None,
            consumer_id: 0,
            permits: 0,
            stored: VecDeque::new(),
            count: 0,
        };
        Box::pin(std::future::ready(Ok(Box::new(peer) as Box<dyn Socket>)))
    }
}

impl Timer for Model {
    fn poll_until(&mut self, _: &mut Context<'_>, _: Instant) -> Poll<()> {
        Poll::Pending
    }
}

/// A broker inside a socket, which passes what it is sent on to its one consumer.
struct Echo {
    parser: FrameParser,
    output: Vec<u8>,
    reader: Option<Waker>,
    consumer_id: u64,
    permits: u32,
    stored: VecDeque<(Position, Vec<u8>)>,
    count: i64,
}

impl Echo {
    fn answer(&mut self, command: Command, entry: &[u8]) -> Option<Command> {
        let success = |request_id| pb::CommandSuccess { request_id, schema: None }.into();
        Some(match command {
            Command::Connect(_) => pb::CommandConnected::default().into(),
            Command::PartitionedMetadata(ask) => pb::CommandPartitionedTopicMetadataResponse {
                request_id: ask.request_id,
                response: Some(0),
                ..Default::default()
            }
            .into(),
            Command::Lookup(ask) => pb::CommandLookupTopicResponse {
                request_id: ask.request_id,
                response: Some(1),
                broker_service_url: Some(URL.into()),
                ..Default::default()
            }
            .into(),
            Command::Producer(open) => {
                pb::CommandProducerSuccess { request_id: open.request_id, ..Default::default() }.into()
            }
            Command::Subscribe(open) => success(open.request_id),
            Command::CloseProducer(close) => success(close.request_id),
            Command::CloseConsumer(close) => success(close.request_id),
            Command::Flow(flow) => {
                self.consumer_id = flow.consumer_id;
                self.permits += flow.message_permits;
                return None;
            }
            Command::Send(pb::CommandSend { producer_id, sequence_id, .. }) => {
                self.count += 1;
                let position = Position { ledger: 0, entry: self.count };
                self.stored.push_back((position, entry.to_vec()));
                ReceiptHead { producer_id, sequence_id, highest_sequence_id: None, position: Some(position) }
                    .write_head(0, &mut self.output);
                return None;
            }
            _ => return None,
        })
    }
}

impl futures_io::AsyncWrite for Echo {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let this = &mut *self;
        this.parser.extend(bytes);
        while let Some(frame) = this.parser.next_frame().unwrap() {
            if let Some(reply) = this.answer(Command::decode(frame.command()).unwrap(), frame.entry()) {
                reply.write_frame(&mut this.output);
            }
        }
        while let Some((position, entry)) = this.stored.pop_front_if(|_| this.permits > 0) {
            this.permits -= 1;
            MessageHead { consumer_id: this.consumer_id, position, ..Default::default() }
                .write_head(entry.len(), &mut this.output);
            this.output.extend(entry);
        }
        if let Some(reader) = this.reader.take() {
            reader.wake();
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl futures_io::AsyncRead for Echo {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if self.output.is_empty() {
            self.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let count = buffer.len().min(self.output.len());
        buffer[..count].copy_from_slice(self.output.drain(..count).as_slice());
        Poll::Ready(Ok(count))
    }
}
