//! The usual send, receive and ack, for a driver that need not look for news after them. Where one of these gives
//! nothing, it has done nothing, and the full call is due.

use geminga_proto::MessageId;

use super::Client;
use crate::{Clock, ConsumerId, Message, Outgoing, ProducerId, Ticket};

#[doc(hidden)]
impl Client {
    #[inline(always)]
    pub fn send_quietly(&mut self, clock: &impl Clock, id: ProducerId, message: &Outgoing<'_>) -> Option<Ticket> {
        self.parts.producers.get_mut(&id)?.send_fast(&mut self.shared, clock, message)
    }

    #[inline(always)]
    pub fn receive_quietly(&mut self, id: ConsumerId) -> Option<Message> {
        self.parts.consumers.get_mut(&id)?.receive_quietly(&mut self.shared.memory.receive)
    }

    #[inline(always)]
    pub fn ack_quietly(&mut self, id: ConsumerId, message: &MessageId) -> bool {
        self.parts.consumers.get_mut(&id).is_some_and(|consumer| consumer.ack_quietly(message))
    }
}
