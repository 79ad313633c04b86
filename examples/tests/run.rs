//! Runs the examples on their embedded broker.

use std::process::Command;

#[test]
fn each_round_trip_sends_and_receives() {
    for example in [
        env!("CARGO_BIN_EXE_tokio"),
        env!("CARGO_BIN_EXE_smol"),
        env!("CARGO_BIN_EXE_mio"),
        env!("CARGO_BIN_EXE_mio-tls"),
        env!("CARGO_BIN_EXE_typed"),
    ] {
        let output = Command::new(example).env_remove("PULSAR_SERVICE_URL").output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{example}: {}", String::from_utf8_lossy(&output.stderr));
        assert!(printed.contains("sent as ") && printed.contains("received \"hello\""), "{example}: {printed}");
    }
}
