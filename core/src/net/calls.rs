//! Matching replies to calls, each with a deadline.

use geminga_proto::internal::command::Command;

use super::link::Phase;
use super::lookup::{Inquiry, Question};
use super::peer::Feature;
use super::redial::Setback;
use crate::context::Cx;
use crate::ids::CallId;
use crate::signal::{Reply, Signal, Target};
use crate::time::Time;
use crate::timers::{Alarm, Timer};
use crate::{Error, LinkId, Request, quirks};

pub(super) struct Call {
    pub(super) target: Target,
    /// None for a request to the event loop.
    pub(super) link: Option<LinkId>,
    /// The name of the command, or of what the event loop was asked for.
    pub(super) name: &'static str,
    pub(super) inquiry: Option<Box<Inquiry>>,
    /// A command waits here for its link's handshake, which tells what the peer can take.
    held: Option<Box<Command>>,
    /// What the peer needs for the command to do its job.
    needs: Option<Feature>,
    timer: Timer,
}

impl Cx<'_> {
    /// Sends a command, once the link is ready. Exactly one reply follows, unless the call is forgotten.
    pub(crate) fn call<C: Into<Command>>(
        &mut self,
        link: LinkId,
        target: Target,
        deadline: Time,
        command: impl FnOnce(u64) -> C,
    ) -> CallId {
        let id = self.new_call(target, deadline, "");
        self.send_call(id, link, command(id.0).into());
        id
    }

    /// As [`call`](Self::call), for an ACK that `write` encodes.
    pub(crate) fn call_ack(
        &mut self,
        link: LinkId,
        target: Target,
        deadline: Time,
        write: impl FnOnce(u64, &mut Vec<u8>),
    ) -> CallId {
        let id = self.new_call(target, deadline, "");
        if self.peer(link).is_some_and(|peer| !peer.offers(Feature::AckReceipt)) {
            self.finish(id, Err(self.blame(link, Feature::AckReceipt.missing())));
        } else {
            self.put_on(id, link, "ACK", |out| write(id.0, out));
        }
        id
    }

    /// Asks the event loop for something.
    pub(crate) fn request(
        &mut self,
        target: Target,
        deadline: Time,
        what: &'static str,
        request: impl FnOnce(CallId) -> Request,
    ) -> CallId {
        let id = self.new_call(target, deadline, what);
        self.io.request(request(id));
        id
    }

    /// A call that only times out, or fails with its link.
    pub(super) fn pause(&mut self, target: Target, link: LinkId, until: Time) {
        let id = self.new_call(target, until, "");
        self.put_on(id, link, "a pause", |_| {});
    }

    pub(super) fn new_call(&mut self, target: Target, deadline: Time, name: &'static str) -> CallId {
        let (id, mut timer) = (CallId(self.io.serial()), Timer::default());
        self.io.timers().set(&mut timer, deadline, Target::Call(id));
        self.net.calls.insert(id, Call { target, link: None, name, inquiry: None, held: None, needs: None, timer });
        id
    }

    /// Writes the call's command in the form that the link's peer takes, or fails the call if there is none.
    pub(super) fn send_call(&mut self, id: CallId, link: LinkId, mut command: Command) {
        self.put_on(id, link, command.name(), |_| {});
        let peer = self.peer(link);
        let Some(call) = self.net.calls.get_mut(&id) else { return };
        let Some(peer) = peer else {
            call.held = Some(Box::new(command));
            return;
        };
        call.needs = match call.inquiry.as_ref().map(|inquiry| &inquiry.question) {
            Some(Question::Partitions { create: false, .. }) => Some(Feature::CountWithoutCreating),
            _ => Feature::needed_by(&command),
        };
        if let Some(feature) = call.needs.filter(|&feature| !peer.offers(feature)) {
            return self.finish(id, Err(feature.missing()));
        }
        peer.adapt(&mut command);
        self.write(link, |out| command.write_frame(out));
    }

    /// The link's handshake is over.
    pub(super) fn send_held_calls(&mut self, link: LinkId) {
        for id in self.calls_on(link) {
            if let Some(command) = self.net.calls.get_mut(&id).and_then(|call| call.held.take()) {
                self.send_call(id, link, *command);
            }
        }
    }

    pub(super) fn put_on(&mut self, id: CallId, link: LinkId, name: &'static str, frame: impl FnOnce(&mut Vec<u8>)) {
        if !self.net.links.contains_key(&link) {
            return self.finish(id, Err(Error::new(crate::ErrorKind::Connection, "the connection was lost")));
        }
        let Some(call) = self.net.calls.get_mut(&id) else { return };
        call.name = name;
        let earlier = call.link.replace(link);
        self.acquire(link);
        if let Some(earlier) = earlier {
            self.release(earlier);
        }
        self.write(link, frame);
    }

    /// Drops a call. Its reply, if one comes, is ignored.
    pub(crate) fn forget(&mut self, id: CallId) {
        self.take_call(id);
    }

    pub(crate) fn finish(&mut self, id: CallId, result: Result<Reply, Error>) {
        if let Some(call) = self.take_call(id) {
            let result = match call.link {
                Some(link) => result.map_err(|error| self.blame(link, error)),
                None => result,
            };
            self.io.signal(call.target, Signal::Reply(id, result));
        }
    }

    /// Takes the event loop's answer. One that was made for another client must not end a call to a broker.
    pub(crate) fn finish_request(&mut self, id: CallId, result: Result<Reply, Error>) {
        if self.net.calls.get(&id).is_some_and(|call| call.link.is_none()) {
            self.finish(id, result);
        }
    }

    fn take_call(&mut self, id: CallId) -> Option<Call> {
        let mut call = self.net.calls.remove(&id)?;
        self.io.timers().cancel(&mut call.timer);
        call.link.inspect(|&link| self.release(link));
        Some(call)
    }

    pub(crate) fn call_alarm(&mut self, id: CallId, alarm: Alarm) {
        let Some(call) = self.net.calls.get_mut(&id) else { return };
        if !call.timer.rang(alarm) {
            return;
        }
        let (name, link, is_inquiry) = (call.name, call.link, call.inquiry.is_some());
        let error = match link.and_then(|link| self.net.links.get(&link)) {
            None => Error::timeout(format_args!("waiting for {name}")),
            Some(link) if link.phase == Phase::Dialing => Error::timeout("connecting").at(&link.route.dial),
            Some(link) if link.phase == Phase::Ready => {
                Error::timeout(format_args!("waiting for the answer to {name}"))
            }
            Some(link) if link.handshake.awaits_credentials() => Error::timeout("waiting for credentials"),
            Some(link) => Error::timeout("waiting for the handshake's answer").at(&link.route.dial),
        };
        if is_inquiry && let Some(link) = link {
            self.ask_elsewhere(link, Setback::Silent);
        }
        self.finish(id, Err(error));
    }

    pub(super) fn fail_calls_on(&mut self, link: LinkId, error: &Error) {
        for id in self.calls_on(link) {
            self.finish(id, Err(error.clone()));
        }
    }

    /// In the order in which they were made.
    fn calls_on(&self, link: LinkId) -> Vec<CallId> {
        let mut ids: Vec<_> =
            self.net.calls.iter().filter(|(_, call)| call.link == Some(link)).map(|(&id, _)| id).collect();
        ids.sort_unstable();
        ids
    }

    /// Takes a frame that answers a call. An answer to an unknown call is normal after a timeout, and is dropped.
    pub(super) fn answered(&mut self, link: LinkId, head: Answer, command: Command) -> Result<(), Error> {
        let id = CallId(head.request);
        let Some(call) = self.net.calls.get_mut(&id).filter(|call| call.link == Some(link)) else { return Ok(()) };
        // The proxy refuses a PARTITIONED_METADATA with a LOOKUP_RESPONSE.
        let refuses_question = head.refusal.is_some() && call.inquiry.is_some();
        if !refuses_question && !head.answers.is_empty() && !head.answers.contains(&call.name) {
            return Err(Error::protocol(format_args!("{} came as the answer to {}", command.name(), call.name)));
        }
        match (head.refusal, command) {
            (refusal, command) if call.inquiry.is_some() => {
                self.inquiry_answered(id, link, refusal.map(quirks::restore_refusal).map_or(Ok(command), Err))
            }
            (Some(refusal), _)
                if call.needs == Some(Feature::ForcedUnsubscribe)
                    && quirks::subscription_has_other_consumers(&refusal) =>
            {
                self.finish(id, Err(Feature::ForcedUnsubscribe.missing().because(refusal)));
            }
            (Some(refusal), _) => self.finish(id, Err(refusal)),
            (None, Command::ProducerSuccess(reply)) if !reply.producer_ready() => {
                self.io.timers().cancel(&mut call.timer);
                let target = call.target;
                self.io.signal(target, Signal::Reply(id, Ok(Reply::Queued)));
            }
            (None, command) => self.finish(id, Ok(Reply::Command(Box::new(command)))),
        }
        Ok(())
    }
}

