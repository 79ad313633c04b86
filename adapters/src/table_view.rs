//! A topic as a map.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;
use geminga_core::{Error, Message, TableChange, TableViewRef, WatchId};

use crate::receiver::Receiver;
use crate::receiving::lifecycle_methods;

/// The latest message of each key of a topic, kept up to date in the background. Clones share it.
///
/// Messages without a key are ignored, and an empty or null payload deletes its key. Binary keys are in base64. Once it
/// is closed, it is empty.
///
/// ```
/// use geminga::Outgoing;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = geminga_broker::Broker::start()?;
/// # let client = geminga::Client::new(geminga::runtime::Tokio::current(), broker.url())?;
/// let prices = client.table_view("prices").await?;
/// let producer = client.producer("prices").await?;
/// producer.send(Outgoing::new("2.10").key("tea")).await?;
/// producer.send(Outgoing::new("2.80").key("coffee")).await?;
/// producer.send(Outgoing::new("2.30").key("tea")).await?;
/// producer.send(Outgoing::null().key("coffee")).await?;
///
/// // The view follows the topic by itself. This waits until it has caught up.
/// prices.refresh().await?;
/// assert_eq!(prices.get("tea").unwrap().payload(), b"2.30");
/// assert_eq!(prices.len(), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct TableView(Receiver);

impl TableView {
    pub(crate) fn new(receiver: Receiver) -> Self {
        Self(receiver)
    }

    /// The key's latest message.
    pub fn get(&self, key: &str) -> Option<Message> {
        table(&self.0, |table| table.get(key).cloned()).ok()?
    }

    /// Every key with its latest message, as they stand at one moment, in the order of the keys.
    pub fn entries(&self) -> Vec<(String, Message)> {
        table(&self.0, |table| table.iter().map(|(key, message)| (key.to_owned(), message.clone())).collect())
            .unwrap_or_default()
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        table(&self.0, |table| table.len()).unwrap_or(0)
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Waits until the view has all that was published before this call.
    ///
    /// # Errors
    ///
    /// [`Refused`](crate::ErrorKind::Refused) or [`Timeout`](crate::ErrorKind::Timeout) if the broker says no or
    /// nothing, and [`Closed`](crate::ErrorKind::Closed) once the handle is closed, or the error that has ended it.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future does nothing.
    pub async fn refresh(&self) -> Result<(), Error> {
        self.0.driver().operate(|core, clock| core.table_view(self.0.id())?.refresh(clock)).await?;
        Ok(())
    }

    /// Follows changes from now on. With `existing`, every present key comes first, so that nothing falls in between.
    ///
    /// # Errors
    ///
    /// [`Closed`](crate::ErrorKind::Closed) once the view is closed.
    pub fn changes(&self, existing: bool) -> Result<TableChanges, Error> {
        Ok(TableChanges { watch: table(&self.0, |mut table| table.watch(existing))?, receiver: self.0.clone() })
    }

    lifecycle_methods!();
}

impl fmt::Debug for TableView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TableView").field(&self.0.id().get()).finish()
    }
}

/// The changes of a [`TableView`], which it keeps open. A message that could not be read comes as an error, once.
pub struct TableChanges {
    receiver: Receiver,
    watch: WatchId,
}

impl TableChanges {
    /// Waits for the next change.
    ///
    /// # Errors
    ///
    /// An error about [a message](Error::unreadable) that could not be read comes once, and the changes go on.
    /// [`Closed`](crate::ErrorKind::Closed), and the error that has ended the view, repeat.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, no change is lost.
    pub async fn recv(&mut self) -> Result<TableChange, Error> {
        std::future::poll_fn(|cx| self.poll(cx)).await
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<TableChange, Error>> {
        let id = self.receiver.id();
        let watch = self.watch;
        self.receiver.poll_readable(cx, |core| match core.table_view(id)?.next_change(watch)? {
            Some(change) => Poll::Ready(Ok(change)),
            None => Poll::Pending,
        })
    }
}

impl Stream for TableChanges {
    type Item = Result<TableChange, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll(cx).map(|next| self.receiver.stream_item(next))
    }
}

impl fmt::Debug for TableChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TableChanges").field(&self.receiver.id().get()).finish()
    }
}

impl Drop for TableChanges {
    fn drop(&mut self) {
        let _ = table(&self.receiver, |mut table| table.unwatch(self.watch));
    }
}

fn table<T>(receiver: &Receiver, call: impl FnOnce(TableViewRef<'_>) -> T) -> Result<T, Error> {
    receiver.driver().with(|locked, _| locked.core.table_view(receiver.id()).map(call))
}
