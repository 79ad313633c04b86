//! The typed table view, which is a topic as a map of values, and the stream of its changes.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use geminga_core::schema::Schema;
use geminga_core::{Error, Message, TableChange};

use super::typed_handle;
use crate::table_view::{TableChanges, TableView};

/// A [`TableView`] of values, which it dereferences to for all but getting them. It keeps messages, and decodes one
/// each time that it is asked for.
///
/// ```
/// use geminga::{Outgoing, schema::Schema};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), geminga::Error> {
/// # let broker = geminga_broker::Broker::start()?;
/// # let client = geminga::Client::new(geminga::runtime::Tokio::current(), broker.url())?;
/// let producer = client.typed_producer("prices", Schema::int64()).await?;
/// producer.send_with(&3, Outgoing::default().key("tea")).await?;
/// producer.send_with(&4, Outgoing::default().key("tea")).await?;
///
/// let prices = client.typed_table_view("prices", Schema::int64()).await?;
/// assert_eq!(prices.get("tea")?, Some(4));
/// # client.close().await
/// # }
/// ```
pub struct TypedTableView<T> {
    raw: TableView,
    schema: Schema<T>,
}

typed_handle!(TypedTableView, TableView,);

impl<T: 'static> TypedTableView<T> {
    pub(crate) fn new(raw: TableView, schema: Schema<T>) -> Self {
        Self { raw, schema }
    }

    /// The key's latest value.
    ///
    /// # Errors
    ///
    /// [`Schema`](crate::ErrorKind::Schema) if the key's latest message does not decode. An older value is never given
    /// in its place.
    pub fn get(&self, key: &str) -> Result<Option<T>, Error> {
        self.raw.get(key).map(|message| self.schema.decode(&message)).transpose()
    }

    /// Every key with its latest value, as they stand at one moment, in the order of the keys.
    pub fn entries(&self) -> Vec<(String, Result<T, Error>)> {
        self.raw.entries().into_iter().map(|(key, message)| (key, self.schema.decode(&message))).collect()
    }

    /// Follows changes from now on. With `existing`, every present key comes first, so that nothing falls in between.
    ///
    /// # Errors
    ///
    /// Those of [`TableView::changes`].
    pub fn changes(&self, existing: bool) -> Result<TypedTableChanges<T>, Error> {
        Ok(TypedTableChanges { raw: self.raw.changes(existing)?, schema: self.schema.clone() })
    }
}

/// A key of a [`TypedTableView`] has a new value, or is deleted.
#[derive(Clone, Debug)]
pub struct TypedTableChange<T> {
    raw: TableChange,
    value: Option<T>,
}

impl<T> TypedTableChange<T> {
    /// The key. A binary key is in base64.
    pub fn key(&self) -> &str {
        self.raw.key()
    }

    /// The key's latest value, or `None` if it is deleted.
    pub fn value(&self) -> Option<&T> {
        self.value.as_ref()
    }

    /// Takes the value out.
    pub fn into_value(self) -> Option<T> {
        self.value
    }

    /// The message that the value came in.
    pub fn message(&self) -> Option<&Message> {
        self.raw.message()
    }
}

/// The changes of a [`TypedTableView`]. A message that does not decode comes as an error, once.
pub struct TypedTableChanges<T> {
    raw: TableChanges,
    schema: Schema<T>,
}

impl<T: 'static> TypedTableChanges<T> {
    /// Waits for the next change.
    ///
    /// # Errors
    ///
    /// [`Schema`](crate::ErrorKind::Schema) for a message that does not decode, after which the changes go on.
    /// Otherwise, those of [`TableChanges::recv`].
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, no change is lost.
    pub async fn recv(&mut self) -> Result<TypedTableChange<T>, Error> {
        let change = self.raw.recv().await?;
        self.decode(change)
    }

    fn decode(&self, raw: TableChange) -> Result<TypedTableChange<T>, Error> {
        let value = match raw.message() {
            Some(message) => Some(self.schema.decode(message)?),
            None => None,
        };
        Ok(TypedTableChange { raw, value })
    }
}

impl<T: 'static> Stream for TypedTableChanges<T> {
    type Item = Result<TypedTableChange<T>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = ready!(Pin::new(&mut self.raw).poll_next(cx));
        Poll::Ready(next.map(|change| self.decode(change?)))
    }
}

impl<T> fmt::Debug for TypedTableChanges<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedTableChanges").field(&self.raw).field(&self.schema).finish()
    }
}
