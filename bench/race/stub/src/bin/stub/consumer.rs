//! Feeds a consumer, and counts its acks.

use std::collections::HashMap;
use std::io::{self, IoSlice, Write};

use race_stub::{cmd::*, *};

use crate::{codecs, message_id, record, LEDGER};

const FLUSH_AT: usize = 64 << 10;

#[derive(Default)]
pub struct Consumer {
    pub id: u64,
    topic: String,
    pub quickack: bool,
    body: Vec<u8>,
    batch: u64,
    pub entries: u64,
    pub permits: i64,
    sent: u64,
    /// One bit per entry.
    acked: Vec<u64>,
    /// The batch indexes still unacknowledged, for entries acknowledged in part.
    partial: HashMap<u64, Vec<u64>>,
    ack_frames: u64,
    ack_ids: u64,
    repeat_acks: u64,
    bad_acks: u64,
}

impl Consumer {
    pub fn new(id: u64, topic: String) -> Option<Self> {
        let mut spec = topic.rsplit_once("feed-")?.1.split('-').map(|n| n.parse::<u64>().ok());
        let (size, batch, total) = (spec.next()??, spec.next()??, spec.next()??);
        if batch == 0 || total % batch != 0 || total > 1 << 32 || size.checked_mul(batch)? > 4 << 20 {
            return None;
        }
        let mut c = Consumer::default();
        (c.id, c.topic, c.batch, c.entries) = (id, topic, batch, total / batch);
        c.quickack = c.topic.ends_with("-quickack");
        c.acked = vec![0; c.entries.div_ceil(64) as usize];
        let (codec, mut plain) = (codecs::named_in(&c.topic), Vec::new());
        let text = if codec == 0 { vec![b'x'; (size * batch) as usize] } else { crate::file("logs.jsonl") };
        for payload in text.chunks_exact(size as usize).take(batch as usize) {
            if batch > 1 {
                member(&mut plain, payload)
            } else {
                plain.extend_from_slice(payload)
            }
        }
        let metadata = |o: &mut Vec<u8>| {
            metadata(o, 0, 1_700_000_000_000, (batch > 1).then_some(batch));
            if codec != 0 {
                int(o, 8, codec);
                int(o, 9, plain.len() as u64);
            }
        };
        entry(&mut c.body, metadata, |o| o.extend(codecs::compress(codec, &plain)), &[]);
        Some(c)
    }

    /// Like a broker, sends whole entries while any permit is left.
    pub fn feed(&mut self, socket: &mut impl Write, out: &mut Vec<u8>) -> io::Result<()> {
        while self.permits > 0 && self.sent < self.entries {
            sized(out, self.body.len(), |o| {
                command(o, MESSAGE, |o| {
                    int(o, 1, self.id);
                    message_id(o, 2, self.sent);
                })
            });
            self.sent += 1;
            self.permits -= self.batch as i64;
            if self.body.len() >= FLUSH_AT {
                write_parts(socket, &mut [IoSlice::new(out), IoSlice::new(&self.body)])?;
                out.clear();
            } else {
                out.extend_from_slice(&self.body);
                if out.len() >= FLUSH_AT {
                    socket.write_all(out)?;
                    out.clear();
                }
            }
        }
        Ok(())
    }

    /// Only individual acks count. As on a broker, an id with no `ack_set` acks its whole entry.
    pub fn on_ack(&mut self, command: &[u8], out: &mut Vec<u8>) {
        self.ack_frames += 1;
        for (field, v, id) in Fields(command) {
            match field {
                2 => self.bad_acks += u64::from(v != 0),
                3 => self.ack_one(id),
                8 => frame(out, ACK_RESPONSE, |o| {
                    int(o, 1, self.id);
                    int(o, 6, v);
                }),
                _ => {}
            }
        }
    }

    fn ack_one(&mut self, id: &[u8]) {
        self.ack_ids += 1;
        let (mut ledger, mut entry, mut set) = (0, 0, Vec::new());
        for (field, v, mut packed) in Fields(id) {
            match field {
                1 => ledger = v,
                2 => entry = v,
                5 if packed.is_empty() => set.push(v),
                5 => {
                    while !packed.is_empty() {
                        set.push(take_varint(&mut packed));
                    }
                }
                _ => {}
            }
        }
        if ledger != LEDGER || entry >= self.sent {
            self.bad_acks += 1;
            return;
        }
        let (word, bit) = (&mut self.acked[entry as usize / 64], 1 << (entry % 64));
        if *word & bit != 0 {
            self.repeat_acks += 1;
            return;
        }
        if !set.is_empty() {
            let left = self.partial.entry(entry).or_insert_with(|| set.clone());
            left.iter_mut().enumerate().for_each(|(i, w)| *w &= set.get(i).unwrap_or(&0));
            if left.iter().any(|w| *w != 0) {
                return;
            }
        }
        if !self.partial.is_empty() {
            self.partial.remove(&entry);
        }
        *word |= bit;
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let counts = [
            ("out_frames", self.sent),
            ("out_messages", self.sent * self.batch),
            ("out_bytes", self.sent * self.body.len() as u64),
            ("acked_entries", self.acked.iter().map(|w| u64::from(w.count_ones())).sum()),
            ("ack_frames", self.ack_frames),
            ("ack_ids", self.ack_ids),
            ("repeat_acks", self.repeat_acks),
            ("bad_acks", self.bad_acks),
        ];
        record(&self.topic, &counts);
    }
}
