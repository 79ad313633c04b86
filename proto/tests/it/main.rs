//! The wire format against the bytes of the Java client and broker.

mod generated;
