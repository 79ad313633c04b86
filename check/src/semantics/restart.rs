//! What an orderly restart keeps. These run alone, and few, since a real restart takes many seconds.

use super::redelivery::counts;
use crate::outcome::{Outcome, holds, same};
use crate::probe::Probe;
use crate::runner::cases;
use crate::wire::numbers::producer;
use crate::wire::{Entry, Mode, Pb, letters};

cases!(
    /// A restart keeps entries and whole-entry acks, and loses redelivery counts, partial acks and permits.
    fn keeps_only_what_is_stored(probe: &Probe) -> Outcome {
        probe.needs_restarts()?;
        let at = probe.store([Entry::of("a"), Entry::of("b"), Entry::of("c"), Entry::batch_of("def")])?;
        let mut consumer = probe.consumer(Mode::Shared)?;
        consumer.take("abcdef")?;
        consumer.ack([at[0].id(), at[2].id(), at[3].keeping(0b100)])?;
        consumer.redeliver(&[])?;
        same("the counts before", counts(&consumer.take("bf")?), [1; 2])?;
        probe.restart()?;
        let mut consumer = probe.subscription(Mode::Shared).attach(&probe.dialer)?;
        consumer.expect_permits(0)?;
        consumer.flow(10)?;
        let again = consumer.drain(2)?;
        same("the messages and their counts", (letters(&again).as_str(), counts(&again)), ("bdef", vec![0; 2]))
    }

    /// After a restart, positions and the topic epoch go on rising.
    fn positions_and_epochs_go_on(probe: &Probe) -> Outcome {
        probe.needs_restarts()?;
        let exclusive = || probe.producer_with(Pb::new().set(producer::ACCESS, 1));
        let mut producer = exclusive()?;
        let before = producer.send(Entry::of("a"))?;
        producer.close()?;
        probe.restart()?;
        let mut producer = exclusive()?;
        same("the topic epoch", producer.topic_epoch(), Some(1))?;
        let after = producer.send(Entry::of("b"))?;
        holds(after > before, "a higher position", (before, after))
    }
);
