//! The `geminga` command.

mod broker;
mod conform;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A small Pulsar-compatible broker, and tools for Apache Pulsar.
#[derive(Debug, Parser)]
#[command(name = "geminga", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a small Pulsar-compatible broker
    Broker(Box<broker::Args>),
    Conform(Box<conform::Args>),
    CheckClient(Box<geminga_check::CheckClient>),
    CheckBroker(Box<geminga_check::CheckBroker>),
}

fn main() -> ExitCode {
    match Cli::parse_from(broker::with_two_dashes(std::env::args_os())).command {
        Command::Broker(args) => broker::run(*args),
        Command::Conform(args) => conform::run(*args),
        Command::CheckClient(check) => check.run(),
        Command::CheckBroker(check) => check.run(),
    }
}
