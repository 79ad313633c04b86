//! What each verb does.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use geminga::{
    Backoff, Batching, Chunking, Compression, ConsumerOptions, DeadLetter, Error, ErrorCode, ErrorKind,
    InitialPosition, KeyHash, Message, Outgoing, ProducerOptions, ReaderOptions, Routing, StartAt, TopicName,
};

use super::Failure;
use super::args::{Acking, Args, Consume, Ending, Fetch, Inclusion, Produce, ProduceKeyed, Wait};
use super::security::Security;
use super::session::{Session, Settle};
use super::text::{self, say};
use super::values::Values;
use crate::flags::Kind;

pub(super) fn capabilities(args: &Args) -> Result<(), Failure> {
    let features = [FEATURES, Security::features(args.runtime)].concat().join(",");
    Ok(say(format_args!("name=geminga\nroles=producer,consumer\nfeatures={features}"))?)
}

pub(super) fn metadata(session: &mut dyn Session, topic: &str) -> Result<(), Failure> {
    let partitions = session.partitions(topic)?;
    session.open_reader(ReaderOptions::new(topic).start(StartAt::Latest).start_paused(true))?;
    let mut last_ids = session.last_ids()?;
    last_ids.sort_by_key(|(topic, _)| topic.partition_index());
    say(format_args!("partitions={partitions}"))?;
    for (topic, last) in last_ids {
        say(format_args!(
            "partition={} {}",
            text::index(topic.partition_index().filter(|_| partitions > 0)),
            text::last_id(last)
        ))?;
    }
    Ok(session.close()?)
}

pub(super) fn produce(session: &mut dyn Session, args: &Args, produce: &Produce) -> Result<(), Failure> {
    let (options, values) = (produce_options(args, produce)?, args.values()?);
    let records = records(&produce.records, &values)?;
    session.open_producer(values.producer(options))?;
    if produce.txn.is_some() {
        session.begin(TRANSACTION_TIMEOUT)?;
    }
    let mut accepted = Ok(());
    for record in records {
        let message = produce.key.iter().fold(record, Outgoing::key);
        accepted = session
            .enqueue(produce.property.iter().fold(message, |message, (name, value)| message.property(name, value)));
        if accepted.is_err() {
            break;
        }
    }
    if produce.ack == Wait::None && produce.txn.is_none() {
        session.flush_written()?;
        // A socket that is closed with unread input is reset, which can discard what the broker has not read yet.
        session.linger(Duration::from_millis(200));
        return Ok(accepted?);
    }
    for sent in session.receipts() {
        let sent = sent?;
        if produce.ack == Wait::Receipt {
            say(format_args!("id={}", text::sent_id(sent)))?;
        }
    }
    accepted?;
    finish(session, produce.txn)
}

pub(super) fn produce_keyed(session: &mut dyn Session, args: &Args, keyed: &ProduceKeyed) -> Result<(), Failure> {
    let values = args.values()?;
    let record = values.message(text::unhex(&keyed.record)?)?;
    let hash = keyed.hash.map(KeyHash::from).unwrap_or_default();
    session.open_producer(values.producer(producer_options(args, &keyed.topic).key_hash(hash)))?;
    session.enqueue(record.key(&keyed.key))?;
    for sent in session.receipts() {
        let sent = sent?;
        say(format_args!("partition={}\nid={}", text::index(sent.partition()), text::sent_id(sent)))?;
    }
    finish(session, None)
}

pub(super) fn fetch(session: &mut dyn Session, args: &Args, fetch: &Fetch) -> Result<(), Failure> {
    let (mut topic, values) = (TopicName::parse(&fetch.topic)?, args.values()?);
    if let Some(index) = fetch.partition.0 {
        if index >= session.partitions(&fetch.topic)? {
            return Err(Error::new(ErrorKind::Refused(ErrorCode::TopicNotFound), "there is no such partition").into());
        }
        topic = topic.partition(index);
    }
    let start = if fetch.start == Inclusion::Inclusive { StartAt::Id(fetch.from) } else { StartAt::After(fetch.from) };
    session.open_reader(values.reader(args.security.reader(ReaderOptions::new(topic.as_str()).start(start))))?;
    let mut ends = HashMap::new();
    for (topic, last) in session.last_ids()? {
        say(format_args!("highWatermark={}", text::last_id(last)))?;
        ends.extend(last.map(|last| (topic, (last.ledger(), last.entry()))));
    }
    let mut left = fetch.max_bytes;
    while !ends.is_empty() && session.has_available()? {
        let Some(message) = readable(session.receive(Duration::ZERO))?.flatten() else { continue };
        if ends.get(message.topic()).is_none_or(|&end| (message.id().ledger(), message.id().entry()) > end) {
            ends.remove(message.topic());
            continue;
        }
        let Some(record) = decoded(&values, &message) else { continue };
        let Some(rest) = left.checked_sub(record.len() as u64) else {
            say(format_args!("truncatedRecordBytes={}", record.len()))?;
            break;
        };
        left = rest;
        text::say_message(&message, &record)?;
    }
    finish(session, None)
}

pub(super) fn consume(session: &mut dyn Session, args: &Args, consume: &Consume) -> Result<(), Failure> {
    let values = args.values()?;
    session.open_consumer(values.consumer(args.security.consumer(consume_options(consume)?)))?;
    if consume.txn.is_some() {
        session.begin(TRANSACTION_TIMEOUT)?;
    }
    if let Err(failure) = take(session, consume, &values) {
        // The acks of what was printed still go out.
        let _ = session.close();
        return Err(failure);
    }
    finish(session, consume.txn)
}

