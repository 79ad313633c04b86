use geminga_core::{Error, Outgoing, SendError, Sent, Status};

use crate::receipt::Receipt;

handle! {
    #[derive(Clone)]
    Producer;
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
