//! The input of an HTTP link.

use crate::http::ResponseParser;
use crate::net::Incoming;

pub(in crate::net) struct Responses {
    parser: ResponseParser,
    buffer: Vec<u8>,
    ended: bool,
}

impl Responses {
    pub(in crate::net) fn new() -> Self {
        Self { parser: ResponseParser::new(MAX_BODY), buffer: vec![0; 16 << 10], ended: false }
    }

    pub(in crate::net) fn buffer(&mut self) -> &mut [u8] {
        &mut self.buffer
    }

    pub(in crate::net) fn filled(&mut self, count: usize, out: &mut Vec<Incoming>) {
        let buffer = std::mem::take(&mut self.buffer);
        self.extend(&buffer[..count.min(buffer.len())], out);
        self.buffer = buffer;
    }

    pub(in crate::net) fn extend(&mut self, bytes: &[u8], out: &mut Vec<Incoming>) {
        if !self.ended {
            self.parser.extend(bytes);
        }
        while !self.ended {
            // The end of a connection never gets here, but JSON shows where it ends.
            let whole = |body: &[u8]| {
                matches!(body.trim_ascii_end().last(), Some(b'}' | b']'))
                    && serde_json::from_slice::<serde_json::Value>(body).is_ok()
            };
            let response = self.parser.next_response().map(|response| {
                response.or_else(|| self.parser.open_ended().filter(|it| it.status != 200 || whole(&it.body)).cloned())
            });
            let Some(response) = response.transpose() else { break };
            self.ended = !response.as_ref().is_ok_and(|response| response.reusable);
            out.push(response.map_or_else(Incoming::Broken, |response| Incoming::Http(Box::new(response))));
        }
    }
}

/// A namespace's listing is one response.
const MAX_BODY: usize = 64 << 20;
