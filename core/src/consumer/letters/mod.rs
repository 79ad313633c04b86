//! Copies for the dead-letter and retry topics. They go through ordinary producers, and are tried until they are stored.

mod letter;
mod names;
mod outbox;

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_proto::{ErrorCode, MessageId, TopicName};
use rustc_hash::FxHashMap;

pub(super) use self::letter::Letter;
use self::names::Probed;
pub(super) use self::names::{Names, Stem};
use self::outbox::{Keeper, Outbox};
use crate::context::Cx;
use crate::options::InitialSubscription;
use crate::producer::Producer;
use crate::registry::Registry;
use crate::signal::{Signal, Target};
use crate::{BatchId, DeadLetter, Error, Event, Handle, ProducerId, Settled};

pub(super) struct Letters {
    target: Target,
    policy: DeadLetter,
    names: Names,
    outboxes: BTreeMap<TopicName, Outbox>,
    in_flight: FxHashMap<BatchId, (TopicName, Letter)>,
    /// What the letters that are not stored yet are charged to the receive budget.
    bytes: usize,
}

/// What the consumer must act on.
pub(super) enum Posted {
    /// The names are settled, and these are the retry topics to read.
    Named(Result<Vec<TopicName>, Error>),
    /// The copy is stored, so the original can be acknowledged.
    Stored(MessageId),
    /// The retry topic cannot take the message with its schema. It must come again from its own topic, after this delay.
    Returned(MessageId, Duration),
    Failed {
        error: Error,
        is_first_since_success: bool,
    },
}

impl Letters {
    pub(super) fn new(target: Target, policy: DeadLetter, names: Names) -> Self {
        Self { target, policy, names, outboxes: BTreeMap::new(), in_flight: FxHashMap::default(), bytes: 0 }
    }

    pub(super) fn post(&mut self, cx: &mut Cx<'_>, letter: Letter) -> Result<(), Error> {
        let (topic, keeper) = match (letter.delay(), self.names.retry()) {
            // The consumer's own subscription keeps what is on the retry topic.
            (Some(_), Some(retry)) => (retry.clone(), Keeper::None),
            _ => (self.names.dead_for(letter.message().topic())?, self.keeper()),
        };
        self.bytes += letter.message().retained();
        cx.memory.receive.held += letter.message().retained();
        let new = |topic: &TopicName| Outbox::new(topic.clone(), self.target, self.policy.encryption.clone(), keeper);
        self.outboxes.entry(topic).or_insert_with_key(new).push(letter);
        cx.io.signal(self.target, Signal::Wake);
        Ok(())
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Cx<'_>,
        producers: &mut Registry<ProducerId, Producer>,
        signal: Signal,
    ) -> Vec<Posted> {
        let mut posted = Vec::from_iter(match self.names.handle(cx, signal) {
            Probed::Foreign(signal) => self.handle_outboxes(cx, signal),
            Probed::Waiting => None,
            Probed::Settled(topics) => Some(Posted::Named(Ok(topics))),
            Probed::Failed(error) => Some(Posted::Named(Err(error))),
        });
        for (topic, outbox) in &mut self.outboxes {
            let accepted = |batch, letter| drop(self.in_flight.insert(batch, (topic.clone(), letter)));
            if let Err(error) = outbox.send(cx, producers, self.names.subscription(), accepted) {
                posted.push(failed(cx, outbox, error));
            }
        }
        posted
    }

    pub(super) fn is_empty(&self) -> bool {
        self.in_flight.is_empty() && self.outboxes.values().all(Outbox::is_empty)
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn cause(&self) -> Option<&Error> {
        self.outboxes.values().find_map(Outbox::cause)
    }

    /// The originals of unsent copies stay unacknowledged.
    pub(super) fn stop(&mut self, cx: &mut Cx<'_>) {
        self.names.stop(cx);
        self.in_flight.clear();
        cx.memory.receive.held -= std::mem::take(&mut self.bytes);
        for outbox in std::mem::take(&mut self.outboxes).into_values() {
            outbox.stop(cx);
        }
    }

    fn keeper(&self) -> Keeper {
        match &self.policy.initial_subscription {
            InitialSubscription::Consumers => Keeper::IfAllowed(self.names.subscription().to_owned()),
            InitialSubscription::Named(name) => Keeper::Required(name.clone()),
            InitialSubscription::Off => Keeper::None,
        }
    }

    fn handle_outboxes(&mut self, cx: &mut Cx<'_>, mut signal: Signal) -> Option<Posted> {
        for outbox in self.outboxes.values_mut() {
            signal = outbox.handle_schema(cx, signal)?;
        }
        match signal {
            Signal::Alarm(alarm) => {
                for outbox in self.outboxes.values_mut() {
                    outbox.handle_alarm(cx, alarm);
                }
                None
            }
            Signal::Owned(Event::Opened(opened)) => {
                let (Handle::Producer(id), Err(error)) = (opened.handle, opened.result) else { return None };
                let outbox = self.outboxes.values_mut().find(|outbox| outbox.has_producer(id))?;
                outbox.open_failed(cx, error).err().map(|error| failed(cx, outbox, error))
            }
            Signal::Owned(Event::Settled(settled)) => self.settled(cx, &settled),
            _ => None,
        }
    }

    fn settled(&mut self, cx: &mut Cx<'_>, settled: &Settled) -> Option<Posted> {
        let (topic, mut letter) = self.in_flight.remove(&settled.batch())?;
        let (outbox, id) = (self.outboxes.get_mut(&topic)?, letter.message().id());
        let posted = match settled.error() {
            None => {
                outbox.succeeded(cx);
                Posted::Stored(id)
            }
            // Without its schema, the next reader would have to guess what the bytes mean. A dead letter has nowhere
            // else to go, so it takes the schema along. A retry may be read by a consumer that knows nothing of that.
            Some(error) if error.code() == Some(ErrorCode::IncompatibleSchema) && letter.schema().is_some() => {
                let Some(delay) = letter.delay() else {
                    letter.carry_schema();
                    outbox.push(letter);
                    return None;
                };
                Posted::Returned(id, delay)
            }
            Some(error) => {
                outbox.push(letter);
                // A producer that was given up for an earlier failure fails the rest of its sends too.
                return outbox.has_producer(settled.producer()).then(|| failed(cx, outbox, error.clone()));
            }
        };
        self.bytes -= letter.message().retained();
        cx.memory.receive.held -= letter.message().retained();
        Some(posted)
    }
}

fn failed(cx: &mut Cx<'_>, outbox: &mut Outbox, cause: Error) -> Posted {
    let (error, is_first_since_success) = outbox.failed(cx, cause);
    Posted::Failed { error, is_first_since_success }
}
