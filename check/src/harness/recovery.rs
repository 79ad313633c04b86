//! Connections that are cut, stalled or sent elsewhere. A message may then come twice, but never late or not at all.

use std::time::Duration;

use super::call::Trial;
use super::printed::Printed;
use super::produce::{numbered, records};
use crate::outcome::{Outcome, eventually, holds, same};
use crate::relay::{Action, on_each, on_nth};
use crate::runner::cases;
use crate::wire::numbers::{connect, kind, located};
use crate::wire::{Entry, Frame, Pb, Record};

cases!(
    /// Sends that a cut kept from the broker are sent again, in order.
    fn cut_loses_sends(trial: &Trial) -> Outcome {
        survives(trial, on_nth(kind::SEND, 3, |_| Action::Cut))
    }

    /// Sends whose receipts were lost in a cut are completed.
    fn cut_loses_receipts(trial: &Trial) -> Outcome {
        survives(trial, on_nth(kind::SEND_RECEIPT, 3, |_| Action::Cut))
    }

    /// A connection that stalls for 2 s and goes on loses nothing.
    fn stall(trial: &Trial) -> Outcome {
        survives(trial, on_nth(kind::SEND, 3, |_| Action::Stall(Duration::from_secs(2))))
    }

    /// A send that vanishes shows as a gap in the receipts, and is not reported as stored.
    fn vanished_send(trial: &Trial) -> Outcome {
        let (relay, sent) = (trial.relay(on_nth(kind::SEND, 3, |_| Action::Lose))?, numbered(6));
        let printed = trial.produce(&sent, "--batch 0 --timeout 5").via(&relay).spawn()?.finish()?;
        ids_are_true(trial, &printed, &sent)?;
        holds(!printed.exited_zero() || printed.values("id").count() == sent.len(), "every id, or a failure", printed)
    }

    /// An open that is refused with ServiceNotReady is tried again.
    fn topic_not_ready(trial: &Trial) -> Outcome {
        survives(trial, on_nth(kind::PRODUCER, 1, |frame| Action::Answer(frame.refusal("ServiceNotReady"))))
    }

    /// A lookup's redirect is followed, and its `authoritative` flag is passed on.
    fn redirect(trial: &Trial) -> Outcome {
        let relay = trial.relay(on_nth(kind::LOOKUP_RESPONSE, 1, |frame| {
            frame.body = frame.body.clone().set(located::RESPONSE, 0).set(located::AUTHORITATIVE, true);
            Action::Pass
        }))?;
        trial.call("produce TOPIC -1 receipt 61").via(&relay).run()?;
        let flags: Vec<_> = relay.seen(kind::LOOKUP).iter().map(|frame| frame.body.number(3) == Some(1)).collect();
        holds(flags.contains(&true), "a second lookup that is authoritative", flags)
    }

    /// A broker behind a proxy is reached through the service URL, and named in CONNECT.
    fn proxy(trial: &Trial) -> Outcome {
        let relay = trial.relay(on_each(kind::LOOKUP_RESPONSE, |frame| {
            frame.body = frame.body.clone().set(located::THROUGH_PROXY, true);
            Action::Pass
        }))?;
        let call = trial.call("produce TOPIC -1 receipt 61").via(&relay).spawn()?;
        let named = || {
            Ok(relay
                .seen(kind::CONNECT)
                .iter()
                .filter_map(|frame| frame.body.text(connect::PROXY_TO))
                .any(|to| to.starts_with("127.0.0.1:")))
        };
        eventually(trial.patience() * 2, "a CONNECT that names the broker as host:port", true, named)?;
        drop(call);
        Ok(())
    }

    /// Frames that arrive three bytes at a time are read.
    fn split_frames(trial: &Trial) -> Outcome {
        trial.store([Entry::of("a"), Entry::batch_of("bc")])?;
        let relay = trial.relay(|frame| {
            if matches!(frame.kind, kind::CONNECTED | kind::MESSAGE) { Action::Dribble } else { Action::Pass }
        })?;
        trial.fetch("").via(&relay).run()?.expect_letters("abc")
    }

    /// The broker's PING is answered while the consumer waits.
    fn ping(trial: &Trial) -> Outcome {
        let relay = trial.relay(on_nth(kind::SUCCESS, 1, |frame| {
            Action::Replace(vec![frame.clone(), Frame::new(kind::PING, Pb::new())])
        }))?;
        let mut running = trial.call("consume TOPIC s 1").via(&relay).spawn()?;
        running.wait_for("subscribed=true", 1)?;
        eventually(trial.patience(), "PONGs", 1, || Ok(relay.seen(kind::PONG).len().min(1)))
    }

    /// A consumer that is cut off subscribes again, grants permits again, and misses nothing.
    fn consumer_is_cut(trial: &Trial) -> Outcome {
        trial.publish("abcdef")?;
        let relay = trial.relay(on_nth(kind::MESSAGE, 4, |_| Action::Cut))?;
        let printed = trial.call("consume TOPIC s 99 --idle 5").via(&relay).run()?;
        same("the records, without repeats", first_of_each(printed.records()?), Record::each("abcdef"))
    }

    /// A fetch that is cut off goes on where it was, with nothing missed or repeated.
    fn fetch_is_cut(trial: &Trial) -> Outcome {
        trial.store([Entry::of("a"), Entry::batch_of("bcd"), Entry::of("e"), Entry::of("f")])?;
        // The pause lets the client hand over what it has, so that it must resume in the middle.
        let relay = trial.relay(on_nth(kind::MESSAGE, 3, |_| {
            std::thread::sleep(Duration::from_millis(300));
            Action::Cut
        }))?;
        trial.fetch("").via(&relay).run()?.expect_letters("abcdef")
    }

    /// A consumer whose topic is unloaded attaches again.
    fn consumer_is_unloaded(trial: &Trial) -> Outcome {
        trial.needs_controls()?;
        let mut running = trial.call("consume TOPIC s 2").spawn()?;
        running.wait_for("subscribed=true", 1)?;
        trial.unload()?;
        trial.publish("ab")?;
        running.succeed()?.expect_letters("ab")
    }

    /// A producer whose topic is unloaded with sends under way attaches again, and sends them again.
    fn producer_is_unloaded(trial: &Trial) -> Outcome {
        trial.needs_controls()?;
        // Until the producer is opened again, its sends after the first are lost, as in a topic that is closing.
        let (mut opens, mut sends) = (0, 0);
        let relay = trial.relay(move |frame| {
            opens += usize::from(frame.kind == kind::PRODUCER);
            sends += usize::from(frame.kind == kind::SEND);
            if frame.kind == kind::SEND && sends > 1 && opens == 1 { Action::Lose } else { Action::Pass }
        })?;
        let sent = numbered(20);
        let running = trial.produce(&sent, "--batch 0").via(&relay).spawn()?;
        eventually(trial.patience() * 2, "receipts", 1, || Ok(relay.seen(kind::SEND_RECEIPT).len()))?;
        trial.unload()?;
        all_stored(trial, &running.succeed()?, &sent)
    }
);

