//! Reading without a subscription.

use geminga_core::Output;

use crate::inlet::Inlet;
use crate::receiving::receiving;
use crate::{Error, MessageId, SavedPosition};

/// Reads topics in order from a place of its own choosing, and leaves no subscription behind. Clones share it.
///
/// After a lost connection it goes on with the next message. It does not make the broker keep messages: that is up to
/// the topic's retention.
#[derive(Clone)]
pub struct Reader(Inlet);

receiving!(Reader);

impl Reader {
    /// Whether a receive would give something without a new publish. Dropping the future does nothing.
    pub async fn has_available(&self) -> Result<bool, Error> {
        Ok(matches!(self.0.operate(|mut reader, clock| reader.has_available(clock)).await?, Output::Available(true)))
    }

    /// Where it stands in each partition, to resume from in any process.
    pub fn position(&self) -> Result<SavedPosition, Error> {
        self.0.call(|reader, _| reader.position())
    }

    /// Lets the [position](Self::position) move past a message, on a reader that
    /// [tracks work](crate::ReaderOptions::track_work).
    pub fn done(&self, message: impl Into<MessageId>) -> Result<(), Error> {
        let id = message.into();
        self.0.call(|mut reader, clock| reader.ack(clock, id))
    }
}
