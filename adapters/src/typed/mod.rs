//! Handles that send and receive values, through a [`Schema`].
//!
//! Each is a *raw* handle, which moves bytes, together with a schema that encodes or decodes them. The schemas are in
//! the core. A typed handle has methods only for what concerns values, and dereferences to the raw one for the rest.
//! This file has the client's methods that open them, which use nothing of the client but its public methods.

mod producer;
mod receiving;
mod table_view;

use geminga_core::schema::Schema;
use geminga_core::{ConsumerOptions, Error, ProducerOptions, ReaderOptions};

pub use self::producer::TypedProducer;
pub use self::receiving::{TypedConsumer, TypedReader};
pub use self::table_view::{TypedTableChange, TypedTableChanges, TypedTableView};
use crate::Client;

impl Client {
    /// Opens a producer of values, and registers their schema.
    ///
    /// ```
    /// use geminga::schema::Schema;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), geminga::Error> {
    /// # let broker = geminga_broker::Broker::start()?;
    /// # let client = geminga::Client::new(geminga::runtime::Tokio::current(), broker.url())?;
    /// let producer = client.typed_producer("temperatures", Schema::int64()).await?;
    /// producer.send(&21).await?;
    /// # client.close().await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`producer`](Self::producer). A schema that does not fit the topic's is refused with
    /// [`IncompatibleSchema`](crate::ErrorCode::IncompatibleSchema) and the broker's reason.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future undoes the open. The schema may have been registered by then.
    pub async fn typed_producer<T: 'static>(
        &self,
        options: impl Into<ProducerOptions>,
        schema: Schema<T>,
    ) -> Result<TypedProducer<T>, Error> {
        let raw = self.producer(schema.producer_options(options)).await?;
        Ok(TypedProducer::new(raw, schema))
    }

    /// Opens a consumer of values.
    ///
    /// # Errors
    ///
    /// Those of [`consumer`](Self::consumer). A schema that does not fit the topic's is refused with
    /// [`IncompatibleSchema`](crate::ErrorCode::IncompatibleSchema) and the broker's reason.
    ///
    /// # Cancel safety
    ///
    /// As for [`consumer`](Self::consumer).
    pub async fn typed_consumer<T: 'static>(
        &self,
        options: ConsumerOptions,
        schema: Schema<T>,
    ) -> Result<TypedConsumer<T>, Error> {
        let raw = self.consumer(schema.consumer_options(options)).await?;
        Ok(TypedConsumer::new(raw, schema))
    }

    /// Opens a reader of values.
    ///
    /// # Errors
    ///
    /// Those of [`reader`](Self::reader). A schema that does not fit the topic's is refused with
    /// [`IncompatibleSchema`](crate::ErrorCode::IncompatibleSchema) and the broker's reason.
    ///
    /// # Cancel safety
    ///
    /// As for [`reader`](Self::reader).
    pub async fn typed_reader<T: 'static>(
        &self,
        options: impl Into<ReaderOptions>,
        schema: Schema<T>,
    ) -> Result<TypedReader<T>, Error> {
        let raw = self.reader(schema.reader_options(options)).await?;
        Ok(TypedReader::new(raw, schema))
    }

    /// Opens a table view of values. It has all that the topic had when this returns.
    ///
    /// # Errors
    ///
    /// Those of [`table_view`](Self::table_view). A schema that does not fit the topic's is refused with
    /// [`IncompatibleSchema`](crate::ErrorCode::IncompatibleSchema) and the broker's reason.
    ///
    /// # Cancel safety
    ///
    /// As for [`table_view`](Self::table_view).
    pub async fn typed_table_view<T: 'static>(
        &self,
        options: impl Into<ReaderOptions>,
        schema: Schema<T>,
    ) -> Result<TypedTableView<T>, Error> {
        let raw = self.table_view(schema.reader_options(options)).await?;
        Ok(TypedTableView::new(raw, schema))
    }
}

/// What every typed handle has, given its fields `raw` and `schema`. `$other` lists any further fields, for `Clone`.
/// `Clone` and `Debug` are not derived, because that would ask them of `T` too.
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
