//! What comes again, and when the redelivery count rises.

use std::time::{Duration, Instant};

use super::acks::{holding_a_batch, holding_five};
use crate::outcome::{Outcome, holds, same};
use crate::probe::Probe;
use crate::runner::cases;
use crate::wire::numbers::{id, kind, subscribe};
use crate::wire::{Consumer, Delivery, Mode};

cases!(
    /// On Shared, each request by id brings that entry back, with its count one higher.
    fn shared_counts_requests(probe: &Probe) -> Outcome {
        counts_requests(probe, Mode::Shared)
    }

    /// Key_Shared does the same.
    fn key_shared_counts_requests(probe: &Probe) -> Outcome {
        counts_requests(probe, Mode::KeyShared)
    }

    /// A request without ids brings back all that the consumer holds, each with its count one higher.
    fn no_ids_means_all(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Shared)?;
        consumer.ack([at[1].id()])?;
        consumer.redeliver(&[])?;
        same("the counts", counts(&consumer.expect("acde")?), [1; 4])
    }

    /// When a consumer drops and another stays, its messages move over with their counts unchanged.
    fn disconnect_does_not_count(probe: &Probe) -> Outcome {
        let (mut holder, at) = holding_five(probe, Mode::Shared)?;
        holder.redeliver(&at[..1])?;
        holder.take("a")?;
        let mut heir = probe.consumer(Mode::Shared)?;
        drop(holder);
        same("the counts", counts(&heir.take("abcde")?), [1, 0, 0, 0, 0])
    }

    /// When the last consumer leaves, the counts return to 0.
    fn last_consumer_takes_the_counts(probe: &Probe) -> Outcome {
        let (mut consumer, _) = holding_five(probe, Mode::Shared)?;
        consumer.redeliver(&[])?;
        same("the counts before", counts(&consumer.take("abcde")?), [1; 5])?;
        consumer.close()?;
        same("the counts after", counts(&probe.consumer(Mode::Shared)?.take("abcde")?), [0; 5])
    }

    /// A request for an entry that another consumer holds, or that is acknowledged, does nothing.
    fn only_the_holder_can_ask(probe: &Probe) -> Outcome {
        let (mut holder, at) = holding_five(probe, Mode::Shared)?;
        let mut other = probe.consumer(Mode::Shared)?;
        holder.ack([at[1].id()])?;
        holder.redeliver(&at[1..2])?;
        other.redeliver(&at[..1])?;
        other.expect("")?;
        holder.expect("").map(drop)
    }

    /// Exclusive ignores the ids, rewinds to the first unacknowledged entry, and never counts.
    fn exclusive_rewinds_without_counting(probe: &Probe) -> Outcome {
        rewinds(probe, Mode::Exclusive)
    }

    /// Failover does the same.
    fn failover_rewinds_without_counting(probe: &Probe) -> Outcome {
        rewinds(probe, Mode::Failover)
    }

    /// Asking for one member brings back its whole batch.
    fn redelivery_is_per_entry(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_a_batch(probe, Mode::Shared)?;
        consumer.link.send(kind::REDELIVER, Consumer::command().set(2, at.id().set(id::BATCH_INDEX, 2)))?;
        consumer.take("abcde").map(drop)
    }

    /// On Exclusive, messages carry the consumer's epoch, which changes only with a request that has one.
    fn epoch_follows_the_request(probe: &Probe) -> Outcome {
        probe.publish("a")?;
        let mut consumer = probe.subscription(Mode::Exclusive).with(subscribe::EPOCH, 3).open(&probe.dialer)?;
        let first = consumer.next()?.epoch;
        consumer.redeliver(&[])?;
        let second = consumer.next()?.epoch;
        consumer.link.send(kind::REDELIVER, Consumer::command().set(3, 7))?;
        same("the epochs", [first, second, consumer.next()?.epoch], [Some(3), Some(3), Some(7)])
    }

    /// On Shared, messages carry no epoch.
    fn shared_has_no_epoch(probe: &Probe) -> Outcome {
        probe.publish("a")?;
        let mut consumer = probe.subscription(Mode::Shared).with(subscribe::EPOCH, 3).open(&probe.dialer)?;
        same("the epoch", consumer.next()?.epoch, None)
    }

    /// On Shared, a nack delay that doubles with the broker's count lasts 100, 200 and 400 ms.
    fn back_off_by_count_grows_on_shared(probe: &Probe) -> Outcome {
        backs_off(probe, Mode::Shared, [100, 200, 400])
    }

    /// On Exclusive the same rule never grows: every nack waits the first 100 ms.
    fn back_off_by_count_stalls_on_exclusive(probe: &Probe) -> Outcome {
        backs_off(probe, Mode::Exclusive, [100; 3])
    }

    /// The broker has no back-off of its own: the 20th request is served like the first, so all delay is the client's.
    fn broker_adds_no_back_off(probe: &Probe) -> Outcome {
        let at = probe.publish("a")?;
        let mut consumer = probe.consumer(Mode::Shared)?;
        let started = Instant::now();
        for count in 0..=20 {
            same("the count", consumer.next()?.redeliveries, count)?;
            consumer.redeliver(&at)?;
        }
        holds(started.elapsed() < probe.patience(), "20 rounds within one wait's patience", started.elapsed())
    }
);

pub(super) fn counts(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(|delivery| delivery.redeliveries).collect()
}

fn counts_requests(probe: &Probe, mode: Mode) -> Outcome {
    let (mut consumer, at) = holding_five(probe, mode)?;
    consumer.redeliver(&at[2..3])?;
    same("the first count", counts(&consumer.take("c")?), [1])?;
    consumer.redeliver(&at[2..3])?;
    same("the second count", counts(&consumer.expect("c")?), [2])
}

/// Nacks as the official clients do: it waits by the delivery's count, in which nothing may come, and then asks.
fn backs_off(probe: &Probe, mode: Mode, expected: [u64; 3]) -> Outcome {
    let (at, mut consumer, mut delays) = (probe.publish("a")?, probe.consumer(mode)?, Vec::new());
    let mut delivery = consumer.next()?;
    for least in expected {
        let (delay, nacked) = (100 << delivery.redeliveries.min(4), Instant::now());
        same("a delivery during the delay", consumer.poll(Duration::from_millis(delay))?.map(|early| early.at), None)?;
        consumer.redeliver(&at)?;
        delivery = consumer.next()?;
        same("the entry that comes again", delivery.at, at[0])?;
        same("milliseconds until it does, at least", (nacked.elapsed().as_millis() as u64).min(least), least)?;
        delays.push(delay);
    }
    same("the delays that the counts call for, in milliseconds", delays, expected)
}

fn rewinds(probe: &Probe, mode: Mode) -> Outcome {
    let (mut consumer, at) = holding_five(probe, mode)?;
    consumer.ack([at[0].id()])?;
    consumer.redeliver(&at[3..4])?;
    same("the counts", counts(&consumer.expect("bcde")?), [0; 4])
}
