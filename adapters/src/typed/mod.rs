//! Handles that send and receive values, through a [`Schema`].

mod producer;
mod receiving;
mod table_view;

use geminga_core::schema::Schema;

pub use self::producer::TypedProducer;
pub use self::receiving::{TypedConsumer, TypedReader};
pub use self::table_view::{TypedTableChange, TypedTableChanges, TypedTableView};
use crate::{Client, ConsumerOptions, Error, ProducerOptions, ReaderOptions};

/// A schema that does not fit the topic's is refused here, with
/// [`IncompatibleSchema`](crate::ErrorCode::IncompatibleSchema) and the broker's reason.
impl Client {
    /// Opens a producer of values, and registers their schema.
    pub async fn typed_producer<T: 'static>(
        &self,
        options: impl Into<ProducerOptions>,
        schema: Schema<T>,
    ) -> Result<TypedProducer<T>, Error> {
        Ok(TypedProducer::new(self.producer(schema.producer_options(options)).await?, schema))
    }

    /// Opens a consumer of values.
    pub async fn typed_consumer<T: 'static>(
        &self,
        options: ConsumerOptions,
        schema: Schema<T>,
    ) -> Result<TypedConsumer<T>, Error> {
        Ok(TypedConsumer { raw: self.consumer(schema.consumer_options(options)).await?, schema })
    }

    /// Opens a reader of values.
    pub async fn typed_reader<T: 'static>(
        &self,
        options: impl Into<ReaderOptions>,
        schema: Schema<T>,
    ) -> Result<TypedReader<T>, Error> {
        Ok(TypedReader { raw: self.reader(schema.reader_options(options)).await?, schema })
    }

    /// Opens a table view of values. It has all that the topic had when this returns.
    pub async fn typed_table_view<T: 'static>(
        &self,
        options: impl Into<ReaderOptions>,
        schema: Schema<T>,
    ) -> Result<TypedTableView<T>, Error> {
        Ok(TypedTableView { raw: self.table_view(schema.reader_options(options)).await?, schema })
    }
}

/// What a typed handle has from its `raw` one.
macro_rules! typed_handle {
    ($typed:ident, $raw:ty, $($other:ident),*) => {
        impl<T> $typed<T> {
            /// The schema.
            pub fn schema(&self) -> &geminga_core::schema::Schema<T> {
                &self.schema
            }

            /// The same handle, for bytes.
            pub fn raw(&self) -> &$raw {
                &self.raw
            }
        }

        impl<T> std::ops::Deref for $typed<T> {
            type Target = $raw;

            fn deref(&self) -> &$raw {
                &self.raw
            }
        }

        impl<T> Clone for $typed<T> {
            fn clone(&self) -> Self {
                Self { raw: self.raw.clone(), schema: self.schema.clone(), $($other: self.$other.clone()),* }
            }
        }

        impl<T> std::fmt::Debug for $typed<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($typed)).field(&self.raw).field(&self.schema).finish()
            }
        }
    };
}

use typed_handle;
