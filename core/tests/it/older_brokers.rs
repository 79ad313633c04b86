//! Peers that announce the feature flags of Apache Pulsar 3.3 and 4.0, and behave as those flags say.

use geminga_core::*;
use geminga_proto::internal::batch::write_member;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::metadata::{Fields, Metadata};
use geminga_proto::internal::pb;

use crate::script::*;

#[derive(Clone, Copy)]
struct Flags {
    watchers: bool,
    without_auto_creation: bool,
}

const V3_3: Flags = Flags { watchers: true, without_auto_creation: false };
const V4_0: Flags = Flags { watchers: true, without_auto_creation: true };
/// Watchers can be turned off, and a proxy may not pass them on.
const NO_WATCHERS: Flags = Flags { watchers: false, ..V3_3 };

/// Neither version has `supports_topic_watcher_reconcile`. The namespace gains a topic with each listing.
fn broker(flags: Flags) -> Script {
    let (mut script, mut topics) = (Script::new(URL), Vec::new());
    script.answer = Box::new(move |heard| {
        Some(vec![match &heard.command {
            Command::Connect(_) => {
                let feature_flags = Some(pb::FeatureFlags {
                    supports_topic_watchers: Some(flags.watchers),
                    supports_get_partitioned_metadata_without_auto_creation: flags
                        .without_auto_creation
                        .then_some(true),
                    ..Default::default()
                });
                pb::CommandConnected { protocol_version: Some(21), feature_flags, ..Default::default() }.into()
            }
            Command::GetTopicsOfNamespace(ask) => {
                topics.push(format!("persistent://public/default/t{}", topics.len()));
                let (request_id, topics) = (ask.request_id, topics.clone());
                pb::CommandGetTopicsOfNamespaceResponse { request_id, topics, ..Default::default() }.into()
            }
            Command::WatchTopicList(ask) => {
                let (request_id, watcher_id) = (ask.request_id, ask.watcher_id);
                pb::CommandWatchTopicListSuccess { request_id, watcher_id, ..Default::default() }.into()
            }
            _ => return None,
        }])
    });
    script
}

fn exists(script: &mut Script) -> Result<Output, Error> {
    script.client.partitions(&script.clock, "t", false).unwrap();
    script.run();
    std::iter::from_fn(|| script.events.pop_front())
        .find_map(|event| if let Event::Done(done) = event { Some(done.into_result()) } else { None })
        .unwrap()
}

#[test]
fn a_test_for_existence_never_reaches_a_broker_that_would_create_the_topic() {
    let mut script = broker(V3_3);
    for _first_on_a_new_connection in 0..2 {
        assert_eq!(exists(&mut script).unwrap_err().code(), Some(ErrorCode::UnsupportedVersionError));
    }
    assert!(script.all("PARTITIONED_METADATA").is_empty());

    let mut script = broker(V4_0);
    for asked in 1..=2 {
        assert!(matches!(exists(&mut script), Ok(Output::Partitions(0))));
        let Command::PartitionedMetadata(ask) = &script.all("PARTITIONED_METADATA")[asked - 1].command else {
            panic!()
        };
        assert_eq!(ask.metadata_auto_creation_enabled, Some(false));
    }
}

#[test]
fn a_pattern_is_watched_once_where_that_is_offered_and_always_polled() {
    for flags in [NO_WATCHERS, V3_3, V4_0] {
        let mut script = broker(flags);
        let consumer = script.consumer(ConsumerOptions::pattern("public/default/t.*", "s"));
        script.pass(seconds(150));
        // One listing at the open, one each minute, and one when a watch has begun.
        assert_eq!(script.client.consumer(consumer).unwrap().topics().count(), 3 + usize::from(flags.watchers));
        assert_eq!(script.all("WATCH_TOPIC_LIST").len(), usize::from(flags.watchers));
    }
}

#[test]
fn a_send_is_stored_and_a_move_without_an_address_is_looked_up() {
    for flags in [V3_3, V4_0] {
        let mut script = broker(flags);
        let producer = script.producer("t");
        let ((link, producer_id), ticket) = (script.attached(), script.send(producer, "a"));
        script.run();
        script.tell(link, pb::CommandCloseProducer { producer_id, request_id: u64::MAX, ..Default::default() });
        script.pass(seconds(1));
        script.receipt(0, 7);
        assert_eq!((script.all("LOOKUP").len(), script.all("SEND").len()), (2, 2));
        assert_eq!(script.outcome(ticket).unwrap().unwrap().id().unwrap().entry(), 7);
    }
}

/// Both versions have batch-index acks off by default, so only an ack of the whole entry removes it.
#[test]
fn a_batch_is_acked_whole_after_its_members() {
    for flags in [V3_3, V4_0] {
        let (mut script, mut batch) = (broker(flags), Vec::new());
        let consumer = script.consumer(ConsumerOptions::new("t", "s").batch_index_acks(true));
        (0..2).for_each(|index| write_member(&Fields::default(), index, b"x", &mut batch));
        script.deliver(5, &stored(Metadata { num_messages: Some(2), ..Metadata::default() }, &batch));
        for _ in 0..2 {
            let id = script.receive(consumer).unwrap().unwrap().id();
            script.client.consumer(consumer).unwrap().ack(&script.clock, id).unwrap();
            script.pass(seconds(1));
        }
        let sets = script.all("ACK").into_iter().map(|heard| match &heard.command {
            Command::Ack(ack) => ack.message_id[0].ack_set.clone(),
            _ => unreachable!(),
        });
        assert_eq!(sets.collect::<Vec<_>>(), [vec![0b10], vec![]]);
    }
}
