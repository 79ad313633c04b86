//! What the examples share.

use geminga_broker::Broker;

/// The URL in `PULSAR_SERVICE_URL`, or else that of an embedded broker, which runs for as long as it is kept.
pub fn service() -> std::io::Result<(String, Option<Broker>)> {
    match std::env::var("PULSAR_SERVICE_URL") {
        Ok(url) if !url.is_empty() => Ok((url, None)),
        _ => Broker::start().map(|broker| (broker.url().to_owned(), Some(broker))),
    }
}
