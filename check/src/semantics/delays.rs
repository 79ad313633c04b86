//! Which subscriptions honour a delivery time.

use std::time::Duration;

use crate::outcome::{Expecting as _, Outcome, holds, same};
use crate::probe::Probe;
use crate::runner::cases;
use crate::wire::numbers::meta;
use crate::wire::{Consumer, Entry, Mode, Producer, Subscribe, letters};

cases!(
    /// Shared holds a delayed message back, to within the broker's 1 s tick, and lets later ones overtake it.
    fn shared_waits(probe: &Probe) -> Outcome {
        waits(probe, Mode::Shared)
    }

    /// Key_Shared does the same.
    fn key_shared_waits(probe: &Probe) -> Outcome {
        waits(probe, Mode::KeyShared)
    }

    /// Exclusive delivers a delayed message at once.
    fn exclusive_ignores_the_delay(probe: &Probe) -> Outcome {
        ignores(probe, &probe.topic, Mode::Exclusive)
    }

    /// Failover delivers a delayed message at once.
    fn failover_ignores_the_delay(probe: &Probe) -> Outcome {
        ignores(probe, &probe.topic, Mode::Failover)
    }

    /// A non-persistent topic delivers a delayed message at once, even on Shared.
    fn non_persistent_ignores_the_delay(probe: &Probe) -> Outcome {
        ignores(probe, &probe.non_persistent_topic(), Mode::Shared)
    }

    /// A delayed entry holds the mark-delete position back, however much is acknowledged after it.
    fn delayed_entry_pins_mark_delete(probe: &Probe) -> Outcome {
        let at = probe.store([Entry::of("a"), in_an_hour("b"), Entry::of("c"), Entry::of("d")])?;
        let mut consumer = probe.consumer(Mode::Shared)?;
        consumer.take("acd")?;
        consumer.ack([at[0].id(), at[2].id(), at[3].id()])?;
        consumer.expect_backlog(1)?;
        same("the mark-delete position", consumer.mark_delete()?, at[0])
    }
);

fn in_an_hour(value: &str) -> Entry {
    Entry::of(value).with(meta::DELIVER_AT, Producer::now() + 3_600_000)
}

fn waits(probe: &Probe, mode: Mode) -> Outcome {
    let (mut consumer, mut producer) = (probe.consumer(mode)?, probe.producer()?);
    let due = Producer::now() + 3000;
    producer.send_all([Entry::of("a").with(meta::DELIVER_AT, due), Entry::of("b")])?;
    consumer.take("b")?;
    let delayed = consumer.poll(probe.patience() + Duration::from_secs(3))?.expecting("the delayed message")?;
    let early = due.saturating_sub(Producer::now());
    same("the second message", letters(&[delayed]), "a")?;
    holds(early <= 1000, "a delivery at most 1000 ms early", early)
}

fn ignores(probe: &Probe, topic: &str, mode: Mode) -> Outcome {
    let mut consumer = Subscribe::new(topic, mode).open(&probe.dialer)?;
    consumer.expect_permits(Consumer::PLENTY)?;
    probe.producer_on(topic)?.send_all([in_an_hour("a"), Entry::of("b")])?;
    consumer.take("ab").map(drop)
}
