//! What follows when a cursor moves, whoever moved it.

use crate::engine::handles::SubscriptionId;
use crate::engine::journal::{Condition, Journal};
use crate::engine::schedule::Schedule;
use crate::engine::subscription::Subscription;
use crate::engine::topic::Topic;

/// Has a cursor that has moved stored, and its subscription looked at by dispatch, since an ack can unblock a consumer
/// or a key. It returns what a reply that reports the move has to wait for.
pub(super) fn moved(
    id: &SubscriptionId,
    subscription: &Subscription,
    journal: &mut Journal,
    schedule: &mut Schedule,
) -> Condition {
    schedule.wake(id.clone());
    if !subscription.is_durable() {
        return Condition::InTurn;
    }
    journal.touch(id.key());
    Condition::IfStored
}

/// Acknowledges everything below `offset` on a subscription's behalf. Its consumers stay attached.
pub(super) fn advance(
    id: &SubscriptionId,
    topic: &mut Topic,
    offset: u64,
    journal: &mut Journal,
    schedule: &mut Schedule,
) {
    if let Some(subscription) = topic.subscription_mut(&id.name)
        && subscription.cursor().floor() < offset
    {
        subscription.ack_below(offset);
        moved(id, subscription, journal, schedule);
    }
}

/// [`advance`] for all of a topic's subscriptions, but those that read it compacted. Such a reader may still be in the
/// compacted log, which neither retention nor a quota touches.
pub(super) fn advance_all(topic: &mut Topic, offset: u64, journal: &mut Journal, schedule: &mut Schedule) {
    for id in topic.subscription_ids(|each| !each.consumers().iter().any(|consumer| consumer.reads_compacted())) {
        advance(&id, topic, offset, journal, schedule);
    }
}

/// Removes a topic's entries below `start`, moving its cursors past them.
pub(super) fn trim(topic: &mut Topic, start: u64, journal: &mut Journal, schedule: &mut Schedule) {
    if start > topic.log().start() {
        advance_all(topic, start, journal, schedule);
        topic.log_mut().trim(start, journal);
    }
}
