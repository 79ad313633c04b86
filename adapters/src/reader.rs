//! Reading without a subscription.

use geminga_core::{Error, MessageId, Output, SavedPosition};

use crate::receiver::Receiver;
use crate::receiving::receiving;

/// Reads topics in order from a place of its own choosing, and leaves no subscription behind. Clones share it.
///
/// After a lost connection it goes on with the next message. It does not make the broker keep messages: that is up to
/// the topic's retention.
///
/// ```
/// use geminga::{ReaderOptions, StartAt};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = geminga_broker::Broker::start()?;
/// # let client = geminga::Client::new(geminga::runtime::Tokio::current(), broker.url())?;
/// # let producer = client.producer(geminga::ProducerOptions::new("log").initial_subscription("keep")).await?;
/// # producer.send_all(&["one".into(), "two".into(), "three".into()]).await;
/// let reader = client.reader("log").await?;
/// assert_eq!(reader.recv().await?.payload(), b"one");
/// let position = reader.position()?;
/// reader.close().await?;
///
/// // Another reader, in this process or a later one, goes on from there to the present end.
/// let reader = client.reader(ReaderOptions::new("log").start(StartAt::Saved(position))).await?;
/// let mut rest = Vec::new();
/// while reader.has_available().await? {
///     rest.push(reader.recv().await?.payload().to_vec());
/// }
/// assert_eq!(rest, [&b"two"[..], b"three"]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Reader(Receiver);

receiving!(Reader);

impl Reader {
    /// Whether a receive would give something without a new publish.
    ///
    /// # Errors
    ///
    /// [`InvalidCall`](crate::ErrorKind::InvalidCall) on a non-persistent topic, [`Refused`](crate::ErrorKind::Refused)
    /// or [`Timeout`](crate::ErrorKind::Timeout) if the broker says no or nothing, and
    /// [`Closed`](crate::ErrorKind::Closed) once the handle is closed, or the error that has ended it.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future does nothing.
    pub async fn has_available(&self) -> Result<bool, Error> {
        Ok(matches!(self.0.operate(|mut reader, clock| reader.has_available(clock)).await?, Output::Available(true)))
    }

    /// Where it stands in each partition, to resume from in any process.
    ///
    /// # Errors
    ///
    /// [`Closed`](crate::ErrorKind::Closed) once the reader is closed.
    pub fn position(&self) -> Result<SavedPosition, Error> {
        self.0.call(|reader, _| reader.position())
    }

    /// Lets the [position](Self::position) move past a message, on a reader that
    /// [tracks work](crate::ReaderOptions::track_work).
    ///
    /// # Errors
    ///
    /// [`InvalidCall`](crate::ErrorKind::InvalidCall) for an id from elsewhere that was not [located](Self::locate).
    /// [`Closed`](crate::ErrorKind::Closed) once the handle is closed, or the error that has ended it.
    pub fn done(&self, message: impl Into<MessageId>) -> Result<(), Error> {
        let id = message.into();
        self.0.call(|mut reader, clock| reader.ack(clock, id))
    }
}
