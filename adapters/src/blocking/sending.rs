//! The blocking producer and producer set.

use geminga_core::{Error, Outgoing, SendError, Sent, Status};

use crate::receipt::Receipt;

handle! {
    ///
    /// ```
    /// # let broker = geminga_broker::Broker::start()?;
    /// # let client = geminga::blocking::Client::new(broker.url())?;
    /// let producer = client.producer("readings")?;
    ///
    /// // `send` blocks until the broker has stored the message, and `enqueue` only until there is room.
    /// producer.send("23.5")?;
    /// producer.enqueue("23.7")?;
    /// producer.flush()?;
    /// assert_eq!(broker.stored("readings").len(), 2);
    /// # client.close()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[derive(Clone)]
    Producer;
    ///
    /// ```
    /// # let broker = geminga_broker::Broker::start()?;
    /// # let client = geminga::blocking::Client::new(broker.url())?;
    /// let producers = client.producer_set(geminga::ProducerOptions::default(), 100)?;
    /// for customer in ["ada", "bo", "ada"] {
    ///     producers.send(&format!("invoices-{customer}"), "due")?;
    /// }
    /// assert_eq!(broker.stored("invoices-ada").len(), 2);
    /// # client.close()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[derive(Clone)]
    ProducerSet;
}

impl Producer {
    waiting! { Producer:
        fn send<'a>(message: impl Into<Outgoing<'a>>) -> Result<Sent, SendError>;
        fn enqueue<'a>(message: impl Into<Outgoing<'a>>) -> Result<Receipt, SendError>;
        fn send_all(messages: &[Outgoing<'_>]) -> Vec<Result<Sent, SendError>>;
        fn flush() -> Result<(), Error>;
        fn flush_written() -> Result<(), Error>;
        fn wait_until(wanted: impl FnMut(&Status) -> bool) -> Status;
        fn closed() -> Status;
        fn close() -> Result<(), Error>;
    }
}

impl ProducerSet {
    waiting! { ProducerSet:
        fn send<'a>(topic: &str, message: impl Into<Outgoing<'a>>) -> Result<Sent, SendError>;
        fn enqueue<'a>(topic: &str, message: impl Into<Outgoing<'a>>) -> Result<Receipt, SendError>;
        fn flush() -> Result<(), Error>;
        fn close() -> Result<(), Error>;
    }
}
