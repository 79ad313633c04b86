//! A consumer's cache of the schemas that messages were written with, and its fetches of those that it lacks.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::{ServiceUrl, TopicName};

use crate::context::Cx;
use crate::entry::WriterSchema;
use crate::net::Lookup;
use crate::query::{Progress, Query};
use crate::signal::{Reply, Signal};
use crate::target::Target;

/// An entry names only the version of its schema. One fetch runs at a time, however many entries wait, and its answer
/// wakes all sources.
pub(super) struct WriterSchemas {
    target: Target,
    /// Most recently used first.
    known: VecDeque<(Version, Arc<WriterSchema>)>,
    fetch: Option<(Version, Query)>,
}

/// Each topic numbers its schemas by itself.
struct Version {
    topic: TopicName,
    number: Bytes,
}

impl WriterSchemas {
    pub(super) fn new(target: Target) -> Self {
        Self { target, known: VecDeque::new(), fetch: None }
    }

    /// The schema of that version, or `None` while it is being fetched. `cluster` is the one that the topic has
    /// migrated to.
    pub(super) fn get(
        &mut self,
        cx: &mut Cx<'_>,
        cluster: Option<&ServiceUrl>,
        topic: &TopicName,
        version: &[u8],
    ) -> Option<Arc<WriterSchema>> {
        if let Some(index) = self.known.iter().position(|(own, _)| own.number == version && own.topic == *topic) {
            let (version, writer) = self.known.remove(index)?;
            // A failure serves only the entry that waited for it, and the next one asks again.
            if writer.fetched.is_ok() {
                self.known.push_front((version, writer.clone()));
            }
            return Some(writer);
        }
        if self.fetch.is_none() {
            let number = Bytes::copy_from_slice(version);
            let deadline = cx.operation_deadline();
            let question = Lookup::Schema { topic: topic.clone(), version: Some(number.clone()) };
            let query = Query::start_in(cx, self.target, cluster, deadline, question);
            self.fetch = Some((Version { topic: topic.clone(), number }, query));
        }
        None
    }

    /// Gives whether the signal was the fetch's.
    pub(super) fn handle(&mut self, cx: &mut Cx<'_>, signal: Signal) -> bool {
        let Some((_, query)) = &mut self.fetch else { return false };
        let answer = match query.handle(cx, signal) {
            Progress::Foreign(_) => return false,
            Progress::Going => return true,
            Progress::Ended(answer) => answer,
        };
        let Some((version, _)) = self.fetch.take() else { return true };
        let fetched = match answer {
            Ok(Reply::Schema(schema)) => Ok(schema),
            Ok(_) => Ok(None),
            Err(error) => {
                let topic = version.topic.clone();
                let logged = error.clone();
                cx.io.log(move || tracing::warn!(%topic, error = %logged, "could not fetch a schema"));
                Err(error)
            }
        };
        self.known.truncate(MAX_SCHEMAS - 1);
        self.known.push_front((version, Arc::new(WriterSchema::of(fetched))));
        true
    }

    /// Forgets every version, and the fetch.
    pub(super) fn stop(&mut self, cx: &mut Cx<'_>) {
        if let Some((_, mut query)) = self.fetch.take() {
            query.stop(cx);
        }
        self.known.clear();
    }
}

const MAX_SCHEMAS: usize = 1024;
