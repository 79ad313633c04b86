//! Where one source is to start reading, or to go by a seek.

use geminga_proto::{MessageId, TopicName};

use crate::options::StartAt;
use crate::position::{BatchPosition, ResumePoint};
use crate::time::to_millis;

/// The last three are places that only the broker can turn into a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    At(ResumePoint),
    /// As `At`, for a point that a reader has reached before.
    Saved(ResumePoint),
    Latest,
    LastMessage,
    /// In milliseconds since 1970.
    Time(u64),
}

impl Start {
    pub(super) const EARLIEST: Self = Self::At(ResumePoint::START);

    /// What the user's choice means for one topic or partition.
    pub(super) fn of(start: &StartAt, topic: &TopicName) -> Self {
        match *start {
            StartAt::Earliest => Self::EARLIEST,
            StartAt::Latest => Self::Latest,
            StartAt::Id(id) | StartAt::After(id) if id == MessageId::EARLIEST => Self::EARLIEST,
            StartAt::Id(id) | StartAt::After(id) if id == MessageId::LATEST => Self::Latest,
            StartAt::Id(id) => Self::At(ResumePoint::before(id)),
            StartAt::After(id) => Self::At(ResumePoint::at(BatchPosition::after_id(id))),
            StartAt::LastMessage => Self::LastMessage,
            StartAt::Time(time) => Self::Time(to_millis(time)),
            StartAt::Saved(ref saved) => saved.get(topic).map_or(Self::EARLIEST, Self::Saved),
        }
    }
}

/// The message that the user's choice names, if it names one. Such a start is a place in one partition only.
pub(super) fn named_message(start: &StartAt) -> Option<MessageId> {
    match *start {
        StartAt::Id(id) | StartAt::After(id) if id != MessageId::EARLIEST && id != MessageId::LATEST => Some(id),
        _ => None,
    }
}
