//! A consumer's cache of unwrapped data keys, and its requests for those that it lacks.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use crate::context::Cx;
use crate::entry::{Stored, key_id};
use crate::error::{Error, ErrorKind};
use crate::ids::CallId;
use crate::keys::{DataKey, UnwrapKey, WrappedKey};
use crate::request::Request;
use crate::signal::Reply;
use crate::target::Target;
use crate::time::Time;

/// Each encrypted entry carries its data key, wrapped with a public key. Unwrapping it is a request to the event loop,
/// and costs a private-key operation, so the result is kept. One request runs at a time, however many entries wait.
pub(super) struct DataKeys {
    target: Target,
    /// Most recently used first.
    known: VecDeque<Known>,
    /// The request that is out, and the id of the key that it is for.
    asked: Option<(CallId, Bytes)>,
}

struct Known {
    id: Bytes,
    /// A failure is kept for a moment too, so that a wrong key does not cost an operation for each entry.
    key: Result<DataKey, Error>,
    /// When a failure is forgotten. It counts from its first use, so that whoever waited gets to see it.
    expires: Option<Time>,
}

impl DataKeys {
    pub(super) fn new(target: Target) -> Self {
        Self { target, known: VecDeque::new(), asked: None }
    }

    /// The keys of an entry or of all its chunks, each of which can have its own, or `None` while one is being asked
    /// for. Those found by then wait in `gathered`, where other entries cannot push them out.
    pub(super) fn get_all(
        &mut self,
        cx: &mut Cx<'_>,
        pieces: &[Stored],
        gathered: &mut Vec<(Bytes, DataKey)>,
    ) -> Option<Result<Vec<(Bytes, DataKey)>, Error>> {
        let mut wanted = Vec::<(Bytes, &Stored)>::new();
        for piece in pieces {
            let id = key_id(&piece.metadata().encryption_keys.to_vec());
            if wanted.iter().all(|(own, _)| *own != id) {
                wanted.push((id, piece));
            }
            if wanted.len() > MAX_KEYS {
                let text = format_args!("its chunks have more than {MAX_KEYS} different data keys");
                return Some(Err(Error::new(ErrorKind::TooLarge, text)));
            }
        }
        gathered.retain(|(id, _)| wanted.iter().any(|(own, _)| own == id));
        for (id, piece) in wanted {
            if gathered.iter().any(|(own, _)| *own == id) {
                continue;
            }
            match self.cached(cx, &id) {
                Some(Ok(key)) => gathered.push((id, key)),
                Some(Err(error)) => return Some(Err(error)),
                None => {
                    self.ask(cx, id, piece);
                    return None;
                }
            }
        }
        Some(Ok(std::mem::take(gathered)))
    }

    pub(super) fn awaits(&self, call: CallId) -> bool {
        self.asked.as_ref().is_some_and(|(own, _)| *own == call)
    }

    pub(super) fn answered(&mut self, reply: Result<Reply, Error>) {
        let Some((_, id)) = self.asked.take() else { return };
        let key = reply.and_then(|reply| match reply {
            Reply::DataKey(key) => Ok(key),
            _ => Err(Error::call("the request for a data key got another kind of answer")),
        });
        self.known.truncate(MAX_KEYS - 1);
        self.known.push_front(Known { id, key, expires: None });
    }

    pub(super) fn stop(&mut self, cx: &mut Cx<'_>) {
        if let Some((call, _)) = self.asked.take() {
            cx.forget(call);
        }
        self.known.clear();
    }

    fn cached(&mut self, cx: &mut Cx<'_>, id: &Bytes) -> Option<Result<DataKey, Error>> {
        let index = self.known.iter().position(|known| known.id == id)?;
        let mut known = self.known.remove(index)?;
        if known.key.is_err() {
            let now = cx.io.now();
            if now >= *known.expires.get_or_insert(now + FAILURE_KEPT) {
                return None;
            }
        }
        let key = known.key.clone();
        self.known.push_front(known);
        Some(key)
    }

    /// If another key is being asked for, its answer wakes all sources, and this one is asked for then.
    fn ask(&mut self, cx: &mut Cx<'_>, id: Bytes, entry: &Stored) {
        if self.asked.is_some() {
            return;
        }
        let deadline = cx.operation_deadline();
        let wrapped = entry.metadata().encryption_keys.to_vec().into_iter().map(WrappedKey).collect();
        let call =
            cx.request(self.target, deadline, "a data key", |call| Request::UnwrapKey(UnwrapKey { call, wrapped }));
        self.asked = Some((call, id));
    }
}

const MAX_KEYS: usize = 256;
const FAILURE_KEPT: Duration = Duration::from_millis(250);
