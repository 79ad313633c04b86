//! What a typed send or receive costs, against the codec alone plus the same bytes through a raw handle.
//!
//! The client runs on this thread and the broker on another, and only this thread's CPU time counts.

use std::hint::black_box;

use geminga::runtime::Tokio;
use geminga::schema::{Draft, Schema};
use geminga::{Client, ConsumerOptions, InitialPosition};
use geminga_broker::Broker;
use prost::Message as _;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

const MESSAGES: u32 = 50_000;
const ROUNDS: u32 = 31;

#[derive(Serialize, Deserialize, prost::Message)]
struct Reading {
    #[prost(string, tag = 1)]
    sensor: String,
    #[prost(int64, tag = 2)]
    taken: i64,
    #[prost(double, tag = 3)]
    level: f64,
    #[prost(bool, tag = 4)]
    valid: bool,
    #[prost(string, repeated, tag = 5)]
    tags: Vec<String>,
    #[prost(string, optional, tag = 6)]
    note: Option<String>,
}

fn main() {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let (sensor, tags) = ("attic-north-17".into(), vec!["indoor".into(), "battery".into()]);
        let reading = Reading { sensor, taken: 1_700_000_000_123, level: 21.5, valid: true, tags, note: None };
        let (json, avro) = (Schema::<Reading>::json().unwrap(), Schema::<Reading>::avro().unwrap());
        // Prost's own `encode` and `decode` are at work under every Protobuf schema.
        let protobuf = Schema::protobuf_with(avro.info().unwrap().data()).unwrap();

        let encode = |value: &Reading, out: &mut Vec<u8>| serde_json::to_writer(out, value).unwrap();
        compare("JSON", &json, &reading, encode, |bytes| serde_json::from_slice(bytes).unwrap()).await;
        let encode = |value: &Reading, out: &mut Vec<u8>| value.encode(out).unwrap();
        compare("Protobuf", &protobuf, &reading, encode, |bytes| Reading::decode(bytes).unwrap()).await;
        let encode = |value: &Reading, out: &mut Vec<u8>| Draft::new(out).write(&avro, value).unwrap();
        compare("Avro", &avro, &reading, encode, |bytes| avro.decode_outgoing(&bytes.into()).unwrap()).await;
        let encode = |value: &i64, out: &mut Vec<u8>| out.extend(value.to_be_bytes());
        compare("int64", &Schema::int64(), &7, encode, |bytes| i64::from_be_bytes(bytes.try_into().unwrap())).await;
    });
}

/// The six timings take turns, and each keeps its best round.
async fn compare<T: 'static>(
    name: &str,
    schema: &Schema<T>,
    value: &T,
    encode: impl Fn(&T, &mut Vec<u8>),
    decode: impl Fn(&[u8]) -> T,
) {
    let (mut payload, mut buffer, mut best) = (Vec::new(), Vec::new(), [f64::MAX; 6]);
    encode(value, &mut payload);
    for _ in 0..ROUNDS {
        let broker = Broker::start().unwrap();
        let client = Client::new(Tokio::current(), broker.url()).unwrap();
        let raw = client.producer("raw").await.unwrap();
        let typed = client.typed_producer("typed", schema.clone()).await.unwrap();
        let subscription = |name| ConsumerOptions::new("typed", name).initial_position(InitialPosition::Earliest);
        let round = [
            timed(async {
                for _ in 0..MESSAGES {
                    buffer.clear();
                    encode(black_box(value), black_box(&mut buffer));
                }
            })
            .await,
            timed(async {
                for _ in 0..MESSAGES {
                    raw.enqueue(black_box(&payload)).await.unwrap();
                }
                raw.flush().await.unwrap();
            })
            .await,
            timed(async {
                for _ in 0..MESSAGES {
                    typed.enqueue(black_box(value)).await.unwrap();
                }
                typed.flush().await.unwrap();
            })
            .await,
            timed(async { (0..MESSAGES).for_each(|_| drop(black_box(decode(black_box(&payload))))) }).await,
            timed(async {
                let consumer = client.consumer(subscription("raw")).await.unwrap();
                for _ in 0..MESSAGES {
                    consumer.ack(black_box(&consumer.recv().await.unwrap())).unwrap();
                }
            })
            .await,
            timed(async {
                let consumer = client.typed_consumer(subscription("typed"), schema.clone()).await.unwrap();
                for _ in 0..MESSAGES {
                    consumer.ack(black_box(&consumer.recv().await.unwrap())).unwrap();
                }
            })
            .await,
        ];
        best = std::array::from_fn(|place| best[place].min(round[place]));
        client.close().await.unwrap();
    }
    for (way, [codec, raw, typed]) in ["send", "receive"].into_iter().zip(best.as_chunks().0) {
        let (size, ratio) = (payload.len(), typed / (codec + raw));
        println!(
            "{name} {way}, {size} bytes: codec {codec:.0} ns, raw {raw:.0} ns, typed {typed:.0} ns, {ratio:.2} times"
        );
    }
}

/// Nanoseconds per message.
async fn timed(work: impl Future<Output = ()>) -> f64 {
    let start = clock_gettime(ClockId::ThreadCPUTime);
    work.await;
    let time = clock_gettime(ClockId::ThreadCPUTime) - start;
    (time.tv_sec as f64 * 1e9 + time.tv_nsec as f64) / f64::from(MESSAGES)
}
