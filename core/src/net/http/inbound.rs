//! The input of a link to a web server.

use std::mem;

use crate::error::Error;
use crate::http::{Response, ResponseParser};

/// The read buffer of such a link, and the responses in it.
pub(in crate::net) struct Responses {
    parser: ResponseParser,
    buffer: Vec<u8>,
    nesting: Nesting,
    /// Whether the last response has come, or something malformed. What follows either is dropped.
    ended: bool,
}

impl Responses {
    pub(in crate::net) fn new() -> Self {
        Self {
            parser: ResponseParser::new(MAX_BODY),
            buffer: vec![0; 16 << 10],
            nesting: Nesting::default(),
            ended: false,
        }
    }

    pub(in crate::net) fn buffer(&mut self) -> &mut [u8] {
        &mut self.buffer
    }

    /// Takes what a read put at the start of the buffer.
    pub(in crate::net) fn filled(&mut self, count: usize) {
        if !self.ended {
            self.parser.extend(&self.buffer[..count.min(self.buffer.len())]);
        }
    }

    pub(in crate::net) fn extend(&mut self, bytes: &[u8]) {
        if !self.ended {
            self.parser.extend(bytes);
        }
    }

    pub(in crate::net) fn next_response(&mut self) -> Option<Result<Response, Error>> {
        if self.ended {
            return None;
        }
        let response = match self.parser.next_response().transpose() {
            Some(response) => response,
            None => Ok(self.open_ended_response()?),
        };
        self.ended = !response.as_ref().is_ok_and(|response| response.reusable);
        Some(response)
    }

    /// A body without a length ends with its connection, but the event loop tells only the client of that, and not this
    /// buffer. So an answer is whole where its JSON ends, and a refusal is taken with as much of its body as has come.
    fn open_ended_response(&mut self) -> Option<Response> {
        let response = self.parser.open_ended()?;
        if response.status == 200 && !self.nesting.has_ended(&response.body) {
            return None;
        }
        Some(response.clone())
    }
}

/// Follows a growing JSON text, looking at each byte once.
#[derive(Default)]
struct Nesting {
    seen: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    /// Whether its outermost object or array is closed.
    fn has_ended(&mut self, text: &[u8]) -> bool {
        let unseen = &text[self.seen.min(text.len())..];
        self.seen = text.len();
        for byte in unseen {
            if mem::take(&mut self.escaped) {
                continue;
            }
            match byte {
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.escaped = *byte == b'\\',
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth <= 1 => return true,
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
        }
        false
    }
}

/// A namespace's listing is one response.
const MAX_BODY: usize = 64 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_ends_at_its_last_bracket_and_not_at_one_in_a_string() {
        let text = br#"{"a":["]}\"]","\\"]}"#;
        let mut nesting = Nesting::default();
        assert_eq!((0..=text.len()).position(|len| nesting.has_ended(&text[..len])), Some(text.len()));
    }

    #[test]
    fn an_answer_without_a_length_comes_once_when_its_json_is_whole() {
        let mut responses = Responses::new();
        responses.extend(b"HTTP/1.0 200 OK\r\n\r\n[1,");
        assert!(responses.next_response().is_none());
        responses.extend(b"2]");
        assert_eq!(responses.next_response().unwrap().unwrap().body, b"[1,2]");
        assert!(responses.next_response().is_none());
    }
}
