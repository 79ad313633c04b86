//! A consumer's cache of the schemas that messages were written with.

use std::collections::VecDeque;

use bytes::Bytes;
use geminga_proto::TopicName;

use crate::SchemaInfo;
use crate::context::Cx;
use crate::net::Question;
use crate::query::{Progress, Query};
use crate::signal::{Reply, Signal, Target};

/// One fetch runs at a time, however many messages wait for it.
#[derive(Default)]
pub(super) struct WriterSchemas {
    /// Most recently used first.
    known: VecDeque<Known>,
    fetch: Option<(TopicName, Bytes, Query)>,
}

struct Known {
    topic: TopicName,
    version: Bytes,
    schema: Option<SchemaInfo>,
    /// A failure serves only the entry that waited for it.
    failed: bool,
}

impl WriterSchemas {
    /// The schema of that version, if the broker gave one. `None` while it is being fetched.
    pub(super) fn get(
        &mut self,
        cx: &mut Cx<'_>,
        target: Target,
        topic: &TopicName,
        version: &[u8],
    ) -> Option<Option<SchemaInfo>> {
        let index = self.known.iter().position(|known| known.version == version && known.topic == *topic);
        if let Some(known) = index.and_then(|index| self.known.remove(index)) {
            let schema = known.schema.clone();
            if !known.failed {
                self.known.push_front(known);
            }
            return Some(schema);
        }
        if self.fetch.is_none() {
            let (version, deadline) = (Bytes::copy_from_slice(version), cx.operation_deadline());
            let query = Query::start(
                cx,
                target,
                deadline,
                Question::Schema { topic: topic.clone(), version: Some(version.clone()) },
            );
            self.fetch = Some((topic.clone(), version, query));
        }
        None
    }

    /// Gives the signal back if it is not the fetch's.
    pub(super) fn handle(&mut self, cx: &mut Cx<'_>, signal: Signal) -> Option<Signal> {
        let Some((_, _, query)) = &mut self.fetch else { return Some(signal) };
        let answer = match query.handle(cx, signal) {
            Progress::Foreign(signal) => return Some(signal),
            Progress::Going => return None,
            Progress::Ended(answer) => answer,
        };
        let (topic, version, _) = self.fetch.take()?;
        let failed =
            answer.as_ref().inspect_err(|error| tracing::warn!(%topic, %error, "could not fetch a schema")).is_err();
        let schema = if let Ok(Reply::Schema(schema)) = answer { schema } else { None };
        self.known.truncate(MAX_SCHEMAS - 1);
        self.known.push_front(Known { topic, version, schema, failed });
        None
    }

    pub(super) fn stop(&mut self, cx: &mut Cx<'_>) {
        self.fetch.take().into_iter().for_each(|(_, _, mut query)| query.stop(cx));
        self.known.clear();
    }
}

const MAX_SCHEMAS: usize = 1024;
