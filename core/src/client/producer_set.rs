//! The calls on sets of producers.

use geminga_proto::TopicName;

use super::Client;
use super::parts::Parts;
use crate::producer::ProducerSet;
use crate::signal::{Signal, Target};
use crate::{Clock, Error, OperationId, ProducerId, ProducerOptions, ProducerSetId};

impl Client {
    /// Makes a set of producers that share `options` and take their topic from each call of
    /// [`producer_for`](Self::producer_for). Beyond `capacity`, the idle one that was used longest ago is closed.
    pub fn open_producer_set(&mut self, options: ProducerOptions, capacity: usize) -> Result<ProducerSetId, Error> {
        self.parts.check_open()?;
        options.check()?;
        let id = ProducerSetId(self.shared.outbox.serial());
        self.parts.sets.insert(id, ProducerSet::new(options, capacity.max(1)));
        Ok(id)
    }

    /// The set's producer for `topic`. If it has none that works, it starts opening one, and [`Event::Opened`](crate::Event::Opened) follows.
    pub fn producer_for(
        &mut self,
        clock: &impl Clock,
        set: ProducerSetId,
        topic: &TopicName,
    ) -> Result<ProducerId, Error> {
        self.producer_for_sparing(clock, set, topic, |_| false)
    }

    /// As [`producer_for`](Self::producer_for), for a driver that knows which producers have senders waiting.
    #[doc(hidden)]
    pub fn producer_for_sparing(
        &mut self,
        clock: &impl Clock,
        set: ProducerSetId,
        topic: &TopicName,
        has_senders: impl Fn(ProducerId) -> bool,
    ) -> Result<ProducerId, Error> {
        self.start(clock, |cx, parts| {
            let own = parts.sets.get_mut(&set).ok_or_else(|| Error::closed("set of producers"))?;
            if let Some(id) =
                own.get(topic).filter(|id| parts.producers.get(id).is_some_and(|producer| producer.is_usable()))
            {
                return Ok(id);
            }
            let options = own.template.clone().topic(topic.as_str());
            let id = parts.open_producer(cx, options)?;
            let Parts { sets, producers, .. } = parts;
            let own = sets.get_mut(&set).ok_or_else(|| Error::closed("set of producers"))?;
            let replaced = own.insert(topic.clone(), id);
            let is_idle = |id| {
                !has_senders(id)
                    && !cx.sending.room.is_owed_by(id)
                    && producers.get(&id).is_none_or(|producer| producer.is_idle())
            };
            for id in std::iter::from_fn(|| own.evict(is_idle)).chain(replaced).collect::<Vec<_>>() {
                if let Some(old) = producers.get_mut(&id) {
                    own.losses.absorb(old.take_losses());
                }
                cx.io.signal(Target::Producer(id), Signal::Close);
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
        let earlier = self.shared.outbox.operation();
        match self.parts.sets.get_mut(&set) {
            Some(own) => self.shared.outbox.done_reporting(earlier, own.losses.unreported()),
            None => self.shared.outbox.done(earlier, Err(Error::closed("set of producers"))),
        }
        let flushes = self.producers_of(set).into_iter().filter_map(|id| Some(self.producer(id).ok()?.flush(clock)));
        flushes.chain([earlier]).collect()
    }

    /// Ends a set, and closes its producers. Each of the operations is one [close](crate::ProducerRef::close), and
    /// one more stands for the producers that it has closed before.
    pub fn close_producer_set(&mut self, clock: &impl Clock, set: ProducerSetId) -> Vec<OperationId> {
        let producers = self.producers_of(set);
        let earlier = self.shared.outbox.operation();
        let losses = self.parts.sets.remove(&set).map(|own| own.losses).unwrap_or_default();
        let report = losses.unseen();
        if let Some(error) = report.error() {
            self.shared
                .outbox
                .log(move || tracing::warn!(%error, "a set of producers has closed with messages undelivered"));
        }
        self.shared.outbox.done_reporting(earlier, report);
        self.shared.sending.losses.absorb(losses);
        producers.into_iter().filter_map(|id| Some(self.producer(id).ok()?.close(clock))).chain([earlier]).collect()
    }
}
