//! A source's way to its broker, for the commands that have no reply.

use geminga_proto::internal::command::Command;
use geminga_proto::internal::direct::{AckHead, Position, write_ack};
use geminga_proto::internal::pb;
use geminga_proto::internal::pb::command_ack::ValidationError;

use super::ack::{Ack, IDS_PER_FRAME};
use crate::attachment::Binding;
use crate::context::Cx;
use crate::position::to_wire;

/// How far the source is attached. The source works it out, and tells its delivery of each change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Channel {
    Detached,
    /// The broker has the consumer, but its cursor is being moved or checked. No permit or ack may go out, and what
    /// comes is from the wrong place.
    Positioning(Binding),
    Live(Binding),
}

impl Channel {
    #[inline]
    pub(crate) fn attached(self) -> Option<Binding> {
        match self {
            Self::Detached => None,
            Self::Positioning(binding) | Self::Live(binding) => Some(binding),
        }
    }

    #[inline]
    pub(crate) fn live(self) -> Option<Binding> {
        match self {
            Self::Live(binding) => Some(binding),
            Self::Detached | Self::Positioning(_) => None,
        }
    }

    /// Asks for these entries again, which only a Shared or Key_Shared subscription can do. With none, nothing is
    /// written, since a request without ids asks for everything.
    pub(super) fn redeliver(self, cx: &mut Cx<'_>, entries: &[Position]) {
        for some in entries.chunks(IDS_PER_FRAME) {
            self.write_redeliver(cx, some.iter().copied().map(to_wire).collect(), None);
        }
    }

    /// Asks for all that is unacknowledged again. With an epoch, the broker marks what it sends from then on (PIP-84).
    pub(super) fn redeliver_all(self, cx: &mut Cx<'_>, epoch: Option<u64>) {
        self.write_redeliver(cx, Vec::new(), epoch);
    }

    /// Acknowledges entries that could not be read, with the reason for the broker's log.
    pub(super) fn discard(self, cx: &mut Cx<'_>, entries: &[Position], reason: ValidationError) {
        let Some(Binding { link, wire }) = self.attached() else { return };
        let head = AckHead { consumer_id: wire.0, validation_error: Some(reason.into()), ..AckHead::default() };
        let acks: Vec<_> = entries.iter().copied().map(Ack::whole).collect();
        for some in acks.chunks(IDS_PER_FRAME) {
            cx.write(link, |out| write_ack(&head, some.iter().map(Ack::id), out));
        }
    }

    fn write_redeliver(self, cx: &mut Cx<'_>, message_ids: Vec<pb::MessageIdData>, consumer_epoch: Option<u64>) {
        let Some(Binding { link, wire }) = self.attached() else { return };
        let command = pb::CommandRedeliverUnacknowledgedMessages { consumer_id: wire.0, message_ids, consumer_epoch };
        cx.write(link, |out| Command::from(command).write_frame(out));
    }
}
