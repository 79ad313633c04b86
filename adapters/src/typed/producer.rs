//! Sending values.

use std::cell::Cell;

use geminga_core::schema::{Draft, Schema};
use geminga_core::{Error, ErrorKind, NotAccepted, Outgoing, SchemaInfo, SchemaKind, SendError, Sent};

use super::typed_handle;
use crate::producer::Producer;
use crate::receipt::Receipt;

/// A [`Producer`] of values, which it dereferences to for all but sending.
///
/// A value that does not fit the schema is never sent, and fails with [`Schema`](ErrorKind::Schema). That error has no
/// message to give back: its [`message`](SendError::message) is null, without a key.
///
/// ```
/// use geminga::{Outgoing, schema::Schema};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), geminga::Error> {
/// # let broker = geminga_broker::Broker::start()?;
/// # let client = geminga::Client::new(geminga::runtime::Tokio::current(), broker.url())?;
/// let producer = client.typed_producer("temperatures", Schema::int64()).await?;
/// producer.send_with(&21, Outgoing::default().key("kitchen")).await?;
/// producer.enqueue(&22).await?;
///
/// // This is a method of the raw producer.
/// producer.flush().await?;
/// assert_eq!(broker.stored("temperatures").len(), 2);
/// # client.close().await
/// # }
/// ```
pub struct TypedProducer<T> {
    raw: Producer,
    schema: Schema<T>,
    /// What marks each message, if the producer was opened with another schema.
    version: Option<SchemaInfo>,
}

typed_handle!(TypedProducer, Producer, version);

impl<T: 'static> TypedProducer<T> {
    pub(crate) fn new(raw: Producer, schema: Schema<T>) -> Self {
        Self { raw, schema, version: None }
    }

    /// The same producer, in the same order of messages, for another version of the schema. That is registered with the
    /// first send, which fails if the broker finds it incompatible.
    ///
    /// # Errors
    ///
    /// [`InvalidSettings`](crate::ErrorKind::InvalidSettings) if the schema is not one that a topic registers, such as
    /// raw bytes.
    pub fn with_schema<U: 'static>(&self, schema: Schema<U>) -> Result<TypedProducer<U>, Error> {
        let version = schema.info().filter(|info| info.kind() != SchemaKind::AutoConsume);
        if version.is_none() {
            return Err(Error::new(ErrorKind::InvalidSettings, "another version must be a schema that is registered"));
        }
        Ok(TypedProducer { raw: self.raw.clone(), schema, version })
    }

    /// Sends a value, and waits for the broker's receipt. It is [`Producer::send`] in all else.
    ///
    /// # Errors
    ///
    /// [`Schema`](crate::ErrorKind::Schema) if the value does not fit the schema, and those of [`Producer::send`].
    ///
    /// # Cancel safety
    ///
    /// As for `Producer::send`.
    pub async fn send(&self, value: &T) -> Result<Sent, SendError> {
        self.enqueue(value).await?.await
    }

    /// As [`send`](Self::send), with all of `metadata` but its payload, such as `Outgoing::default().key("a")`.
    ///
    /// # Errors
    ///
    /// [`Schema`](crate::ErrorKind::Schema) if the value does not fit the schema, and those of [`Producer::send`].
    ///
    /// # Cancel safety
    ///
    /// As for `Producer::send`.
    pub async fn send_with(&self, value: &T, metadata: Outgoing<'_>) -> Result<Sent, SendError> {
        self.enqueue_with(value, metadata).await?.await
    }

    /// Waits only for room, and gives the receipt. It is [`Producer::enqueue`] in all else.
    ///
    /// # Errors
    ///
    /// [`Schema`](crate::ErrorKind::Schema) if the value does not fit the schema, and those of [`Producer::enqueue`].
    ///
    /// # Cancel safety
    ///
    /// As for `Producer::enqueue`.
    #[inline]
    pub async fn enqueue(&self, value: &T) -> Result<Receipt, SendError> {
        if self.version.is_some() {
            return self.enqueue_with(value, Outgoing::default()).await;
        }
        let mut buffer = Buffer::take();
        let mut draft = Draft::new(&mut buffer.0);
        draft.write(&self.schema, value).map_err(|error| self.unfit(error, &Outgoing::default()))?;
        self.raw.enqueue(&draft).await
    }

    /// As [`enqueue`](Self::enqueue), with all of `metadata` but its payload.
    ///
    /// # Errors
    ///
    /// [`Schema`](crate::ErrorKind::Schema) if the value does not fit the schema, and those of [`Producer::enqueue`].
    ///
    /// # Cancel safety
    ///
    /// As for `Producer::enqueue`.
    #[inline]
    pub async fn enqueue_with(&self, value: &T, metadata: Outgoing<'_>) -> Result<Receipt, SendError> {
        let mut buffer = Buffer::take();
        match self.encode(value, &metadata, &mut buffer.0) {
            Ok(message) => self.raw.enqueue(message).await,
            Err(error) => Err(self.unfit(error, &metadata)),
        }
    }

    /// As [`enqueue`](Self::enqueue), but never waits, and never overtakes a sender that does.
    ///
    /// # Errors
    ///
    /// [`Schema`](crate::ErrorKind::Schema) if the value does not fit the schema, and those of [`Producer::try_send`].
    #[inline]
    pub fn try_send(&self, value: &T) -> Result<Receipt, NotAccepted> {
        let mut buffer = Buffer::take();
        if self.version.is_some() {
            return self.raw.try_send(&self.encode(value, &Outgoing::default(), &mut buffer.0)?);
        }
        let mut draft = Draft::new(&mut buffer.0);
        draft.write(&self.schema, value)?;
        self.raw.try_send(&Outgoing::from(&draft))
    }

    /// Sends all the values in order, pipelined, and gives each one's outcome.
    ///
    /// # Errors
    ///
    /// Each value can fail as in [`send`](Self::send). That does not stop those behind it.
    ///
    /// # Cancel safety
    ///
    /// As for [`Producer::send_all`]: the values that had found room carry on, and the rest are not sent.
    pub async fn send_all(&self, values: &[T]) -> Vec<Result<Sent, SendError>> {
        self.raw.send_each(values.len(), |index| self.enqueue(&values[index])).await
    }

    fn encode<'a>(
        &self,
        value: &T,
        metadata: &'a Outgoing<'_>,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Outgoing<'a>, Error> {
        let mut metadata = Outgoing::from(metadata);
        if let Some(version) = &self.version {
            metadata = metadata.schema(version.clone());
        }
        self.schema.encode_into(value, metadata, buffer)
    }

    /// If the send belongs to a transaction, that can no longer commit.
    #[cold]
    fn unfit(&self, error: Error, metadata: &Outgoing<'_>) -> SendError {
        self.raw.report_unsent(&error, metadata);
        SendError::never_sent(error, &Outgoing::null())
    }
}

/// Where a value is encoded before it is copied into a batch. Each thread keeps a small one between sends.
struct Buffer(Vec<u8>);

thread_local!(static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

impl Buffer {
    #[inline]
    fn take() -> Self {
        Self(SPARE.try_with(Cell::take).unwrap_or_default())
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if self.0.capacity() <= MAX_SPARE {
            let _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.0)));
        }
    }
}

const MAX_SPARE: usize = 64 << 10;
