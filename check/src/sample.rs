//! A small client that keeps the contract, and on request breaks it in one way, so that the harness can be tested.

use std::io::stdin;
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueEnum as _;

use crate::outcome::{Expecting as _, Outcome, Stop, holds};
use crate::runner::explain;
use crate::wire::{Codec, Consumer, Dialer, Entry, Mode, Pb, Position, Producer, Record, Stored, Subscribe};

/// A minimal conformance command that can be wrong on purpose, to see the harness catch it
///
/// It does not reconnect, join chunks, or use TLS.
#[derive(Clone, Debug, clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct SampleClient {
    /// What to do wrong
    #[arg(long, value_enum)]
    flaw: Option<Flaw>,
    /// The verb and its arguments
    #[arg(required = true)]
    words: Vec<String>,
    /// The most messages in a batch
    #[arg(long, default_value_t = 0)]
    batch: usize,
    /// The codec
    #[arg(long, value_enum, default_value = "none")]
    compression: Codec,
    /// The routing hash
    #[arg(long, value_parser = ["java"])]
    hash: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Flaw {
    /// Hashes a key's UTF-8 bytes, not its UTF-16 units
    WrongHash,
    /// Never sends a last batch that is not full
    LostLastBatch,
    /// Waits for receipts with ACK `none`
    WaitsOnNone,
    /// Exits non-zero after a refusal
    RefusalFails,
    /// Stops at MAX_BYTES without saying so
    SilentCut,
    /// Leaves out empty records
    DropsEmpty,
    /// Sends the first two records the wrong way round
    Reorders,
    /// Accepts `--compression` and ignores it
    IgnoresCodec,
    /// Leaves out the message at START
    SkipsStart,
    /// Acknowledges messages that it has fetched ahead but not handed over
    AcksAhead,
}

impl SampleClient {
    /// Carries out one verb against the broker in `PULSAR_SERVICE_URL`.
    pub fn run(self) -> ExitCode {
        match self.obey() {
            Ok(()) => ExitCode::SUCCESS,
            Err(Stop::Refused { code, .. }) => {
                println!("error={code}");
                ExitCode::from(u8::from(self.has(Flaw::RefusalFails)))
            }
            Err(stop) => {
                let (expected, seen) = explain(stop);
                eprintln!("expected {expected}, but got: {seen}");
                ExitCode::FAILURE
            }
        }
    }

    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    fn obey(&self) -> Outcome {
        let words: Vec<_> = self.words.iter().map(String::as_str).collect();
        if words == ["capabilities"] {
            let flaw = self.flaw.and_then(|flaw| flaw.to_possible_value());
            println!("name=sample client{}", flaw.map_or(String::new(), |flaw| format!(" ({})", flaw.get_name())));
            println!("roles=producer,consumer\nfeatures=batch,compression,hash");
            return Ok(());
        }
        let dialer = &Dialer::new(
            &std::env::var("PULSAR_SERVICE_URL").expecting("PULSAR_SERVICE_URL")?,
            Duration::from_secs(10),
        )?;
        match words[..] {
            ["produce", topic, partition, ack @ ("receipt" | "none"), records] => {
                self.produce(dialer, &Partition::find(dialer, topic, number(partition)?)?, ack == "receipt", records)
            }
            ["produce-keyed", topic, key, record] => self.produce_keyed(dialer, topic, key, record),
            ["fetch", topic, partition, start, room] => {
                self.fetch(dialer, &Partition::find(dialer, topic, number(partition)?)?, start, number(room)?)
            }
            ["consume", topic, subscription, count] => self.consume(dialer, topic, subscription, number(count)?),
            _ => holds(false, "a verb that this client has, with its arguments", words),
        }
    }

    fn produce(&self, dialer: &Dialer, to: &Partition, receipts: bool, records: &str) -> Outcome {
        let items = match records {
            "-" => stdin().lines().collect::<Result<Vec<_>, _>>().expecting("text on standard input")?,
            list => list.split(',').map(String::from).collect(),
        };
        let mut records = items
            .iter()
            .map(|item| hex::decode(item).map(Record::new))
            .collect::<Result<Vec<_>, _>>()
            .expecting("hex")?;
        match self.flaw {
            Some(Flaw::DropsEmpty) => records.retain(|record| !record.value.is_empty()),
            Some(Flaw::Reorders) if records.len() > 1 => records.swap(0, 1),
            Some(Flaw::LostLastBatch) if self.batch > 0 => records.truncate(records.len() / self.batch * self.batch),
            _ => {}
        }
        let codec = if self.has(Flaw::IgnoresCodec) { Codec::None } else { self.compression };
        let mut producer = Producer::open(dialer, &to.name, Pb::new())?;
        for run in records.chunks(self.batch.max(1)) {
            producer.push(if self.batch > 0 { Entry::batch(run) } else { Entry::plain(&run[0]) }.packed(codec))?;
        }
        if !receipts && !self.has(Flaw::WaitsOnNone) {
            return producer.link.ping();
        }
        for run in records.chunks(self.batch.max(1)) {
            let at = producer.receipt()?;
            let indexes = (0..run.len() as i64).map(|index| if self.batch > 0 { index } else { -1 });
            indexes.filter(|_| receipts).for_each(|index| println!("id={}", at.text(to.index, index)));
        }
        Ok(())
    }

