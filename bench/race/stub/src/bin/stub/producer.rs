//! Takes sends, and counts what they hold.

use race_stub::{cmd::*, *};

use crate::{codecs, message_id, record};

#[derive(Default)]
pub struct Producer {
    pub id: u64,
    pub topic: String,
    frames: u64,
    messages: u64,
    bytes: u64,
    bad_crc: u64,
    sampled_messages: u64,
    sampled_bytes: u64,
    sampled_keys: u64,
    sampled_properties: u64,
    /// Members whose key is not their batch's first.
    sampled_strangers: u64,
    uncompressed_frames: u64,
}

impl Producer {
    pub fn on_send(&mut self, frame: &Frame, out: &mut Vec<u8>) {
        let entry = Entry::parse(frame.rest);
        // Checking every frame would make the stub as dear as the floor; check one in 16.
        if self.frames.is_multiple_of(16) {
            self.sample(&entry);
        }
        let (mut sequence, mut highest) = (0, 0);
        for (field, v, _) in Fields(frame.command) {
            match field {
                2 => sequence = v,
                6 => highest = v,
                _ => {}
            }
        }
        race_stub::frame(out, SEND_RECEIPT, |o| {
            int(o, 1, self.id);
            int(o, 2, sequence);
            message_id(o, 3, self.frames);
            int(o, 4, highest);
        });
        self.frames += 1;
        self.messages += entry.batch.unwrap_or(1);
        self.bytes += entry.payload.len() as u64;
    }

    fn sample(&mut self, entry: &Entry) {
        self.bad_crc += u64::from(!entry.crc_ok());
        if get_bytes(entry.metadata, 13).is_some() {
            return; // encrypted
        }
        let codec = get_int(entry.metadata, 8).unwrap_or(0);
        self.uncompressed_frames += u64::from(codec == 0);
        let plain = codecs::decompress(codec, entry.payload, get_int(entry.metadata, 9).unwrap_or(0) as usize);
        let mut first_key = None;
        for_each_message(entry.batch, &plain, |header, payload| {
            let (header, key_field, property_field) = header.map_or((entry.metadata, 6, 4), |own| (own, 2, 1));
            let key = get_bytes(header, key_field);
            self.sampled_messages += 1;
            self.sampled_bytes += payload.len() as u64;
            self.sampled_keys += u64::from(key.is_some());
            self.sampled_properties += Fields(header).filter(|field| field.0 == property_field).count() as u64;
            self.sampled_strangers +=
                u64::from(first_key.get_or_insert_with(|| key.map(<[u8]>::to_vec)).as_deref() != key);
        });
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        let counts = [
            ("in_frames", self.frames),
            ("in_messages", self.messages),
            ("in_bytes", self.bytes),
            ("bad_crc", self.bad_crc),
            ("sampled_messages", self.sampled_messages),
            ("sampled_bytes", self.sampled_bytes),
            ("sampled_keys", self.sampled_keys),
            ("sampled_properties", self.sampled_properties),
            ("sampled_strangers", self.sampled_strangers),
            ("uncompressed_frames", self.uncompressed_frames),
        ];
        record(&self.topic, &counts);
    }
}
