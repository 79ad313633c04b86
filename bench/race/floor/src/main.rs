//! The least any client must do, on one thread and one blocking socket. It has no API, no
//! per-message completion, no timers and no copy kept for resending: a bound, not a client.

#[allow(dead_code)]
#[path = "../../common.rs"]
mod common;

use common::*;
use race_stub::{cmd::*, *};
use std::hint::black_box;
use std::io::{IoSlice, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant, SystemTime};

struct Conn {
    socket: TcpStream,
    reader: Reader,
    out: Vec<u8>,
    /// A large payload is not copied. It follows each of these lengths of `out`.
    tail: &'static [u8],
    tails: Vec<usize>,
}

impl Conn {
    fn flush(&mut self) {
        if self.tails.is_empty() {
            self.socket.write_all(&self.out).unwrap();
        } else {
            let mut from = 0;
            let heads = self.tails.drain(..).map(|to| &self.out[std::mem::replace(&mut from, to)..to]);
            let mut parts: Vec<_> = heads.flat_map(|head| [head, self.tail]).map(IoSlice::new).collect();
            write_parts(&mut self.socket, &mut parts).unwrap();
        }
        self.out.clear();
    }

    fn fill(&mut self) {
        assert!(self.reader.fill(&self.socket).unwrap(), "connection closed");
    }

    fn call(&mut self, kind: u64, reply: u64, body: impl FnOnce(&mut Vec<u8>)) {
        frame(&mut self.out, kind, body);
        self.flush();
        loop {
            match self.reader.next_frame() {
                Some(f) => return assert_eq!(f.kind, reply),
                None => self.fill(),
            }
        }
    }

    #[inline(always)]
    fn send(&mut self, sequence: u64, time_ms: u64, batch: Option<u64>, payload: &'static [u8]) {
        let tail = if batch.is_none() && payload.len() >= 4096 { black_box(payload) } else { &[] };
        self.tail = tail;
        sized(&mut self.out, tail.len(), |o| {
            command(o, SEND, |o| {
                int(o, 1, 0);
                int(o, 2, sequence);
                if let Some(n) = batch {
                    int(o, 3, n);
                    int(o, 6, sequence + n - 1);
                }
            });
            let body = |o: &mut Vec<u8>| match batch {
                Some(n) => (0..n).for_each(|_| member(o, payload)),
                None if tail.is_empty() => o.extend_from_slice(black_box(payload)),
                None => {}
            };
            entry(o, |o| metadata(o, sequence, time_ms, batch), body, tail);
        });
        if !tail.is_empty() {
            self.tails.push(self.out.len());
        }
    }

    /// Reads once, and moves `confirmed` past every receipt that came.
    fn receipts(&mut self, confirmed: &mut u64) {
        self.fill();
        while let Some(f) = self.reader.next_frame() {
            assert_eq!((f.kind, get_int(f.command, 2)), (SEND_RECEIPT, Some(*confirmed)));
            *confirmed = get_int(f.command, 4).unwrap_or(0).max(*confirmed) + 1;
        }
    }
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

fn produce(a: &Args, c: &mut Conn) {
    c.call(PRODUCER, PRODUCER_SUCCESS, |o| {
        bytes(o, 1, a.topic.as_bytes());
        int(o, 2, 0);
        int(o, 3, 1);
    });
    let payload = &*vec![b'x'; a.size].leak();
    let per_entry = if a.batching { (BATCH_BYTES / a.size.max(1)).clamp(1, BATCH_MESSAGES.min(a.window)) } else { 1 };
    let write_at = if a.has("big-writes") { 256 << 10 } else { 48 << 10 };
    let (mut sent, mut confirmed, mut round_trips) = (0, 0, Vec::new());
    let start = Instant::now();
    while confirmed < a.count {
        if a.mode == "rtt" {
            let t = Instant::now();
            c.send(sent, now_ms(), None, payload);
            c.flush();
            sent += 1;
            while confirmed < sent {
                c.receipts(&mut confirmed);
            }
            round_trips.push(t.elapsed());
            continue;
        }
        let time_ms = now_ms();
        while c.out.len() + c.tails.len() * c.tail.len() < write_at {
            let n = (per_entry as u64).min(a.count - sent);
            if n == 0 || sent + n - confirmed > a.window as u64 {
                break;
            }
            c.send(sent, time_ms, a.batching.then_some(n), payload);
            sent += n;
        }
        match c.out.is_empty() {
            true => c.receipts(&mut confirmed),
            false => c.flush(),
        }
    }
    report(confirmed, start, round_trips);
}

fn consume(a: &Args, c: &mut Conn) {
    let flow = |out: &mut Vec<u8>, permits: u64| {
        frame(out, FLOW, |o| {
            int(o, 1, 0);
            int(o, 2, permits);
        })
    };
    let ack = |out: &mut Vec<u8>, ids: &mut Vec<u8>| {
        frame(out, ACK, |o| {
            int(o, 1, 0);
            int(o, 2, 0);
            o.append(ids);
        })
    };
    let start = Instant::now();
    c.call(SUBSCRIBE, SUCCESS, |o| {
        bytes(o, 1, a.topic.as_bytes());
        bytes(o, 2, b"race");
        int(o, 3, 0);
        int(o, 4, 0);
        int(o, 5, 1);
    });
    flow(&mut c.out, RECEIVER_QUEUE as u64);
    c.flush();
    // Permits go back at half the queue, as in every client; `eager` returns them at a fifth.
    let refill = RECEIVER_QUEUE as u64 / if a.has("eager") { 5 } else { 2 };
    let (mut received, mut refilled, mut ids) = (0, 0, Vec::new());
    while received < a.count {
        let Some(f) = c.reader.next_frame() else {
            c.fill();
            continue;
        };
        assert_eq!(f.kind, MESSAGE);
        let entry = Entry::parse(f.rest);
        assert!(entry.crc_ok());
        for_each_message(entry.batch, entry.payload, |_, m| {
            assert_eq!(black_box(m).len(), a.size);
            received += 1;
        });
        bytes(&mut ids, 3, get_bytes(f.command, 2).expect("message_id"));
        if received - refilled >= refill {
            flow(&mut c.out, received - refilled);
            refilled = received;
            ack(&mut c.out, &mut ids);
            c.flush();
        }
    }
    if !ids.is_empty() {
        ack(&mut c.out, &mut ids);
    }
    c.call(CLOSE_CONSUMER, SUCCESS, |o| {
        int(o, 1, 0);
        int(o, 2, 2);
    });
    report(received, start, Vec::new());
}

fn main() {
    let a = Args::parse();
    let socket = TcpStream::connect(a.url.trim_start_matches("pulsar://")).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    socket.set_write_timeout(Some(Duration::from_secs(10))).unwrap();
    let c = &mut Conn { socket, reader: Reader::default(), out: Vec::new(), tail: &[], tails: Vec::new() };
    c.call(CONNECT, CONNECTED, |o| {
        bytes(o, 1, b"floor");
        int(o, 4, 21);
    });
    match a.mode.as_str() {
        "produce" | "rtt" => produce(&a, c),
        "consume" => consume(&a, c),
        other => panic!("unknown mode {other}"),
    }
}
