//! What consumers, readers and table views share: one of the core's consumers, and receiving from it.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use geminga_core::{ConsumerId, ConsumerRef, Handle, OperationId, Output};

use crate::driver::{Core, Driver, Interest, Waiter};
use crate::observe::{AckKind, AckWatch, HandleInfo, HandleKind};
use crate::{Client, Error, ErrorKind, Message, MessageId, State, Status};

/// Clones share the consumer, and each has its own place among the waiters, for use as a stream.
pub(crate) struct Inlet {
    shared: Arc<Shared>,
    pub(crate) waiter: Waiter,
    /// Whether the stream has given the error that ended it.
    ended: bool,
}

/// Closes the consumer when the last handle goes.
struct Shared {
    client: Client,
    id: ConsumerId,
    info: HandleInfo,
    /// Whether the client has observers.
    is_observed: bool,
}

impl Inlet {
    pub(crate) async fn open(
        client: &Client,
        kind: HandleKind,
        (destination, subscription): (String, Option<String>),
        open: impl FnOnce(&mut Core, &Driver) -> Result<ConsumerId, Error>,
    ) -> Result<Self, Error> {
        let describe = |id| HandleInfo::new(Handle::Consumer(id), kind, destination, subscription);
        let (id, info, opened) = client.driver().start_open_tracked(describe, open)?;
        let shared = Shared { client: client.clone(), id, info, is_observed: client.driver().observers.is_some() };
        let inlet = Self { shared: Arc::new(shared), waiter: Waiter::default(), ended: false };
        opened.filled().await.clone().map(|_| inlet)
    }

    /// The usual receive. After `None`, [`recv`](Self::recv) sees to it.
    #[inline(always)]
    pub(crate) fn recv_now(&self) -> Option<Message> {
        if self.shared.is_observed {
            return None;
        }
        let mut state = self.driver().lock();
        if state.has_worked_enough() {
            return None;
        }
        state.worked(0);
        state.core.receive_quietly(self.id())
    }

    #[inline(always)]
    pub(crate) fn ack(&self, id: MessageId) -> Result<(), Error> {
        if !self.shared.is_observed && self.driver().lock().core.ack_quietly(self.id(), &id) {
            return Ok(());
        }
        self.settle(AckKind::Individual, &[id], |mut consumer, clock| consumer.ack(clock, id))
    }

