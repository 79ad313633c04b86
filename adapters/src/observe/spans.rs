//! The spans, with the names and fields of OpenTelemetry's conventions for messaging.
//!
//! A `tracing` span can only record the fields that it was made with. So those that are known only at the end, such as
//! a message's id or an error, are declared as `Empty`, and filled in by the `record_*` functions.

use geminga_core::{Error, ErrorKind, Message, Outgoing, SendError, Sent, TopicName};
use tracing::Span;
use tracing::field::{Empty, display};

use super::ack_info::AckInfo;
use super::handle::HandleInfo;

/// A span with the fields that all have, and then its own. The arguments are its name, its parent, its OpenTelemetry
/// kind, the operation and the destination. The fields named `otel.*` are for `tracing-opentelemetry`.
macro_rules! span {
    ($name:literal, $parent:expr, $kind:literal, $operation:expr, $destination:expr, $($fields:tt)*) => {
        tracing::info_span!(
            target: TARGET,
            parent: $parent,
            $name,
            otel.name = format_args!("{} {}", $operation, $destination),
            otel.kind = $kind,
            otel.status_code = Empty,
            messaging.system = SYSTEM,
            messaging.operation.name = $operation,
            messaging.destination.name = $destination,
            "error.type" = Empty,
            $($fields)*
        )
    };
}

pub(super) fn send(topic: &TopicName, message: &Outgoing<'_>) -> Span {
    span!(
        "send",
        Span::current(),
        "producer",
        "send",
        topic.as_str(),
        "messaging.operation.type" = "send",
        messaging.message.body.size = message.payload().map_or(0, <[u8]>::len),
        messaging.message.id = Empty,
        messaging.destination.partition.id = Empty,
    )
}

pub(super) fn receive(handle: &HandleInfo, message: &Message) -> Span {
    let topic = message.topic().base();
    span!(
        "receive", Span::current(), "client", "receive", topic.as_str(),
        "messaging.operation.type" = "receive",
        messaging.destination.subscription.name = handle.subscription(),
        messaging.destination.partition.id = message.topic().partition_index().map(display),
        messaging.message.body.size = message.payload().len(),
        messaging.message.id = %message.id(),
    )
}

pub(super) fn ack(ack: &AckInfo<'_>) -> Span {
    // The span names the id of an ack for one message, and counts the ids of any other.
    let (id, count) = match ack.ids() {
        [id] => (Some(id), None),
        ids => (None, Some(ids.len())),
    };
    span!(
        "ack",
        Span::current(),
        "client",
        ack.kind().operation(),
        ack.handle().destination(),
        "messaging.operation.type" = "settle",
        messaging.destination.subscription.name = ack.handle().subscription(),
        messaging.message.id = id.map(display),
        messaging.batch.message_count = count,
    )
}

/// It has no parent: whichever thread notices an outage has nothing to do with it.
pub(super) fn reconnect(handle: &HandleInfo, cause: Option<&Error>) -> Span {
    span!(
        "reconnect",
        None,
        "client",
        "reconnect",
        handle.destination(),
        messaging.destination.subscription.name = handle.subscription(),
        cause = cause.map(display),
    )
}

pub(super) fn record_sent(span: &Span, outcome: Result<&Sent, &SendError>) {
    record_error(span, outcome.err().map(SendError::error));
    if let Ok(sent) = outcome {
        span.record("messaging.message.id", sent.id().map(display));
        span.record("messaging.destination.partition.id", sent.partition().map(display));
    }
}

pub(super) fn record_withdrawn(span: &Span) {
    span.record("error.type", "Withdrawn");
}

pub(super) fn record_error(span: &Span, error: Option<&Error>) {
    if let Some(error) = error
        && !span.is_disabled()
    {
        span.record("error.type", error_type(error)).record("otel.status_code", "error");
    }
}

/// The value of `error.type`: the name of the broker's code, or else of the kind. What follows in brackets, such as the
/// status in `Http(503)`, is left out, because a metric has one series for each value of a label.
pub(super) fn error_type(error: &Error) -> String {
    let mut name = match error.kind() {
        ErrorKind::Refused(code) => format!("{code:?}"),
        kind => format!("{kind:?}"),
    };
    name.truncate(name.find('(').unwrap_or(name.len()));
    name
}

pub(super) const TARGET: &str = "geminga";
pub(super) const SYSTEM: &str = "pulsar";
