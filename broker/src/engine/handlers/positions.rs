//! SEEK and GET_LAST_MESSAGE_ID: moving a consumer in its topic, and telling it where the topic ends.

use geminga_proto::ErrorCode;
use geminga_proto::internal::pb;

use super::consumers::{self, Consumers};
use crate::engine::ack_set::AckSet;
use crate::engine::catalog::Catalog;
use crate::engine::connections::Connections;
use crate::engine::handles::{Handle, SubscriptionId};
use crate::engine::journal::Journal;
use crate::engine::refusal::{Refusal, refuse};
use crate::engine::request::Request;
use crate::engine::schedule::Schedule;
use crate::engine::topic::log::{Log, View, id_of, position_of};
use crate::settings::Settings;
use crate::store::{Store, StoreError};
use crate::time::Now;

pub(crate) struct Positions<'a> {
    pub(crate) catalog: &'a mut Catalog,
    pub(crate) connections: &'a mut Connections,
    pub(crate) journal: &'a mut Journal,
    pub(crate) store: &'a mut dyn Store,
    pub(crate) schedule: &'a mut Schedule,
    pub(crate) settings: &'a Settings,
    pub(crate) now: Now,
}

impl Positions<'_> {
    pub(crate) fn seek(&mut self, request: Request, seek: &pb::CommandSeek) -> Result<(), Refusal> {
        if seek.message_id.is_none() && seek.message_publish_time.is_none() {
            return refuse(ErrorCode::MetadataError, "Message id and message publish time were not present");
        }
        let handle = request.handle(seek.consumer_id);
        let id = consumers::locate_or_refuse(self.catalog, self.connections, handle)?;
        let view = self.view_of(&id, handle);
        let topic = self.catalog.topic(id.topic);
        if !topic.is_persistent() {
            // There is nothing to move, and Apache Pulsar does not mind.
            self.connections.send_done(request);
            return Ok(());
        }
        let log = topic.log();
        let mut left = None;
        let offset = match &seek.message_id {
            Some(message) => {
                let offset = log.start_at(position_of(message), view);
                // A seek into a batch names the members to deliver. They count only if that very entry is still there.
                if let Some(entry) = log.read(self.store, offset, view)?
                    && log.offset(position_of(message)) == Some(entry.offset)
                {
                    left = Some(AckSet::within(&message.ack_set, entry.facts.members)).filter(|left| !left.is_empty());
                }
                offset
            }
            None => offset_at_time(log, self.store, self.settings, seek.message_publish_time())?,
        };
        let mut consumers = Consumers::new(self.catalog, self.connections, self.journal, self.schedule, self.now);
        let condition = consumers.reset_cursor(&id, offset, left.as_ref());
        self.journal.queue_done(request, condition);
        Ok(())
    }

    pub(crate) fn last_message_id(
        &mut self,
        request: Request,
        command: &pb::CommandGetLastMessageId,
    ) -> Result<(), Refusal> {
        let handle = request.handle(command.consumer_id);
        let id = consumers::locate_or_refuse(self.catalog, self.connections, handle)?;
        let view = self.view_of(&id, handle);
        let topic = self.catalog.topic(id.topic);
        if !topic.is_persistent() {
            return refuse(ErrorCode::UnknownError, "Failed to get the last message id of a non-persistent topic");
        }
        let mark_delete = topic.log().position_before(self.catalog.subscription(&id).cursor().floor());
        let response = pb::CommandGetLastMessageIdResponse {
            last_message_id: topic.last_message_id(self.store, view)?,
            request_id: command.request_id,
            consumer_mark_delete_position: Some(id_of(mark_delete, -1)),
        };
        self.connections.send(request.conn, response);
        Ok(())
    }

    fn view_of(&self, id: &SubscriptionId, consumer: Handle) -> View {
        let consumer = self.catalog.subscription(id).consumers().get(consumer);
        View::of(consumer.is_some_and(|consumer| consumer.reads_compacted()))
    }
}

/// Where a seek to a time leads: the first entry published at or after it. A broker that shows consumers its own
/// timestamps goes by those, and any other by the producers'.
pub(super) fn offset_at_time(
    log: &Log,
    store: &mut dyn Store,
    settings: &Settings,
    time: u64,
) -> Result<u64, StoreError> {
    if settings.entry_metadata { log.first_stored_since(store, time) } else { log.first_published_since(store, time) }
}
