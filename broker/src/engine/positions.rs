//! Seeking, and the last message id.

use std::sync::Arc;

use geminga_proto::ErrorCode;
use geminga_proto::internal::pb;

use super::ack_set::AckSet;
use super::commands::Request;
use super::entry::Unpacked;
use super::log::{NOWHERE, id_of, position_of};
use super::{Engine, Entry, Refusal, refuse, topic};
use crate::store::{LogId, StoreError};

impl Engine {
    pub(super) fn seek(&mut self, request: Request, seek: &pb::CommandSeek) -> Result<(), Refusal> {
        if seek.message_id.is_none() && seek.message_publish_time.is_none() {
            return refuse(ErrorCode::MetadataError, "Message id and message publish time were not present");
        }
        let handle = request.handle(seek.consumer_id);
        let (id, name) = self.locate_or_refuse(handle)?;
        let compacted = self.subscription_mut(id, &name).consumer(handle).is_some_and(|it| it.read_compacted);
        let topic = &self.topics[&id];
        if !topic.name.is_persistent() {
            // There is nothing to move, and Apache Pulsar does not mind.
            self.answer_now(request);
            return Ok(());
        }
        let mut members = None;
        let offset = match &seek.message_id {
            Some(message) => {
                let offset = topic.log.ceiling(position_of(message)).max(topic.earliest(compacted));
                let entry = topic.read(&mut *self.store, offset, compacted)?;
                let target = entry.filter(|entry| topic.log.offset(position_of(message)) == Some(entry.offset));
                members =
                    target.map(|entry| AckSet::from_words(&message.ack_set).and(&AckSet::full(entry.facts.members)));
                offset
            }
            None => self.offset_at_time(id, seek.message_publish_time())?,
        };
        self.reset_cursor(id, &name, offset);
        let sub = self.subscription_mut(id, &name);
        sub.partial.extend(members.filter(|set| !set.is_empty()).map(|set| (offset, set)));
        let durable = sub.durable;
        self.answer_in_turn(request, durable);
        Ok(())
    }

    /// The first entry published at or after `time`; by the broker's clock if it exposes its timestamps.
    pub(super) fn offset_at_time(&mut self, id: LogId, time: u64) -> Result<u64, StoreError> {
        let clock: fn(&Entry) -> u64 =
            if self.settings.entry_metadata { |entry| entry.stored_at } else { |entry| entry.facts.publish_time };
        self.topics[&id].first_since(&mut *self.store, time, clock)
    }

    /// Closes a subscription's consumers, and moves its cursor.
    pub(super) fn reset_cursor(&mut self, id: LogId, name: &Arc<str>, offset: u64) {
        self.evict_consumers(id, name, None);
        self.subscription_mut(id, name).reset(offset);
        self.flows.forget(id, Some(name));
        self.cursor_moved(id, name);
    }

    pub(super) fn last_message_id(
        &mut self,
        request: Request,
        command: &pb::CommandGetLastMessageId,
    ) -> Result<(), Refusal> {
        let handle = request.handle(command.consumer_id);
        let (id, name) = self.locate_or_refuse(handle)?;
        let sub = self.subscription_mut(id, &name);
        let (floor, compacted) = (sub.cursor.floor(), sub.consumer(handle).is_some_and(|it| it.read_compacted));
        if !self.topics[&id].name.is_persistent() {
            return refuse(ErrorCode::UnknownError, "Failed to get the last message id of a non-persistent topic");
        }
        let last_message_id = self.last_id(id, compacted)?;
        let topic = &self.topics[&id];
        let response = pb::CommandGetLastMessageIdResponse {
            last_message_id,
            request_id: command.request_id,
            consumer_mark_delete_position: Some(id_of(topic.log.position_before(floor), -1)),
        };
        self.conns.send(request.conn, response);
        Ok(())
    }

    /// The id of the last message that a consumer can be given.
    pub(super) fn last_id(&mut self, id: LogId, read_compacted: bool) -> Result<pb::MessageIdData, StoreError> {
        let topic = &self.topics[&id];
        let compacted = topic.log.compacted.filter(|_| read_compacted);
        let lowest = compacted.map_or(0, |it| it.horizon).max(topic.log.start);
        let mut last = None;
        for offset in (lowest..topic.log.visible_end()).rev() {
            last = self.store.read(id, offset)?.filter(|entry| !topic::is_hidden(&topic.aborted, entry));
            if last.is_some() {
                break;
            }
        }
        let mut batch_index =
            last.as_ref().filter(|entry| entry.facts.batch).map(|entry| entry.facts.members as i32 - 1);
        if let (None, Some((log, offset))) = (&last, compacted.and_then(|it| Some((it.log, it.last?)))) {
            last = self.store.read(log, offset)?;
            batch_index = last.as_ref().filter(|entry| entry.facts.batch).map(last_survivor);
        }
        let position = last.map_or(NOWHERE, |entry| topic.log.position(entry.offset));
        Ok(pb::MessageIdData { batch_index: Some(batch_index.unwrap_or(-1)), ..id_of(position, topic.partition) })
    }
}

fn last_survivor(entry: &Entry) -> i32 {
    let (metadata, payload) = entry.open();
    let found =
        Unpacked::new(metadata, payload).ok().and_then(|it| it.spans.iter().rposition(|span| !span.compacted_out));
    found.map_or(entry.facts.members as i32 - 1, |index| index as i32)
}
