//! A consumer's cache of the schemas that messages were written with.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::{ServiceUrl, TopicName};

use crate::context::Cx;
use crate::entry::WriterSchema;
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
    writer: Arc<WriterSchema>,
}

impl WriterSchemas {
    /// The schema of that version, or `None` while it is being fetched. `cluster` is the one that the topic has
    /// migrated to.
    pub(super) fn get(
        &mut self,
        cx: &mut Cx<'_>,
        target: Target,
        cluster: Option<&ServiceUrl>,
        topic: &TopicName,
        version: &[u8],
    ) -> Option<Arc<WriterSchema>> {
        if let Some(index) = self.known.iter().position(|known| known.version == version && known.topic == *topic) {
            let writer = self.known[index].writer.clone();
            // A failure serves only the entry that waited for it.
            if writer.fetched.is_err() {
                self.known.remove(index);
            } else if index > 0 {
                self.known.remove(index).into_iter().for_each(|known| self.known.push_front(known));
            }
            return Some(writer);
        }
        if self.fetch.is_none() {
            let (version, deadline) = (Bytes::copy_from_slice(version), cx.operation_deadline());
            let question = Question::Schema { topic: topic.clone(), version: Some(version.clone()) };
            self.fetch = Some((topic.clone(), version, Query::start_in(cx, target, cluster, deadline, question)));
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
        if let Err(error) = &answer {
            let (topic, error) = (topic.clone(), error.clone());
            cx.io.log(move || tracing::warn!(%topic, %error, "could not fetch a schema"));
        }
        let writer =
            WriterSchema::of(answer.map(|reply| if let Reply::Schema(schema) = reply { schema } else { None }));
        self.known.truncate(MAX_SCHEMAS - 1);
        self.known.push_front(Known { topic, version, writer: Arc::new(writer) });
        None
    }

    /// Forgets every version, and the fetch.
    pub(super) fn stop(&mut self, cx: &mut Cx<'_>) {
        self.fetch.take().into_iter().for_each(|(_, _, mut query)| query.stop(cx));
        self.known.clear();
    }
}

const MAX_SCHEMAS: usize = 1024;
