//! The blocking client, which opens the other blocking handles, and its transactions.

use std::time::Duration;

#[cfg(feature = "schema")]
use geminga_core::schema::Schema;
use geminga_core::{
    ClientOptions, ConsumerOptions, Error, ProducerOptions, ReaderOptions, SchemaInfo, TopicDomains, TopicName,
    TransactionId,
};

use super::receiving::{Consumer, Reader, TableView};
use super::sending::{Producer, ProducerSet};
#[cfg(feature = "schema")]
use super::typed::{TypedConsumer, TypedProducer, TypedReader, TypedTableView};
use super::wait;
use crate::runtime::Background;

handle! {
    /// [`close`](Self::close) it before the program ends, or pending sends and queued acks end with it.
    ///
    /// For TLS, authentication or interceptors, convert what a [builder](crate::Client::builder) on a [`Background`]
    /// runtime makes.
    ///
    /// ```
    /// # let broker = geminga_broker::Broker::start()?;
    /// # let url = broker.url();
    /// let client = geminga::blocking::Client::new(url)?;
    /// let producer = client.producer("greetings")?;
    /// producer.send("hello")?;
    /// client.close()?;
    /// # Ok::<(), geminga::Error>(())
    /// ```
    #[derive(Clone)]
    Client;
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use geminga::{ClientOptions, Outgoing, blocking::Client};
    ///
    /// # let broker = geminga_broker::Broker::start()?;
    /// # let url = broker.url();
    /// let client = Client::new(ClientOptions::new(url).transactions(true))?;
    /// let producer = client.producer("orders")?;
    /// let transaction = client.begin(Duration::from_secs(60))?;
    /// producer.send(Outgoing::new("hello").transaction(&transaction))?;
    /// transaction.commit()?;
    /// # client.close()?;
    /// # Ok::<(), geminga::Error>(())
    /// ```
    Transaction;
}

impl Client {
    /// Makes a client, with a thread of its own, from a service URL or [`ClientOptions`].
    ///
    /// # Errors
    ///
    /// Those of [`crate::Client::new`], and [`Connection`](crate::ErrorKind::Connection) if the thread cannot be
    /// started.
    pub fn new(options: impl Into<ClientOptions>) -> Result<Self, Error> {
        crate::Client::new(Background::start()?, options).map(Self)
    }

    /// Waits for [`crate::Client::producer`].
    ///
    /// # Errors
    ///
    /// Those of [`crate::Client::producer`].
    pub fn producer(&self, options: impl Into<ProducerOptions>) -> Result<Producer, Error> {
        wait(self.0.producer(options)).map(Into::into)
    }

    /// As [`crate::Client::producer_set`].
    ///
    /// # Errors
    ///
    /// Those of [`crate::Client::producer_set`].
    pub fn producer_set(&self, options: ProducerOptions, capacity: usize) -> Result<ProducerSet, Error> {
        self.0.producer_set(options, capacity).map(Into::into)
    }

    /// Waits for [`crate::Client::consumer`].
    ///
    /// # Errors
    ///
    /// Those of [`crate::Client::consumer`].
    pub fn consumer(&self, options: ConsumerOptions) -> Result<Consumer, Error> {
        wait(self.0.consumer(options)).map(Into::into)
    }

    /// Waits for [`crate::Client::reader`].
    ///
    /// # Errors
    ///
    /// Those of [`crate::Client::reader`].
    pub fn reader(&self, options: impl Into<ReaderOptions>) -> Result<Reader, Error> {
        wait(self.0.reader(options)).map(Into::into)
    }

    /// Waits for [`crate::Client::table_view`].
    ///
    /// # Errors
    ///
    /// Those of [`crate::Client::table_view`].
    pub fn table_view(&self, options: impl Into<ReaderOptions>) -> Result<TableView, Error> {
        wait(self.0.table_view(options)).map(Into::into)
    }

    /// Waits for [`crate::Client::begin`].
    ///
    /// # Errors
    ///
    /// Those of [`crate::Client::begin`].
    pub fn begin(&self, timeout: Duration) -> Result<Transaction, Error> {
        wait(self.0.begin(timeout)).map(Into::into)
    }

    waiting! { Client:
        fn partitions(topic: &str, create: bool) -> Result<u32, Error>;
        fn topics(namespace: &str, domains: TopicDomains) -> Result<Vec<TopicName>, Error>;
        fn schema(topic: &str, version: Option<&[u8]>) -> Result<Option<SchemaInfo>, Error>;
        fn close() -> Result<(), Error>;
    }
}

#[cfg(feature = "schema")]
impl Client {
    /// Waits for [`crate::Client::typed_producer`].
    ///
    /// # Errors
    ///
    /// Those of [`crate::Client::typed_producer`].
    pub fn typed_producer<T: 'static>(
        &self,
        options: impl Into<ProducerOptions>,
        schema: Schema<T>,
    ) -> Result<TypedProducer<T>, Error> {
        wait(self.0.typed_producer(options, schema)).map(Into::into)
    }

    /// Waits for [`crate::Client::typed_consumer`].
    ///
    /// # Errors
    ///
    /// Those of [`crate::Client::typed_consumer`].
    pub fn typed_consumer<T: 'static>(
        &self,
        options: ConsumerOptions,
        schema: Schema<T>,
    ) -> Result<TypedConsumer<T>, Error> {
        wait(self.0.typed_consumer(options, schema)).map(Into::into)
    }

    /// Waits for [`crate::Client::typed_reader`].
    ///
    /// # Errors
    ///
    /// Those of [`crate::Client::typed_reader`].
    pub fn typed_reader<T: 'static>(
        &self,
        options: impl Into<ReaderOptions>,
        schema: Schema<T>,
    ) -> Result<TypedReader<T>, Error> {
        wait(self.0.typed_reader(options, schema)).map(Into::into)
    }

    /// Waits for [`crate::Client::typed_table_view`].
    ///
    /// # Errors
    ///
    /// Those of [`crate::Client::typed_table_view`].
    pub fn typed_table_view<T: 'static>(
        &self,
        options: impl Into<ReaderOptions>,
        schema: Schema<T>,
    ) -> Result<TypedTableView<T>, Error> {
        wait(self.0.typed_table_view(options, schema)).map(Into::into)
    }
}

impl Transaction {
    /// Waits for [`crate::Transaction::commit`].
    ///
    /// # Errors
    ///
    /// Those of [`crate::Transaction::commit`].
    pub fn commit(self) -> Result<(), Error> {
        wait(self.0.commit())
    }

    /// Waits for [`crate::Transaction::abort`].
    ///
    /// # Errors
    ///
    /// Those of [`crate::Transaction::abort`].
    pub fn abort(self) -> Result<(), Error> {
        wait(self.0.abort())
    }
}

impl From<&Transaction> for TransactionId {
    fn from(transaction: &Transaction) -> Self {
        Self::from(&transaction.0)
    }
}
