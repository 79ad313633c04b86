//! The client's memory: one budget for sending, one for receiving, and buffers that wait to be used again.
//!
//! The budgets are apart so that a program that consumes and then produces cannot lock itself up, with received
//! messages taking the room that their results need.

mod line;
mod receive_budget;
mod room;
mod send_budget;
mod spares;

pub(crate) use self::line::{Line, Standing};
pub(crate) use self::receive_budget::{Charge, ReceiveBudget};
pub(crate) use self::room::{Room, Shortage};
pub(crate) use self::send_budget::SendBudget;
pub(crate) use self::spares::Spares;

pub(crate) struct Memory {
    pub(crate) send: SendBudget,
    pub(crate) receive: ReceiveBudget,
    pub(crate) spares: Spares,
}

impl Memory {
    pub(crate) fn new(send_limit: usize, receive_limit: usize) -> Self {
        Self {
            send: SendBudget::new(send_limit),
            receive: ReceiveBudget::new(receive_limit),
            spares: Spares::beside(send_limit),
        }
    }
}
