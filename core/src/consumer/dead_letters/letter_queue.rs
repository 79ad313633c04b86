//! The letters that wait for one topic, and the producer that sends them.

use std::collections::VecDeque;

use geminga_proto::{ErrorCode, TopicName};

use super::letter::Letter;
use crate::context::Cx;
use crate::error::{Error, ErrorKind};
use crate::ids::{BatchId, ProducerId};
use crate::net::Lookup;
use crate::options::{Batching, Chunking, Encryption, ProducerOptions};
use crate::producer::Producer;
use crate::query::{Progress, Query};
use crate::receipt::NotAccepted;
use crate::registry::Registry;
use crate::retry::Retry;
use crate::schema_info::SchemaInfo;
use crate::signal::{Reply, Signal};
use crate::target::Target;
use crate::timers::Alarm;

/// The producer is opened when the first letter comes, so a consumer that never fails creates no topic.
pub(super) struct LetterQueue {
    topic: TopicName,
    target: Target,
    encryption: Option<Encryption>,
    keeper: Keeper,
    stage: Stage,
    waiting: VecDeque<Letter>,
    retry: Retry,
}

/// The subscription that is created with the producer, so that the broker keeps the copies.
#[derive(Clone)]
pub(super) enum Keeper {
    None,
    /// The default. A broker that refuses it does not stop the copies.
    IfAllowed(String),
    /// One that the user has named.
    Required(String),
}

enum Stage {
    Idle,
    /// Where a namespace has `schemaValidationEnforced`, a topic with a schema refuses a producer without one. So, as in
    /// Java, the producer opens with the topic's latest. That registers nothing, and labels no copy.
    AskingForSchema(Query),
    ToOpen(Terms),
    Open(ProducerId, Terms),
}

/// What the producer asks for. It gives up each of the two if the broker refuses it.
#[derive(Clone)]
struct Terms {
    schema: Option<SchemaInfo>,
    keeper: Keeper,
}

impl LetterQueue {
    pub(super) fn new(topic: TopicName, target: Target, encryption: Option<Encryption>, keeper: Keeper) -> Self {
        Self {
            topic,
            target,
            encryption,
            keeper,
            stage: Stage::Idle,
            waiting: VecDeque::new(),
            retry: Retry::endless(),
        }
    }

