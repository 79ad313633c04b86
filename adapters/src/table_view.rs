//! A topic as a map.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;
use geminga_core::{TableViewRef, WatchId};

use crate::driver::{Interest, Waiter};
use crate::inlet::Inlet;
use crate::receiving::lifecycle_methods;
use crate::{Error, Message, TableChange};

/// The latest message of each key of a topic, kept up to date in the background. Clones share it.
///
/// Messages without a key are ignored, and an empty or null payload deletes its key. Binary keys are in base64. Once it
/// is closed, it is empty.
#[derive(Clone)]
pub struct TableView(Inlet);

impl TableView {
    pub(crate) fn new(inlet: Inlet) -> Self {
        Self(inlet)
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

    /// Waits until the view has all that was published before this call. Dropping the future does nothing.
    pub async fn refresh(&self) -> Result<(), Error> {
        self.0.driver().operate(|core, clock| core.table_view(self.0.id())?.refresh(clock)).await.map(drop)
    }

    /// Follows changes from now on. With `existing`, every present key comes first, so that nothing falls in between.
    pub fn changes(&self, existing: bool) -> Result<TableChanges, Error> {
        Ok(TableChanges { watch: table(&self.0, |mut table| table.watch(existing))?, inlet: self.0.clone() })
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
    inlet: Inlet,
    watch: WatchId,
}

impl TableChanges {
    /// Waits for the next change. If the future is dropped, none is lost.
    pub async fn recv(&mut self) -> Result<TableChange, Error> {
        std::future::poll_fn(|cx| self.poll(cx)).await
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<TableChange, Error>> {
        let (driver, id, watch) = (self.inlet.driver().clone(), self.inlet.id(), self.watch);
        Waiter::poll(&mut self.inlet.waiter, &driver, cx, Interest::Readable(id), |state, _| {
            state.core.table_view(id)?.next_change(watch).transpose().map_or(Poll::Pending, Poll::Ready)
        })
    }
}

impl Stream for TableChanges {
    type Item = Result<TableChange, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll(cx).map(|next| self.inlet.stream_item(next))
    }
}

impl fmt::Debug for TableChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TableChanges").field(&self.inlet.id().get()).finish()
    }
}

impl Drop for TableChanges {
    fn drop(&mut self) {
        let _ = table(&self.inlet, |mut table| table.unwatch(self.watch));
    }
}

fn table<T>(inlet: &Inlet, call: impl FnOnce(TableViewRef<'_>) -> T) -> Result<T, Error> {
    inlet.driver().with(|state, _| state.core.table_view(inlet.id()).map(call))
}
