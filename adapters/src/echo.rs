//! The least of a broker that the unit tests need.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use geminga_proto::FrameParser;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::direct::{MessageHead, Position, ReceiptHead};
use geminga_proto::internal::pb;

/// A broker inside a socket, which passes what it is sent on to its one consumer.
pub(crate) struct Echo {
    parser: FrameParser,
    output: Vec<u8>,
    reader: Option<Waker>,
    consumer_id: u64,
    permits: u32,
    stored: VecDeque<(Position, Vec<u8>)>,
    count: i64,
}

impl Echo {
    pub(crate) fn new() -> Self {
        Self {
            parser: FrameParser::new(1 << 20),
            output: Vec::new(),
            reader: None,
            consumer_id: 0,
            permits: 0,
            stored: VecDeque::new(),
            count: 0,
        }
    }

    /// Takes bytes from the client, and answers each whole frame.
    pub(crate) fn receive(&mut self, bytes: &[u8]) {
        self.parser.extend(bytes);
        while let Some(frame) = self.parser.next_frame().unwrap() {
            if let Some(reply) = self.answer(Command::decode(frame.command()).unwrap(), frame.entry()) {
                reply.write_frame(&mut self.output);
            }
        }
        while let Some((position, entry)) = self.stored.pop_front_if(|_| self.permits > 0) {
            self.permits -= 1;
            MessageHead { consumer_id: self.consumer_id, position, ..Default::default() }
                .write_head(entry.len(), &mut self.output);
            self.output.extend(entry);
        }
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    pub(crate) fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.output)
    }

    fn answer(&mut self, command: Command, entry: &[u8]) -> Option<Command> {
        let success = |request_id| pb::CommandSuccess { request_id, schema: None }.into();
        Some(match command {
            Command::Connect(_) => pb::CommandConnected::default().into(),
            Command::PartitionedMetadata(ask) => pb::CommandPartitionedTopicMetadataResponse {
                request_id: ask.request_id,
                response: Some(0),
                ..Default::default()
            }
            .into(),
            Command::Lookup(ask) => pb::CommandLookupTopicResponse {
                request_id: ask.request_id,
                response: Some(1),
                broker_service_url: Some(URL.into()),
                ..Default::default()
            }
            .into(),
            Command::Producer(open) => {
                pb::CommandProducerSuccess { request_id: open.request_id, ..Default::default() }.into()
            }
            Command::Subscribe(open) => success(open.request_id),
            Command::CloseProducer(close) => success(close.request_id),
            Command::CloseConsumer(close) => success(close.request_id),
            Command::Flow(flow) => {
                self.consumer_id = flow.consumer_id;
                self.permits += flow.message_permits;
                return None;
            }
            Command::Send(pb::CommandSend { producer_id, sequence_id, .. }) => {
                self.count += 1;
                let position = Position { ledger: 0, entry: self.count };
                self.stored.push_back((position, entry.to_vec()));
                ReceiptHead { producer_id, sequence_id, highest_sequence_id: None, position: Some(position) }
                    .write_head(0, &mut self.output);
                return None;
            }
            _ => return None,
        })
    }
}

impl futures_io::AsyncWrite for Echo {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.receive(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl futures_io::AsyncRead for Echo {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if self.output.is_empty() {
            self.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let count = buffer.len().min(self.output.len());
        buffer[..count].copy_from_slice(self.output.drain(..count).as_slice());
        Poll::Ready(Ok(count))
    }
}

pub(crate) const URL: &str = "pulsar://127.0.0.1";
