//! Reading the body of a response, within a limit.

use std::panic::AssertUnwindSafe;

use ureq_proto::client::state::{RecvBody, RecvResponse};
use ureq_proto::client::{Call, RecvResponseResult, SendRequestResult};
use ureq_proto::{BodyMode, http};

use super::head::malformed;
use super::response::Response;
use crate::error::Error;

/// Finds where a body ends, and takes it out of its chunks.
///
/// `ureq-proto` knows the rules for that. It also writes every byte that it is given to the `log` crate at the trace
/// level, and a token server's response holds a token. So it is shown only the framing, with blanks in place of
/// content.
pub(super) struct BodyReader {
    /// The public `Inbound` holds this, and is unwind safe. A `Call` is not, only because its request could carry
    /// extensions of any type, and this one has none.
    call: AssertUnwindSafe<Call<RecvBody>>,
    max_len: usize,
}

impl BodyReader {
    /// The reader for the body that follows this head, or `None` if none does.
    pub(super) fn after(head: &Response, max_len: usize) -> Result<Option<Self>, Error> {
        let mut framing = format!("HTTP/1.1 {} \r\n", head.status);
        for name in ["content-length", "transfer-encoding"] {
            if let Some(value) = head.header(name) {
                framing.extend([name, ": ", value, "\r\n"]);
            }
        }
        framing.push_str("\r\n");
        let mut call = call_awaiting_response().expect("a GET without a body is always valid");
        call.try_response(framing.as_bytes(), false).map_err(malformed)?;
        let Some(RecvResponseResult::RecvBody(call)) = call.proceed() else { return Ok(None) };
        let reader = Self { call: AssertUnwindSafe(call), max_len };
        if let BodyMode::LengthDelimited(len) = reader.call.body_mode() {
            reader.check_room(&[], len)?;
        }
        Ok(Some(reader))
    }

    /// Whether only the end of the connection will end the body.
    pub(super) fn is_open_ended(&self) -> bool {
        self.call.body_mode() == BodyMode::CloseDelimited
    }

    pub(super) fn is_done(&self) -> bool {
        self.call.can_proceed() && !self.is_open_ended()
    }

    /// Takes one piece of framing or of content from the start of `input`, and appends any content to `body`. Gives how
    /// many bytes it took, which is 0 if it needs more.
    pub(super) fn read(&mut self, input: &[u8], body: &mut Vec<u8>) -> Result<usize, Error> {
        let expects_chunk_size = self.call.is_on_chunk_boundary();
        // With no room for output, it can only take framing.
        let (framing_len, _) = self.call.read(input, &mut []).map_err(malformed)?;
        if framing_len > 0 {
            if expects_chunk_size {
                self.check_room(body, chunk_size(&input[..framing_len]))?;
            }
            return Ok(framing_len);
        }
        // Blanks are never framing, so it takes as many of them as there is content next.
        let blanks = &[0; PIECE][..input.len().min(PIECE)];
        let (_, content_len) = self.call.read(blanks, &mut [0; PIECE]).map_err(malformed)?;
        self.check_room(body, content_len as u64)?;
        body.extend_from_slice(&input[..content_len]);
        Ok(content_len)
    }

    fn check_room(&self, body: &[u8], more: u64) -> Result<(), Error> {
        if more > (self.max_len - body.len()) as u64 {
            return Err(Error::protocol(format_args!("an HTTP response is larger than {} bytes", self.max_len)));
        }
        Ok(())
    }
}

/// `ureq-proto` reads a response only after it has written a request, so it is given one that goes nowhere. The body of
/// a response is framed alike for all methods but HEAD and CONNECT.
fn call_awaiting_response() -> Option<Call<RecvResponse>> {
    let request = http::Request::get("http://localhost/").body(()).ok()?;
    let mut call = Call::new(request).ok()?.proceed();
    call.write(&mut [0; 128]).ok()?;
    match call.proceed() {
        Ok(Some(SendRequestResult::RecvResponse(call))) => Some(call),
        _ => None,
    }
}

/// The size in a chunk's first line, which `ureq-proto` has checked but does not tell. With it, a body that is too
/// large is refused before it has come.
fn chunk_size(line: &[u8]) -> u64 {
    let digits = line.trim_ascii_start().iter().map_while(|&byte| char::from(byte).to_digit(16));
    digits.fold(0, |size: u64, digit| size.saturating_mul(16).saturating_add(u64::from(digit)))
}

/// How much content is taken at a time. It is small, as each chunk costs this much however short it is.
const PIECE: usize = 512;
