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
    pub consumer_name: String,
    /// The client's address, as the broker sees it.
    pub address: String,
    /// When it attached, as the broker writes times.
    pub connected_since: String,
    /// The subscription's type, as the broker names it.
    pub subscription_type: String,
    /// The broker's count of permits. It is negative after an entry with more messages than were left.
    pub available_permits: i64,
    /// Messages that were delivered and are not acknowledged. Only shared subscriptions count them.
    pub unacked_messages: u64,
    /// Whether the broker has stopped delivering because too many are unacknowledged.
    pub blocked_on_unacked: bool,
    /// The subscription's backlog, in entries.
    pub backlog: u64,
    /// Messages delivered.
    pub message_rate: f64,
    /// Bytes delivered.
    pub byte_rate: f64,
    /// Messages redelivered.
    pub redelivery_rate: f64,
    /// Messages that expired.
    pub expiry_rate: f64,
    /// Messages acknowledged.
    pub ack_rate: f64,
}

impl ConsumerStats {
    pub(super) fn new(topic: TopicName, reply: &pb::CommandConsumerStatsResponse) -> Self {
        Self {
            topic,
            consumer_name: reply.consumer_name().to_owned(),
            address: reply.address().to_owned(),
            connected_since: reply.connected_since().to_owned(),
            subscription_type: reply.r#type().to_owned(),
            available_permits: reply.available_permits() as i64,
            unacked_messages: reply.unacked_messages(),
            blocked_on_unacked: reply.blocked_consumer_on_unacked_msgs(),
            backlog: reply.msg_backlog(),
            message_rate: reply.msg_rate_out(),
            byte_rate: reply.msg_throughput_out(),
            redelivery_rate: reply.msg_rate_redeliver(),
            expiry_rate: reply.msg_rate_expired(),
            ack_rate: reply.message_ack_rate(),
        }
    }
}
