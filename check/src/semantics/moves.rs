//! What a seek, an unload, an unsubscribe, a termination and a deletion do to those attached.

use super::acks::{holding_a_batch, holding_five};
use super::redelivery::counts;
use crate::outcome::{Outcome, answer, same};
use crate::probe::Probe;
use crate::runner::cases;
use crate::wire::numbers::{id, kind, meta};
use crate::wire::{Consumer, Entry, Mode, Producer, QUIET};

cases!(
    /// A seek detaches every consumer, the caller before its answer, and leaves their connections open.
    fn seek_detaches_everyone(probe: &Probe) -> Outcome {
        let (mut caller, at) = holding_five(probe, Mode::Shared)?;
        let mut other = probe.consumer(Mode::Shared)?;
        caller.seek(at[2].id())?;
        let closes = caller.link.inbox.iter().filter(|frame| frame.kind == kind::CLOSE_CONSUMER);
        same(
            "request ids of closes before the answer",
            closes.map(|frame| frame.body.signed(2)).collect::<Vec<_>>(),
            [Some(-1)],
        )?;
        other.expect_detach()?;
        caller.link.ping().and(other.link.ping())
    }

    /// After a seek, the target comes first even if it was acknowledged, and what is before it counts as acknowledged.
    fn seek_overrides_acks(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Exclusive)?;
        consumer.ack([at[2].id(), at[3].id()])?;
        consumer.seek(at[2].id())?;
        probe.consumer(Mode::Exclusive)?.expect("cde").map(drop)
    }

    /// A seek takes the permits with it: the same id, subscribed again, starts at 0.
    fn seek_resets_permits(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Exclusive)?;
        consumer.seek(at[0].id())?;
        consumer.link.request(kind::SUBSCRIBE, probe.subscription(Mode::Exclusive).0)?;
        consumer.expect("")?;
        consumer.expect_permits(0)
    }

    /// A seek resets the redelivery counts.
    fn seek_resets_counts(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Shared)?;
        consumer.redeliver(&[])?;
        same("the counts before", counts(&consumer.take("abcde")?), [1; 5])?;
        consumer.seek(at[3].id())?;
        same("the counts after", counts(&probe.consumer(Mode::Shared)?.take("de")?), [0; 2])
    }

    /// A seek into a batch ignores `batch_index`, but honours an `ack_set`.
    fn seek_into_a_batch_needs_an_ack_set(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_a_batch(probe, Mode::Exclusive)?;
        consumer.seek(at.id().set(id::BATCH_INDEX, 3))?;
        let mut consumer = probe.consumer(Mode::Exclusive)?;
        consumer.take("abcde")?;
        consumer.seek(at.keeping(0b11000))?;
        probe.consumer(Mode::Exclusive)?.take("de").map(drop)
    }

    /// A seek to a time lands on the first entry that was published at or after it, by the producer's clock.
    fn seek_by_time_is_inclusive(probe: &Probe) -> Outcome {
        let now = Producer::now();
        probe.store(
            [("a", 3000), ("b", 2000), ("c", 1000)]
                .map(|(value, age)| Entry::of(value).with(meta::PUBLISH_TIME, now - age)),
        )?;
        let mut consumer = probe.consumer(Mode::Exclusive)?;
        consumer.link.request(kind::SEEK, Consumer::command().set(4, now - 2000))?;
        probe.consumer(Mode::Exclusive)?.take("bc").map(drop)
    }

    /// An unload detaches producers and consumers, and a SEND soon after is dropped in silence.
    fn unload_detaches_and_drops_sends(probe: &Probe) -> Outcome {
        let (mut producer, mut consumer) = (probe.producer()?, probe.consumer(Mode::Exclusive)?);
        probe.unload()?;
        consumer.expect_detach()?;
        producer.link.wait("CLOSE_PRODUCER", |frame| frame.kind == kind::CLOSE_PRODUCER)?;
        producer.push(Entry::of("a"))?;
        producer.link.ping()?;
        same("an answer", producer.link.poll(QUIET, |frame| frame.kind != kind::PING)?.map(|frame| frame.kind), None)?;
        same("entries stored", probe.entries(&probe.topic)?.len(), 0)
    }

    /// Acks of whole entries survive an unload that does not follow them at once; redelivery counts do not.
    fn unload_keeps_acks_and_drops_counts(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Shared)?;
        consumer.ack([at[0].id(), at[3].id()])?;
        consumer.redeliver(&[])?;
        // The quiet wait matters: Apache Pulsar sometimes loses a confirmed ack to an unload right behind it.
        same("the counts before", counts(&consumer.expect("bce")?), [1; 3])?;
        probe.unload()?;
        same("the counts after", counts(&probe.consumer(Mode::Shared)?.expect("bce")?), [0; 3])
    }

    /// Confirmed acks of single members are lost in an unload: the whole batch comes again.
    fn unload_loses_partial_acks(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_a_batch(probe, Mode::Shared)?;
        consumer.ack([at.keeping(0b10101)])?;
        consumer.redeliver(&[])?;
        consumer.take("ace")?;
        probe.unload()?;
        probe.consumer(Mode::Shared)?.take("abcde").map(drop)
    }

    /// Unsubscribing deletes the cursor.
    fn unsubscribe_forgets_acks(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Exclusive)?;
        consumer.ack_through([at[3].id()])?;
        consumer.link.request(kind::UNSUBSCRIBE, Consumer::command())?;
        probe.consumer(Mode::Exclusive)?.take("abcde").map(drop)
    }

    /// Unsubscribing with another consumer attached gives MetadataError; with force, it detaches that one.
    fn unsubscribe_needs_force(probe: &Probe) -> Outcome {
        let (mut caller, mut other) = (probe.consumer(Mode::Shared)?, probe.consumer(Mode::Shared)?);
        same("the answer", answer(caller.link.request(kind::UNSUBSCRIBE, Consumer::command()))?, "MetadataError")?;
        caller.link.request(kind::UNSUBSCRIBE, Consumer::command().set(3, true))?;
        other.expect_detach()
    }

    /// A terminated topic refuses producers, and announces its end only after the last ack.
    fn end_of_topic_waits_for_acks(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Exclusive)?;
        probe.terminate()?;
        same("the answer to a producer", answer(probe.producer())?, "TopicTerminatedError")?;
        consumer.ack_through([at[3].id()])?;
        same(
            "the end announced early",
            consumer.link.poll(QUIET, |frame| frame.kind == kind::END_OF_TOPIC)?.is_some(),
            false,
        )?;
        consumer.ack_through([at[4].id()])?;
        consumer.link.wait("REACHED_END_OF_TOPIC", |frame| frame.kind == kind::END_OF_TOPIC).map(drop)
    }

    /// A forced deletion detaches consumers, and their next SUBSCRIBE brings the topic back, empty.
    fn deleted_topic_comes_back(probe: &Probe) -> Outcome {
        let (mut consumer, _) = holding_five(probe, Mode::Exclusive)?;
        probe.delete()?;
        consumer.expect_detach()?;
        let mut consumer = probe.consumer(Mode::Exclusive)?;
        probe.publish("z")?;
        consumer.take("z").map(drop)
    }
);
