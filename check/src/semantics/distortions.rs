//! The suite against brokers that are wrong on purpose: a relay distorts one thing, and its belief must go red.

use std::time::Duration;

use super::GROUPS;
use crate::outcome::{Outcome, Stop};
use crate::probe::Probe;
use crate::relay::{Action, Relay, on_each};
use crate::target::Target;
use crate::wire::numbers::{id, kind, meta, producer, subscribe};
use crate::wire::{Entry, Frame, Pb};

type Distortion = fn(&mut Frame);

const DISTORTIONS: &[(&str, u32, Distortion)] = &[
    ("acks/individual-removes-one", kind::ACK, |frame| edit(frame, |ack| ack.without(3))),
    ("acks/cumulative-includes-its-entry", kind::ACK, |frame| edit(frame, |ack| ack.set(2, 0))),
    ("acks/cumulative-on-shared-is-ignored", kind::ACK, |frame| edit(frame, |ack| ack.set(2, 0))),
    ("acks/cumulative-with-two-ids-is-ignored", kind::ACK, |frame| edit_id(frame, |id| id)),
    ("acks/batch-index-alone-acks-the-batch", kind::ACK, |frame| edit_id(frame, |id| id.set(id::ACK_SET, 0b11110))),
    ("acks/one-member-keeps-its-batch", kind::ACK, |frame| edit_id(frame, |id| id.without(id::ACK_SET))),
    ("acks/partial-acks-add-up", kind::MESSAGE, |frame| edit(frame, |message| message.without(4))),
    ("connection/flow-of-zero-closes", kind::FLOW, |frame| edit(frame, |flow| flow.set(2, 1))),
    ("connection/lower-protocol-version-wins", kind::CONNECTED, |frame| edit(frame, |reply| reply.set(2, 21))),
    ("dedup/replayed-chunks-are-stored-twice", kind::SEND, |frame| edit(frame, |send| send.without(7))),
    ("dedup/last-id-belongs-to-the-name", kind::PRODUCER_SUCCESS, |frame| edit(frame, |reply| reply.without(3))),
    ("delays/shared-waits", kind::SEND, |frame| edit_metadata(frame, |metadata| metadata.without(meta::DELIVER_AT))),
    ("delays/exclusive-ignores-the-delay", kind::SUBSCRIBE, |frame| edit(frame, |open| open.set(subscribe::MODE, 1))),
    ("dispatch/permits-meter-messages", kind::FLOW, |frame| edit(frame, |flow| flow.set(2, 4))),
    ("dispatch/priority-comes-first", kind::SUBSCRIBE, |frame| edit(frame, |open| open.without(subscribe::PRIORITY))),
    ("dispatch/outer-key-decides", kind::SEND, |frame| edit_metadata(frame, |entry| entry.without(meta::ORDERING_KEY))),
    ("fencing/holder-keeps-others-out", kind::PRODUCER, |frame| edit(frame, |open| open.without(producer::ACCESS))),
    ("fencing/only-the-epoch-fences", kind::PRODUCER, |frame| edit(frame, |open| open.without(producer::TOPIC_EPOCH))),
    ("moves/seek-overrides-acks", kind::SEEK, |frame| edit_id(frame, |id| id.set(id::ENTRY, 3))),
    ("moves/unsubscribe-needs-force", kind::UNSUBSCRIBE, |frame| edit(frame, |request| request.set(3, true))),
    ("positions/rollback-rewinds-a-durable-cursor", kind::SUBSCRIBE, |frame| {
        edit(frame, |open| open.without(subscribe::ROLLBACK))
    }),
    ("positions/compaction-keeps-the-last-value", kind::SUBSCRIBE, |frame| {
        edit(frame, |open| open.without(subscribe::READ_COMPACTED))
    }),
    ("producing/entry-is-delivered-unchanged", kind::SEND, |frame| {
        edit_metadata(frame, |metadata| metadata.without(900))
    }),
    ("producing/refused-entry-leaves-a-gap", kind::SEND, |frame| drop(frame.trailer.drain(..6))),
    ("redelivery/shared-counts-requests", kind::MESSAGE, |frame| edit(frame, |message| message.without(3))),
    ("redelivery/exclusive-rewinds-without-counting", kind::MESSAGE, |frame| edit(frame, |message| message.set(3, 1))),
    ("redelivery/epoch-follows-the-request", kind::REDELIVER, |frame| edit(frame, |request| request.without(3))),
    ("topics/subscribe-can-decline-to-create", kind::SUBSCRIBE, |frame| {
        edit(frame, |open| open.without(subscribe::CREATE_TOPIC))
    }),
    ("transactions/abort-hides-and-leaves-a-marker", kind::END_TXN, |frame| edit(frame, |end| end.set(4, 0))),
    ("transactions/open-transaction-holds-the-topic", kind::SEND, |frame| {
        edit(frame, |send| send.without(4).without(5))
    }),
    ("transactions/ack-applies-at-the-commit", kind::ACK, |frame| edit(frame, |ack| ack.without(6).without(7))),
];

#[test]
fn each_distortion_turns_its_belief_red() {
    std::thread::scope(|scope| {
        for &(name, kind, distort) in DISTORTIONS {
            scope.spawn(move || {
                let faithful = through_relay(name, kind, |_| {}, Duration::from_secs(10));
                assert!(faithful.is_ok(), "{name} fails with nothing distorted: {faithful:?}");
                let distorted = through_relay(name, kind, distort, Duration::from_secs(1));
                assert!(matches!(distorted, Err(Stop::Failed { .. })), "{name} gives {distorted:?}");
            });
        }
    });
}

fn through_relay(name: &str, kind: u32, distort: Distortion, patience: Duration) -> Outcome {
    let target =
        Target { remote: None, namespace: "public/default".into(), patience, server_version: Default::default() };
    let mut probe = Probe::new(&target, name)?;
    let rule = on_each(kind, move |frame| {
        distort(frame);
        Action::Pass
    });
    let relay = Relay::start(&probe.dialer, None, rule)?;
    probe.dialer = relay.dialer()?;
    (GROUPS.iter().copied().flatten().find(|case| case.name() == name).expect("the belief exists").run)(&probe)
}

fn edit(frame: &mut Frame, change: impl FnOnce(Pb) -> Pb) {
    frame.body = change(frame.body.clone());
}

/// Keeps only the last id of an ACK or SEEK, changed.
fn edit_id(frame: &mut Frame, change: fn(Pb) -> Pb) {
    edit(frame, |body| body.clone().set_some(3, body.message(3).map(change)));
}

fn edit_metadata(frame: &mut Frame, change: fn(Pb) -> Pb) {
    let entry = Entry::decode(&frame.trailer).unwrap();
    frame.trailer = Entry { metadata: change(entry.metadata), ..entry }.encode();
}
