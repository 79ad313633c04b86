//! An application that makes any call of the core at any time, whether or not it makes sense.

use std::hint::black_box;
use std::time::{Duration, Instant, SystemTime};

use arbitrary::{Result, Unstructured};
use geminga_core::{
    AccessMode, Backoff, Batching, Chunking, Client, Compression, ConsumerId, ConsumerOptions, DeadLetter, Event,
    Handle, InitialPosition, KeyBatching, Message, MessageId, Outgoing, ProducerId, ProducerOptions, ProducerSetId,
    ReaderOptions, Routing, SavedPosition, SchemaInfo, SchemaKind, StartAt, SubscriptionType, TopicDomains, TopicName,
    TransactionId, WatchId,
};

pub(super) const TOPICS: &[&str] = &["a", "parted", "a", "non-persistent://public/default/a"];

type Now = (Instant, SystemTime);

#[derive(Default)]
pub(super) struct Application {
    producers: Vec<ProducerId>,
    consumers: Vec<ConsumerId>,
    transactions: Vec<TransactionId>,
    set: Option<ProducerSetId>,
    watch: Option<WatchId>,
    ids: Vec<MessageId>,
    saved: SavedPosition,
}

impl Application {
    pub(super) fn note(&mut self, event: Event) {
        if let Event::Settled(settled) = event
            && let Err(error) = settled.result(settled.count() - 1)
        {
            black_box((error.to_string(), error.message().into_owned()));
        }
    }

    pub(super) fn call(&mut self, client: &mut Client, now: &Now, input: &mut Unstructured<'_>) -> Result<()> {
        let (choice, topic) = (input.int_in_range(0..=31)?, *input.choose(TOPICS)?);
        match choice {
            _ if choice == 0 || self.producers.is_empty() => {
                self.producers.extend(client.open_producer(now, producer_options(input, topic)?));
            }
            _ if choice <= 2 || self.consumers.is_empty() => self.open_consumer(client, now, input, topic)?,
            3 => match input.int_in_range(0..=9)? {
                0 => drop(client.partitions(now, topic, input.arbitrary()?)),
                1 => drop(client.topics(now, "public/default", TopicDomains::Both)),
                2 => drop(client.schema(now, topic, None)),
                3 => drop(self.set.take().map(|set| client.close_producer_set(now, set))),
                4 if input.ratio(1, 4)? => drop(client.close(now)),
                _ => {
                    self.set = self.set.or_else(|| client.open_producer_set(ProducerOptions::default(), 1).ok());
                    let topic = TopicName::parse(topic).unwrap();
                    self.producers.extend(self.set.and_then(|set| client.producer_for(now, set, &topic).ok()));
                }
            },
            4 => match (recent(input, &self.transactions)?, input.int_in_range(0..=4)?) {
                (Some(id), 0 | 1) => drop(client.commit(now, id)),
                (Some(id), 2) => drop((client.status(Handle::Transaction(id)), client.abort(now, id))),
                _ => self.transactions.extend(client.begin(now, Duration::from_secs(5))),
            },
            5..=15 => self.produce(client, now, input)?,
            _ => self.consume(client, now, input)?,
        }
        Ok(())
    }

    fn produce(&mut self, client: &mut Client, now: &Now, input: &mut Unstructured<'_>) -> Result<()> {
        let Some(Ok(mut producer)) = recent(input, &self.producers)?.map(|id| client.producer(id)) else {
            return Ok(());
        };
        let message = Outgoing::new(vec![7; *input.choose(&[0, 5, 5, 5, 300, 2500, 9000])?]);
        let message = match input.int_in_range(0..=24)? {
            choice @ 0..=2 => {
                black_box((producer.status(), producer.last_sequence_id(), producer.name(), producer.partitions()));
                match choice {
                    0 => producer.flush(now),
                    1 => producer.flush_written(now),
                    _ => producer.close(now),
                };
                return Ok(());
            }
            3 => Outgoing::null().key("k"),
            4 => message.binary_key([0xff]).ordering_key(&b"o"[..]),
            5 => message.null_key().without_replication(),
            6 => message.sequence_id(*input.choose(&[0, 3, i64::MAX as u64 - 1, i64::MAX as u64, u64::MAX])?),
            7 => message.partition(input.int_in_range(0..=2)?),
            8 => message.deliver_at(now.1 + Duration::from_secs(2)),
            9 => message.timeout(Duration::from_millis(input.int_in_range(0..=2)?)),
            10 => message.schema(schema(input)?),
            11 => message.property("p", "v".repeat(*input.choose(&[1, 3000, 20_000])?)).event_time(now.1),
            12..=15 => recent(input, &self.transactions)?.into_iter().fold(message, Outgoing::transaction),
            16..=20 => message.key(*input.choose(&["k", "l", ""])?),
            _ => message,
        };
        for _ in 0..input.int_in_range(1..=4)? {
            let _ = black_box(producer.send(now, &Outgoing::from(&message)).map_err(|error| error.to_string()));
        }
        Ok(())
    }

