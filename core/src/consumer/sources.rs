//! Keeping a consumer's sources equal to the topics that it wants, and finding the source of an id.

use std::collections::BTreeSet;

use geminga_proto::internal::{source_of, with_source};
use geminga_proto::{ErrorCode, MessageId, ServiceUrl, TopicName};

use super::catch_up::Goal;
use super::cursor::{Place, Start};
use super::operations::start_of;
use super::source::{Origin, Source};
use super::{Consumer, Phase};
use crate::context::Cx;
use crate::ids::SourceId;
use crate::{Error, ErrorKind, StartAt};

impl Consumer {
    /// The source of an id, or `None` if it came from one that the consumer has lost.
    #[inline]
    pub(super) fn source_of(&self, id: MessageId) -> Result<Option<SourceId>, Error> {
        let tag = SourceId(source_of(&id));
        if self.sources.contains_key(&tag) { Ok(Some(tag)) } else { self.find_source(id, tag) }
    }

    #[cold]
    fn find_source(&self, id: MessageId, tag: SourceId) -> Result<Option<SourceId>, Error> {
        if self.retired.contains(&tag) {
            return Ok(None);
        }
        if tag.0 != 0 {
            return Err(Error::call(format_args!(
                "{id} was received by another consumer; to use it here, name its topic with `locate`"
            )));
        }
        let mut topics =
            self.by_topic.keys().filter(|topic| self.sources[&self.by_topic[*topic]].origin != Origin::Retry);
        match topics.next().map(TopicName::base) {
            Some(base) if !self.by_pattern && topics.all(|topic| topic.base() == base) => {
                self.locate(base.as_str(), id).map(|id| Some(SourceId(source_of(&id))))
            }
            _ => Err(Error::call(format_args!("{id} does not say which topic it is from; name that with `locate`"))),
        }
    }

    /// Ties an id from elsewhere to one of the consumer's topics.
    pub(crate) fn locate(&self, topic: &str, id: MessageId) -> Result<MessageId, Error> {
        let topic = TopicName::parse(topic)?;
        let name = match (topic.partition_index(), id.partition()) {
            (None, Some(index)) => topic.partition(index),
            (Some(own), Some(index)) if own != index => {
                return Err(Error::call(format_args!("{id} is not from {topic}")));
            }
            _ => topic,
        };
        // The id of a message that was sent straight to a partition may not carry its index.
        let only = self
            .by_topic
            .first_key_value()
            .filter(|(own, _)| self.by_topic.len() == 1 && id.partition().is_none() && own.base() == name);
        match self.by_topic.get(&name).or(only.map(|(_, source)| source)) {
            Some(source) => Ok(with_source(id, source.0)),
            None => Err(Error::call(format_args!(
                "{id} would be from {name}, which is not a topic or partition of this consumer"
            ))),
        }
    }

    pub(super) fn add_topics(&mut self, cx: &mut Cx<'_>, topics: impl IntoIterator<Item = TopicName>, origin: Origin) {
        for topic in topics {
            if !self.by_topic.contains_key(&topic) {
                // What was published to a topic before it was found must not be missed.
                let first = self.is_discovering() && origin != Origin::Retry;
                let start = if first || matches!(self.start, StartAt::Saved(_)) {
                    start_of(&self.start, &topic)
                } else {
                    Start::At(Place::START)
                };
                self.add_source(cx, topic, origin, start, None);
            }
        }
        let one_place = matches!(self.start, StartAt::Id(id) | StartAt::After(id) if id != MessageId::EARLIEST && id != MessageId::LATEST);
        if let (StartAt::Id(id) | StartAt::After(id), Phase::Opening) = (&self.start, &self.phase)
            && let (Some(named), Some(topic)) = (id.partition(), self.by_topic.keys().next())
            // Some clients give the messages of a topic without partitions the partition 0.
            && self.sources.len() == 1
            && named != topic.partition_index().unwrap_or(0)
        {
            return self
                .fail(cx, Error::settings(format_args!("{id} is from partition {named}, and not from {topic}")));
        }
        if self.sources.len() > 1 && matches!(self.phase, Phase::Opening) {
            if self.common.options.intake.queue_size == 0 {
                self.fail(
                    cx,
                    Error::settings("a zero queue works on one topic only, and this one has several partitions"),
                );
            } else if one_place {
                self.fail(cx, Error::settings("an id is a place in one partition: read that partition by its name, or start at a saved position"));
            }
        }
    }

    pub(super) fn match_topics(&mut self, cx: &mut Cx<'_>, matching: BTreeSet<TopicName>) {
        let gone: Vec<_> = self.by_topic.keys().filter(|topic| !matching.contains(topic)).cloned().collect();
        self.change_matches(cx, matching, &gone);
    }

