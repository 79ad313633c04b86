//! A fixed few hundred seeds of the simulator, and its command line.

use std::process::Command;

use geminga_proptests::sim::{Counters, simulate};

#[test]
fn the_first_seeds_keep_every_rule_and_reach_every_fault() {
    let mut counters = Counters::default();
    for seed in 0..400 {
        let report = simulate(seed, false);
        assert_eq!(report.failure, None, "see `simulate --seed {seed} --trace`");
        counters.add(&report.counters);
    }
    // These come up about once in a thousand seeds.
    let rare = ["seen CommitUnknown", "seen SilentRefusal"];
    let unreached: Vec<_> = counters.unreached().into_iter().filter(|name| !rare.contains(&name.as_str())).collect();
    assert!(unreached.is_empty(), "never reached: {unreached:?}");
}

#[test]
fn tracing_does_not_change_a_run() {
    for seed in 0..10 {
        assert_eq!(simulate(seed, true).counters, simulate(seed, false).counters);
    }
}

#[test]
fn a_seed_prints_the_same_trace_in_every_process() {
    let run = |seed| Command::new(env!("CARGO_BIN_EXE_simulate")).args(["--seed", seed, "--trace"]).output().unwrap();
    for seed in ["1", "2", "3"] {
        let first = run(seed);
        assert!(first.status.success() && first.stdout.len() > 1000);
        assert!(first.stdout == run(seed).stdout, "seed {seed} ran in two ways");
    }
    assert_eq!(run("one").status.code(), Some(2));
}
