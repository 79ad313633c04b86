//! Lookups in a cluster whose service URL is `http://` or `https://`.
//!
//! `rest.rs` has the request for each lookup and reads its response, `queue.rs` orders the requests of one link, and
//! `inbound.rs` is such a link's input. HTTP itself is in [`crate::http`].

mod inbound;
mod queue;
mod rest;

pub(super) use self::inbound::Responses;
pub(super) use self::queue::{HttpQueue, HttpRequest};
pub(super) use self::rest::{RestAnswer, answer, exchange_for, is_serving, ping_for, refusal, tick_period};
