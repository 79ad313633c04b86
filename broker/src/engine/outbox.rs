//! The bytes that wait to be written to one connection.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    sealed: VecDeque<Bytes>,
    sealed_length: usize,
    /// Small frames gather here, behind everything sealed.
    tail: Vec<u8>,
}

impl Outbox {
    pub(crate) fn len(&self) -> usize {
        self.sealed_length + self.tail.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn tail(&mut self) -> &mut Vec<u8> {
        if self.tail.len() >= SEAL_AT {
            self.seal();
        }
        &mut self.tail
    }

    pub(super) fn push(&mut self, data: &Bytes) {
        if data.len() < COPY_BELOW {
            return self.tail.extend_from_slice(data);
        }
        self.tail.shrink_to_fit();
        self.seal();
        self.sealed_length += data.len();
        self.sealed.push_back(data.clone());
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.sealed_length += self.tail.len();
            self.sealed.push_back(std::mem::take(&mut self.tail).into());
        }
    }

    /// The waiting bytes in order.
    pub(crate) fn slices(&self) -> impl Iterator<Item = IoSlice<'_>> {
        self.sealed.iter().map(|bytes| &bytes[..]).chain([&self.tail[..]]).map(IoSlice::new)
    }

    pub(super) fn advance(&mut self, mut count: usize) {
        while let Some(first) = self.sealed.front_mut() {
            let taken = count.min(first.len());
            first.advance(taken);
            self.sealed_length -= taken;
            count -= taken;
            if !first.is_empty() {
                return;
            }
            self.sealed.pop_front();
        }
        if count > 0 {
            // Sealing hands the buffer on, so an idle connection holds none.
            self.seal();
            self.advance(count.min(self.sealed_length));
        }
    }
}

/// Smaller entries are copied, so that they do not keep the segment that they were read with alive.
const COPY_BELOW: usize = 32 * 1024;
const SEAL_AT: usize = 56 * 1024;
