//! The fuzz targets on their checked-in corpora, as they are and with a few bytes changed.

use std::fs;

use geminga_proptests::fuzzing::TARGETS;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;

fn corpus(target: &str) -> Vec<Vec<u8>> {
    let files = fs::read_dir(format!("{}/../fuzz/corpus/{target}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut inputs: Vec<_> = files.map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    inputs.sort();
    assert!(!inputs.is_empty(), "{target} has no corpus");
    inputs
}

#[test]
fn every_corpus_replays() {
    for (name, target) in TARGETS {
        corpus(name).iter().for_each(|input| target(input));
    }
}

#[test]
fn damaged_corpora_replay() {
    for (name, target) in TARGETS {
        let damaged = (select(corpus(name)), vec(any::<(Index, u8)>(), 1..4));
        let outcome = TestRunner::new(crate::seeded(500)).run(&damaged, |(mut input, edits)| {
            for (at, byte) in edits {
                *at.get_mut(&mut input) = byte;
            }
            target(&input);
            Ok(())
        });
        assert!(outcome.is_ok(), "{name}: {outcome:?}");
    }
}

#[test]
fn sessions_survive_any_calls_and_lies() {
    for target in [geminga_proptests::fuzzing::client, geminga_proptests::fuzzing::broker] {
        let outcome = TestRunner::new(crate::seeded(300)).run(&vec(any::<u8>(), 100..1000), |input| {
            target(&input);
            Ok(())
        });
        assert!(outcome.is_ok(), "{outcome:?}");
    }
}
