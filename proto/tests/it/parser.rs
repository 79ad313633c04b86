//! The frame parser's limits and its use of memory.

use std::collections::{HashSet, VecDeque};

use geminga_proto::{Frame, FrameError, FrameParser};

use crate::vectors::hex;

fn frame_of(size: usize) -> Vec<u8> {
    let mut frame = [(size as u32 - 4).to_be_bytes(), [0; 4]].concat();
    frame.resize(size, 7);
    frame
}

/// Reads as from a socket that always has more, handing each frame on.
fn pump(parser: &mut FrameParser, mut input: &[u8], mut take: impl FnMut(Frame)) {
    while !input.is_empty() {
        let count = std::io::Read::read(&mut input, parser.buffer()).unwrap();
        parser.filled(count);
        while let Some(frame) = parser.next_frame().unwrap() {
            take(frame);
        }
    }
}

#[test]
fn lengths_that_do_not_fit_are_errors_that_repeat() {
    for (bytes, error) in [
        ("00000000", FrameError::TooSmall { size: 4 }),
        ("00000061", FrameError::TooLarge { size: 101, limit: 100 }),
        ("00000005 00000002 08", FrameError::CommandOverrun { size: 9 }),
        ("0000000a 00000000 0e02 00000001", FrameError::BrokerMetadataOverrun { size: 14 }),
    ] {
        let mut parser = FrameParser::new(100);
        parser.extend(&[frame_of(100), hex(bytes)].concat());
        assert!(parser.next_frame().unwrap().is_some(), "the frame before the damage is delivered");
        for _ in 0..2 {
            assert_eq!(parser.next_frame().unwrap_err(), error);
            parser.extend(&frame_of(20));
            assert!(!parser.buffer().is_empty());
        }
    }
}

#[test]
fn another_protocol_is_named() {
    for (bytes, name) in [(&b"HTTP/1.1 400"[..], "HTTP"), (&[0x15, 3, 3, 0, 2], "TLS")] {
        let mut parser = FrameParser::new(1 << 20);
        parser.extend(bytes);
        assert!(parser.next_frame().unwrap_err().to_string().ends_with(name));
    }
}

#[test]
fn a_raised_limit_applies_to_a_frame_from_the_same_read() {
    let mut parser = FrameParser::new(100);
    parser.extend(&[frame_of(20), frame_of(500)].concat());
    parser.next_frame().unwrap().unwrap();
    parser.set_max_frame(500);
    assert_eq!(parser.next_frame().unwrap().unwrap().entry().len(), 492);
}

#[test]
fn an_announced_size_allocates_nothing() {
    let mut parser = FrameParser::new(usize::MAX);
    pump(&mut parser, &[&[0x7f, 0, 0, 0][..], &[0; 10_000]].concat(), |_| panic!());
    assert!(parser.capacity() <= 64 * 1024, "{}", parser.capacity());
}

#[test]
fn a_steady_stream_uses_the_same_few_blocks() {
    let mut parser = FrameParser::new(1 << 20);
    // Two blocks' worth of frames stay alive, as in a receive queue.
    let mut queue = VecDeque::new();
    let mut keep = |frame: Frame| {
        assert!(frame.retained() <= 4 * 1024);
        queue.push_back(frame);
        queue.drain(..queue.len().saturating_sub(500));
    };
    pump(&mut parser, &frame_of(1024).repeat(2000), &mut keep);
    let mut blocks = HashSet::new();
    for _ in 0..30 {
        blocks.insert(parser.buffer().as_ptr());
        pump(&mut parser, &frame_of(1024).repeat(256), &mut keep);
        assert!(parser.capacity() <= 4 * 256 * 1024);
    }
    assert!(blocks.len() <= 4, "{}", blocks.len());
}

#[test]
fn a_quiet_connection_gives_its_memory_back() {
    let mut parser = FrameParser::new(1 << 24);
    pump(&mut parser, &frame_of(1 << 20).repeat(3), drop);
    assert!(parser.capacity() >= 1 << 20);
    for _ in 0..30 {
        pump(&mut parser, &frame_of(13), |frame| assert_eq!(frame.retained(), 13, "a small frame is copied out"));
    }
    assert_eq!(parser.capacity(), 4096);

    pump(&mut parser, &[frame_of(1 << 20), frame_of(50)[..9].to_vec()].concat(), drop);
    parser.shrink();
    assert!(parser.capacity() <= 4096);
    parser.extend(&frame_of(50)[9..]);
    assert_eq!(parser.next_frame().unwrap().unwrap().into_bytes(), frame_of(50));
}
