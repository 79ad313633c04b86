//! Checks under shuttle, which tries many orders of the threads at every lock, that no wake-up is ever lost.
//!
//! Timers never ring here, so a lost wake-up cannot hide behind a deadline: it shows as a deadlock.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Instant;
use std::{fmt, io};

use shuttle::future::block_on;
use shuttle::scheduler::RandomScheduler;
use shuttle::thread;

use crate::echo::{Echo, URL};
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
        Box::pin(std::future::ready(Ok(Box::new(Echo::new()) as Box<dyn Socket>)))
    }
}

impl Timer for Model {
    fn poll_until(&mut self, _: &mut Context<'_>, _: Instant) -> Poll<()> {
        Poll::Pending
    }
}
