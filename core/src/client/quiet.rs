//! The first branches of a receive and an ack, which set nothing off. Where one of these gives nothing, it has done
//! nothing, and the general path follows.

use geminga_proto::MessageId;

use super::Client;
use crate::entry::Message;
use crate::ids::ConsumerId;

impl Client {
    #[inline(always)]
    pub(super) fn receive_quietly(&mut self, id: ConsumerId) -> Option<Message> {
        self.parts.consumers.get_mut(&id)?.receive_quietly(&mut self.shared.memory.receive)
    }

    #[inline(always)]
    pub(super) fn ack_quietly(&mut self, id: ConsumerId, message: &MessageId) -> bool {
        self.parts.consumers.get_mut(&id).is_some_and(|consumer| consumer.ack_quietly(message))
    }
}
