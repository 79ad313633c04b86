//! Receiving values.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::Stream;
use geminga_core::schema::{Decoded, Schema};

use super::typed_handle;
use crate::{Consumer, Error, Message, Reader, SavedPosition};

/// A [`Consumer`] of values, which it dereferences to for all but receiving.
pub struct TypedConsumer<T> {
    pub(super) raw: Consumer,
    pub(super) schema: Schema<T>,
}

/// A [`Reader`] of values, which it dereferences to for all but receiving.
pub struct TypedReader<T> {
    pub(super) raw: Reader,
    pub(super) schema: Schema<T>,
}

// Extension traits of streams have methods of these two names, which would be found before the raw handle's.
impl<T> TypedConsumer<T> {
    /// [`Consumer::drain`].
    pub async fn drain(&self, time: Duration) -> Result<(), Error> {
        self.raw.drain(time).await
    }
}

impl<T> TypedReader<T> {
    /// [`Reader::position`].
    pub fn position(&self) -> Result<SavedPosition, Error> {
        self.raw.position()
    }
}

macro_rules! typed_receiving {
    ($typed:ident, $raw:ident) => {
        typed_handle!($typed, $raw,);

        impl<T: 'static> $typed<T> {
            /// Waits for the next value. If the future is dropped, no message is lost or repeated.
            ///
            /// A message that does not decode is an error of the kind [`Schema`](crate::ErrorKind::Schema), which
            /// [has the message](Error::unreadable). Receiving goes on with the next.
            #[inline]
            pub async fn recv(&self) -> Result<Decoded<T>, Error> {
                self.schema.decoded(self.raw.recv().await?)
            }

            /// The next value, if a message is at hand.
            #[inline]
            pub fn try_recv(&self) -> Result<Option<Decoded<T>>, Error> {
                self.raw.try_recv()?.map(|message| self.schema.decoded(message)).transpose()
            }

            /// Waits for a message, adds its outcome and that of all others at hand to `out`, up to `limit`, and gives how
            /// many. After an error, or if the future is dropped, what was received so far is in `out`.
            pub async fn recv_many(
                &self,
                out: &mut Vec<Result<Decoded<T>, Error>>,
                limit: usize,
            ) -> Result<usize, Error> {
                let mut received = Received { messages: Vec::new(), schema: &self.schema, out };
                self.raw.recv_many(&mut received.messages, limit).await
            }

            /// As [`recv_many`](Self::recv_many), but goes on until it has `max_messages`, or `max_bytes` of payload, or
            /// `wait` has passed. It can give 0.
            pub async fn recv_batch(
                &self,
                out: &mut Vec<Result<Decoded<T>, Error>>,
                max_messages: usize,
                max_bytes: usize,
                wait: Duration,
            ) -> Result<usize, Error> {
                let mut received = Received { messages: Vec::new(), schema: &self.schema, out };
                self.raw.recv_batch(&mut received.messages, max_messages, max_bytes, wait).await
            }
        }

        /// Ends when the handle is closed or drained, or at the end of the topic. A failure is the last item.
        impl<T: 'static> Stream for $typed<T> {
            type Item = Result<Decoded<T>, Error>;

            fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
                Pin::new(&mut self.raw)
                    .poll_next(cx)
                    .map(|next| Some(next?.and_then(|message| self.schema.decoded(message))))
            }
        }
    };
}

typed_receiving!(TypedConsumer, Consumer);
typed_receiving!(TypedReader, Reader);

/// Hands its messages over when it is dropped, as it is with a future that is cancelled.
struct Received<'a, T: 'static> {
    messages: Vec<Message>,
    schema: &'a Schema<T>,
    out: &'a mut Vec<Result<Decoded<T>, Error>>,
}

impl<T> Drop for Received<'_, T> {
    fn drop(&mut self) {
        self.out.extend(self.messages.drain(..).map(|message| self.schema.decoded(message)));
    }
}
