//! Schemas that are made from another.

use std::sync::Arc;

use super::Schema;
use super::codec::{Draft, Format, Key, Raw};
use crate::{Error, SchemaInfo};

impl<T: 'static> Schema<T> {
    /// Has each value supply its message's key.
    #[must_use]
    pub fn keyed(self, key: impl Fn(&T) -> String + Send + Sync + 'static) -> Self {
        let encode = move |inner: &Self, value: &T, draft: &mut Draft<'_>| {
            draft.key = Key::Supplied(key(value));
            inner.format.encode(value, draft)
        };
        self.wrap(encode, |inner, raw| inner.format.decode(raw))
    }

    /// The same schema, with `None` for a message whose value is null. With a key, that is a tombstone.
    pub fn nullable(self) -> Schema<Option<T>> {
        let encode = |inner: &Self, value: &Option<T>, draft: &mut Draft<'_>| {
            draft.is_null = value.is_none();
            value.as_ref().map_or(Ok(()), |value| inner.format.encode(value, draft))
        };
        self.wrap(encode, |inner, raw| raw.payload.map(|_| inner.format.decode(raw)).transpose())
    }

    /// The same schema for another type, such as a date of the library that you use.
    pub fn convert<U: 'static>(
        self,
        after_reading: impl Fn(T) -> Result<U, Error> + Send + Sync + 'static,
        before_writing: impl Fn(&U) -> Result<T, Error> + Send + Sync + 'static,
    ) -> Schema<U> {
        self.wrap(
            move |inner, value, draft| inner.format.encode(&before_writing(value)?, draft),
            move |inner, raw| after_reading(inner.format.decode(raw)?),
        )
    }

    pub(super) fn wrap<U: 'static>(
        self,
        encode: impl Fn(&Self, &U, &mut Draft<'_>) -> Result<(), Error> + Send + Sync + 'static,
        decode: impl Fn(&Self, Raw<'_>) -> Result<U, Error> + Send + Sync + 'static,
    ) -> Schema<U> {
        Schema::new(Wrapper { inner: self, ways: Arc::new((encode, decode)) })
    }
}

struct Wrapper<T, E, D> {
    inner: Schema<T>,
    ways: Arc<(E, D)>,
}

impl<T: 'static, U: 'static, E, D> Format<U> for Wrapper<T, E, D>
where
    E: Fn(&Schema<T>, &U, &mut Draft<'_>) -> Result<(), Error> + Send + Sync + 'static,
    D: Fn(&Schema<T>, Raw<'_>) -> Result<U, Error> + Send + Sync + 'static,
{
    fn encode(&self, value: &U, draft: &mut Draft<'_>) -> Result<(), Error> {
        self.ways.0(&self.inner, value, draft)
    }

    fn decode(&self, raw: Raw<'_>) -> Result<U, Error> {
        self.ways.1(&self.inner, raw)
    }

    fn info(&self) -> Option<SchemaInfo> {
        self.inner.format.info()
    }

    fn resolve(&self, writer: &SchemaInfo) -> Result<Option<Schema<U>>, Error> {
        Ok(self.inner.format.resolve(writer)?.map(|inner| Schema::new(Self { inner, ways: self.ways.clone() })))
    }

    fn needs_writer(&self) -> bool {
        self.inner.format.needs_writer()
    }
}
