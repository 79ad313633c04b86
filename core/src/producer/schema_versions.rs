//! The versions of the schemas that messages bring, where those are not the producer's own.

use bytes::Bytes;
use geminga_proto::ErrorCode;
use rustc_hash::FxHashMap;

use crate::entry::Envelope;
use crate::error::{Error, ErrorKind};
use crate::schema_info::SchemaInfo;

/// What the topic has answered to GET_OR_CREATE_SCHEMA. Its partitions share one schema registry, and so these.
pub(super) struct SchemaVersions {
    producers: Option<SchemaInfo>,
    known: FxHashMap<SchemaInfo, Bytes>,
}

impl SchemaVersions {
    pub(super) fn new(producers: Option<SchemaInfo>) -> Self {
        Self { producers, known: FxHashMap::default() }
    }

    /// The version to label an entry with.
    #[inline]
    pub(super) fn version_for(&self, envelope: &Envelope) -> Version<'_> {
        match envelope.own_schema() {
            Some(schema) if Some(schema) != self.producers.as_ref() => match self.known.get(schema) {
                Some(version) => Version::Known(version),
                None => Version::MustAsk(schema.clone()),
            },
            _ => Version::Producers,
        }
    }

    pub(super) fn on_registered(&mut self, schema: SchemaInfo, version: Bytes) {
        debug_assert!(Some(&schema) != self.producers.as_ref());
        self.known.insert(schema, version);
    }

    /// Another cluster has a registry of its own.
    pub(super) fn on_cluster_changed(&mut self) {
        self.known.clear();
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Version<'a> {
    /// The one that the partition was given when it attached.
    Producers,
    Known(&'a Bytes),
    /// The entry must wait until the topic has given this schema a version.
    MustAsk(SchemaInfo),
}

/// What a partition does when its request for a version has failed.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Remedy {
    AttachAgain,
    /// The entry that needs the version asks again when it is next to be sent.
    AskAgain,
    FailEntries,
}

impl Remedy {
    pub(super) fn for_error(error: &Error, has_sends_in_flight: bool) -> Self {
        if error.code() == Some(ErrorCode::TopicNotFound) {
            // The topic has left this broker. To send without a version would leave readers to guess the schema.
            Self::AttachAgain
        } else if error.kind() == ErrorKind::Timeout && has_sends_in_flight {
            // Under a publish limit the request waits unread, behind sends that a new attachment would repeat.
            Self::AskAgain
        } else if error.is_retryable() {
            Self::AttachAgain
        } else {
            Self::FailEntries
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema_info::SchemaKind;

    #[test]
    fn only_another_schema_than_the_producers_is_asked_for_and_only_once_per_cluster() {
        let [own, other] = [SchemaKind::String, SchemaKind::Int32].map(|kind| SchemaInfo::new(kind, ""));
        let naming = |schema: &SchemaInfo| Envelope { schema: Some(schema.clone()), ..Envelope::default() };
        let mut versions = SchemaVersions::new(Some(own.clone()));
        assert_eq!(versions.version_for(&Envelope::default()), Version::Producers);
        assert_eq!(versions.version_for(&naming(&own)), Version::Producers);
        versions.on_registered(other.clone(), "1".into());
        assert_eq!(versions.version_for(&naming(&other)), Version::Known(&"1".into()));
        versions.on_cluster_changed();
        assert_eq!(versions.version_for(&naming(&other)), Version::MustAsk(other.clone()));
    }

    #[test]
    fn a_timeout_behind_sends_does_not_end_the_attachment() {
        let refused = |code| Error::new(ErrorKind::Refused(code), "no");
        assert_eq!(Remedy::for_error(&Error::timeout("asking"), true), Remedy::AskAgain);
        assert_eq!(Remedy::for_error(&Error::timeout("asking"), false), Remedy::AttachAgain);
        assert_eq!(Remedy::for_error(&refused(ErrorCode::TopicNotFound), true), Remedy::AttachAgain);
        assert_eq!(Remedy::for_error(&refused(ErrorCode::IncompatibleSchema), true), Remedy::FailEntries);
    }
}
