//! `geminga conform` under the whole client harness, with each of its drivers.

use std::process::Command;

const GEMINGA: &str = env!("CARGO_BIN_EXE_geminga");

/// Gives the checks that did not apply. All others must pass.
fn check(driver: &str, options: &[&str]) -> Vec<String> {
    let mut command = Command::new(GEMINGA);
    command.args(["check-client", "--option", &format!("runtime={driver}")]).args(options);
    let output = command.args(["--", GEMINGA, "conform"]).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{report}{}", String::from_utf8_lossy(&output.stderr));
    report.lines().filter_map(|line| Some(line.strip_prefix("n/a")?.split_whitespace().next()?.to_owned())).collect()
}

/// The contract lets the plain event loop go without TLS.
fn passes(driver: &str, options: &[&str]) {
    let mut left_out = check(driver, options);
    left_out.retain(|name| !(driver == "loop" && name.starts_with("tls/")));
    assert_eq!(left_out, [""; 0]);
}

#[test]
fn every_check_passes_under_tokio() {
    passes("tokio", &[]);
}

#[test]
fn every_check_passes_under_smol() {
    passes("smol", &[]);
}

#[test]
fn every_check_passes_on_a_plain_loop() {
    passes("loop", &[]);
}
