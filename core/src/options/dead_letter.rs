use geminga_proto::TopicName;

use super::{Intake, require};
use crate::{Encryption, Error};

/// What happens to a message that keeps failing: it is copied to a dead-letter topic, and acknowledged once the copy
/// is stored. A nack and an ack timeout each count as a failure.
#[derive(Clone, Debug)]
pub struct DeadLetter {
    pub(crate) max_attempts: u32,
    pub(crate) topic: Option<String>,
    pub(crate) through_retry_topic: bool,
    pub(crate) retry_topic: Option<String>,
    pub(crate) initial_subscription: Option<String>,
    pub(crate) encryption: Option<Encryption>,
    plain_text_allowed: bool,
}

impl DeadLetter {
    /// Gives a message up when it has failed this many times, the first delivery included.
    ///
    /// The Java client's `maxRedeliverCount` of N is N + 1 attempts.
    pub fn after_attempts(attempts: u32) -> Self {
        Self {
            max_attempts: attempts,
            topic: None,
            through_retry_topic: false,
            retry_topic: None,
            initial_subscription: None,
            encryption: None,
            plain_text_allowed: false,
        }
    }

    setters! {
        /// The dead-letter topic. Default: `TOPIC-SUBSCRIPTION-DLQ`, where TOPIC has no partition suffix.
        topic(topic: impl Into<String>) |this| this.topic = Some(topic.into());
        /// Sends a failed message through a retry topic, which the consumer also reads, instead of asking for
        /// redelivery. Its attempts and its delay then survive restarts. The topic is `TOPIC-SUBSCRIPTION-RETRY`,
        /// after the first listed topic, or `SUBSCRIPTION-RETRY` in a pattern's namespace.
        through_retry_topic(on: bool) |this| this.through_retry_topic = on;
        /// Sends failed messages through a retry topic of this name.
        retry_topic(topic: impl Into<String>) |this| (this.through_retry_topic, this.retry_topic) = (true, Some(topic.into()));
        /// Creates this subscription on the dead-letter topic. Without any, the broker may not keep the copies.
        initial_subscription(name: impl Into<String>) |this| this.initial_subscription = Some(name.into());
        /// Encrypts the copies.
        encryption(encryption: Encryption) |this| this.encryption = Some(encryption);
    }

    /// Lets a consumer that decrypts store its copies unencrypted.
    #[must_use]
    pub fn dangerous_store_plain_text(mut self) -> Self {
        self.plain_text_allowed = true;
        self
    }

    pub(super) fn check(&self, intake: &Intake) -> Result<(), Error> {
        require(self.max_attempts > 0, "a message needs at least one attempt before it is dead-lettered")?;
        require(
            !self.through_retry_topic || intake.queue_size > 0,
            "a zero queue works on one topic only, so not with a retry topic",
        )?;
        require(
            intake.decryption.is_none() || self.encryption.is_some() || self.plain_text_allowed,
            "dead letters of decrypted messages would be stored as plain text: give them an encryption, or allow that",
        )?;
        require(self.initial_subscription.as_deref() != Some(""), "the initial subscription's name must not be empty")?;
        for topic in [&self.topic, &self.retry_topic].into_iter().flatten() {
            require(TopicName::parse(topic)?.is_persistent(), "dead-letter and retry topics must be persistent")?;
        }
        self.encryption.as_ref().map_or(Ok(()), Encryption::check)
    }
}
