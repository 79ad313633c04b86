//! A consumer's cache of unwrapped data keys.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use crate::context::Cx;
use crate::entry::Stored;
use crate::entry::key_id;
use crate::ids::CallId;
use crate::signal::{Reply, Target};
use crate::time::Time;
use crate::{DataKey, Error, ErrorKind, Request, UnwrapKey, WrappedKey};

/// Failures are kept for a moment too, so that a wrong key does not cost a private-key operation per entry.
#[derive(Default)]
pub(super) struct DataKeys {
    /// Most recently used first.
    known: VecDeque<Known>,
    asked: Option<(CallId, Bytes)>,
}

struct Known {
    id: Bytes,
    key: Result<DataKey, Error>,
    /// When a failure is forgotten. It counts from its first use, so that whoever waited gets to see it.
    expires: Option<Time>,
}

impl DataKeys {
    /// The keys of an entry or of all its chunks, each of which can have its own, or `None` while one is being asked
    /// for. Those found by then wait in `gathered`, where other entries cannot push them out.
    pub(super) fn get_all(
        &mut self,
        cx: &mut Cx<'_>,
        target: Target,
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
            if gathered.iter().all(|(own, _)| *own != id) {
                match self.get(cx, target, piece)? {
                    Ok(key) => gathered.push(key),
                    Err(error) => return Some(Err(error)),
                }
            }
        }
        Some(Ok(std::mem::take(gathered)))
    }

    /// The entry's key and its id, or `None` while that is being asked for.
    fn get(&mut self, cx: &mut Cx<'_>, target: Target, entry: &Stored) -> Option<Result<(Bytes, DataKey), Error>> {
        let wrapped = entry.metadata().encryption_keys.to_vec();
        let id = key_id(&wrapped);
        if let Some(mut known) =
            self.known.iter().position(|known| known.id == id).and_then(|index| self.known.remove(index))
            && (known.key.is_ok() || cx.io.now() < *known.expires.get_or_insert_with(|| cx.io.now() + FAILURE_KEPT))
        {
            let key = known.key.clone();
            self.known.push_front(known);
            return Some(key.map(|key| (id, key)));
        }
        if self.asked.is_none() {
            let (deadline, wrapped) = (cx.operation_deadline(), wrapped.into_iter().map(WrappedKey).collect());
            self.asked = Some((
                cx.request(target, deadline, "a data key", |call| Request::UnwrapKey(UnwrapKey { call, wrapped })),
                id,
            ));
        }
        None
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
        self.asked.take().inspect(|&(call, _)| cx.forget(call));
        self.known.clear();
    }
}

const MAX_KEYS: usize = 256;
const FAILURE_KEPT: Duration = Duration::from_millis(250);
