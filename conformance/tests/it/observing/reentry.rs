//! The application's code may call the client from wherever the client runs it.

use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use geminga::*;
use geminga_broker::Broker;
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};

use super::{on_this_thread, outage, subscribe};

#[test]
fn a_log_subscriber_can_send_through_the_same_client() {
    struct Shipper(Arc<OnceLock<Producer>>);
    impl<S: tracing::Subscriber> Layer<S> for Shipper {
        fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
            if let Some(producer) = self.0.get().filter(|_| *event.metadata().level() == tracing::Level::INFO) {
                drop(producer.try_send(&event.metadata().target().into()));
            }
        }
    }
    without_deadlock(|| {
        let slot = Arc::new(OnceLock::new());
        let _logging = subscribe(tracing_subscriber::registry().with(Shipper(slot.clone())));
        on_this_thread(async |broker, builder| {
            let client = builder.build().unwrap();
            slot.set(client.producer("logs").await.unwrap()).unwrap();
            outage(broker, &client, 1).await;
            client.close().await.unwrap();
            assert!(broker.stored("logs")[0].payload().starts_with(b"geminga"));
        });
    });
}

#[test]
fn a_router_can_own_the_last_handle_of_a_table_view() {
    without_deadlock(|| {
        let broker = Broker::start().unwrap();
        let client = blocking::Client::new(broker.url()).unwrap();
        let routes = client.table_view("routes").unwrap();
        let producer =
            client.producer(ProducerOptions::new("t").routing(Routing::custom(move |_, _| routes.len() as u32)));
        drop(producer.unwrap());
        client.close().unwrap();
        assert_eq!(client.usage(), Usage::default());
    });
}

fn without_deadlock(scenario: impl FnOnce() + Send + 'static) {
    let (done, ended) = mpsc::channel();
    std::thread::spawn(move || {
        scenario();
        done.send(())
    });
    ended.recv_timeout(Duration::from_secs(90)).unwrap();
}
