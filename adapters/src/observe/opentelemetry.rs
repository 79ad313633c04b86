//! Trace context to and from OpenTelemetry 0.33, through `tracing-opentelemetry`.

use geminga_core::{Error, Message, Outgoing};
use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::handle::HandleInfo;
use super::interceptor::Interceptor;
use super::observers::message_of;
use super::send_info::SendInfo;
use super::spans;
use super::trace_context::TraceContext;

/// An interceptor that has each message carry the [`TraceContext`] of the span that sends it, and links the span that
/// receives it to that. A message that has a context already keeps it, and its `send` span is linked to it.
///
/// Without [spans](crate::ClientBuilder::spans) of the client's own, the context is that of the sender's span.
///
/// ```
/// use geminga::{Client, ConsumerOptions, observe::OpenTelemetry, runtime::Tokio};
/// use tracing_opentelemetry::OpenTelemetrySpanExt;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), geminga::Error> {
/// # let broker = geminga_broker::Broker::start()?;
/// # let url = broker.url();
/// let client = Client::builder(Tokio::current(), url).spans(true).interceptor(OpenTelemetry::new()).build()?;
/// let consumer = client.consumer(ConsumerOptions::new("orders", "billing")).await?;
/// client.producer("orders").await?.send("hello").await?;
///
/// let message = consumer.recv().await?;
/// let span = tracing::info_span!("process");
/// let _ = span.set_parent(OpenTelemetry::context_of(&message));
/// # client.close().await
/// # }
/// ```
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
        match TraceContext::of(message) {
            Some(context) => Context::new().with_remote_span_context(to_opentelemetry(&context)),
            None => Context::new(),
        }
    }
}

impl Interceptor for OpenTelemetry {
    fn before_send<'a>(&self, _: &SendInfo, message: Outgoing<'a>) -> Result<Outgoing<'a>, Error> {
        if let Some(earlier) = TraceContext::in_properties(message.properties()) {
            link_to(&earlier);
            return Ok(message);
        }
        // The sender's span is a `tracing` one, or else one that was made with OpenTelemetry's own API.
        let current =
            from_opentelemetry(&Span::current().context()).or_else(|| Context::map_current(from_opentelemetry));
        Ok(match current {
            Some(context) => context.attach_to(message),
            None => message,
        })
    }

    fn on_receive(&self, _: &HandleInfo, received: Result<&Message, &Error>) {
        if let Some(context) = message_of(received).and_then(TraceContext::of) {
            link_to(&context);
        }
    }
}

/// Links the current span to `context`, if the client made that span. One of the user's own can last for any number of
/// messages, and would gather a link for each.
fn link_to(context: &TraceContext) {
    let span = Span::current();
    if span.metadata().is_some_and(|metadata| metadata.target() == spans::TARGET) {
        span.add_link(to_opentelemetry(context));
    }
}

/// `None` if the context has no span.
fn from_opentelemetry(context: &Context) -> Option<TraceContext> {
    let span = context.span();
    let span_context = span.span_context();
    let trace_id = u128::from_be_bytes(span_context.trace_id().to_bytes());
    let span_id = u64::from_be_bytes(span_context.span_id().to_bytes());
    let trace_context = TraceContext::new(trace_id, span_id, span_context.is_sampled())?;
    Some(trace_context.with_trace_state(span_context.trace_state().header()))
}

fn to_opentelemetry(context: &TraceContext) -> SpanContext {
    let flags = TraceFlags::default().with_sampled(context.is_sampled());
    let state = context.trace_state().parse().unwrap_or_default();
    let is_remote = true;
    SpanContext::new(context.trace_id().into(), context.span_id().into(), flags, is_remote, state)
}
