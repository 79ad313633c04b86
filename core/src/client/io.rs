//! What the event loop reports back: connections, bytes, and the answers to requests.

use super::{Client, Parts};
use crate::context::Cx;
use crate::credentials::Credentials;
use crate::error::{Error, ErrorKind, KeyFault};
use crate::ids::{LinkId, WireId};
use crate::job::JobResult;
use crate::keys::{DataKey, SealingKey, UnwrapKey, WrapKey};
use crate::net::{Incoming, Input, Transmit};
use crate::request::{CredentialsRequest, Request};
use crate::signal::Reply;
use crate::target::Target;
use crate::time::Clock;

impl Client {
    /// The link's socket is connected, and its TLS handshake is over or under way.
    pub fn handle_connected(&mut self, clock: &impl Clock, link: LinkId) {
        self.run(clock, |cx, _| cx.connected(link));
    }

    /// The link could not be connected, or has ended. Give an end of stream as [`std::io::ErrorKind::UnexpectedEof`].
    pub fn handle_closed(&mut self, clock: &impl Clock, link: LinkId, error: impl Into<Error>) {
        let error = error.into();
        self.run(clock, |cx, _| cx.fail_link(link, error));
    }

    /// Takes what a link has read.
    pub fn handle_input(&mut self, clock: &impl Clock, input: Input<'_>) {
        let link = input.link;
        self.run(clock, |cx, parts| {
            let mut run = None;
            for incoming in input.frames.drain(..) {
                if let Err(error) = parts.take(cx, link, incoming, &mut run) {
                    parts.end_run(cx, &mut run);
                    return cx.fail_link(link, error);
                }
            }
            parts.end_run(cx, &mut run);
        });
    }

    /// Fills `transmit` with the link's next output, unless it still has some. Gives whether there is any to write.
    ///
    /// Call it when the socket can take more: until then, the client knows that a send has not left.
    pub fn poll_transmit(&mut self, clock: &impl Clock, link: LinkId, transmit: &mut Transmit) -> bool {
        transmit.serve(link);
        if !transmit.is_empty() {
            return true;
        }
        let mut cx = Cx::new(&mut self.shared, clock);
        cx.net.connections_mut().take_commands(link, transmit);
        while !transmit.is_full() {
            let Some(Target::Partition(id, slot)) = cx.net.connections_mut().next_sender(link) else { break };
            self.parts.with_producer(id, |producer| producer.transmit(&mut cx, slot, link, transmit));
        }
        // Failing a send can close its producer, and that command must not be left behind.
        cx.net.connections_mut().take_commands(link, transmit);
        cx.net.connections_mut().pulled(link, transmit);
        self.parts.settle(&mut cx);
        !transmit.is_empty()
    }

    /// All that the link has handed out is written, and flushed through any TLS layer.
    pub fn handle_written(&mut self, clock: &impl Clock, link: LinkId) {
        self.run(clock, |cx, _| cx.net.connections_mut().written(&mut cx.io, link));
    }

    /// Answers [`Request::Credentials`]. A [retryable](Error::is_retryable) error is retried; any other fails an open.
    pub fn handle_credentials(
        &mut self,
        clock: &impl Clock,
        request: &CredentialsRequest,
        credentials: Result<Credentials, Error>,
    ) {
        self.run(clock, |cx, _| cx.credentials_came(request, credentials));
    }

    /// Answers [`Request::WrapKey`].
    pub fn handle_sealing_key(&mut self, clock: &impl Clock, request: &WrapKey, key: Result<SealingKey, Error>) {
        self.run(clock, |cx, _| cx.finish_request(request.call, key.map(Reply::SealingKey)));
    }

    /// Answers [`Request::UnwrapKey`].
    pub fn handle_data_key(&mut self, clock: &impl Clock, request: &UnwrapKey, key: Result<DataKey, Error>) {
        self.run(clock, |cx, _| cx.finish_request(request.call, key.map(Reply::DataKey)));
    }

    /// Answers [`Request::Job`].
    pub fn handle_job(&mut self, clock: &impl Clock, result: JobResult) {
        self.run(clock, |cx, _| cx.finish_request(result.call, Ok(Reply::Job(result.finished))));
    }

