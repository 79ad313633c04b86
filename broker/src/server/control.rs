//! How other threads reach the server's.

use std::sync::{Arc, mpsc};

use mio::Waker;

use super::Server;
use crate::Error;

pub(super) type Call = Box<dyn FnOnce(&mut Server) + Send>;

/// Runs calls on the server's thread.
#[derive(Clone, Debug)]
pub(crate) struct Control {
    pub(super) calls: mpsc::Sender<Call>,
    pub(super) waker: Arc<Waker>,
}

impl Control {
    /// Queues a call without waiting for it.
    pub(crate) fn post(&self, call: impl FnOnce(&mut Server) + Send + 'static) {
        if self.calls.send(Box::new(call)).is_ok() {
            _ = self.waker.wake();
        }
    }

    pub(crate) fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Server) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = mpsc::sync_channel(1);
        self.post(move |server| {
            let outcome = call(server);
            // The caller may rely on its clients having been told.
            server.settle();
            _ = reply.send(outcome);
        });
        answer.recv().map_err(|_| Error::ShutDown)
    }
}
