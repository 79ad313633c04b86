//! Matching replies to calls, each with a deadline.

use geminga_proto::internal::command::Command;

use super::link::Phase;
use super::lookup::Inquiry;
use crate::context::Cx;
use crate::ids::CallId;
use crate::signal::{Reply, Signal, Target};
use crate::time::Time;
use crate::timers::{Alarm, Timer};
use crate::{Error, LinkId, Request};

pub(super) struct Call {
    pub(super) target: Target,
    /// None for a request to the event loop.
    pub(super) link: Option<LinkId>,
    /// The name of the command, or of what the event loop was asked for.
    pub(super) name: &'static str,
    pub(super) inquiry: Option<Box<Inquiry>>,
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
        self.send_call(id, link, &command(id.0).into());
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
        self.put_on(id, link, "ACK", |out| write(id.0, out));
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
        self.requests.push_back(request(id));
        id
    }

    /// A call that only times out, or fails with its link.
    pub(super) fn pause(&mut self, target: Target, link: LinkId, until: Time) {
        let id = self.new_call(target, until, "");
        self.put_on(id, link, "a pause", |_| {});
    }

    pub(super) fn new_call(&mut self, target: Target, deadline: Time, name: &'static str) -> CallId {
        let (id, mut timer) = (CallId(self.serial()), Timer::default());
        self.timers.set(&mut timer, deadline, Target::Call(id));
        self.net.calls.insert(id, Call { target, link: None, name, inquiry: None, timer });
        id
    }

    pub(super) fn send_call(&mut self, id: CallId, link: LinkId, command: &Command) {
        self.put_on(id, link, command.name(), |out| command.write_frame(out));
    }

    pub(super) fn put_on(&mut self, id: CallId, link: LinkId, name: &'static str, frame: impl FnOnce(&mut Vec<u8>)) {
        if !self.net.links.contains_key(&link) {
            return self.finish(id, Err(Error::new(crate::ErrorKind::Connection, "the connection was lost")));
        }
        let Some(call) = self.net.calls.get_mut(&id) else { return };
        call.name = name;
        if let Some(earlier) = call.link.replace(link) {
            self.release(earlier);
        }
        self.acquire(link);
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
            self.signal(call.target, Signal::Reply(id, result));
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
        self.timers.cancel(&mut call.timer);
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
        if let Some(link) = link.filter(|_| is_inquiry) {
            self.try_another_host(link);
        }
        self.finish(id, Err(error));
    }

    pub(super) fn fail_calls_on(&mut self, link: LinkId, error: &Error) {
        let mut lost: Vec<_> =
            self.net.calls.iter().filter(|(_, call)| call.link == Some(link)).map(|(&id, _)| id).collect();
        lost.sort_unstable();
        lost.into_iter().for_each(|id| self.finish(id, Err(error.clone())));
    }

    /// Takes a frame that answers a call. An answer to an unknown call is normal after a timeout, and is dropped.
    pub(super) fn answered(&mut self, link: LinkId, head: Answer, command: Command) -> Result<(), Error> {
        let id = CallId(head.request);
        let shared = &mut **self;
        let Some(call) = shared.net.calls.get_mut(&id).filter(|call| call.link == Some(link)) else { return Ok(()) };
        if !head.answers.is_empty() && !head.answers.contains(&call.name) {
            return Err(Error::protocol(format_args!("{} came as the answer to {}", command.name(), call.name)));
        }
        match (head.refusal, command) {
            (refusal, command) if call.inquiry.is_some() => {
                self.inquiry_answered(id, link, refusal.map_or(Ok(command), Err))
            }
            (Some(refusal), _) => self.finish(id, Err(refusal)),
            (None, Command::ProducerSuccess(reply)) if !reply.producer_ready() => {
                shared.timers.cancel(&mut call.timer);
                let target = call.target;
                self.signal(target, Signal::Reply(id, Ok(Reply::Queued)));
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
