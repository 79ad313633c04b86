//! The public methods that the handles with an `Inlet` have in common.

/// The methods that every handle with an `Inlet` has.
macro_rules! lifecycle_methods {
    () => {
        /// The topics and partitions that it reads now.
        pub fn topics(&self) -> Vec<$crate::TopicName> {
            self.0.call(|consumer, _| Ok(consumer.topics().cloned().collect())).unwrap_or_default()
        }

        /// What state it is in, and why.
        pub fn status(&self) -> $crate::Status {
            self.0.status()
        }

        /// Waits until `wanted` accepts the status, or the handle has closed or failed. Dropping the future does
        /// nothing.
        pub async fn wait_until(&self, mut wanted: impl FnMut(&$crate::Status) -> bool) -> $crate::Status {
            let handle = geminga_core::Handle::Consumer(self.0.id());
            let ended = |state| matches!(state, $crate::State::Closed | $crate::State::Failed);
            let accept = |status: &$crate::Status| wanted(status) || ended(status.state());
            $crate::status::wait_until(self.0.driver(), handle, |core| core.status(handle), accept).await
        }

        /// Waits until the handle has closed or failed. Dropping the future does nothing.
        pub async fn closed(&self) -> $crate::Status {
            self.wait_until(|_| false).await
        }

        /// Ends every clone's receiving, sends what acks and dead letters are queued, and detaches, within the operation
        /// timeout. A durable subscription stays. It can be called again, and carries on if the future is dropped.
        pub async fn close(&self) -> Result<(), $crate::Error> {
            self.0.end(|mut consumer, clock| consumer.close(clock)).await
        }
    };
}

/// The methods, and the stream, that consumers and readers have in common.
macro_rules! receiving {
    ($handle:ident) => {
        impl $handle {
            pub(crate) fn new(inlet: $crate::inlet::Inlet) -> Self {
                Self(inlet)
            }

            /// Waits for the next message. If the future is dropped, no message is lost or repeated.
            ///
            /// An error about [one message](crate::Error::unreadable), a [skip](crate::ErrorKind::Skipped), one lost topic
            /// of several or a refused dead letter comes once, and receiving goes on. A close, a failure and the
            /// [end](crate::ErrorKind::EndOfTopic) repeat.
            #[inline]
            pub async fn recv(&self) -> Result<$crate::Message, $crate::Error> {
                match self.0.recv_now() {
                    Some(message) => Ok(message),
                    None => self.0.recv().await,
                }
            }

            /// The next message, if one is at hand. With a zero queue, this asks the broker for one.
            pub fn try_recv(&self) -> Result<Option<$crate::Message>, $crate::Error> {
                self.0.try_recv()
            }

            /// Waits for a message, adds it and all others at hand to `out`, up to `limit`, and gives how many. After an
            /// error, or if the future is dropped, what was received so far is in `out`.
            pub async fn recv_many(
                &self,
                out: &mut Vec<$crate::Message>,
                limit: usize,
            ) -> Result<usize, $crate::Error> {
                self.0.recv_into(out, limit, usize::MAX, None).await
            }

            /// As [`recv_many`](Self::recv_many), but goes on until it has `max_messages`, or `max_bytes` of payload, or
            /// `wait` has passed. It can give 0.
            pub async fn recv_batch(
                &self,
                out: &mut Vec<$crate::Message>,
                max_messages: usize,
                max_bytes: usize,
                wait: std::time::Duration,
            ) -> Result<usize, $crate::Error> {
                self.0.recv_into(out, max_messages, max_bytes, Some(wait)).await
            }

            /// Stops asking for messages. Those that were already asked for still come, and can be received.
            pub fn pause(&self) {
                let _ = self.0.call(|mut consumer, clock| {
                    consumer.pause(clock);
                    Ok(())
                });
            }

            /// Asks for messages again.
            pub fn resume(&self) {
                let _ = self.0.call(|mut consumer, clock| {
                    consumer.resume(clock);
                    Ok(())
                });
            }

            /// Moves the whole subscription. Nothing that was fetched before is handed over afterwards, and the next
            /// message is the target. One seek can run at a time, and it carries on if the future is dropped.
            pub async fn seek(&self, to: $crate::StartAt) -> Result<(), $crate::Error> {
                self.0.operate(|mut consumer, clock| consumer.seek(clock, &to)).await.map(drop)
            }

            /// The last message of each topic or partition, if it has one.
            pub async fn last_ids(&self) -> Result<Vec<($crate::TopicName, Option<$crate::MessageId>)>, $crate::Error> {
                let output = self.0.operate(|mut consumer, clock| consumer.last_ids(clock)).await?;
                Ok(if let geminga_core::Output::LastIds(ids) = output { ids } else { Vec::new() })
            }

            /// The broker's view of this handle, for each topic or partition.
            pub async fn stats(&self) -> Result<Vec<$crate::ConsumerStats>, $crate::Error> {
                let output = self.0.operate(|mut consumer, clock| consumer.stats(clock)).await?;
                Ok(if let geminga_core::Output::Stats(stats) = output { stats } else { Vec::new() })
            }

            /// Ties an id that was parsed, or that another handle received, to one of this one's topics.
            pub fn locate(&self, topic: &str, id: $crate::MessageId) -> Result<$crate::MessageId, $crate::Error> {
                self.0.call(|consumer, _| consumer.locate(topic, id))
            }

            /// Its name, until it is closed.
            pub fn name(&self) -> Option<String> {
                self.0.call(|consumer, _| Ok(consumer.name().to_owned())).ok()
            }

            /// The subscription's name, until it is closed.
            pub fn subscription(&self) -> Option<String> {
                self.0.call(|consumer, _| Ok(consumer.subscription().to_owned())).ok()
            }

            $crate::receiving::lifecycle_methods!();
        }

        /// Ends when the handle is closed or drained, or at the end of the topic. A failure is the last item.
        impl futures_core::Stream for $handle {
            type Item = Result<$crate::Message, $crate::Error>;

            fn poll_next(
                mut self: std::pin::Pin<&mut Self>,
                cx: &mut std::task::Context<'_>,
            ) -> std::task::Poll<Option<Self::Item>> {
                self.0.poll_next(cx)
            }
        }

        impl std::fmt::Debug for $handle {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($handle)).field(&self.0.id().get()).finish()
            }
        }
    };
}

pub(crate) use {lifecycle_methods, receiving};
