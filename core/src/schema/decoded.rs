//! A received value.

use crate::{Message, MessageId};

/// A value, and the message that it came in. A reference to it can be acked or nacked.
#[derive(Clone, Debug)]
pub struct Decoded<T> {
    pub(super) value: T,
    pub(super) message: Message,
}

impl<T> Decoded<T> {
    /// The value.
    pub fn value(&self) -> &T {
        &self.value
    }

    /// The message, with its id, key, properties and bytes.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// The value alone.
    pub fn into_value(self) -> T {
        self.value
    }

    /// The value and the message.
    pub fn into_parts(self) -> (T, Message) {
        (self.value, self.message)
    }
}

impl<T> From<&Decoded<T>> for MessageId {
    #[inline]
    fn from(decoded: &Decoded<T>) -> Self {
        decoded.message.id()
    }
}
