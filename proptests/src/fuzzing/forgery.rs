//! Frames that are nearly right. Random bytes seldom get past a parser, so most of these start from a true frame.

use arbitrary::{Result, Unstructured};
use geminga_proto::internal::entry::{CHECKSUM_MAGIC, crc32c};
use prost::encoding::{decode_varint, encode_varint};

/// A command of any type, whose fields have any values.
pub(super) fn invent(input: &mut Unstructured<'_>) -> Result<Vec<u8>> {
    let (kind, mut body) = (input.int_in_range(2..=70)?, Vec::new());
    for number in 1..=input.int_in_range(0..=6)? {
        field(input, number, &mut body)?;
    }
    Ok(assemble(kind, &body, &[]))
}

/// Changes a frame. A field that comes twice takes its later value, so any can be set by appending it.
pub(super) fn tamper(input: &mut Unstructured<'_>, frame: &mut Vec<u8>) -> Result<()> {
    let Some((kind, mut body, mut entry)) = take_apart(frame) else { return Ok(()) };
    match input.int_in_range(0..=8)? {
        0 => frame.clear(),
        1 => frame.extend_from_within(..),
        2 => {
            let at = input.choose_index(frame.len())?;
            frame[at] ^= input.arbitrary::<u8>()?;
        }
        choice @ 3..=6 if entry.starts_with(&CHECKSUM_MAGIC) && entry.len() >= 10 => {
            let end = (10 + u32::from_be_bytes([entry[6], entry[7], entry[8], entry[9]]) as usize).min(entry.len());
            let (mut metadata, mut payload) = (entry[10..end].to_vec(), entry[end..].to_vec());
            match choice {
                3 => payload.truncate(input.choose_index(payload.len() + 1)?),
                4 if !payload.is_empty() => {
                    let at = input.choose_index(payload.len())?;
                    payload[at] = input.arbitrary()?;
                }
                _ => {
                    let number = *input.choose(&[2, 3, 6, 8, 9, 11, 13, 16, 19, 20, 22, 23, 24, 25, 26, 27, 28, 29])?;
                    field(input, number, &mut metadata)?;
                }
            }
            let covered = [&(metadata.len() as u32).to_be_bytes(), &metadata[..], &payload].concat();
            entry = [&CHECKSUM_MAGIC[..], &crc32c(&covered).to_be_bytes(), &covered].concat();
            *frame = assemble(kind, &body, &entry);
        }
        _ => {
            let number = input.int_in_range(1..=19)?;
            let number = if input.arbitrary()? { number } else { 1 + number % 5 };
            field(input, number, &mut body)?;
            *frame = assemble(kind, &body, &entry);
        }
    }
    Ok(())
}

fn field(input: &mut Unstructured<'_>, number: u64, out: &mut Vec<u8>) -> Result<()> {
    let bytes = match input.int_in_range(0..=7)? {
        0 => input.choose(TEXTS)?.as_bytes().to_vec(),
        1 => {
            let count = input.int_in_range(0..=12)?;
            input.bytes(count)?.to_vec()
        }
        // Most nested messages are ids, which are a few numbers.
        2 => {
            let mut id = Vec::new();
            for inner in [1, 2, input.int_in_range(3..=6)?] {
                encode_varint(inner << 3, &mut id);
                encode_varint(any_number(input)?, &mut id);
            }
            id
        }
        _ => {
            encode_varint(number << 3, out);
            encode_varint(any_number(input)?, out);
            return Ok(());
        }
    };
    encode_varint(number << 3 | 2, out);
    encode_varint(bytes.len() as u64, out);
    out.extend(bytes);
    Ok(())
}

fn any_number(input: &mut Unstructured<'_>) -> Result<u64> {
    let edges = [(1 << 31) - 1, 1 << 31, (1 << 32) - 1, (1 << 63) - 1, 1 << 63, u64::MAX - 1, u64::MAX];
    match input.int_in_range(0..=3)? {
        0 => input.choose(&edges).copied(),
        1 => input.int_in_range(0..=63),
        _ => input.int_in_range(0..=4),
    }
}

fn assemble(kind: u64, body: &[u8], entry: &[u8]) -> Vec<u8> {
    let mut command = vec![8];
    [kind, kind << 3 | 2, body.len() as u64].into_iter().for_each(|number| encode_varint(number, &mut command));
    command.extend(body);
    let sizes = [4 + command.len() + entry.len(), command.len()].map(|size| (size as u32).to_be_bytes());
    [sizes.as_flattened(), &command, entry].concat()
}

/// A frame's type, its command's body, and what follows the command.
fn take_apart(frame: &[u8]) -> Option<(u64, Vec<u8>, Vec<u8>)> {
    let (size, rest) = frame.get(4..)?.split_first_chunk()?;
    let (mut command, entry) = rest.split_at_checked(u32::from_be_bytes(*size) as usize)?;
    let [_, kind, _, _] = [(); 4].map(|()| decode_varint(&mut command).ok());
    Some((kind?, command.to_vec(), entry.to_vec()))
}

const TEXTS: &[&str] =
    &["", "a", "s", "persistent://public/default/a", "public/default", "pulsar://b:6650", ".*", "\u{0}"];
