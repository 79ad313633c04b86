//! The broker's view of a consumer.

use geminga_proto::TopicName;
use geminga_proto::internal::pb;

/// The broker's view of a consumer on one topic or partition. Rates are per second, over the broker's last period.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConsumerStats {
    /// The topic or partition.
    pub topic: TopicName,
    /// The consumer's name.
    pub name: String,
    /// The client's address, as the broker sees it.
    pub address: String,
    /// When it attached, as the broker writes times.
    pub connected_since: String,
    /// The subscription's type, as the broker names it.
    pub subscription_type: String,
    /// The broker's count of permits. It is negative after an entry with more messages than were left.
    pub permits: i64,
    /// Messages that were delivered and are not acknowledged. Only shared subscriptions count them.
    pub unacked: u64,
    /// Whether the broker has stopped delivering because too many are unacknowledged.
    pub blocked: bool,
    /// The subscription's backlog, in entries.
    pub backlog: u64,
    /// Messages delivered.
    pub rate_out: f64,
    /// Bytes delivered.
    pub throughput_out: f64,
    /// Messages redelivered.
    pub redelivery_rate: f64,
    /// Messages that expired.
    pub expiry_rate: f64,
    /// Messages acknowledged.
    pub ack_rate: f64,
}

impl ConsumerStats {
    pub(crate) fn new(topic: TopicName, reply: &pb::CommandConsumerStatsResponse) -> Self {
        Self {
            topic,
            name: reply.consumer_name().to_owned(),
            address: reply.address().to_owned(),
            connected_since: reply.connected_since().to_owned(),
            subscription_type: reply.r#type().to_owned(),
            permits: reply.available_permits() as i64,
            unacked: reply.unacked_messages(),
            blocked: reply.blocked_consumer_on_unacked_msgs(),
            backlog: reply.msg_backlog(),
            rate_out: reply.msg_rate_out(),
            throughput_out: reply.msg_throughput_out(),
            redelivery_rate: reply.msg_rate_redeliver(),
            expiry_rate: reply.msg_rate_expired(),
            ack_rate: reply.message_ack_rate(),
        }
    }
}
