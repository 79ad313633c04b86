//! What a broker checks in an entry, and what it only stores.

use crate::outcome::{Outcome, answer, holds, same};
use crate::probe::Probe;
use crate::runner::cases;
use crate::wire::numbers::{kind, meta, producer};
use crate::wire::{Codec, Consumer, Entry, Frame, Mode, Pb, Position, Record};

cases!(
    /// A consumer gets an entry's bytes as they were sent, unknown metadata included.
    fn entry_is_delivered_unchanged(probe: &Probe) -> Outcome {
        let mut producer = probe.producer()?;
        let records = [Record::new("a").keyed("k").labelled("n", "v"), Record::new("b")];
        let frame = producer.frame(Entry::batch(&records).packed(Codec::Zstd).with(900, "unknown"));
        producer.send_frame(&frame)?;
        same("the entry", probe.consumer(Mode::Exclusive)?.next()?.bytes, frame.trailer)
    }

    /// Receipts come in send order, and name the positions at which consumers find the entries.
    fn receipts_keep_send_order(probe: &Probe) -> Outcome {
        let receipts = probe.publish("abcdefghij")?;
        holds(receipts.is_sorted_by(|a, b| a < b), "rising positions", &receipts)?;
        let delivered = probe.consumer(Mode::Exclusive)?.take("abcdefghij")?;
        same("the positions delivered", delivered.iter().map(|entry| entry.at).collect::<Vec<_>>(), receipts)
    }

    /// A payload of exactly the announced limit is stored and delivered.
    fn largest_message_fits(probe: &Probe) -> Outcome {
        let mut producer = probe.producer()?;
        let size = producer.link.max_message_size();
        producer.send(Entry::of(vec![7; size]))?;
        same("the payload's size", probe.consumer(Mode::Exclusive)?.next()?.entry.payload.len(), size)
    }

    /// An entry with a bad checksum is refused, and the entries behind it are stored all the same.
    fn refused_entry_leaves_a_gap(probe: &Probe) -> Outcome {
        let mut producer = probe.producer()?;
        let frames =
            [producer.frame(Entry::of("a")), damaged(producer.frame(Entry::of("b"))), producer.frame(Entry::of("c"))];
        producer.link.write(&frames.map(|frame| frame.encode()).concat())?;
        let error = producer.link.wait("SEND_ERROR", |frame| frame.kind == kind::SEND_ERROR)?;
        same("the refusal", (error.body.number(2), answer(error.accepted())?), (Some(1), "ChecksumError"))?;
        probe.consumer(Mode::Exclusive)?.expect("ac").map(drop)
    }

    /// A batch's receipt names its lowest sequence id, but its SEND_ERROR names the highest.
    fn batch_error_names_the_highest_id(probe: &Probe) -> Outcome {
        let mut producer = probe.producer()?;
        producer.push(Entry::batch_of("abcde").with(meta::SEQUENCE, 10))?;
        let receipt = producer.response()?.accepted()?;
        same("the receipt's ids", [receipt.number(2), receipt.number(4)], [Some(10), Some(14)])?;
        let frame = damaged(producer.frame(Entry::batch_of("abcde").with(meta::SEQUENCE, 20)));
        producer.link.write(&frame.encode())?;
        let error = producer.response()?;
        same("the answer's type and id", (error.kind, error.body.number(2)), (kind::SEND_ERROR, Some(24)))
    }

    /// An entry without a checksum is accepted.
    fn checksum_is_optional(probe: &Probe) -> Outcome {
        let mut producer = probe.producer()?;
        let mut frame = producer.frame(Entry::of("a"));
        frame.trailer.drain(..6);
        producer.send_frame(&frame)?;
        probe.consumer(Mode::Exclusive)?.take("a").map(drop)
    }

    /// Junk that claims to be a batch of 7 is delivered, and costs 7 permits.
    fn junk_is_stored_and_charged(probe: &Probe) -> Outcome {
        probe.store([Entry::of("junk").with(meta::COUNT, 7)])?;
        let mut consumer = probe.consumer(Mode::Exclusive)?;
        same("the payload", consumer.next()?.entry.payload, b"junk")?;
        consumer.expect_permits(Consumer::PLENTY - 7)
    }

    /// Without de-duplication, a repeated sequence id is stored again.
    fn repeated_id_is_stored_by_default(probe: &Probe) -> Outcome {
        let receipts = probe.store(["a", "b"].map(|value| Entry::of(value).with(meta::SEQUENCE, 5)))?;
        holds(!receipts.contains(&Position::DUPLICATE), "two real positions", &receipts)?;
        probe.consumer(Mode::Exclusive)?.take("ab").map(drop)
    }

    /// A producer's name is taken until it closes.
    fn producer_name_is_unique(probe: &Probe) -> Outcome {
        let open = || probe.producer_with(Pb::new().set(producer::NAME, "only"));
        let mut holder = open()?;
        let while_held = holder.link.answering(|| answer(open()))?;
        holder.close()?;
        same("the answers before and after the close", [while_held, answer(open())?], ["ProducerBusy", "accepted"])
    }

    /// A schema of another type is refused, but payloads are never checked against the schema.
    fn schemas_are_checked_but_payloads_are_not(probe: &Probe) -> Outcome {
        let open = |kind: u32| {
            probe.producer_with(Pb::new().set(producer::SCHEMA, Pb::new().set(1, "").set(3, "").set(4, kind)))
        };
        let (int64, string) = (9, 1);
        let mut producer = open(int64)?;
        same("the answer to another type", answer(open(string))?, "IncompatibleSchema")?;
        producer.send(Entry::of("a").with(meta::SCHEMA_VERSION, producer.schema_version()))?;
        probe.consumer(Mode::Exclusive)?.take("a").map(drop)
    }
);

/// The frame with its payload's last bit flipped.
pub(super) fn damaged(mut frame: Frame) -> Frame {
    frame.trailer.iter_mut().rev().take(1).for_each(|byte| *byte ^= 1);
    frame
}