    pub(super) fn push(&mut self, letter: Letter) {
        self.waiting.push_back(letter);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn cause(&self) -> Option<&Error> {
        self.retry.last_error()
    }

    pub(super) fn has_producer(&self, id: ProducerId) -> bool {
        matches!(self.stage, Stage::Open(own, _) if own == id)
    }

    pub(super) fn handle_alarm(&mut self, cx: &mut Cx<'_>, alarm: Alarm) {
        // The retry has no deadline, so its only answer is to go on, which the next `send` does.
        let _ = self.retry.rang(cx, alarm);
    }

    /// Gives the signal back if it is not for the question about the topic's schema.
    pub(super) fn handle_schema(&mut self, cx: &mut Cx<'_>, signal: Signal) -> Option<Signal> {
        let Stage::AskingForSchema(query) = &mut self.stage else { return Some(signal) };
        let latest = match query.handle(cx, signal) {
            Progress::Foreign(signal) => return Some(signal),
            Progress::Going => return None,
            Progress::Ended(Ok(Reply::Schema(latest))) => latest,
            // If it matters, opening the producer fails too, and says why.
            Progress::Ended(_) => None,
        };
        // The first letter is about to give the topic a schema, and the producer must still be let in after a reconnect.
        let schema = latest.or_else(|| self.waiting.iter().find_map(Letter::schema).cloned());
        self.stage = Stage::ToOpen(Terms { schema, keeper: self.keeper.clone() });
        None
    }

    /// The producer could not be opened. Gives the error back, unless asking for less may still work.
    pub(super) fn open_failed(&mut self, cx: &mut Cx<'_>, error: Error) -> Result<(), Error> {
        let Stage::Open(_, terms) = std::mem::replace(&mut self.stage, Stage::Idle) else { return Err(error) };
        match (error.code(), &terms.keeper) {
            (Some(ErrorCode::IncompatibleSchema), _) if terms.schema.is_some() => {
                self.stage = Stage::ToOpen(Terms { schema: None, ..terms });
            }
            (Some(ErrorCode::NotAllowedError | ErrorCode::AuthorizationError), Keeper::IfAllowed(_)) => {
                let topic = self.topic.clone();
                let text = "trying without an initial subscription, so the topic may not keep the dead letters";
                cx.io.log(move || tracing::warn!(%topic, %error, "{text}"));
                self.stage = Stage::ToOpen(Terms { keeper: Keeper::None, ..terms });
            }
            _ => return Err(error),
        }
        Ok(())
    }

    /// Gives the producer as many letters as it takes, opening it first if need be.
    pub(super) fn send(
        &mut self,
        cx: &mut Cx<'_>,
        producers: &mut Registry<ProducerId, Producer>,
        subscription: &str,
        mut accepted: impl FnMut(BatchId, Letter),
    ) -> Result<(), Error> {
        if self.waiting.is_empty() || self.retry.is_waiting() {
            return Ok(());
        }
        let Some(producer) = self.producer(cx, producers)? else { return Ok(()) };
        while let Some(letter) = self.waiting.pop_front() {
            match producer.send(cx, &letter.copy(subscription)) {
                Ok(ticket) => accepted(ticket.batch(), letter),
                Err(NotAccepted::Failed(error)) => {
                    // It goes to the back, so that one letter that never fits cannot hold up the rest.
                    self.waiting.push_back(letter);
                    return Err(error);
                }
                // The producer is not open yet, or has no room. It signals when that changes.
                Err(_) => {
                    self.waiting.push_front(letter);
                    break;
                }
            }
        }
        Ok(())
    }

    pub(super) fn succeeded(&mut self, cx: &mut Cx<'_>) {
        self.retry.succeeded(cx);
    }

    /// Waits before the next try. Gives the error for the user, and whether it is the first since a success.
    pub(super) fn failed(&mut self, cx: &mut Cx<'_>, cause: Error) -> (Error, bool) {
        // The topic may have another schema by now, so that the broker never lets this producer back in.
        if cause.kind() == ErrorKind::Timeout {
            self.close_producer(cx);
        }
        let text = format_args!("could not copy a message to {}", self.topic);
        let error = Error::new(ErrorKind::Undelivered, text).because(cause);
        let is_first = self.retry.last_error().is_none();
        if !self.retry.is_waiting() {
            let logged = error.clone();
            cx.io.log(move || tracing::warn!("{logged}"));
            let _ = self.retry.wait(cx, self.target, error.clone());
        }
        (error, is_first)
    }

    pub(super) fn stop(mut self, cx: &mut Cx<'_>) {
        self.retry.cancel(cx);
        self.close_producer(cx);
    }

    fn close_producer(&mut self, cx: &mut Cx<'_>) {
        match std::mem::replace(&mut self.stage, Stage::Idle) {
            Stage::AskingForSchema(mut query) => query.stop(cx),
            Stage::Open(id, _) => cx.io.signal(Target::Producer(id), Signal::Close),
            Stage::Idle | Stage::ToOpen(_) => {}
        }
    }

    /// Takes the next step toward a producer, and gives it once there is one.
    fn producer<'a>(
        &mut self,
        cx: &mut Cx<'_>,
        producers: &'a mut Registry<ProducerId, Producer>,
    ) -> Result<Option<&'a mut Producer>, Error> {
        match &self.stage {
            Stage::Open(id, _) => match producers.get(id).map(Producer::is_usable) {
                Some(true) => return Ok(producers.get_mut(id)),
                // It could not be opened, and the signal that says why is on its way.
                None => return Ok(None),
                Some(false) => self.close_producer(cx),
            },
            Stage::ToOpen(terms) => {
                let id = ProducerId(cx.io.serial());
                producers.insert(id, Box::new(Producer::open(cx, id, self.options(terms), Some(self.target))?));
                self.stage = Stage::Open(id, terms.clone());
                return Ok(producers.get_mut(&id));
            }
            Stage::AskingForSchema(_) => return Ok(None),
            Stage::Idle => {}
        }
        let question = Lookup::Schema { topic: self.topic.base(), version: None };
        let deadline = cx.operation_deadline();
        self.stage = Stage::AskingForSchema(Query::start(cx, self.target, deadline, question));
        Ok(None)
    }

    /// The broker names the producer, so that consumers of one name cannot clash.
    fn options(&self, terms: &Terms) -> ProducerOptions {
        // Each letter is an entry of its own. Only inside a batch are its properties encrypted too.
        let batching = self.encryption.as_ref().map(|_| Batching::default().max_messages(1));
        let mut options =
            ProducerOptions::new(self.topic.as_str()).batching(batching).chunking(Chunking::AtBrokerLimit);
        options.encryption.clone_from(&self.encryption);
        options.schema.clone_from(&terms.schema);
        if let Keeper::IfAllowed(name) | Keeper::Required(name) = &terms.keeper {
            options.initial_subscription = Some(name.clone());
        }
        options
    }
}
