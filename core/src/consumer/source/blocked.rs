//! Asking the broker whether it has blocked a consumer that has fallen quiet.

use geminga_proto::internal::command::Command;
use geminga_proto::internal::pb;

use super::{Source, Step};
use crate::consumer::Common;
use crate::consumer::block_watch::BlockWatch;
use crate::context::Cx;
use crate::signal::Reply;
use crate::{Error, ErrorKind};

impl Source {
    /// Why nothing new comes, if the broker has said that.
    pub(in crate::consumer) fn block(&self) -> Option<Error> {
        let (topic, unacked) = (self.topic(), self.block_watch.blocked_at()?);
        Some(Error::new(
            ErrorKind::Blocked,
            format_args!(
                "the broker sends nothing new from {topic}: {unacked} unacknowledged messages have reached its limit \
                 (maxUnackedMessagesPerConsumer), and without batch-index acks on both sides \
                 (acknowledgmentAtBatchIndexLevelEnabled) a batch counts whole until its last message is acknowledged"
            ),
        ))
    }

    /// Starts looking, if this is a subscription that a broker can block.
    #[inline]
    pub(in crate::consumer) fn watch_for_block(&mut self, cx: &mut Cx<'_>, common: &Common) {
        if common.options.kind.is_shared() && self.tracked && !self.block_timer.is_armed() {
            let at = cx.io.now() + self.block_watch.period();
            cx.io.timers().set(&mut self.block_timer, at, self.target);
        }
    }

    pub(super) fn look_for_block(&mut self, cx: &mut Cx<'_>, common: &Common) {
        let was_blocked = self.block_watch.blocked_at().is_some();
        let binding = self.attachment.binding().filter(|_| matches!(self.step, Step::Live));
        if !self.held.has_at_least(FEWEST_TO_BLOCK) {
            self.block_watch = BlockWatch::default();
        } else if self.block_watch.look(self.arrived)
            && !self.has_queued()
            && self.block_call.is_none()
            && let Some(binding) = binding
        {
            let (consumer_id, deadline) = (binding.wire.0, cx.operation_deadline());
            let ask = |request_id| pb::CommandConsumerStats { consumer_id, request_id };
            self.block_call = Some(cx.call(binding.link, self.target, deadline, ask));
        }
        if was_blocked && self.block_watch.blocked_at().is_none() {
            common.state_changed(cx);
        }
        if self.has_queued() || self.held.has_at_least(FEWEST_TO_BLOCK) {
            self.watch_for_block(cx, common);
        }
    }

    /// A failure says nothing about a block, and the next look asks again.
    pub(super) fn block_answered(&mut self, cx: &mut Cx<'_>, common: &Common, reply: Result<Reply, Error>) {
        self.block_call = None;
        let Ok(Reply::Command(command)) = reply else { return };
        let Command::ConsumerStatsResponse(stats) = *command else { return };
        let was_blocked = self.block_watch.blocked_at().is_some();
        self.block_watch.answered(stats.blocked_consumer_on_unacked_msgs(), stats.unacked_messages());
        if was_blocked != self.block_watch.blocked_at().is_some() {
            common.state_changed(cx);
            if let Some(error) = self.block() {
                cx.io.log(move || tracing::warn!("{error}"));
            }
        }
    }

    /// The broker counts anew for each attachment.
    pub(super) fn forget_block(&mut self, cx: &mut Cx<'_>) {
        self.block_watch = BlockWatch::default();
        cx.io.timers().cancel(&mut self.block_timer);
        if let Some(call) = self.block_call.take() {
            cx.forget(call);
        }
    }
}

/// The broker's default limit is 50,000. Asking whenever a few messages are being worked on would be noise.
const FEWEST_TO_BLOCK: u32 = 10;
