//! The calls on sets of producers.

use geminga_proto::TopicName;

use super::Client;
use crate::error::Error;
use crate::ids::{OperationId, ProducerId, ProducerSetId};
use crate::options::ProducerOptions;
use crate::producer::{Producer, ProducerSet};
use crate::signal::Signal;
use crate::target::Target;
use crate::time::Clock;

impl Client {
    /// Makes a set of producers that share `options` and take their topic from each call of
    /// [`producer_for`](Self::producer_for). Beyond `capacity`, the idle one that was used longest ago is closed. One
    /// that is opening, has sends pending, or has senders waiting for room is not idle.
    ///
    /// # Errors
    ///
    /// [`InvalidSettings`](crate::ErrorKind::InvalidSettings) for options that cannot work, and
    /// [`Closed`](crate::ErrorKind::Closed) if the client is closing.
    pub fn open_producer_set(&mut self, options: ProducerOptions, capacity: usize) -> Result<ProducerSetId, Error> {
        self.parts.check_open()?;
        options.check()?;
        let id = ProducerSetId(self.shared.outbox.serial());
        self.parts.sets.insert(id, ProducerSet::new(options, capacity));
        Ok(id)
    }

    /// The set's producer for `topic`. If it has none that works, it starts opening one, and
    /// [`Event::Opened`](crate::Event::Opened) follows.
    ///
    /// # Errors
    ///
    /// [`InvalidSettings`](crate::ErrorKind::InvalidSettings) if the set's options cannot work on this topic, and
    /// [`Closed`](crate::ErrorKind::Closed) if the set or the client is closed.
    pub fn producer_for(
        &mut self,
        clock: &impl Clock,
        set: ProducerSetId,
        topic: &TopicName,
    ) -> Result<ProducerId, Error> {
        self.start(clock, |cx, parts| {
            let own = parts.sets.get_mut(&set).ok_or_else(set_is_closed)?;
            if let Some(id) = own.get(topic)
                && parts.producers.get(&id).is_some_and(Producer::is_usable)
            {
                return Ok(id);
            }
            let options = own.options_for(topic);
            let id = parts.open_producer(cx, options)?;
            let own = parts.sets.get_mut(&set).ok_or_else(set_is_closed)?;
            // A sender that waits for a producer would be overtaken by later ones, which find the one that replaces it.
            let is_awaited = |id| cx.sending.line.has_waiters_for(id) || cx.sending.room.is_owed_by(id);
            let is_idle = |id| !is_awaited(id) && parts.producers.get(&id).is_none_or(Producer::is_idle);
            for leaving in own.insert(topic.clone(), id, is_idle) {
                if let Some(producer) = parts.producers.get_mut(&leaving) {
                    own.absorb_losses(producer.take_losses());
                }
                cx.io.signal(Target::Producer(leaving), Signal::Close);
            }
            Ok(id)
        })
    }

    /// The producers that a set has now.
    pub fn producers_of(&self, set: ProducerSetId) -> Vec<ProducerId> {
        self.parts.sets.get(&set).map(ProducerSet::producers).unwrap_or_default()
    }

    /// [Flushes](crate::ProducerRef::flush) each producer of a set. One more operation reports the failed sends of
    /// those that it has closed since the last flush.
    pub fn flush_producer_set(&mut self, clock: &impl Clock, set: ProducerSetId) -> Vec<OperationId> {
        let for_those_gone = self.shared.outbox.operation();
        match self.parts.sets.get_mut(&set) {
            Some(own) => self.shared.outbox.done_reporting(for_those_gone, own.unreported_losses()),
            None => self.shared.outbox.done(for_those_gone, Err(set_is_closed())),
        }
        let mut operations = Vec::new();
        for id in self.producers_of(set) {
            if let Ok(mut producer) = self.producer(id) {
                operations.push(producer.flush(clock));
            }
        }
        operations.push(for_those_gone);
        operations
    }

    /// Ends a set, and closes its producers. Each of the operations is one [close](crate::ProducerRef::close), and
    /// one more stands for the producers that it has closed before.
    pub fn close_producer_set(&mut self, clock: &impl Clock, set: ProducerSetId) -> Vec<OperationId> {
        let producers = self.producers_of(set);
        let for_those_gone = self.shared.outbox.operation();
        let losses = self.parts.sets.remove(&set).map(ProducerSet::into_losses).unwrap_or_default();
        let report = losses.unseen();
        // There may be nobody to read the close, as when the handle was dropped.
        if let Some(error) = report.error() {
            let text = "a set of producers has closed with messages undelivered";
            self.shared.outbox.log(move || tracing::warn!(%error, "{text}"));
        }
        self.shared.outbox.done_reporting(for_those_gone, report);
        self.shared.sending.losses.absorb(losses);
        let mut operations = Vec::new();
        for id in producers {
            if let Ok(mut producer) = self.producer(id) {
                operations.push(producer.close(clock));
            }
        }
        operations.push(for_those_gone);
        operations
    }
}

fn set_is_closed() -> Error {
    Error::closed("set of producers")
}
