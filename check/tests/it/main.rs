//! The two suites, through their command line.

mod harness;
mod semantics;

use std::process::{Command, Output};

use serde_json::Value;

const PROGRAM: &str = env!("CARGO_BIN_EXE_geminga-check");

fn run(words: &[&str]) -> Output {
    Command::new(PROGRAM).args(words).output().unwrap()
}

/// Runs a suite, and gives its JSON report, which must agree with the exit status.
fn report(suite: &str, words: &[&str]) -> Value {
    let output = run(&[&[suite, "--format", "json"], words].concat());
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(output.status.code(), Some(if report["success"] == true { 0 } else { 1 }));
    report
}

/// The checks of a report that have this result.
fn with_result<'a>(report: &'a Value, result: &str) -> Vec<&'a Value> {
    report["checks"].as_array().unwrap().iter().filter(|check| check["result"] == result).collect()
}
