//! The input of an HTTP link.

use crate::http::ResponseParser;
use crate::net::Incoming;

pub(in crate::net) struct Responses {
    parser: ResponseParser,
    buffer: Vec<u8>,
    nesting: Nesting,
    ended: bool,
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
        for byte in &text[std::mem::replace(&mut self.seen, text.len()).min(text.len())..] {
            match byte {
                _ if std::mem::take(&mut self.escaped) => {}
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
            let response = self.parser.next_response().map(|response| {
                response.or_else(|| {
                    self.parser.open_ended().filter(|it| it.status != 200 || self.nesting.has_ended(&it.body)).cloned()
                })
            });
            let Some(response) = response.transpose() else { break };
            self.ended = !response.as_ref().is_ok_and(|response| response.reusable);
            out.push(response.map_or_else(Incoming::Broken, |response| Incoming::Http(Box::new(response))));
        }
    }
}

/// A namespace's listing is one response.
const MAX_BODY: usize = 64 << 20;

#[test]
fn json_ends_at_its_last_bracket_and_not_at_one_in_a_string() {
    let (text, mut nesting) = (br#"{"a":["]}\"]","\\"]}"#, Nesting::default());
    assert_eq!((0..=text.len()).position(|len| nesting.has_ended(&text[..len])), Some(text.len()));
}
