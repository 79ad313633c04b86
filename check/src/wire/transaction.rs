//! A transaction coordinator's client.

use std::time::Duration;

use super::numbers::{kind, meta};
use super::{Dialer, Entry, Link, Pb};
use crate::outcome::{Outcome, Stop};

#[derive(Clone, Copy)]
pub(crate) struct Txn {
    least: u64,
    most: u64,
}

impl Txn {
    /// The entry as part of this transaction.
    pub(crate) fn send(self, entry: Entry) -> Entry {
        entry.with(meta::TXN_LEAST, self.least).with(meta::TXN_MOST, self.most)
    }

    /// The body of an ACK as part of this transaction.
    pub(crate) fn ack(self, ack: Pb) -> Pb {
        ack.set(6, self.least).set(7, self.most)
    }

    fn command(self) -> Pb {
        Pb::new().set(2, self.least).set(3, self.most)
    }
}

pub(crate) struct Coordinator(Link);

impl Coordinator {
    /// Connects to coordinator 0. Not applicable if the broker has transactions off.
    pub(crate) fn connect(dialer: &Dialer) -> Outcome<Self> {
        const ASSIGNMENTS: &str = "persistent://pulsar/system/transaction_coordinator_assign";
        match dialer.partitions(ASSIGNMENTS) {
            Ok(0) | Err(Stop::Refused { code: "TopicNotFound", .. }) => {
                return Err(Stop::NotApplicable("the broker has transactions off".into()));
            }
            other => other?,
        };
        Ok(Self(dialer.open(&format!("{ASSIGNMENTS}-partition-0"), kind::TC_CONNECT, &Pb::new().set(2, 0))?.0))
    }

    /// Begins a transaction that may send to `topic`.
    pub(crate) fn begin_sending(&mut self, topic: &str, timeout: Duration) -> Outcome<Txn> {
        let txn = self.begin(timeout)?;
        self.0.request(kind::ADD_PARTITION, txn.command().set(4, topic))?;
        Ok(txn)
    }

    /// Begins a transaction that may acknowledge on the subscription `s` of `topic`.
    pub(crate) fn begin_acking(&mut self, topic: &str) -> Outcome<Txn> {
        let txn = self.begin(Duration::from_secs(60))?;
        self.0.request(kind::ADD_SUBSCRIPTION, txn.command().set(4, Pb::pair(topic, "s")))?;
        Ok(txn)
    }

    pub(crate) fn commit(&mut self, txn: Txn) -> Outcome {
        self.0.request(kind::END_TXN, txn.command().set(4, 0)).map(drop)
    }

    pub(crate) fn abort(&mut self, txn: Txn) -> Outcome {
        self.0.request(kind::END_TXN, txn.command().set(4, 1)).map(drop)
    }

    fn begin(&mut self, timeout: Duration) -> Outcome<Txn> {
        let reply = self.0.request(kind::NEW_TXN, Pb::new().set(2, timeout.as_millis() as u64).set(3, 0))?;
        Ok(Txn { least: reply.number(2).unwrap_or(0), most: reply.number(3).unwrap_or(0) })
    }
}
