//! `geminga broker` as a process.

mod crash;
mod flags;
#[path = "../../../../broker/tests/it/wire.rs"]
mod wire;

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};

/// A running broker, which is killed when this is dropped.
struct Process {
    child: Child,
    output: BufReader<ChildStdout>,
    url: String,
    /// The log line that says where it listens.
    banner: serde_json::Value,
}

fn command(flags: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_geminga"));
    command.args(["broker", "-addr", "127.0.0.1:0", "-metrics-addr=", "-log-format", "json"]).args(flags);
    command
}

impl Process {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        let mut lines =
            (&mut output).lines().map(|line| serde_json::from_str::<serde_json::Value>(&line.unwrap()).unwrap());
        let banner = lines.find(|line| line["message"] == "listening").expect("the broker did not start");
        Self { child, output, url: banner["url"].as_str().unwrap().into(), banner }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