    /// Says that the event loop will not do what a request asks, so that nothing waits for its deadline.
    pub fn decline(&mut self, clock: &impl Clock, request: Request) {
        let declined = |kind, what: &str| Error::new(kind, format_args!("the event loop declined to {what}"));
        self.run(clock, |cx, _| match request {
            Request::Dial(dial) if dial.tls => {
                cx.fail_link(dial.link, declined(ErrorKind::InvalidSettings, "connect with TLS"))
            }
            Request::Dial(dial) => cx.fail_link(dial.link, declined(ErrorKind::Connection, "connect")),
            Request::Write(link) => cx.fail_link(link, declined(ErrorKind::Connection, "write")),
            Request::Close(_) => {}
            Request::Deferred(deferred) => deferred.run(),
            Request::Credentials(request) => {
                cx.credentials_came(&request, Err(declined(ErrorKind::CredentialsRejected, "fetch credentials")))
            }
            Request::WrapKey(WrapKey { call, .. }) | Request::UnwrapKey(UnwrapKey { call, .. }) => {
                cx.finish_request(call, Err(declined(ErrorKind::Key(KeyFault::Missing), "fetch a key")));
            }
            Request::Job(job) => cx.finish_request(job.call(), Err(declined(ErrorKind::InvalidCall, "run a job"))),
        });
    }
}

impl Parts {
    /// An error ends the link.
    #[inline]
    fn take(&mut self, cx: &mut Cx<'_>, link: LinkId, incoming: Incoming, run: &mut Option<Run>) -> Result<(), Error> {
        match incoming {
            Incoming::Receipt(receipt) => {
                if let Target::Partition(id, slot) = self.start_run(cx, link, WireId(receipt.producer_id), run)?
                    && let Some(producer) = self.producers.get_mut(&id)
                {
                    producer.receipt(cx, slot, &receipt);
                }
            }
            Incoming::Message(arrival) => {
                if let Target::Source(id, source) = self.start_run(cx, link, WireId(arrival.head.consumer_id), run)?
                    && let Some(consumer) = self.consumers.get_mut(&id)
                {
                    consumer.arrive(cx, source, arrival)?;
                }
            }
            // A command can attach or detach, which must be in force before the next frame is looked at.
            Incoming::Command(command) => {
                self.end_run(cx, run);
                cx.command_came(link, *command)?;
                self.settle(cx);
            }
            #[cfg(feature = "http-lookup")]
            Incoming::Http(response) => cx.http_answered(link, &response)?,
            Incoming::Progress => {
                cx.net.connections_mut().heard_from(link);
            }
            Incoming::Broken(error) => return Err(error),
        }
        Ok(())
    }

    /// Gives the owner of a frame's id. If the frame before was for another id, that run ends.
    #[inline]
    fn start_run(
        &mut self,
        cx: &mut Cx<'_>,
        link: LinkId,
        wire: WireId,
        run: &mut Option<Run>,
    ) -> Result<Target, Error> {
        if let Some(current) = run
            && current.wire == wire
        {
            return Ok(current.target);
        }
        self.end_run(cx, run);
        if cx.net.connections_mut().heard_from(link) == Some(false) {
            return Err(Error::protocol("a receipt or a message came before the handshake was over"));
        }
        let target = cx.net.connections().bound(link, wire).unwrap_or(Target::Nobody);
        *run = Some(Run { wire, target });
        Ok(target)
    }

    #[inline]
    fn end_run(&mut self, cx: &mut Cx<'_>, run: &mut Option<Run>) {
        match run.take() {
            Some(Run { target: Target::Partition(id, slot), .. }) => {
                self.with_producer(id, |producer| producer.advance(cx, slot));
            }
            Some(Run { target: Target::Source(id, source), .. }) => {
                self.with_consumer(cx, id, |cx, consumer| consumer.advance(cx, source));
            }
            _ => {}
        }
    }
}

/// Receipts or messages in a row that are for one id. The id is looked up once for the run, and its partition or source
/// does what follows from them, such as granting permits, once at its end.
#[derive(Clone, Copy)]
struct Run {
    wire: WireId,
    target: Target,
}