    /// Makes a call that acks or nacks these ids, and does not wait.
    #[inline(never)]
    pub(crate) fn settle<T>(
        &self,
        kind: AckKind,
        ids: &[MessageId],
        call: impl FnOnce(ConsumerRef<'_>, &Driver) -> Result<T, Error>,
    ) -> Result<(), Error> {
        let watch = self.watch_ack(kind, ids, false);
        let outcome = self.call(call).map(drop);
        watch.into_iter().for_each(|watch| watch.finish(&outcome));
        outcome
    }

    /// As [`settle`](Self::settle), and waits for the broker.
    pub(crate) async fn settle_confirmed(
        &self,
        kind: AckKind,
        ids: &[MessageId],
        start: impl FnOnce(ConsumerRef<'_>, &Driver) -> Result<OperationId, Error>,
    ) -> Result<(), Error> {
        let watch = self.watch_ack(kind, ids, true);
        let outcome = self.operate(start).await.map(drop);
        watch.into_iter().for_each(|watch| watch.finish(&outcome));
        outcome
    }

    #[inline]
    fn watch_ack<'a>(&'a self, kind: AckKind, ids: &'a [MessageId], confirmed: bool) -> Option<AckWatch<'a>> {
        Some(AckWatch::new(self.driver().observers.as_ref()?, &self.shared.info, kind, ids, confirmed))
    }

    pub(crate) async fn recv(&self) -> Result<Message, Error> {
        Waiter::until(self.driver(), |waiter, cx| self.shared.poll_recv(waiter, cx)).await
    }

    pub(crate) fn try_recv(&self) -> Result<Option<Message>, Error> {
        // The first call may only hand out the job that unpacks the next entry, which this thread then runs.
        let receive = || self.call(|mut consumer, clock| consumer.receive(clock));
        let next = receive().transpose().or_else(|| receive().transpose());
        next.inspect(|next| self.shared.received(next.as_ref())).transpose()
    }

    /// Adds messages to `out` until a limit is reached. Without `wait`, it stops when there are no more at hand.
    pub(crate) async fn recv_into(
        &self,
        out: &mut Vec<Message>,
        max_messages: usize,
        max_bytes: usize,
        wait: Option<Duration>,
    ) -> Result<usize, Error> {
        let (driver, id, before, mut bytes) = (self.driver(), self.id(), out.len(), 0);
        let mut limit = wait.map(|wait| (driver.runtime.timer(), driver.runtime.now().checked_add(wait)));
        let poll = |waiter: &mut Waiter, cx: &mut Context<'_>| {
            let (mut yielding, seen) = (false, out.len());
            let filled = waiter.poll(driver, cx, Interest::Readable(id), |state, clock| {
                yielding = state.must_yield();
                while !yielding && out.len() - before < max_messages && bytes < max_bytes {
                    let Some(message) = state.core.consumer(id)?.receive(clock)? else {
                        return if limit.is_none() && out.len() > before { Poll::Ready(Ok(())) } else { Poll::Pending };
                    };
                    bytes += message.payload().len();
                    state.worked(message.payload().len());
                    out.push(message);
                }
                state.yield_for_news();
                if yielding { Poll::Pending } else { Poll::Ready(Ok::<_, Error>(())) }
            });
            if self.shared.is_observed {
                out[seen..].iter().for_each(|message| self.shared.received(Ok(message)));
                if let Poll::Ready(Err(error)) = &filled {
                    self.shared.received(Err(error));
                }
            }
            match (filled, &mut limit) {
                (Poll::Pending, _) if yielding => {
                    cx.waker().wake_by_ref();
                    Poll::Pending
                }
                (Poll::Pending, Some((timer, Some(deadline)))) => timer.poll_until(cx, *deadline).map(Ok),
                (filled, _) => filled,
            }
        };
        let result = Waiter::until(driver, poll).await;
        match result {
            // An end repeats, so it can wait for the next call.
            Err(error) if out.len() == before || !matches!(error.kind(), ErrorKind::Closed | ErrorKind::EndOfTopic) => {
                Err(error)
            }
            _ => Ok(out.len() - before),
        }
    }

    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Message, Error>>> {
        if self.ended {
            return Poll::Ready(None);
        }
        self.shared.poll_recv(&mut self.waiter, cx).map(|next| self.stream_item(next))
    }

    /// A close or the end of the topic ends a stream quietly. A failure is its last item.
    pub(crate) fn stream_item<T>(&mut self, next: Result<T, Error>) -> Option<Result<T, Error>> {
        let Err(error) = &next else { return Some(next) };
        let failed = error.unreadable().is_none() && self.status().state() == State::Failed;
        if !failed && matches!(error.kind(), ErrorKind::Closed | ErrorKind::EndOfTopic) {
            return None;
        }
        (!std::mem::replace(&mut self.ended, failed)).then_some(next)
    }

    #[inline]
    pub(crate) fn call<T>(&self, call: impl FnOnce(ConsumerRef<'_>, &Driver) -> Result<T, Error>) -> Result<T, Error> {
        self.driver().with(|state, clock| call(state.core.consumer(self.shared.id)?, clock))
    }

    pub(crate) async fn operate(
        &self,
        start: impl FnOnce(ConsumerRef<'_>, &Driver) -> Result<OperationId, Error>,
    ) -> Result<Output, Error> {
        self.driver().operate(|core, clock| start(core.consumer(self.shared.id)?, clock)).await
    }

    /// Closing what is closed is no error.
    pub(crate) async fn end(&self, end: impl FnOnce(ConsumerRef<'_>, &Driver) -> OperationId) -> Result<(), Error> {
        let Ok(ended) = self.driver().start_operation(|core, clock| Ok(end(core.consumer(self.shared.id)?, clock)))
        else {
            return Ok(());
        };
        ended.filled().await.clone().map(drop)
    }

    pub(crate) fn status(&self) -> Status {
        self.driver().with(|state, _| state.core.status(Handle::Consumer(self.shared.id)))
    }

    #[inline]
    pub(crate) fn driver(&self) -> &Arc<Driver> {
        self.shared.client.driver()
    }

    #[inline]
    pub(crate) fn id(&self) -> ConsumerId {
        self.shared.id
    }
}

impl Clone for Inlet {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), waiter: Waiter::default(), ended: false }
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        self.waiter.leave(self.shared.client.driver());
    }
}

impl Shared {
    /// A message leaves the core only in the poll that returns it.
    #[inline]
    fn poll_recv(&self, waiter: &mut Waiter, cx: &mut Context<'_>) -> Poll<Result<Message, Error>> {
        let mut yielding = false;
        let next = waiter.poll(self.client.driver(), cx, Interest::Readable(self.id), |state, clock| {
            yielding = state.must_yield();
            if yielding {
                return Poll::Pending;
            }
            let Some(next) = state.core.consumer(self.id)?.receive(clock).transpose() else { return Poll::Pending };
            state.worked(0);
            state.yield_for_news();
            Poll::Ready(next)
        });
        if yielding {
            cx.waker().wake_by_ref();
        }
        if let Poll::Ready(next) = &next {
            self.received(next.as_ref());
        }
        next
    }

    #[inline]
    fn received(&self, received: Result<&Message, &Error>) {
        if let Some(observers) = &self.client.driver().observers {
            observers.received(&self.info, received);
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let _ = self
            .client
            .driver()
            .with(|state, clock| state.core.consumer(self.id).map(|mut consumer| consumer.close(clock)));
    }
}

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
                    consumer.set_paused(clock, true);
                    Ok(())
                });
            }

            /// Asks for messages again.
            pub fn resume(&self) {
                let _ = self.0.call(|mut consumer, clock| {
                    consumer.set_paused(clock, false);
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

            $crate::inlet::lifecycle_methods!();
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
