//! Frames survive any split of the byte stream, and any order of calls.

use geminga_proto::FrameParser;
use proptest::collection::vec;
use proptest::prelude::*;

/// A frame whose bytes tell it, and each place in it, apart from others.
fn frame(number: usize, command_len: usize, entry_len: usize) -> Vec<u8> {
    let sizes = [4 + command_len + entry_len, command_len].map(|size| (size as u32).to_be_bytes());
    let pattern: Vec<u8> = (0..251).map(|at| (at + number) as u8 | 0x10).collect();
    let mut frame = [sizes.concat(), pattern.repeat((command_len + entry_len) / 251 + 1)].concat();
    frame.truncate(8 + command_len + entry_len);
    frame
}

#[derive(Clone, Debug)]
enum Step {
    Read(usize),
    Extend(usize),
    Take(usize),
    DropHeld,
    Shrink,
}

fn step() -> impl Strategy<Value = Step> {
    let size = || prop_oneof![1..10usize, 1..5000usize, 1..400_000usize];
    prop_oneof![
        6 => size().prop_map(Step::Read),
        2 => size().prop_map(Step::Extend),
        6 => (1..20usize).prop_map(Step::Take),
        2 => Just(Step::DropHeld),
        1 => Just(Step::Shrink),
    ]
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn frames_survive_any_split(
        sizes in vec((0..40usize, prop_oneof![4 => 0..100usize, 4 => 0..6000usize, 1 => 0..600_000usize]), 1..40),
        steps in vec(step(), 0..120),
    ) {
        let sent: Vec<_> = sizes.iter().enumerate().map(|(n, &(command, entry))| frame(n, command, entry)).collect();
        let stream = sent.concat();
        let mut rest = &stream[..];
        let mut parser = FrameParser::new(1 << 20);
        // Frames that are held must stay intact while their neighbours' blocks are used again.
        let (mut held, mut checked) = (Vec::new(), 0);
        for step in steps.into_iter().chain([Step::Extend(usize::MAX), Step::Take(usize::MAX), Step::DropHeld]) {
            match step {
                Step::Read(most) => {
                    let buffer = parser.buffer();
                    prop_assert!(!buffer.is_empty());
                    let count = most.min(buffer.len()).min(rest.len());
                    buffer[..count].copy_from_slice(rest.split_off(..count).unwrap());
                    parser.filled(count);
                }
                Step::Extend(most) => parser.extend(rest.split_off(..most.min(rest.len())).unwrap()),
                Step::Take(most) => held.extend(std::iter::from_fn(|| parser.next_frame().unwrap()).take(most)),
                Step::Shrink => parser.shrink(),
                Step::DropHeld => {
                    for frame in held.drain(..) {
                        let len = frame.as_bytes().len();
                        prop_assert_eq!((frame.command().len(), frame.entry().len()), sizes[checked]);
                        prop_assert!((len..=4 * len).contains(&frame.retained()));
                        prop_assert!(frame.into_bytes() == sent[checked], "frame {} changed", checked);
                        checked += 1;
                    }
                }
            }
        }
        prop_assert_eq!((checked, parser.pending()), (sent.len(), 0));
    }

    #[test]
    fn calls_out_of_order_leave_room_to_read(calls in vec((0..5, any::<u16>()), 0..40)) {
        let mut parser = FrameParser::new(5000);
        for (call, number) in calls {
            match call {
                0 => parser.filled(number.into()),
                1 => parser.extend(&frame(0, 3, usize::from(number % 4000))),
                2 => drop(parser.next_frame()),
                3 => parser.set_max_frame(number.into()),
                _ => prop_assert!(!parser.buffer().is_empty()),
            }
        }
    }
}