    fn consume(&mut self, client: &mut Client, now: &Now, input: &mut Unstructured<'_>) -> Result<()> {
        let Some(consumer) = recent(input, &self.consumers)? else { return Ok(()) };
        if let Ok(mut view) = client.table_view(consumer) {
            match input.int_in_range(0..=3)? {
                0 => self.watch.replace(view.watch(true)).into_iter().for_each(|old| view.unwatch(old)),
                1 => drop(view.refresh(now)),
                _ => drop(self.watch.map(|watch| view.next_change(watch))),
            }
            view.iter().for_each(|(_, message)| read(message));
        }
        let Ok(mut consumer) = client.consumer(consumer) else { return Ok(()) };
        let strange = [
            MessageId::LATEST,
            MessageId::new(1, 0),
            MessageId::new(1, 1).with_batch(1, 3),
            MessageId::new(1, 0).with_batch(0, 0),
        ];
        let id = recent(input, &self.ids)?.filter(|_| !input.ratio(1, 8).unwrap_or(false));
        let (id, transaction) = (id.unwrap_or(*input.choose(&strange)?), recent(input, &self.transactions)?);
        match input.int_in_range(0..=33)? {
            0 | 1 => drop(consumer.ack(now, id)),
            2 => drop(consumer.ack_all(now, &self.ids[self.ids.len().saturating_sub(4)..])),
            3 => drop(consumer.ack_cumulative(now, id)),
            4 => drop(consumer.ack_confirmed(now, &[id])),
            5 => drop(consumer.ack_cumulative_confirmed(now, id)),
            6 => drop(transaction.map(|it| consumer.ack_in(now, it, &[id]))),
            7 => drop(transaction.map(|it| consumer.ack_cumulative_in(now, it, id))),
            8..=10 => drop(consumer.nack(now, id)),
            11 => drop(consumer.redeliver_all(now)),
            12 if input.ratio(1, 3)? => consumer.pause(now),
            12 => consumer.resume(now),
            13 | 14 => drop(consumer.seek(now, &self.place(input, now)?)),
            15 => drop((consumer.last_ids(now), consumer.stats(now), consumer.flush_acks(now))),
            16 => drop(consumer.has_available(now)),
            17 => self.saved = consumer.position().unwrap_or_default(),
            18 => self.ids.extend(consumer.locate(input.choose(TOPICS)?, id)),
            19 => match input.int_in_range(0..=2)? {
                0 => drop(consumer.unsubscribe(now, input.arbitrary()?)),
                1 => drop(consumer.drain(now, Duration::from_secs(1))),
                _ => drop(consumer.close(now)),
            },
            20 => drop(black_box((consumer.status(), consumer.active_topics().count(), consumer.subscription()))),
            _ => {
                for _ in 0..3 {
                    let result = consumer.recv(now);
                    let message = result.as_ref().map_or_else(|error| error.unreadable(), Option::as_ref);
                    self.ids.extend(message.inspect(|message| read(message)).map(Message::id));
                }
            }
        }
        Ok(())
    }

    fn open_consumer(
        &mut self,
        client: &mut Client,
        now: &Now,
        input: &mut Unstructured<'_>,
        topic: &str,
    ) -> Result<()> {
        use SubscriptionType::{Exclusive, Failover, KeyShared, Shared};
        let (flags, queue): (u16, u32) = (input.arbitrary()?, *input.choose(&[0, 1, 3, 1000, 1000])?);
        let (flag, rare) = (|bit: u16| flags >> bit & 1 == 1, |bit: u16| flags >> bit & 7 == 7);
        let opened = match input.int_in_range(0..=5)? {
            0 => client.open_table_view(now, ReaderOptions::new(topic).max_message_size(MAX_MESSAGE)),
            1 => {
                let options = if rare(0) { ReaderOptions::pattern(".*") } else { ReaderOptions::new(topic) };
                let options = options.start(self.place(input, now)?).queue_size(queue).max_message_size(MAX_MESSAGE);
                client.open_reader(now, options.stop_at_end(flag(3)).track_work(flag(4)).read_compacted(flag(5)))
            }
            _ => {
                let (name, kind) =
                    (*input.choose(&["s", "t", "u"])?, *input.choose(&[Exclusive, Failover, Shared, KeyShared])?);
                let mut options = match flags & 7 {
                    6 => ConsumerOptions::topics(TOPICS[..2].iter().copied(), name),
                    7 => ConsumerOptions::pattern("a|parted", name),
                    _ => ConsumerOptions::new(topic, name),
                }
                .subscription_type(kind)
                .initial_position(if rare(3) { InitialPosition::Latest } else { InitialPosition::Earliest })
                .durable(!rare(5))
                .queue_size(queue)
                .max_message_size(MAX_MESSAGE)
                .max_incomplete(1)
                .chunk_expiry(Duration::from_millis(500))
                .ack_incomplete(flag(8))
                .discard_corrupt(flag(9))
                .batch_index_acks(flag(10))
                .fetch_schemas(flag(11))
                .ack_timeout(rare(9).then_some(Duration::from_millis(500)))
                .nack_delay(Backoff::fixed(Duration::from_millis(1)));
                if flag(12) {
                    options = options.dead_letter(
                        DeadLetter::after_attempts(2).through_retry_topic(flag(13)).initial_subscription("s"),
                    );
                }
                if kind == KeyShared && flag(14) {
                    options = options.sticky_ranges([0..=30_000]).allow_out_of_order(flag(15));
                }
                client.open_consumer(now, options.schema(if rare(13) { Some(schema(input)?) } else { None }))
            }
        };
        self.consumers.extend(opened);
        Ok(())
    }

