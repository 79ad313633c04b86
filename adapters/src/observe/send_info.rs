//! What interceptors are told of a send.

use std::time::{Duration, Instant};

use geminga_core::TopicName;

/// One send, as an [`Interceptor`](super::Interceptor) sees it.
#[derive(Debug)]
pub struct SendInfo {
    topic: TopicName,
    serial: u64,
    started: Instant,
}

impl SendInfo {
    /// A send that begins at this moment.
    pub(super) fn begin(topic: TopicName, serial: u64) -> Self {
        Self { topic, serial, started: Instant::now() }
    }

    /// The producer's topic.
    pub fn topic(&self) -> &TopicName {
        &self.topic
    }

    /// A number that no other send of this client has, to tie the calls about one send together.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// The time since the send began, any wait for room included.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }
}
