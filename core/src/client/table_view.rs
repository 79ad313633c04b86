//! The public calls of one table view.

use super::Client;
use crate::consumer::{Table, TableChange};
use crate::entry::Message;
use crate::error::Error;
use crate::ids::{ConsumerId, OperationId, WatchId};
use crate::time::Clock;

/// One table view's contents, from [`Client::table_view`]: the latest message of each key.
///
/// Messages without a key are ignored, and an empty or null payload deletes its key. Binary keys are in base64.
///
/// ```
/// use std::time::{Instant, SystemTime};
///
/// use geminga_core::Client;
///
/// let clock = (Instant::now(), SystemTime::now());
/// let mut client = Client::new(&clock, "pulsar://localhost:6650", 7)?;
/// let id = client.open_table_view(&clock, "prices")?;
/// let watch = client.table_view(id)?.watch(true);
///
/// // On each `Event::Readable` for `id`:
/// let mut prices = client.table_view(id)?;
/// while let Some(change) = prices.next_change(watch)? {
///     println!("{} is now {:?}", change.key(), change.message().map(|message| message.payload()));
/// }
/// # Ok::<(), geminga_core::Error>(())
/// ```
#[derive(Debug)]
pub struct TableViewRef<'a> {
    client: &'a mut Client,
    id: ConsumerId,
}

impl<'a> TableViewRef<'a> {
    pub(super) fn new(client: &'a mut Client, id: ConsumerId) -> Result<Self, Error> {
        match client.parts.consumers.get(&id).map(|consumer| consumer.table().is_some()) {
            Some(true) => Ok(Self { client, id }),
            Some(false) => Err(Error::call("this is not a table view")),
            None => Err(Error::closed("table view")),
        }
    }

    /// The key's latest message.
    pub fn get(&self, key: &str) -> Option<&Message> {
        self.table()?.get(key)
    }

    /// Every key with its latest message, in the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Message)> {
        self.table().into_iter().flat_map(Table::iter)
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.table().map_or(0, Table::len)
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The operation ends once the view has all that was published before this call.
    ///
    /// # Errors
    ///
    /// It fails if the view [is not open](crate::ConsumerRef#errors). The operation fails if an update could not be
    /// read.
    pub fn refresh(&mut self, clock: &impl Clock) -> Result<OperationId, Error> {
        let refresh =
            self.client.run(clock, |cx, parts| parts.with_consumer(cx, self.id, |cx, consumer| consumer.refresh(cx)));
        refresh.unwrap_or_else(|| Err(Error::closed("table view")))
    }

    /// Starts following changes. With `existing`, every present key comes first, so that nothing falls in between.
    pub fn watch(&mut self, existing: bool) -> WatchId {
        let id = WatchId(self.client.shared.outbox.serial());
        if let Some(table) = self.table_mut() {
            table.watch(id, existing);
        }
        id
    }

    /// The next change. After `None`, [`Event::Readable`](crate::Event::Readable) says when to try again. A message that
    /// could not be read comes as an error, once.
    ///
    /// # Errors
    ///
    /// That error, [`Closed`](crate::ErrorKind::Closed) if the watch or the view is closed, and the cause if the view
    /// has failed.
    pub fn next_change(&mut self, watch: WatchId) -> Result<Option<TableChange>, Error> {
        self.client.parts.consumers.get_mut(&self.id).ok_or_else(|| Error::closed("table view"))?.next_change(watch)
    }

    /// Stops following changes.
    pub fn unwatch(&mut self, watch: WatchId) {
        if let Some(table) = self.table_mut() {
            table.unwatch(watch);
        }
    }

    fn table(&self) -> Option<&Table> {
        self.client.parts.consumers.get(&self.id)?.table()
    }

    fn table_mut(&mut self) -> Option<&mut Table> {
        self.client.parts.consumers.get_mut(&self.id)?.table_mut()
    }
}
