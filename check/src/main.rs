//! The two suites on their own, for authors of other clients and brokers.

use std::process::ExitCode;

use clap::Parser;
use geminga_check::{CheckBroker, CheckClient, SampleClient};

/// Checks Apache Pulsar clients and brokers
#[derive(Parser)]
#[command(version)]
enum Command {
    CheckClient(CheckClient),
    CheckBroker(CheckBroker),
    SampleClient(SampleClient),
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::CheckClient(check) => check.run(),
        Command::CheckBroker(check) => check.run(),
        Command::SampleClient(client) => client.run(),
    }
}
