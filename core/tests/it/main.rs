//! The core against a scripted peer, in virtual time.

mod allocations;
mod bad_input;
mod java;
mod liveness;
mod lookup;
mod script;
mod sending;
