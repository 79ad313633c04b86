//! The admin interface, and the settings that only it can show to have been ignored.

use serde_json::{Value, json};

use super::acks::holding_five;
use crate::outcome::{Outcome, answer, same};
use crate::probe::Probe;
use crate::runner::cases;
use crate::wire::numbers::{producer, subscribe};
use crate::wire::{Entry, Mode, Pb, Subscribe};

cases!(
    /// A new producer's and subscription's settings are all stored as asked.
    fn settings_are_stored(probe: &Probe) -> Outcome {
        probe.admin()?;
        let label = Pb::pair("team", "blue");
        let _producer = probe.producer_with(
            Pb::new().set(producer::NAME, "p").set(producer::ACCESS, 1).set(producer::LABELS, label.clone()),
        )?;
        let _consumer = with_owner(probe, "first").with(subscribe::LABELS, label).attach(&probe.dialer)?;
        let asked = json!({
            "publishers": [{"producerName": "p", "accessMode": "Exclusive", "metadata": {"team": "blue"}}],
            "subscriptions": {"s": {
                "type": "Shared", "isDurable": true, "subscriptionProperties": {"owner": "first"},
                "consumers": [{"consumerName": "check", "metadata": {"team": "blue"}}],
            }},
        });
        same("settings that differ", ignored(probe, &asked)?, [""; 0])
    }

    /// Subscribing to an existing subscription changes its type, but its properties are silently ignored.
    fn later_properties_are_ignored(probe: &Probe) -> Outcome {
        probe.admin()?;
        with_owner(probe, "first").attach(&probe.dialer)?.close()?;
        let _consumer =
            with_owner(probe, "second").with(subscribe::MODE, Mode::Failover as u32).attach(&probe.dialer)?;
        let asked =
            json!({"subscriptions": {"s": {"type": "Failover", "subscriptionProperties": {"owner": "second"}}}});
        same(
            "settings that differ",
            ignored(probe, &asked)?,
            ["/subscriptions/s/subscriptionProperties/owner is \"first\""],
        )
    }

    /// A second Key_Shared consumer that allows out-of-order delivery is refused, not silently overruled.
    fn key_shared_policy_must_match(probe: &Probe) -> Outcome {
        probe.admin()?;
        let policy = |loose: bool| {
            probe.subscription(Mode::KeyShared).with(subscribe::KEY_SHARED, Pb::new().set(1, 0).set(4, loose))
        };
        let _first = policy(false).attach(&probe.dialer)?;
        same("the answer", answer(policy(true).attach(&probe.dialer))?, "ConsumerBusy")?;
        let asked = json!({"subscriptions": {"s": {"keySharedMode": "AUTO_SPLIT", "allowOutOfOrderDelivery": false}}});
        same("settings that differ", ignored(probe, &asked)?, [""; 0])
    }

    /// Partitions can only be added: fewer gives 422, as many 204, and a plain topic 409.
    fn partitions_only_grow(probe: &Probe) -> Outcome {
        let (admin, topic) = (probe.admin()?, probe.partitioned(3)?);
        probe.publish("a")?;
        let set = |topic: &str, count: u32| admin.status("POST", topic, "/partitions", &json!(count));
        same(
            "the statuses",
            [set(&topic, 2)?, set(&topic, 3)?, set(&probe.topic, 3)?, set(&topic, 5)?],
            [422, 204, 409, 204],
        )?;
        same("the partition count", probe.dialer.partitions(&topic)?, 5)
    }

    /// Stats, skip, terminate and a plain delete refuse a partitioned name with 404, 405, 405 and 409.
    fn partitioned_name_is_no_topic(probe: &Probe) -> Outcome {
        let (admin, topic) = (probe.admin()?, probe.partitioned(2)?);
        let calls = [("GET", "/stats"), ("POST", "/subscription/s/skip/1"), ("POST", "/terminate"), ("DELETE", "")];
        let statuses = calls.iter().map(|(method, rest)| admin.status(method, &topic, rest, &Value::Null));
        same("the statuses", statuses.collect::<Outcome<Vec<_>>>()?, [404, 405, 405, 409])
    }

    /// Creating a subscription creates a missing topic too; a second time it gives 409.
    fn subscription_creates_its_topic(probe: &Probe) -> Outcome {
        let (admin, earliest) = (probe.admin()?, json!({"ledgerId": -1, "entryId": -1, "partitionIndex": -1}));
        let create = || admin.status("PUT", &probe.topic, "/subscription/s", &earliest);
        same("the statuses", [create()?, create()?], [204, 409])?;
        same("the subscriptions", admin.get(&probe.topic, "/subscriptions")?, json!(["s"]))
    }

    /// A topic in use cannot be deleted without force.
    fn topic_in_use_stays(probe: &Probe) -> Outcome {
        let admin = probe.admin()?;
        let (mut consumer, _) = holding_five(probe, Mode::Exclusive)?;
        same("the status", admin.status("DELETE", &probe.topic, "", &Value::Null)?, 412)?;
        consumer.expect_backlog(5)
    }

    /// Skipping one message skips one whole entry.
    fn skip_counts_entries(probe: &Probe) -> Outcome {
        let admin = probe.admin()?;
        probe.consumer(Mode::Exclusive)?.close()?;
        probe.store([Entry::batch_of("abc"), Entry::batch_of("def")])?;
        admin.must("POST", &probe.topic, "/subscription/s/skip/1", &Value::Null)?;
        probe.consumer(Mode::Exclusive)?.take("def").map(drop)
    }

    /// Expiry gives 409 on an empty backlog. Where nothing is old enough it gives 409 with a consumer, and 204 without.
    fn expiry_of_nothing(probe: &Probe) -> Outcome {
        let admin = probe.admin()?;
        let consumer = probe.subscription(Mode::Exclusive).attach(&probe.dialer)?;
        let expire = || admin.status("POST", &probe.topic, "/subscription/s/expireMessages/3600", &Value::Null);
        let empty = expire()?;
        probe.publish("ab")?;
        let attended = expire()?;
        consumer.close()?;
        same("the statuses", [empty, attended, expire()?], [409, 409, 204])?;
        probe.consumer(Mode::Exclusive)?.take("ab").map(drop)
    }

    /// Behind one unacknowledged entry, the backlog's size in bytes does not shrink.
    fn hole_pins_the_backlog_size(probe: &Probe) -> Outcome {
        let admin = probe.admin()?;
        let (mut consumer, at) = holding_five(probe, Mode::Shared)?;
        let size = || Ok(admin.get(&probe.topic, "/stats")?["subscriptions"]["s"]["backlogSize"].as_u64());
        let before = size()?.filter(|size| *size > 0);
        consumer.ack(at[1..].iter().map(|at| at.id()))?;
        consumer.expect_backlog(1)?;
        same("the backlog's size", size()?, before.or(Some(1)))
    }
);

fn with_owner(probe: &Probe, owner: &str) -> Subscribe {
    probe.subscription(Mode::Shared).with(subscribe::PROPERTIES, Pb::pair("owner", owner))
}

/// Each thing asked for that the topic's stats do not show, with what they show instead.
fn ignored(probe: &Probe, asked: &Value) -> Outcome<Vec<String>> {
    Ok(differences(String::new(), asked, &probe.admin()?.get(&probe.topic, "/stats")?))
}

fn differences(path: String, asked: &Value, stored: &Value) -> Vec<String> {
    match asked {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(name, asked)| differences(format!("{path}/{name}"), asked, &stored[name]))
            .collect(),
        Value::Array(items) => {
            (0..items.len()).flat_map(|at| differences(format!("{path}/{at}"), &items[at], &stored[at])).collect()
        }
        _ if asked == stored => Vec::new(),
        _ => vec![format!("{path} is {stored}")],
    }
}
