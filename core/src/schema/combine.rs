//! Schemas that are made from another.
//!
//! Each is a [`Wrapper`]: two functions around the inner schema's writing and reading. What is registered with the
//! broker stays the inner schema's.

use std::sync::Arc;

use super::Schema;
use super::format::{Draft, Format, Raw};
use crate::error::Error;
use crate::schema_info::SchemaInfo;

impl<T: 'static> Schema<T> {
    /// Has each value supply its message's key.
    #[must_use]
    pub fn keyed(self, key: impl Fn(&T) -> String + Send + Sync + 'static) -> Self {
        let encode = move |inner: &Self, value: &T, draft: &mut Draft<'_>| {
            draft.supply_key(key(value));
            inner.format.encode(value, draft)
        };
        self.wrap(encode, |inner, raw| inner.format.decode(raw))
    }

    /// The same schema, with `None` for a message whose value is null. With a key, that is a tombstone.
    ///
    /// ```
    /// use geminga_core::schema::Schema;
    ///
    /// let schema = Schema::string().nullable();
    /// let tombstone = schema.encode(&None)?.key("attic");
    /// assert_eq!(tombstone.payload(), None);
    /// assert_eq!(schema.decode_outgoing(&tombstone)?, None);
    /// # Ok::<(), geminga_core::Error>(())
    /// ```
    pub fn nullable(self) -> Schema<Option<T>> {
        let encode = |inner: &Self, value: &Option<T>, draft: &mut Draft<'_>| {
            draft.set_null(value.is_none());
            match value {
                Some(value) => inner.format.encode(value, draft),
                None => Ok(()),
            }
        };
        self.wrap(encode, |inner, raw| if raw.is_null() { Ok(None) } else { inner.format.decode(raw).map(Some) })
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

    /// The two functions get the inner schema as an argument, and do not capture it, because resolving replaces it with
    /// one for the writer's version.
    pub(super) fn wrap<U: 'static>(
        self,
        encode: impl Fn(&Self, &U, &mut Draft<'_>) -> Result<(), Error> + Send + Sync + 'static,
        decode: impl Fn(&Self, Raw<'_>) -> Result<U, Error> + Send + Sync + 'static,
    ) -> Schema<U> {
        Schema::new(Wrapper { inner: self, functions: Arc::new(Functions { encode, decode }) })
    }
}

struct Wrapper<T, E, D> {
    inner: Schema<T>,
    /// Shared with the wrappers that this one is resolved to.
    functions: Arc<Functions<E, D>>,
}

struct Functions<E, D> {
    encode: E,
    decode: D,
}

impl<T: 'static, U: 'static, E, D> Format<U> for Wrapper<T, E, D>
where
    E: Fn(&Schema<T>, &U, &mut Draft<'_>) -> Result<(), Error> + Send + Sync + 'static,
    D: Fn(&Schema<T>, Raw<'_>) -> Result<U, Error> + Send + Sync + 'static,
{
    fn encode(&self, value: &U, draft: &mut Draft<'_>) -> Result<(), Error> {
        (self.functions.encode)(&self.inner, value, draft)
    }

    fn decode(&self, raw: Raw<'_>) -> Result<U, Error> {
        (self.functions.decode)(&self.inner, raw)
    }

    fn info(&self) -> Option<SchemaInfo> {
        self.inner.format.info()
    }

    fn resolve(&self, writer: &SchemaInfo) -> Result<Option<Schema<U>>, Error> {
        let Some(inner) = self.inner.format.resolve(writer)? else { return Ok(None) };
        Ok(Some(Schema::new(Self { inner, functions: self.functions.clone() })))
    }

    fn needs_writer(&self) -> bool {
        self.inner.format.needs_writer()
    }
}