fn take(session: &mut dyn Session, consume: &Consume, values: &Values) -> Result<(), Failure> {
    say(format_args!("subscribed=true"))?;
    let (mut taken, mut last) = (0, None);
    while taken < consume.count {
        let message = match readable(session.receive(consume.idle))? {
            Some(Some(message)) => message,
            Some(None) => break,
            None => continue,
        };
        let Some(record) = decoded(values, &message) else { continue };
        text::say_message(&message, &record)?;
        match &consume.ack {
            Acking::All => session.settle(message.id(), Settle::Ack)?,
            Acking::Places(places) if places.contains(&taken) => session.settle(message.id(), Settle::Ack)?,
            Acking::Nack => session.settle(message.id(), Settle::Nack)?,
            _ => {}
        }
        (taken, last) = (taken + 1, Some(message.id()));
    }
    if let Some(last) = last.filter(|_| consume.ack == Acking::Cumulative) {
        session.settle(last, Settle::Cumulative)?;
    }
    Ok(())
}

/// Names a message that cannot be read, and gives `None` for it. The end of a topic is like no message.
fn readable(received: Result<Option<Message>, Error>) -> Result<Option<Option<Message>>, Error> {
    match received {
        Err(error) if error.unreadable().is_some() => {
            eprintln!("geminga conform: {error}");
            Ok(None)
        }
        Err(error) if error.kind() == ErrorKind::EndOfTopic => Ok(Some(None)),
        received => received.map(Some),
    }
}

/// Names a message that does not decode, and gives `None` for it.
fn decoded<'a>(values: &Values, message: &'a Message) -> Option<Cow<'a, [u8]>> {
    values.record(message).inspect_err(|error| eprintln!("geminga conform: {error}")).ok()
}

fn finish(session: &mut dyn Session, transaction: Option<Ending>) -> Result<(), Failure> {
    transaction.map_or(Ok(()), |ending| session.end(ending == Ending::Commit))?;
    Ok(session.close()?)
}

fn records(list: &str, values: &Values) -> Result<Vec<Outgoing<'static>>, Failure> {
    let input = if list == "-" { Some(std::io::read_to_string(std::io::stdin())?) } else { None };
    let items: Vec<_> =
        input.as_deref().map_or_else(|| list.split(',').collect(), |input| text::lines(input).collect());
    let record = |item| -> Result<_, Failure> { Ok(values.message(text::unhex(item)?)?) };
    items
        .into_iter()
        .zip(1..)
        .map(|(item, number)| record(item).map_err(|error| format!("record {number}: {error}").into()))
        .collect()
}

fn producer_options(args: &Args, topic: &str) -> ProducerOptions {
    args.security.producer(args.timeout.into_iter().fold(ProducerOptions::new(topic), ProducerOptions::send_timeout))
}

fn produce_options(args: &Args, produce: &Produce) -> Result<ProducerOptions, Failure> {
    let options = producer_options(args, &produce.topic)
        .compression(produce.compression.map(Compression::from).unwrap_or_default());
    let options = produce.partition.0.map(Routing::Partition).into_iter().fold(options, ProducerOptions::routing);
    Ok(match (produce.batch, produce.chunk) {
        (Some(1..), Some(_)) => return Err("--chunk implies --batch 0".into()),
        (_, Some(size)) => options.batching(None).chunking(Chunking::AtSize(size)),
        (Some(0), None) => options.batching(None),
        // All records are at hand and a flush follows them, so waiting costs nothing and fills the batches.
        (Some(count), None) => {
            options.batching(Batching::default().max_messages(count).linger(true).max_delay(Duration::from_millis(250)))
        }
        (None, None) => options,
    })
}

fn consume_options(consume: &Consume) -> Result<ConsumerOptions, Failure> {
    if consume.ack == Acking::Cumulative && matches!(consume.kind, Kind::Shared | Kind::KeyShared) {
        return Err("--ack cumulative does not work on a shared subscription".into());
    }
    let options = match consume.pattern {
        true => ConsumerOptions::pattern(&consume.topic, &consume.subscription),
        false => ConsumerOptions::topics(consume.topic.split(','), &consume.subscription),
    };
    let options = options.initial_position(InitialPosition::Earliest).subscription_type(consume.kind.into());
    let options = consume.queue.into_iter().fold(options, ConsumerOptions::queue_size);
    let options = consume.batch_index_ack.into_iter().fold(options, ConsumerOptions::batch_index_acks);
    let options = consume
        .nack_delay
        .map(|delay| Backoff::fixed(Duration::from_millis(delay)))
        .into_iter()
        .fold(options, ConsumerOptions::nack_delay);
    let policy = consume
        .dead_letter
        .map(|count| DeadLetter::after_attempts(count.saturating_add(1)).dangerous_store_plain_text());
    Ok(policy.into_iter().fold(options, ConsumerOptions::dead_letter))
}

const FEATURES: &[&str] = &[
    "runtime",
    "timeout",
    "compression",
    "batch",
    "chunk",
    "key",
    "property",
    "hash",
    "txn",
    "start",
    "type",
    "pattern",
    "queue",
    "ack",
    "batch-index-ack",
    "nack-delay",
    "dead-letter",
    "idle",
    "schema",
];
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);