    fn produce_keyed(&self, dialer: &Dialer, topic: &str, key: &str, record: &str) -> Outcome {
        let key = String::from_utf8(hex::decode(key).expecting("hex")?).expecting("a text key")?;
        let units: Vec<u16> =
            if self.has(Flaw::WrongHash) { key.bytes().map(u16::from).collect() } else { key.encode_utf16().collect() };
        let hash =
            units.iter().fold(0u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(u32::from(*unit))) & 0x7fff_ffff;
        let index = u64::from(hash).checked_rem(dialer.partitions(topic)?).map_or(-1, |index| index as i64);
        let record = Record::new(hex::decode(record).expecting("hex")?).keyed(&key);
        let at = Producer::open(dialer, &Partition::find(dialer, topic, index)?.name, Pb::new())?
            .send(Entry::plain(&record))?;
        println!("partition={index}\nid={}", at.text(index, -1));
        Ok(())
    }

    fn fetch(&self, dialer: &Dialer, from: &Partition, start: &str, mut room: i64) -> Outcome {
        let start = if start == "earliest" { (Position::EARLIEST, -1) } else { place(start)? };
        let mut reader = Subscribe::reader(&from.name, start.0.id()).open(dialer)?;
        let (last, index) = reader.last_id()?;
        println!("highWatermark={}", if last.1 < 0 { "none".into() } else { last.text(from.index, index) });
        let mut reached = if last.1 < 0 { last } else { Position::EARLIEST };
        while reached < last {
            let delivery = reader.next()?;
            reached = delivery.at;
            for message in Stored::from_entries(&[delivery], from.index)? {
                if place(&message.id)? < start || place(&message.id)? == start && self.has(Flaw::SkipsStart) {
                    continue;
                }
                room -= message.record.value.len() as i64;
                if room < 0 {
                    if !self.has(Flaw::SilentCut) {
                        println!("truncatedRecordBytes={}", message.record.value.len());
                    }
                    return Ok(());
                }
                print_message(&message);
            }
        }
        Ok(())
    }

    fn consume(&self, dialer: &Dialer, topic: &str, subscription: &str, mut count: i64) -> Outcome {
        let mut consumer: Consumer = Subscribe::new(topic, Mode::Exclusive).named(subscription).open(dialer)?;
        println!("subscribed=true");
        while count > 0 {
            let Some(delivery) = consumer.poll(dialer.patience)? else { break };
            let (at, messages) = (delivery.at, Stored::from_entries(&[delivery], -1)?);
            messages.iter().take(count as usize).for_each(print_message);
            count -= messages.len() as i64;
            consumer.ack((count >= 0).then(|| at.id()))?;
        }
        if self.has(Flaw::AcksAhead) {
            let ahead = consumer.drain(0)?;
            consumer.ack(ahead.iter().map(|delivery| delivery.at.id()))?;
        }
        consumer.close()
    }
}

struct Partition {
    name: String,
    index: i64,
}

impl Partition {
    /// For a partitioned topic as a whole, its first partition.
    fn find(dialer: &Dialer, topic: &str, index: i64) -> Outcome<Self> {
        match dialer.partitions(topic)? as i64 {
            0 if index == -1 => Ok(Self { name: topic.into(), index }),
            count if index < count => {
                Ok(Self { name: format!("{topic}-partition-{}", index.max(0)), index: index.max(0) })
            }
            _ => Err(Stop::Refused { code: "TopicNotFound", message: String::new() }),
        }
    }
}

fn number(text: &str) -> Outcome<i64> {
    text.parse().expecting("a number")
}

/// An id's position and batch index.
fn place(id: &str) -> Outcome<(Position, i64)> {
    let parts = id.split(':').map(number).collect::<Outcome<Vec<_>>>()?;
    let [ledger, entry, _, index] = <[i64; 4]>::try_from(parts).ok().expecting("an id of four parts")?;
    Ok((Position(ledger, entry), index))
}

fn print_message(message: &Stored) {
    println!("id={}", message.id);
    message.record.key.iter().for_each(|key| println!("key={}", hex::encode(key)));
    message
        .record
        .properties
        .iter()
        .for_each(|(name, value)| println!("property={}={}", hex::encode(name), hex::encode(value)));
    println!("record={}", hex::encode(&message.record.value));
}
