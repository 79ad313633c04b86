//! The Apache Pulsar wire format.
