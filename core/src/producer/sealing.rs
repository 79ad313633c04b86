//! A producer's data key, and its rotation.

use std::sync::Arc;

use crate::backoff::Retry;
use crate::context::Cx;
use crate::ids::CallId;
use crate::keys::SealingKey;
use crate::signal::{Reply, Signal, Target};
use crate::time::Time;
use crate::{Encryption, Error, ErrorKind, KeyFault, Request, WrapKey};

pub(super) struct Sealing {
    settings: Encryption,
    target: Target,
    key: Option<Arc<SealingKey>>,
    expires: Time,
    /// Entries sealed so far, which keeps their nonces apart.
    uses: u64,
    call: Option<CallId>,
    retry: Retry,
}

impl Sealing {
    /// The first key must come by `deadline`. Later ones are retried for as long as sends wait.
    pub(super) fn start(cx: &mut Cx<'_>, settings: Encryption, target: Target, deadline: Time) -> Self {
        let retry = Retry::until(deadline);
        let mut this = Self { settings, target, key: None, expires: Time::default(), uses: 0, call: None, retry };
        this.ask(cx);
        this
    }

    pub(super) fn has_had_key(&self) -> bool {
        self.expires != Time::default()
    }

    /// The key for one more entry. An expired key is not used, as a recipient may have been taken off since.
    pub(super) fn take(&mut self, cx: &mut Cx<'_>) -> Option<(Arc<SealingKey>, u64)> {
        // A key that came late is still good for the entries that waited for it.
        if self.uses > 0 && cx.io.now() >= self.expires {
            self.key = None;
        }
        if self.key.is_none() && self.call.is_none() && !self.retry.is_waiting() {
            self.ask(cx);
        }
        let key = self.key.clone()?;
        self.uses += 1;
        Some((key, self.uses))
    }

    /// Gives the signal back if it is not this one's. `Ok` means that partitions should try [`take`](Self::take) again.
    pub(super) fn handle(&mut self, cx: &mut Cx<'_>, signal: Signal) -> Result<Result<(), Error>, Signal> {
        match signal {
            Signal::Reply(call, reply) if self.call == Some(call) => {
                self.call = None;
                Ok(match reply {
                    Ok(Reply::SealingKey(key)) if !key.wrapped.is_empty() => {
                        (self.key, self.uses) = (Some(Arc::new(key)), 0);
                        self.expires = cx.io.now() + self.settings.rotate_after;
                        self.retry.succeeded(cx);
                        Ok(())
                    }
                    // With no recipient listed, consumers would take the ciphertext for plain text.
                    Ok(_) => self.retry.failed(
                        cx,
                        self.target,
                        Error::new(ErrorKind::Key(KeyFault::Missing), "the data key is wrapped for nobody"),
                    ),
                    Err(error) => self.retry.failed(cx, self.target, error),
                })
            }
            Signal::Alarm(alarm) => match self.retry.rang(cx, alarm) {
                Some(Ok(())) if !self.has_had_key() => {
                    self.ask(cx);
                    Ok(Ok(()))
                }
                Some(step) => Ok(step),
                None => Err(signal),
            },
            signal => Err(signal),
        }
    }

    pub(super) fn cause(&self) -> Option<&Error> {
        self.retry.last_error()
    }

    pub(super) fn stop(&mut self, cx: &mut Cx<'_>) {
        self.call.take().inspect(|&call| cx.forget(call));
        self.retry.cancel(cx);
    }

    fn ask(&mut self, cx: &mut Cx<'_>) {
        let (deadline, recipients) = (self.retry.attempt_deadline(cx), self.settings.recipients.clone());
        self.call = Some(
            cx.request(self.target, deadline, "a data key", |call| Request::WrapKey(WrapKey { call, recipients })),
        );
    }
}