    pub(super) fn change_matches(&mut self, cx: &mut Cx<'_>, added: BTreeSet<TopicName>, removed: &[TopicName]) {
        for topic in removed {
            if let Some(&id) = self.by_topic.get(topic).filter(|id| self.sources[id].origin == Origin::Matched) {
                let error = Error::new(ErrorKind::Refused(ErrorCode::TopicNotFound), "the topic is gone");
                self.remove_source(cx, id, &error);
            }
        }
        self.add_topics(cx, added, Origin::Matched);
    }

    pub(super) fn remove_source(&mut self, cx: &mut Cx<'_>, id: SourceId, error: &Error) {
        let Some(mut source) = self.sources.remove(&id) else { return };
        self.by_topic.remove(source.topic());
        if let Some(last) = self.last_places.as_mut().filter(|_| source.started && source.topic().is_persistent()) {
            last.0.insert(source.topic().clone(), source.place(true));
        }
        source.stop(cx, &mut self.common, error);
        self.common.unstarted -= usize::from(!source.started);
        if self.retired.len() == RETIRED_KEPT {
            self.retired.pop_front();
        }
        self.retired.push_back(id);
        self.common.state_changed(cx);
        self.progressed(cx, id);
    }

    pub(super) fn source_failed(&mut self, cx: &mut Cx<'_>, id: SourceId, error: Error) {
        let Some(source) = self.sources.get(&id) else { return };
        let (topic, vanished) = (
            source.topic().clone(),
            source.origin == Origin::Matched && error.code() == Some(ErrorCode::TopicNotFound),
        );
        let only = self.sources.len() == 1 && !self.by_pattern;
        if let Phase::Closing(closing) = &mut self.phase {
            closing.note(error.clone());
        } else if !vanished && (only || matches!(self.phase, Phase::Opening)) {
            return self.fail(cx, error);
        } else if !vanished {
            let lost =
                Error::new(error.kind(), format_args!("the consumer has given up {topic}")).because(error.clone());
            self.common.report(cx, lost.clone());
            self.lost.insert(topic, lost);
        }
        self.remove_source(cx, id, &error);
    }

    /// Ids and acks mean nothing in another cluster, so the source is made anew.
    pub(super) fn move_source(&mut self, cx: &mut Cx<'_>, id: SourceId, migrated_to: Option<ServiceUrl>) {
        let Some(source) = self.sources.get(&id) else { return };
        let (topic, origin) = (source.topic().clone(), source.origin);
        let start = match (source.start_elsewhere(), start_of(&self.start, &topic)) {
            _ if migrated_to.is_some() => Start::At(Place::START),
            (Some(start), _) | (None, start @ (Start::Latest | Start::LastMessage | Start::Time(_))) => start,
            (None, _) => Start::At(Place::START),
        };
        self.remove_source(cx, id, &Error::new(ErrorKind::Connection, "the topic has moved to another cluster"));
        if self.phase.is_live() {
            // The other cluster numbers its schema versions in its own way.
            self.common.schemas.stop(cx);
            self.wake_sources(cx);
            self.add_source(cx, topic, origin, start, migrated_to);
        }
    }

    /// Opens the consumer, or starts its last step toward that, once every source has started.
    pub(super) fn check_started(&mut self, cx: &mut Cx<'_>) {
        if !matches!(self.phase, Phase::Opening)
            || self.discovery.unanswered > 0
            || self.common.unstarted > 0
            || std::mem::replace(&mut self.all_started, true)
        {
            return;
        }
        cx.io.timers().cancel(&mut self.timer);
        match self.common.reader {
            Some(_) if self.table.is_some() => drop(self.aim_at(cx, Goal::Open)),
            Some(reader) if reader.stop_at_end => drop(self.aim_at(cx, Goal::End)),
            _ => self.opened(cx),
        }
    }

    fn is_discovering(&self) -> bool {
        matches!(self.phase, Phase::Opening) && !self.discovered
    }

    fn add_source(
        &mut self,
        cx: &mut Cx<'_>,
        topic: TopicName,
        origin: Origin,
        start: Start,
        cluster: Option<ServiceUrl>,
    ) {
        let id = cx.io.source_id();
        let mut source = Box::new(Source::new(cx, &self.common, id, topic.clone(), origin, start));
        source.attachment.move_to(cluster);
        source
            .attachment
            .start(cx, Some(self.open_deadline).filter(|_| matches!(self.phase, Phase::Opening) && !self.all_started));
        self.lost.remove(&topic);
        if let Some(last) = &mut self.last_places {
            last.0.remove(&topic);
        }
        self.by_topic.insert(topic, id);
        self.sources.insert(id, source);
        self.common.unstarted += 1;
        self.common.state_changed(cx);
    }
}

/// For how many lost sources a late ack is still no error.
const RETIRED_KEPT: usize = 4096;
