//! The schema that an entry was written with.

use crate::error::Error;
use crate::schema_info::SchemaInfo;

/// What the messages of one version share.
pub(crate) struct WriterSchema {
    /// `None` if the broker has no such version.
    pub(crate) fetched: Result<Option<SchemaInfo>, Error>,
    #[cfg(feature = "schema")]
    pub(crate) readings: crate::schema::Readings,
}

impl WriterSchema {
    pub(crate) fn of(fetched: Result<Option<SchemaInfo>, Error>) -> Self {
        Self {
            fetched,
            #[cfg(feature = "schema")]
            readings: crate::schema::Readings::default(),
        }
    }
}
