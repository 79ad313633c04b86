//! The ways in which a broker is made to seem wrong.

use std::io::{self, Write as _};
use std::net::TcpListener;
use std::time::Duration;

use crate::admin::Tampering;
use crate::relay::{Action, on_nth};
use crate::wire::numbers::{id, kind, meta, reply_to, request_field};
use crate::wire::{Entry, Frame, Pb, Position, Value};

pub(super) enum Wrong {
    /// A relay does this to each frame of a type.
    Frames(u32, Box<dyn FnMut(&mut Frame) -> Action + Send>),
    Admin(Tampering),
    /// It greets, and then neither answers nor closes.
    Deaf,
}

fn act(kind: u32, act: impl FnMut(&mut Frame) -> Action + Send + 'static) -> Wrong {
    Wrong::Frames(kind, Box::new(act))
}

/// Only the `count`th frame of its type, from 1.
pub(super) fn nth(count: usize, wrong: Wrong) -> Wrong {
    let Wrong::Frames(kind, each) = wrong else { panic!("only frames are counted") };
    act(kind, on_nth(kind, count, each))
}

pub(super) fn alter(kind: u32, mut change: impl FnMut(&mut Frame) + Send + 'static) -> Wrong {
    act(kind, move |frame| {
        change(frame);
        Action::Pass
    })
}

pub(super) fn edit(kind: u32, change: impl Fn(Pb) -> Pb + Send + 'static) -> Wrong {
    alter(kind, move |frame| frame.body = change(frame.body.clone()))
}

pub(super) fn set(kind: u32, field: u32, value: impl Into<Value>) -> Wrong {
    let value = value.into();
    edit(kind, move |body| body.set(field, value.clone()))
}

pub(super) fn strip(kind: u32, field: u32) -> Wrong {
    edit(kind, move |body| body.without(field))
}

/// Changes the message in a field. Of several, it keeps only the last.
pub(super) fn inner(kind: u32, field: u32, change: fn(Pb) -> Pb) -> Wrong {
    edit(kind, move |body| body.clone().set_some(field, body.message(field).map(change)))
}

pub(super) fn text(kind: u32, field: u32, change: fn(String) -> String) -> Wrong {
    edit(kind, move |body| body.clone().set_some(field, body.text(field).map(change)))
}

/// The id of an ACK, a SEEK or a receipt.
pub(super) fn ids(kind: u32, change: fn(Pb) -> Pb) -> Wrong {
    inner(kind, 3, change)
}

/// Every ack covers this entry too.
pub(super) fn also_acks(entry: u64) -> Wrong {
    edit(kind::ACK, move |ack| ack.message(3).into_iter().fold(ack, |ack, id| ack.and(3, id.set(id::ENTRY, entry))))
}

/// Changes the metadata of each SEND that is not damaged, given its command.
pub(super) fn metadata(mut change: impl FnMut(Pb, &mut Pb) -> Pb + Send + 'static) -> Wrong {
    alter(kind::SEND, move |frame| {
        if let Some(entry) = Entry::decode(&frame.trailer).ok().filter(|entry| entry.encode() == frame.trailer) {
            frame.trailer = Entry { metadata: change(entry.metadata, &mut frame.body), ..entry }.encode();
        }
    })
}

/// Nothing of the producer `p` seems a duplicate.
pub(super) fn renumbered() -> Wrong {
    let mut sequence = 0;
    metadata(move |metadata, send| {
        if metadata.text(meta::PRODUCER).as_deref() != Some("p") {
            return metadata;
        }
        sequence += 100;
        *send = send.clone().set(2, sequence).without(6);
        metadata.set(meta::SEQUENCE, sequence).without(meta::HIGHEST_SEQUENCE)
    })
}

pub(super) fn lose(kind: u32) -> Wrong {
    act(kind, |_| Action::Lose)
}

pub(super) fn cut(kind: u32) -> Wrong {
    act(kind, |_| Action::Cut)
}

pub(super) fn slow(kind: u32) -> Wrong {
    act(kind, |_| Action::Stall(Duration::from_millis(150)))
}

pub(super) fn refuse(kind: u32, code: &'static str) -> Wrong {
    act(kind, move |frame| Action::Answer(frame.refusal(code)))
}

pub(super) fn answer(kind: u32, reply: u32, body: Pb) -> Wrong {
    act(kind, move |_| Action::Answer(Frame::new(reply, body.clone())))
}

/// A request succeeds, with these fields, and the broker never hears of it.
pub(super) fn accept(kind: u32, body: Pb) -> Wrong {
    let reply = reply_to(kind);
    act(kind, move |frame| {
        Action::Answer(Frame::new(reply, body.clone().set_some(request_field(reply), frame.request_id())))
    })
}

/// Every SEND gets a receipt.
pub(super) fn receipts() -> Wrong {
    answer(kind::SEND, kind::SEND_RECEIPT, Pb::new().set(1, 1).set(2, 0).set(3, Position(0, 0).id()))
}

/// An admin call succeeds where it would get this status.
pub(super) fn allows(status: u16) -> Wrong {
    Wrong::Admin(Tampering::Allows(status))
}

/// Serves one connection, and gives its address.
pub(super) fn deaf_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let (mut socket, _) = listener.accept()?;
        socket.write_all(&Frame::new(kind::CONNECTED, Pb::new().set(1, "deaf")).encode())?;
        io::copy(&mut socket, &mut io::sink())
    });
    address
}
