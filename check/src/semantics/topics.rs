//! Names, partitions, listings and non-persistent topics.

use crate::outcome::{Expecting as _, Outcome, Stop, answer, same};
use crate::probe::Probe;
use crate::runner::cases;
use crate::wire::numbers::{kind, subscribe};
use crate::wire::{Consumer, Mode, Pb, Position, Subscribe};

cases!(
    /// A lookup of a missing topic succeeds; only a missing namespace gives TopicNotFound.
    fn lookup_proves_only_the_namespace(probe: &Probe) -> Outcome {
        let mut link = probe.dialer.service_link()?;
        let astray = probe.topic.replace("/chk", &format!("{}/chk", crate::unique()));
        let mut look_up = |topic: &str| answer(link.request(kind::LOOKUP, Pb::new().set(1, topic)));
        same("the answers", [look_up(&probe.topic)?, look_up(&astray)?], ["accepted", "TopicNotFound"])
    }

    /// With auto-creation declined, partition metadata tells a missing topic from a plain one.
    fn metadata_can_test_for_existence(probe: &Probe) -> Outcome {
        let mut link = probe.dialer.service_link()?;
        let mut ask = || answer(link.request(kind::METADATA, Pb::new().set(1, probe.topic.as_str()).set(6, false)));
        let before = ask()?;
        probe.publish("a")?;
        same("the answers before and after", [before, ask()?], ["TopicNotFound", "accepted"])
    }

    /// A SUBSCRIBE that declines to create its topic gets TopicNotFound.
    fn subscribe_can_decline_to_create(probe: &Probe) -> Outcome {
        let subscription = probe.subscription(Mode::Exclusive).with(subscribe::CREATE_TOPIC, false);
        same("the answer", answer(subscription.attach(&probe.dialer))?, "TopicNotFound")
    }

    /// The bare name of a partitioned topic cannot be opened, even with one partition.
    fn bare_partitioned_name_is_refused(probe: &Probe) -> Outcome {
        let topic = probe.partitioned(1)?;
        same("the partition count", probe.dialer.partitions(&topic)?, 1)?;
        same("the answer", answer(probe.producer_on(&topic))?, "NotAllowedError")
    }

    /// The old form of name, with a cluster, gives InvalidTopicName.
    fn name_with_a_cluster_is_invalid(probe: &Probe) -> Outcome {
        let name = probe.topic.replace("/chk", "/more/chk");
        same("the answer", answer(probe.dialer.partitions(&name))?, "InvalidTopicName")
    }

    /// A listing is filtered by a pattern of 50 characters, but not by one of 51.
    fn long_pattern_is_not_applied(probe: &Probe) -> Outcome {
        probe.publish("a")?;
        let filtered = |len: usize| {
            let pattern = format!("{:x<len$}", format!("persistent://{}/", probe.namespace));
            let reply = list(probe, Pb::new().set(4, pattern))?;
            Ok((reply.number(3) == Some(1), reply.blobs(2).any(|name| name == probe.topic.as_bytes())))
        };
        same("filtered, and our topic listed", [filtered(50)?, filtered(51)?], [(true, false), (false, true)])
    }

    /// A listing whose hash is unchanged comes back empty.
    fn unchanged_listing_is_empty(probe: &Probe) -> Outcome {
        probe.publish("a")?;
        let ours = Pb::new().set(4, probe.topic.as_str());
        let first = list(probe, ours.clone())?;
        if first.number(3) != Some(1) {
            return Err(Stop::NotApplicable("the namespace's name is too long for a pattern".into()));
        }
        let second = list(probe, ours.set(5, first.text(4).expecting("a hash")?))?;
        same("names listed", [first.blobs(2).count(), second.blobs(2).count()], [1, 0])?;
        same("`changed`", second.number(5), Some(0))
    }

    /// A non-persistent topic without a consumer gives the receipt 0:0, and keeps nothing.
    fn non_persistent_receipt_means_nothing(probe: &Probe) -> Outcome {
        let topic = probe.non_persistent_topic();
        let mut producer = probe.producer_on(&topic)?;
        same("the receipts", producer.publish("ab")?, [Position(0, 0); 2])?;
        let mut consumer = Subscribe::new(&topic, Mode::Exclusive).open(&probe.dialer)?;
        consumer.expect_permits(Consumer::PLENTY)?;
        producer.publish("c")?;
        consumer.expect("c").map(drop)
    }

    /// A non-persistent topic has no last id.
    fn non_persistent_has_no_last_id(probe: &Probe) -> Outcome {
        let mut consumer = Subscribe::new(&probe.non_persistent_topic(), Mode::Exclusive).open(&probe.dialer)?;
        same("the answer", answer(consumer.last_id())?, "UnknownError")
    }
);

fn list(probe: &Probe, settings: Pb) -> Outcome<Pb> {
    probe.dialer.service_link()?.request(kind::TOPICS, settings.set(2, probe.namespace.as_str()))
}