    fn place(&self, input: &mut Unstructured<'_>, now: &Now) -> Result<StartAt> {
        Ok(match (input.int_in_range(0..=7)?, recent(input, &self.ids)?) {
            (0, _) => StartAt::Latest,
            (1, _) => StartAt::LastMessage,
            (2, _) => StartAt::Time(now.1),
            (3, _) => StartAt::Saved(self.saved.clone()),
            (4, Some(id)) => StartAt::Id(id),
            (5, Some(id)) => StartAt::After(id),
            _ => StartAt::Earliest,
        })
    }
}

fn producer_options(input: &mut Unstructured<'_>, topic: &str) -> Result<ProducerOptions> {
    use Compression::{Lz4, Snappy, Zlib, Zstd};
    let keys = *input.choose(&[KeyBatching::Runs, KeyBatching::Grouped, KeyBatching::Mixed])?;
    let options = ProducerOptions::new(topic)
        .batching(input.ratio(3, 4)?.then(|| Batching::default().keys(keys)))
        .compression(if input.ratio(1, 3)? { *input.choose(&[Lz4, Snappy, Zlib, Zstd])? } else { Compression::None })
        .chunking(*input.choose(&[Chunking::Off, Chunking::AtBrokerLimit, Chunking::AtSize(1000)])?);
    Ok(match input.int_in_range(0..=11)? {
        0 => options.name("p").first_sequence_id(2),
        1 => options.access_mode(*input.choose(&[AccessMode::WaitForExclusive, AccessMode::ExclusiveWithFencing])?),
        2 => options.routing(Routing::Partition(1)),
        3 => options.lazy(true).max_pending(2),
        4 => options.schema(schema(input)?).compression_level(1),
        5 => options.send_timeout(None).initial_subscription("s").property("p", "v"),
        _ => options,
    })
}

fn schema(input: &mut Unstructured<'_>) -> Result<SchemaInfo> {
    let record = r#"{"type":"record","name":"R","fields":[]}"#;
    let (kind, data) =
        *input.choose(&[(SchemaKind::String, ""), (SchemaKind::Int32, ""), (SchemaKind::Avro, record)])?;
    Ok(SchemaInfo::new(kind, data).with_name("n").with_property("p", "v"))
}

/// One of the last few.
fn recent<T: Copy>(input: &mut Unstructured<'_>, all: &[T]) -> Result<Option<T>> {
    Ok(all.iter().rev().take(3).cycle().nth(input.int_in_range(0..=5)?).copied())
}

/// Metadata is parsed when it is asked for, so this asks for all of it.
fn read(message: &Message) {
    let copy = message.unshared();
    assert_eq!((copy.id(), copy.payload(), copy.key()), (message.id(), message.payload(), message.key()));
    black_box((copy.key_bytes(), copy.ordering_key(), copy.is_null(), copy.has_null_key(), copy.has_binary_key()));
    black_box((copy.publish_time(), copy.event_time(), copy.deliver_at(), copy.broker_time(), copy.broker_index()));
    black_box((copy.producer_name(), copy.sequence_id(), copy.replicated_from(), copy.replicate_to().count()));
    black_box((copy.attempt(), copy.redelivery_count(), copy.schema_version(), copy.schema_id(), copy.writer_schema()));
    black_box((copy.ciphertext(), copy.to_outgoing()));
}

const MAX_MESSAGE: usize = 1 << 20;
