//! A web service that publishes what is posted to it, and never keeps a caller waiting for a broker that is away.
//!
//! `web-service [ADDRESS]` serves `POST /orders/CUSTOMER`, `GET /health`, and `GET /metrics` for Prometheus.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use geminga::observe::{Metrics, TraceContext};
use geminga::runtime::Tokio;
use geminga::{Batching, Bytes, Client, Fate, KeyBatching, Outgoing, Producer, ProducerOptions, State};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

const MAX_ORDER: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut shutdown = pin!(geminga_examples::shutdown_signal()?);
    let prometheus = PrometheusBuilder::new().set_buckets(&[0.001, 0.005, 0.025, 0.1, 0.5, 2.5])?.install_recorder()?;
    let (url, _broker) = geminga_examples::service()?;
    let client = Client::builder(Tokio::current(), url).interceptor(Metrics::new()).build()?;
    // Customers interleave, and only each one's own orders must stay in order.
    let batching = Batching::default().keys(KeyBatching::Grouped);
    let producer = client.producer(ProducerOptions::new("orders").batching(batching).fail_when_detached(true)).await?;

    let listener = TcpListener::bind(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:8000")).await?;
    println!("listening on {}", listener.local_addr()?);
    let (service, stop) = (Service { producer, prometheus }, watch::Sender::new(()));
    let (mut changes, mut upkeep) = (client.state_changes(), tokio::time::interval(Duration::from_secs(5)));
    loop {
        tokio::select! {
            Ok((socket, _)) = listener.accept() => drop(tokio::spawn(service.clone().serve(socket, stop.subscribe()))),
            Some(change) = changes.recv() => println!("{change}"),
            _ = upkeep.tick() => service.prometheus.run_upkeep(),
            () = &mut shutdown => break,
        }
    }

    // Requests that are under way get their answers first.
    drop(listener);
    stop.send_replace(());
    let _ = tokio::time::timeout(2 * PATIENCE, stop.closed()).await;
    Ok(client.close().await?)
}

#[derive(Clone)]
struct Service {
    producer: Producer,
    prometheus: PrometheusHandle,
}

impl Service {
    async fn serve(self, socket: TcpStream, mut stop: watch::Receiver<()>) {
        let respond = hyper::service::service_fn(|request| async {
            let (status, text) = self.answer(request).await;
            let mut response = Response::new(Full::new(Bytes::from(text + "\n")));
            *response.status_mut() = status;
            Ok::<_, Infallible>(response)
        });
        let mut connection =
            pin!(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(socket), respond));
        tokio::select! {
            _ = &mut connection => return,
            _ = stop.changed() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }

    async fn answer(&self, request: Request<Incoming>) -> (StatusCode, String) {
        let (head, body) = request.into_parts();
        match (&head.method, head.uri.path(), head.uri.path().strip_prefix("/orders/")) {
            (&Method::POST, _, Some(customer)) => match Limited::new(body, MAX_ORDER).collect().await {
                Ok(order) => {
                    let order = Outgoing::new(order.to_bytes()).key(customer);
                    let header = |name| head.headers.get(name)?.to_str().ok();
                    let trace = header("traceparent").and_then(TraceContext::parse);
                    let trace = trace.map(|trace| trace.with_trace_state(header("tracestate").unwrap_or_default()));
                    self.publish(trace.iter().fold(order, |order, trace| trace.attach_to(order))).await
                }
                Err(error) => (StatusCode::BAD_REQUEST, error.to_string()),
            },
            (&Method::GET, "/health", _) => {
                let status = self.producer.status();
                let is_ready = status.state() == State::Ready;
                (if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, status.to_string())
            }
            (&Method::GET, "/metrics", _) => (StatusCode::OK, self.prometheus.render()),
            _ => (StatusCode::NOT_FOUND, "there is no such route".into()),
        }
    }

    /// The status tells the caller whether posting again can make a duplicate.
    async fn publish(&self, order: Outgoing<'_>) -> (StatusCode, String) {
        match self.producer.send(order.timeout(PATIENCE)).await {
            Ok(sent) => (StatusCode::CREATED, sent.id().map(|id| id.to_string()).unwrap_or_default()),
            Err(error) if error.fate() == Fate::Unknown => (StatusCode::GATEWAY_TIMEOUT, error.to_string()),
            Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
        }
    }
}
