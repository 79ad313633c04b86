//! Producers' access modes and the topic epoch.

use std::time::Duration;

use crate::outcome::{Outcome, answer, same};
use crate::probe::Probe;
use crate::runner::cases;
use crate::wire::numbers::producer;
use crate::wire::{Dialer, Mode, Pb, Producer, QUIET};

const SHARED: u32 = 0;
const EXCLUSIVE: u32 = 1;
const WAIT: u32 = 2;
const FENCE: u32 = 3;

cases!(
    /// When a name is asked for again, the broker pings its holder, and cuts it off if it stays silent for 5 s.
    fn silent_holder_loses_its_name(probe: &Probe) -> Outcome {
        let dialer = Dialer { patience: probe.patience() + Duration::from_secs(5), ..probe.dialer.clone() };
        let open = || Producer::open(&dialer, &probe.topic, Pb::new().set(producer::NAME, "only"));
        let mut holder = open()?;
        same("the answer to the newcomer", answer(open())?, "accepted")?;
        same("the answer to the holder's SEND", answer(holder.publish("a"))?, "closed")
    }

    /// Against an exclusive holder, a Shared producer is busy and an Exclusive one is fenced.
    fn holder_keeps_others_out(probe: &Probe) -> Outcome {
        let _holder = open(probe, EXCLUSIVE)?;
        same(
            "the answers",
            [answer(open(probe, SHARED))?, answer(open(probe, EXCLUSIVE))?],
            ["ProducerBusy", "ProducerFenced"],
        )
    }

    /// A waiting producer is answered twice: not ready now, and ready with the next epoch when the holder closes.
    fn waiter_is_answered_twice(probe: &Probe) -> Outcome {
        let holder = open(probe, EXCLUSIVE)?;
        let mut waiter = open(probe, WAIT)?;
        same("the holder's epoch, and the waiter ready", (holder.topic_epoch(), waiter.is_ready()), (Some(0), false))?;
        holder.close()?;
        waiter.wait_until_ready()?;
        same("the waiter's epoch, and ready", (waiter.topic_epoch(), waiter.is_ready()), (Some(1), true))
    }

    /// A holder that is fenced out is not told; its next SEND closes its connection and is not stored.
    fn evicted_holder_is_not_told(probe: &Probe) -> Outcome {
        let mut holder = open(probe, EXCLUSIVE)?;
        let mut usurper = open(probe, FENCE)?;
        same("a frame for the holder", holder.link.poll(QUIET, |_| true)?.map(|frame| frame.kind), None)?;
        same("the answer to its SEND", answer(holder.publish("a"))?, "closed")?;
        usurper.publish("b")?;
        probe.consumer(Mode::Exclusive)?.take("b").map(drop)
    }

    /// A waiting producer that is fenced out gets ProducerFenced.
    fn evicted_waiter_is_told(probe: &Probe) -> Outcome {
        let _holder = open(probe, EXCLUSIVE)?;
        let mut waiter = open(probe, WAIT)?;
        let _usurper = open(probe, FENCE)?;
        same("the waiter's second answer", answer(waiter.wait_until_ready())?, "ProducerFenced")
    }

    /// A producer that returns with an old epoch is fenced, but one that leaves the epoch out gets in.
    fn only_the_epoch_fences(probe: &Probe) -> Outcome {
        open(probe, EXCLUSIVE)?.close()?;
        open(probe, EXCLUSIVE)?.close()?;
        let old =
            answer(probe.producer_with(Pb::new().set(producer::ACCESS, EXCLUSIVE).set(producer::TOPIC_EPOCH, 0)))?;
        same("with epoch 0, and without", [old, answer(open(probe, EXCLUSIVE))?], ["ProducerFenced", "accepted"])
    }
);

fn open(probe: &Probe, access: u32) -> Outcome<Producer> {
    probe.producer_with(Pb::new().set(producer::ACCESS, access))
}