/// What all replies have in common.
pub(super) struct Answer {
    request: u64,
    /// The commands that it can answer; empty for any.
    answers: &'static [&'static str],
    refusal: Option<Error>,
}

impl Answer {
    pub(super) fn of(command: &Command) -> Option<Self> {
        use Command::*;
        let (request, answers, code, text): (u64, &'static [&'static str], _, _) = match command {
            Error(r) => (r.request_id, &[], Some(r.error), r.message.as_str()),
            Success(r) => (r.request_id, PLAIN_SUCCESS, None, ""),
            ProducerSuccess(r) => (r.request_id, &["PRODUCER"], None, ""),
            PartitionedMetadataResponse(r) => {
                let code = r.error.or((r.response != Some(0)).then_some(0));
                (r.request_id, &["PARTITIONED_METADATA"], code, r.message())
            }
            LookupResponse(r) => {
                let code = (!matches!(r.response, Some(0 | 1))).then(|| r.error.unwrap_or(0));
                (r.request_id, &["LOOKUP"], code, r.message())
            }
            AckResponse(r) => (r.request_id.unwrap_or(u64::MAX), &["ACK"], r.error, r.message()),
            ConsumerStatsResponse(r) => (r.request_id, &["CONSUMER_STATS"], r.error_code, r.error_message()),
            GetLastMessageIdResponse(r) => (r.request_id, &["GET_LAST_MESSAGE_ID"], None, ""),
            GetTopicsOfNamespaceResponse(r) => (r.request_id, &["GET_TOPICS_OF_NAMESPACE"], None, ""),
            WatchTopicListSuccess(r) => (r.request_id, &["WATCH_TOPIC_LIST"], None, ""),
            GetSchemaResponse(r) => (r.request_id, &["GET_SCHEMA"], r.error_code, r.error_message()),
            GetOrCreateSchemaResponse(r) => (r.request_id, &["GET_OR_CREATE_SCHEMA"], r.error_code, r.error_message()),
            TcClientConnectResponse(r) => (r.request_id, &["TC_CLIENT_CONNECT_REQUEST"], r.error, r.message()),
            NewTxnResponse(r) => (r.request_id, &["NEW_TXN"], r.error, r.message()),
            AddPartitionToTxnResponse(r) => (r.request_id, &["ADD_PARTITION_TO_TXN"], r.error, r.message()),
            AddSubscriptionToTxnResponse(r) => (r.request_id, &["ADD_SUBSCRIPTION_TO_TXN"], r.error, r.message()),
            EndTxnResponse(r) => (r.request_id, &["END_TXN"], r.error, r.message()),
            _ => return None,
        };
        Some(Self { request, answers, refusal: code.map(|code| crate::Error::refused(code, text)) })
    }
}

const PLAIN_SUCCESS: &[&str] =
    &["SUBSCRIBE", "UNSUBSCRIBE", "SEEK", "CLOSE_PRODUCER", "CLOSE_CONSUMER", "WATCH_TOPIC_LIST_CLOSE"];
