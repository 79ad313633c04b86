//! What was asked for against what the broker stored. The binary protocol accepts settings that it then ignores.

use std::collections::BTreeSet;
use std::fmt;

use geminga_proto::internal::pb;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Admin, Call, Method, invalid};
use crate::{Consumer, Error, Producer};

/// How the settings that were asked for compare with those stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Comparison {
    /// What the broker has otherwise.
    pub differences: Vec<Difference>,
    /// The names of what was asked for and the broker does not show, so that nothing is known of it.
    pub unchecked: BTreeSet<String>,
}

/// A setting that the broker ignored or rewrote.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    /// The topic or partition, or the route that was read.
    pub subject: String,
    /// The broker's name for it, such as `subscriptionProperties/owner`.
    pub setting: String,
    /// What was asked for, as JSON. It is `null` for a property that only the broker has.
    pub asked: String,
    /// What is stored, as JSON. It is `null` if nothing is.
    pub stored: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} is {}, not {}", self.subject, self.setting, self.stored, self.asked)
    }
}

impl Admin {
    /// Compares all that a consumer asked for with what the broker has, on each of its topics. An existing
    /// subscription keeps its own properties, for one.
    pub async fn compare_consumer(&self, consumer: &Consumer) -> Result<Comparison, Error> {
        let mut comparison = Comparison::default();
        for request in consumer.requests()? {
            let (topic, stats) = (request.topic.clone(), self.raw_stats(&request.topic).await?);
            let subscription = &stats["subscriptions"][&request.subscription];
            let own = named(&subscription["consumers"], "consumerName", request.consumer_name(), &topic)?;
            let (of_subscription, of_consumer) = subscribe_settings(request);
            comparison.add_shown(&topic, of_subscription, subscription);
            comparison.add_shown(&topic, of_consumer, own);
        }
        Ok(comparison)
    }

    /// Compares all that a producer asked for with what the broker has, on each partition that it is attached to.
    pub async fn compare_producer(&self, producer: &Producer) -> Result<Comparison, Error> {
        let mut comparison = Comparison::default();
        for request in producer.requests()? {
            let (topic, stats) = (request.topic.clone(), self.raw_stats(&request.topic).await?);
            let mut own = named(&stats["publishers"], "producerName", request.producer_name(), &topic)?.clone();
            let initial = request.initial_subscription_name.as_ref();
            own["initialSubscription"] = json!(initial.filter(|&name| stats["subscriptions"].get(name).is_some()));
            comparison.add_shown(&topic, producer_settings(request), &own);
        }
        Ok(comparison)
    }

    /// Compares every field of `asked` with the reply to `read`, such as a policy with what its route gives back.
    /// Fields that only the reply has are passed over.
    pub async fn compare(&self, read: Call, asked: &(impl Serialize + ?Sized)) -> Result<Comparison, Error> {
        let asked = serde_json::to_value(asked).map_err(|error| invalid(format_args!("it is not JSON: {error}")))?;
        let (subject, mut comparison) = (read.target()?, Comparison::default());
        comparison.add(&subject, "", &asked, &self.ask(read).await?);
        Ok(comparison)
    }

    async fn raw_stats(&self, topic: &str) -> Result<Value, Error> {
        self.ask(Call::topic(Method::Get, topic).path("stats")).await
    }
}

impl Comparison {
    /// A null in `asked` is a setting that was left alone. Its objects are properties, which must match both ways.
    fn add_shown(&mut self, subject: &str, asked: Value, stored: &Value) {
        let Value::Object(asked) = asked else { return };
        for (name, mut asked) in asked.into_iter().filter(|(_, asked)| !asked.is_null()) {
            let Some(stored) = stored.get(&name) else {
                self.unchecked.insert(name);
                continue;
            };
            if let (Value::Object(asked), Value::Object(stored)) = (&mut asked, stored) {
                stored.keys().for_each(|extra| _ = asked.entry(extra).or_insert(Value::Null));
            }
            self.add(subject, &name, &asked, stored);
        }
    }

