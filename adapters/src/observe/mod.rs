//! Seeing what a client does: interceptors, changes of state, spans, trace context and metrics.
//!
//! | For | Use |
//! |---|---|
//! | Your own code on each send, receive and ack | [`ClientBuilder::interceptor`](crate::ClientBuilder::interceptor) |
//! | A stream of handles' states | [`Client::state_changes`](crate::Client::state_changes) |
//! | `tracing` spans | [`ClientBuilder::spans`](crate::ClientBuilder::spans) |
//! | W3C trace context | [`TraceContext`], and the interceptor `OpenTelemetry` of the feature `opentelemetry-0_33` |
//! | Counters and histograms | The interceptor `Metrics` of the feature `metrics-0_25` |

mod acking;
mod changes;
#[cfg(feature = "metrics-0_25")]
mod destinations;
mod handle;
#[cfg(feature = "metrics-0_25")]
mod instruments;
mod interceptor;
#[cfg(feature = "metrics-0_25")]
mod metrics;
mod observers;
#[cfg(feature = "opentelemetry-0_33")]
mod opentelemetry;
mod sending;
mod spans;
mod trace_context;

pub(crate) use self::acking::AckWatch;
pub use self::acking::{AckInfo, AckKind};
pub use self::changes::{StateChange, StateChanges};
pub use self::handle::{HandleInfo, HandleKind};
pub use self::interceptor::Interceptor;
#[cfg(feature = "metrics-0_25")]
pub use self::metrics::Metrics;
pub(crate) use self::observers::{Observers, Outage, Report};
#[cfg(feature = "opentelemetry-0_33")]
pub use self::opentelemetry::OpenTelemetry;
pub use self::sending::SendInfo;
pub(crate) use self::sending::{ObservedSend, SendWatch};
pub use self::trace_context::TraceContext;
