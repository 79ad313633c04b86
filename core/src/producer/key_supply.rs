//! Getting a producer's data keys from the event loop.

use std::sync::Arc;

use super::encryptor::Encryptor;
use crate::context::Cx;
use crate::error::{Error, ErrorKind, KeyFault};
use crate::ids::CallId;
use crate::keys::{SealingKey, WrapKey};
use crate::options::Encryption;
use crate::request::Request;
use crate::retry::Retry;
use crate::signal::{Reply, Signal};
use crate::target::Target;
use crate::time::Time;
use crate::timers::Alarm;

/// Keeps an [`Encryptor`] supplied. The core has no secure randomness, so each key is the answer to a request.
pub(super) struct KeySupply {
    encryptor: Encryptor,
    recipients: Vec<String>,
    target: Target,
    request: Option<CallId>,
    retry: Retry,
}

/// What the producer must know after a signal.
pub(super) enum KeyNews {
    /// The signal is not about keys.
    None,
    /// The partitions should try to pack their entries again.
    TryAgain,
    /// No key will come.
    Failed(Error),
}

impl KeySupply {
    /// The first key must come by `deadline`. Later ones are retried for as long as sends wait.
    pub(super) fn start(cx: &mut Cx<'_>, options: &Encryption, target: Target, deadline: Time) -> Self {
        let mut supply = Self {
            encryptor: Encryptor::new(options.rotate_after),
            recipients: options.recipients.clone(),
            target,
            request: None,
            retry: Retry::until(deadline),
        };
        supply.ask(cx);
        supply
    }

    pub(super) fn has_had_key(&self) -> bool {
        self.encryptor.has_had_key()
    }

    /// The key for one more entry and the number of this use. After `None`, [`KeyNews::TryAgain`] follows.
    pub(super) fn next_key(&mut self, cx: &mut Cx<'_>) -> Option<(Arc<SealingKey>, u64)> {
        let key = self.encryptor.next_key(|| cx.io.now());
        if key.is_none() && self.request.is_none() && !self.retry.is_waiting() {
            self.ask(cx);
        }
        key
    }

    pub(super) fn handle(&mut self, cx: &mut Cx<'_>, signal: Signal) -> KeyNews {
        match signal {
            Signal::Reply(call, reply) if self.request == Some(call) => self.on_reply(cx, reply),
            Signal::Alarm(alarm) => self.on_alarm(cx, alarm),
            _ => KeyNews::None,
        }
    }

    /// Why the last request failed, while no later one has succeeded.
    pub(super) fn cause(&self) -> Option<&Error> {
        self.retry.last_error()
    }

    pub(super) fn stop(&mut self, cx: &mut Cx<'_>) {
        if let Some(request) = self.request.take() {
            cx.forget(request);
        }
        self.retry.cancel(cx);
    }

    fn on_reply(&mut self, cx: &mut Cx<'_>, reply: Result<Reply, Error>) -> KeyNews {
        self.request = None;
        let installed = match reply {
            Ok(Reply::SealingKey(key)) => self.encryptor.on_key(key, cx.io.now()),
            Ok(_) => Err(Error::new(ErrorKind::Key(KeyFault::Missing), "the answer is not a data key")),
            Err(error) => Err(error),
        };
        match installed {
            Ok(()) => self.retry.succeeded(cx),
            Err(error) => {
                if let Err(error) = self.retry.failed(cx, self.target, error) {
                    return KeyNews::Failed(error);
                }
            }
        }
        KeyNews::TryAgain
    }

    fn on_alarm(&mut self, cx: &mut Cx<'_>, alarm: Alarm) -> KeyNews {
        match self.retry.rang(cx, alarm) {
            None => KeyNews::None,
            Some(Err(error)) => KeyNews::Failed(error),
            Some(Ok(())) => {
                // The open waits for the first key. A later one is asked for again only if an entry still needs it.
                if !self.has_had_key() {
                    self.ask(cx);
                }
                KeyNews::TryAgain
            }
        }
    }

    fn ask(&mut self, cx: &mut Cx<'_>) {
        let deadline = self.retry.attempt_deadline(cx);
        let recipients = self.recipients.clone();
        let request = |call| Request::WrapKey(WrapKey { call, recipients });
        self.request = Some(cx.request(self.target, deadline, "a data key", request));
    }
}
