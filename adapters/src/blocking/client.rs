use std::time::Duration;

use super::{Consumer, Producer, ProducerSet, Reader, TableView, wait};
use crate::runtime::Background;
use crate::{
    ClientOptions, ConsumerOptions, Error, ProducerOptions, ReaderOptions, SchemaInfo, TopicDomains, TopicName,
    TransactionId,
};

handle! {
    /// [`close`](Self::close) it before the program ends, or pending sends and queued acks end with it.
    ///
    /// For TLS, authentication or interceptors, convert what a [builder](crate::Client::builder) on a [`Background`]
    /// runtime makes.
    #[derive(Clone)]
    Client;
    Transaction;
}

impl Client {
    /// Makes a client, with a thread of its own, from a service URL or [`ClientOptions`].
    pub fn new(options: impl Into<ClientOptions>) -> Result<Self, Error> {
        crate::Client::new(Background::start()?, options).map(Self)
    }

    /// Waits for [`crate::Client::producer`].
    pub fn producer(&self, options: impl Into<ProducerOptions>) -> Result<Producer, Error> {
        wait(self.0.producer(options)).map(Into::into)
    }

    /// As [`crate::Client::producer_set`].
    pub fn producer_set(&self, options: ProducerOptions, capacity: usize) -> Result<ProducerSet, Error> {
        self.0.producer_set(options, capacity).map(Into::into)
    }

    /// Waits for [`crate::Client::consumer`].
    pub fn consumer(&self, options: ConsumerOptions) -> Result<Consumer, Error> {
        wait(self.0.consumer(options)).map(Into::into)
    }

    /// Waits for [`crate::Client::reader`].
    pub fn reader(&self, options: impl Into<ReaderOptions>) -> Result<Reader, Error> {
        wait(self.0.reader(options)).map(Into::into)
    }

    /// Waits for [`crate::Client::table_view`].
    pub fn table_view(&self, options: impl Into<ReaderOptions>) -> Result<TableView, Error> {
        wait(self.0.table_view(options)).map(Into::into)
    }

    /// Waits for [`crate::Client::begin`].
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

impl Transaction {
    /// Waits for [`crate::Transaction::commit`].
    pub fn commit(self) -> Result<(), Error> {
        wait(self.0.commit())
    }

    /// Waits for [`crate::Transaction::abort`].
    pub fn abort(self) -> Result<(), Error> {
        wait(self.0.abort())
    }
}

impl From<&Transaction> for TransactionId {
    fn from(transaction: &Transaction) -> Self {
        Self::from(&transaction.0)
    }
}
