//! Typed messages.

mod readings;

pub(crate) use self::readings::Readings;