    fn add(&mut self, subject: &str, path: &str, asked: &Value, stored: &Value) {
        let mut descend = |step: &dyn fmt::Display, asked, stored| {
            self.add(subject, format!("{path}/{step}").trim_start_matches('/'), asked, stored);
        };
        match (asked, stored) {
            (Value::Object(fields), _) => fields.iter().for_each(|(name, asked)| descend(name, asked, &stored[name])),
            (Value::Array(asked), Value::Array(stored)) if asked.len() == stored.len() => {
                asked
                    .iter()
                    .zip(stored)
                    .enumerate()
                    .for_each(|(index, (asked, stored))| descend(&index, asked, stored));
            }
            _ if asked == stored => {}
            // One side may write 1 as 1.0.
            _ if (asked.is_f64() || stored.is_f64()) && asked.as_f64() == stored.as_f64() => {}
            _ => self.differences.push(Difference {
                subject: subject.into(),
                setting: path.into(),
                asked: asked.to_string(),
                stored: stored.to_string(),
            }),
        }
    }
}

fn named<'a>(list: &'a Value, field: &str, name: &str, topic: &str) -> Result<&'a Value, Error> {
    let own = list.as_array().into_iter().flatten().find(|item| item[field] == name);
    let text = format_args!("the broker shows nothing attached to {topic} as {name:?}");
    own.ok_or_else(|| Error::new(crate::ErrorKind::Detached, text))
}

/// The settings of the subscription and of the consumer, by the names of the statistics. Every field of the command
/// is named here, so that a new one cannot be left out.
fn subscribe_settings(request: pb::CommandSubscribe) -> (Value, Value) {
    let (kind, initial_position) = (request.sub_type(), request.initial_position());
    let pb::CommandSubscribe {
        topic: _,
        subscription: _,
        consumer_name: _,
        consumer_id: _,
        request_id: _,
        consumer_epoch: _,
        force_topic_creation: _,
        sub_type: _,
        initial_position: _,
        priority_level,
        durable,
        start_message_id,
        metadata,
        read_compacted,
        schema,
        replicate_subscription_state,
        start_message_rollback_duration_sec,
        key_shared_meta,
        subscription_properties,
    } = request;
    let sticky = key_shared_meta.as_ref().filter(|policy| !policy.hash_ranges.is_empty());
    let ranges = sticky.map(|policy| policy.hash_ranges.iter().map(|it| [it.start, it.end]).collect::<BTreeSet<_>>());
    let of_subscription = json!({
        "type": kind.as_str_name(),
        "isDurable": durable,
        "isReplicated": replicate_subscription_state,
        "subscriptionProperties": properties(subscription_properties),
        "keySharedMode": key_shared_meta.as_ref().map(|policy| policy.key_shared_mode().as_str_name()),
        "allowOutOfOrderDelivery": key_shared_meta.as_ref().map(|policy| policy.allow_out_of_order_delivery()),
        "initialPosition": (initial_position == pb::command_subscribe::InitialPosition::Earliest).then_some("Earliest"),
        "startMessageId": start_message_id.map(|_| true),
        "startMessageRollbackDuration": start_message_rollback_duration_sec,
    });
    let of_consumer = json!({
        "metadata": properties(metadata),
        "keyHashRangeArrays": ranges,
        "priorityLevel": priority_level.filter(|&level| level != 0),
        "readCompacted": read_compacted.filter(|&on| on),
        "schema": schema.map(|_| true),
    });
    (of_subscription, of_consumer)
}

fn producer_settings(request: pb::CommandProducer) -> Value {
    let access_mode = request.producer_access_mode();
    let pb::CommandProducer {
        topic: _,
        producer_name: _,
        user_provided_producer_name: _,
        producer_id: _,
        request_id: _,
        epoch: _,
        topic_epoch: _,
        producer_access_mode: _,
        encrypted,
        metadata,
        schema,
        txn_enabled,
        initial_subscription_name,
    } = request;
    json!({
        "accessMode": access_mode.as_str_name(),
        "metadata": properties(metadata),
        "initialSubscription": initial_subscription_name,
        "encrypted": encrypted.filter(|&on| on),
        "txnEnabled": txn_enabled.filter(|&on| on),
        "schema": schema.map(|_| true),
    })
}

fn properties(pairs: Vec<pb::KeyValue>) -> Map<String, Value> {
    pairs.into_iter().map(|pair| (pair.key, pair.value.into())).collect()
}
