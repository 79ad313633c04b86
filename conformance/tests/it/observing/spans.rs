//! Spans and trace context, as OpenTelemetry's own SDK exports and reads them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use geminga::observe::{OpenTelemetry, TraceContext};
use geminga::*;
use geminga_broker::Broker;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

use super::{on_this_thread, outage};

#[derive(Clone, Debug, Default)]
struct Exported(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Exported {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

fn trace(scenario: impl AsyncFnOnce(&Broker, ClientBuilder)) -> Vec<SpanData> {
    let exported = Exported::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exported.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let _logging = super::subscribe(tracing_subscriber::registry().with(layer));
    on_this_thread(scenario);
    exported.0.lock().unwrap().clone()
}

fn field(span: &SpanData, name: &str) -> String {
    span.attributes.iter().find(|pair| pair.key.as_str() == name).expect(name).value.to_string()
}

#[test]
fn a_trace_runs_from_the_request_to_the_work() {
    let mut received = None;
    let spans = trace(async |broker, builder| {
        let client = builder.spans(true).interceptor(OpenTelemetry::new()).build().unwrap();
        let consumer = client.consumer(ConsumerOptions::new("t", "s")).await.unwrap();
        outage(broker, &client, 1).await;
        let producer = client.producer("t").await.unwrap();
        drop(producer.enqueue("hello").instrument(tracing::info_span!("request")).await.unwrap());
        let message = received.insert(consumer.recv().await.unwrap());
        let work = tracing::info_span!("work");
        work.set_parent(OpenTelemetry::context_of(message)).unwrap();
        work.in_scope(|| consumer.ack(&*message)).unwrap();
        consumer.dead_letter(&*message).unwrap_err();
        client.close().await.unwrap();
    });
    let named = |name: &str| spans.iter().find(|span| span.name == name).expect(name);
    let [send, receive, ack, refused, reconnect] = ["send", "receive", "ack", "dead_letter", "reconnect"]
        .map(|operation| named(&format!("{operation} persistent://public/default/t")));
    let (message, id) = (received.unwrap(), |span: &SpanData| span.span_context.span_id());
    assert_eq!(spans.len(), 7);
    assert_eq!((send.parent_span_id, &send.span_kind), (id(named("request")), &SpanKind::Producer));
    assert_eq!((named("work").parent_span_id, ack.parent_span_id), (id(send), id(named("work"))));
    assert_eq!(ack.span_context.trace_id(), send.span_context.trace_id());
    assert_eq!(receive.links[0].span_context.span_id(), id(send));
    for span in [send, receive, ack] {
        assert_eq!(field(span, "messaging.message.id"), message.id().to_string());
        assert_eq!((field(span, "messaging.system").as_str(), &span.status), ("pulsar", &Status::Unset));
    }
    assert_eq!(field(receive, "messaging.destination.subscription.name"), "s");
    assert!(field(refused, "error.type") == "InvalidCall" && matches!(refused.status, Status::Error { .. }));
    assert!(field(reconnect, "cause").contains("127.0.0.1"));

    let carrier: HashMap<_, _> = message.properties().map(|(name, value)| (name.into(), value.into())).collect();
    let read = TraceContextPropagator::new().extract(&carrier);
    assert_eq!((read.span().span_context().span_id(), read.span().span_context().is_sampled()), (id(send), true));
}

#[test]
fn without_spans_a_message_has_its_own_context_or_its_senders() {
    let (own, mut carried) = (TraceContext::new(7, 8, false).unwrap().with_trace_state("a=1,b=2"), Vec::new());
    let spans = trace(async |_, builder| {
        let client = builder.interceptor(OpenTelemetry::new()).build().unwrap();
        let producer = client.producer("t").await.unwrap();
        let messages = [own.attach_to("forwarded".into()), "new".into()];
        producer.send_all(&messages).instrument(tracing::info_span!("request")).await;
        producer.send("untraced").await.unwrap();
        carried = geminga_conformance::take(&client.reader("t").await.unwrap(), 3).await;
    });
    let [request] = &spans[..] else { panic!("{spans:?}") };
    let contexts: Vec<_> = carried.iter().map(TraceContext::of).collect();
    assert_eq!((&contexts[0], &contexts[2], request.links.len()), (&Some(own), &None, 0));
    assert_eq!(contexts[1].as_ref().unwrap().span_id().to_be_bytes(), request.span_context.span_id().to_bytes());
    assert_eq!(OpenTelemetry::context_of(&carried[0]).span().span_context().trace_state().get("b"), Some("2"));
}
