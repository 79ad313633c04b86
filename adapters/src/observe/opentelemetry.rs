//! Trace context to and from OpenTelemetry 0.33, through `tracing-opentelemetry`.

use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{HandleInfo, Interceptor, SendInfo, TraceContext, spans};
use crate::{Error, Message, Outgoing};

/// An interceptor that has each message carry the [`TraceContext`] of the span that sends it, and links the span that
/// receives it to that. A message that has a context already keeps it, and its `send` span is linked to it.
///
/// Without [spans](crate::ClientBuilder::spans) of the client's own, the context is that of the sender's span.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OpenTelemetry;

impl OpenTelemetry {
    /// The interceptor.
    pub fn new() -> Self {
        Self
    }

    /// The context that a message carries, to be the parent of the span that processes it. It is empty if the message
    /// has none.
    pub fn context_of(message: &Message) -> Context {
        TraceContext::of(message).map_or_else(Context::new, |own| Context::new().with_remote_span_context(remote(&own)))
    }
}

impl Interceptor for OpenTelemetry {
    fn before_send<'a>(&self, _: &SendInfo, message: Outgoing<'a>) -> Result<Outgoing<'a>, Error> {
        if let Some(earlier) = TraceContext::in_properties(message.properties()) {
            link_to(&earlier);
            return Ok(message);
        }
        Ok(match local(&Span::current().context()).or_else(|| Context::map_current(local)) {
            Some(context) => context.attach_to(message),
            None => message,
        })
    }

    fn on_receive(&self, _: &HandleInfo, received: Result<&Message, &Error>) {
        received.map_or_else(Error::unreadable, Some).and_then(TraceContext::of).inspect(link_to);
    }
}

/// A span of the user's own can last for any number of messages, so it gets no links.
fn link_to(context: &TraceContext) {
    let span = Span::current();
    if span.metadata().is_some_and(|metadata| metadata.target() == spans::TARGET) {
        span.add_link(remote(context));
    }
}

fn local(context: &Context) -> Option<TraceContext> {
    let span = context.span();
    let own = span.span_context();
    let ids = (u128::from_be_bytes(own.trace_id().to_bytes()), u64::from_be_bytes(own.span_id().to_bytes()));
    Some(TraceContext::new(ids.0, ids.1, own.is_sampled())?.with_trace_state(own.trace_state().header()))
}

fn remote(context: &TraceContext) -> SpanContext {
    let flags = TraceFlags::default().with_sampled(context.is_sampled());
    let state = context.trace_state().parse().unwrap_or_default();
    SpanContext::new(context.trace_id().into(), context.span_id().into(), flags, true, state)
}