/// Succeeds if a `produce` through a relay with this rule stores everything.
fn survives(trial: &Trial, rule: impl FnMut(&mut Frame) -> Action + Send + 'static) -> Outcome {
    let (relay, sent) = (trial.relay(rule)?, numbered(20));
    all_stored(trial, &trial.produce(&sent, "--batch 0").via(&relay).run()?, &sent)
}

pub(super) fn all_stored(trial: &Trial, printed: &Printed, sent: &[Record]) -> Outcome {
    same("the records stored, without repeats", first_of_each(records(trial.stored()?)), sent)?;
    same("ids printed", printed.values("id").count(), sent.len())?;
    ids_are_true(trial, printed, sent)
}

/// Succeeds if each id that was printed is the position of its record.
fn ids_are_true(trial: &Trial, printed: &Printed, sent: &[Record]) -> Outcome {
    let stored = trial.stored()?;
    let position = |id: &str| id.split(':').take(2).collect::<Vec<_>>().join(":");
    printed.values("id").zip(sent).try_for_each(|(id, record)| {
        let found = stored.iter().find(|message| position(&message.id) == position(id));
        same(&format!("the record at {id}"), found.map(|message| &message.record), Some(record))
    })
}

fn first_of_each(mut records: Vec<Record>) -> Vec<Record> {
    let mut seen = std::collections::HashSet::new();
    records.retain(|record| seen.insert(record.value.clone()));
    records
}
