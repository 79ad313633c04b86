//! How other threads reach the server's: the broker's handle, the HTTP thread, and the workers that run functions.

use std::sync::{Arc, mpsc};

use mio::Waker;

use super::event_loop::{Call, Server};
use crate::error::Error;

/// Runs calls on the server's thread, between its turns. So nothing in the server needs a lock.
#[derive(Clone, Debug)]
pub(crate) struct Control {
    calls: mpsc::Sender<Call>,
    waker: Arc<Waker>,
}

impl Control {
    pub(crate) fn of(server: &Server) -> Self {
        let (calls, waker) = server.inbox();
        Self { calls, waker }
    }

    /// Queues a call without waiting for it. It is dropped if the server has ended.
    pub(crate) fn post(&self, call: impl FnOnce(&mut Server) + Send + 'static) {
        if self.calls.send(Box::new(call)).is_ok() {
            _ = self.waker.wake();
        }
    }

    /// Queues a call, and gives its result to `reply`. By then the server has written whatever the call caused, so the
    /// caller may rely on the clients having been told.
    pub(crate) fn ask<T>(
        &self,
        call: impl FnOnce(&mut Server) -> T + Send + 'static,
        reply: impl FnOnce(T) + Send + 'static,
    ) {
        self.post(move |server| {
            let outcome = call(server);
            server.commit_and_deliver();
            reply(outcome);
        });
    }

    /// [`Self::ask`] for a thread that can wait.
    pub(crate) fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Server) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = mpsc::sync_channel(1);
        self.ask(call, move |outcome| _ = reply.send(outcome));
        answer.recv().map_err(|_| Error::ShutDown)
    }
}
