//! Frames, and all that is read from them.

use geminga_proto::internal::batch::{Member, member_len, next_member, write_member};
use geminga_proto::internal::command::Command;
use geminga_proto::internal::direct::Hot;
use geminga_proto::internal::entry::split_entry;
use geminga_proto::internal::metadata::Metadata;
use geminga_proto::{Frame, FrameError, FrameParser};

/// A byte stream, after one byte that sets the size of each read. How it is cut changes nothing.
pub fn frames(input: &[u8]) {
    let Some((&step, stream)) = input.split_first() else { return };
    let (whole, error) = parse(stream, stream.len().max(1));
    let (pieces, same_error) = parse(stream, usize::from(step) + 1);
    assert_eq!(error, same_error);
    assert!(whole.iter().map(Frame::as_bytes).eq(pieces.iter().map(Frame::as_bytes)));
    for frame in &whole {
        command(frame.command());
        entry(frame.entry());
    }
}

/// The payload of a batch. A member that is found can be read, and written again with the same meaning.
pub fn batches(batch: &[u8]) {
    let mut offset = 0;
    while let Ok(span) = next_member(batch, offset) {
        offset = span.payload.end;
        let member = Member::parse(&batch[span.metadata]).expect("the member was validated");
        assert_eq!(member.compacted_out, span.compacted_out);
        let (payload, sequence_id) = (&batch[span.payload], member.sequence_id.unwrap_or(0));
        let mut written = Vec::new();
        write_member(&member.fields, sequence_id, payload, &mut written);
        assert_eq!(written.len(), member_len(&member.fields, sequence_id, payload.len()));
        let again = next_member(&written, 0).unwrap();
        assert_eq!(&written[again.payload], payload);
        assert_eq!(Member::parse(&written[again.metadata]).unwrap().fields, member.fields);
    }
}

fn parse(stream: &[u8], step: usize) -> (Vec<Frame>, Option<FrameError>) {
    let mut parser = FrameParser::new(1 << 16);
    let mut frames = Vec::new();
    for piece in stream.chunks(step) {
        parser.extend(piece);
        loop {
            match parser.next_frame() {
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => break,
                Err(error) => return (frames, Some(error)),
            }
        }
    }
    (frames, None)
}

fn command(bytes: &[u8]) {
    let hot = Hot::decode(bytes);
    let Ok(command) = Command::decode(bytes) else { return };
    let mut written = Vec::new();
    command.write_frame(&mut written);
    assert_eq!(Command::decode(&written[8..]).map(|again| again.kind()), Ok(command.kind()));
    assert_eq!(hot, Hot::decode(&written[8..]), "the direct decoder reads what prost reads");
}

fn entry(bytes: &[u8]) {
    let Ok(parts) = split_entry(bytes) else { return };
    batches(&bytes[parts.payload]);
    let parsed = Metadata::parse(&bytes[parts.metadata.clone()]);
    if let Some(count) = Metadata::skim(&bytes[parts.metadata]) {
        assert_eq!(parsed.map(|it| (it.num_messages, it.compression)), Ok((count, 0)), "skimming agrees with parsing");
    }
    let Ok(metadata) = parsed else { return };
    let mut written = Vec::new();
    metadata.write(&mut written);
    assert_eq!(written.len(), metadata.encoded_len());
    assert_eq!(Metadata::parse(&written), Ok(metadata));
}
