//! A received value.

use geminga_proto::MessageId;

use crate::entry::Message;

/// A value, and the message that it came in. A reference to it can be acked or nacked.
///
/// ```
/// use geminga_core::schema::Schema;
/// use geminga_core::{Error, Message, MessageId};
///
/// /// Handles a received message, and gives the id to acknowledge.
/// fn greet(schema: &Schema<String>, message: Message) -> Result<MessageId, Error> {
///     let greeting = schema.decoded(message)?;
///     println!("{} says {}", greeting.message().topic(), greeting.value());
///     Ok(MessageId::from(&greeting))
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Decoded<T> {
    value: T,
    message: Message,
}

impl<T> Decoded<T> {
    #[inline]
    pub(super) fn new(value: T, message: Message) -> Self {
        Self { value, message }
    }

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
