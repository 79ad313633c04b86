//! Child processes that cannot outlast their time limit or the run.

use std::collections::BTreeSet;
use std::io::{BufRead as _, BufReader, Read, Write as _};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Mutex, Once};
use std::thread;
use std::time::{Duration, Instant};

use crate::outcome::{Expecting as _, Outcome, excerpt, failed};
use crate::relay::locked;

/// A command in a process group of its own. Dropping it kills the group.
pub(crate) struct Process {
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
    limit: Duration,
    deadline: Instant,
    lines: Vec<String>,
}

/// All that a process did.
pub(crate) struct Finished {
    pub(crate) status: ExitStatus,
    pub(crate) lines: Vec<String>,
    pub(crate) stderr: String,
}

impl Process {
    pub(crate) fn spawn(mut command: Command, stdin: String, limit: Duration) -> Outcome<Self> {
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut live = locked(&LIVE);
        let mut child = command.spawn().expecting(&format!("{} to start", command.get_program().display()))?;
        live.insert(child.id());
        drop(live);
        let (Some(mut input), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three are piped");
        };
        // A command that does not read its input is judged by what it does without it.
        thread::spawn(move || input.write_all(stdin.as_bytes()));
        let (stdout, stderr) = (lines_of(stdout, MAX_STDOUT), lines_of(stderr, MAX_STDERR));
        Ok(Self { child, stdout, stderr, limit, deadline: Instant::now() + limit, lines: Vec::new() })
    }

    /// Waits until `count` lines that start with `prefix` have been printed.
    pub(crate) fn wait_for(&mut self, prefix: &str, count: usize) -> Outcome {
        while self.lines.iter().filter(|line| line.starts_with(prefix)).count() < count {
            match self.stdout.recv_timeout(self.deadline.saturating_duration_since(Instant::now())) {
                Ok(line) if self.lines.len() < 10_000 => self.lines.push(line),
                other => {
                    let why =
                        if other == Err(RecvTimeoutError::Disconnected) { "it ended first" } else { "not in time" };
                    return Err(failed(format!("{count} of `{prefix}` while the command runs"), self.describe(why)));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Outcome<Finished> {
        let status = self.wait()?;
        // What it started may still hold its output open.
        kill_group(self.child.id());
        let deadline = Instant::now() + Duration::from_secs(5);
        let rest = |lines: &Receiver<String>| -> Vec<_> {
            std::iter::from_fn(|| lines.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()).collect()
        };
        self.lines.extend(rest(&self.stdout));
        Ok(Finished { status, lines: std::mem::take(&mut self.lines), stderr: rest(&self.stderr).join("\n") })
    }

    fn wait(&mut self) -> Outcome<ExitStatus> {
        loop {
            if let Some(status) = self.child.try_wait().expecting("the command's status")? {
                return Ok(status);
            } else if Instant::now() > self.deadline {
                return Err(failed(
                    format!("the command to end within {:?}", self.limit),
                    self.describe("it still ran"),
                ));
            }
            thread::sleep(Duration::from_millis(3));
        }
    }

    fn describe(&mut self, what: &str) -> String {
        self.lines.extend(self.stdout.try_iter());
        let last = self.lines.last().map_or("", String::as_str);
        let stderr = self.stderr.try_iter().collect::<Vec<_>>().join(" | ");
        format!("{what}; its last line: {:?}; standard error: {:?}", excerpt(last, 0), excerpt(&stderr, 0))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        kill_group(self.child.id());
        // Both fail only if it has ended and been waited for.
        let _ = self.child.kill().and_then(|()| self.child.wait());
        locked(&LIVE).remove(&self.child.id());
    }
}

/// Runs a shell command to its end. What it starts lives on, as a restarted broker must.
pub(crate) fn shell(name: &str, script: &str, output: impl Into<Stdio>, limit: Duration) -> Outcome {
    let (program, flag) = if cfg!(windows) { ("cmd", "/C") } else { ("sh", "-c") };
    let what = format!("{name} to succeed within {limit:?}");
    let mut command = Command::new(program);
    let mut child = command.args([flag, script]).stdin(Stdio::null()).stdout(output).spawn().expecting(&what)?;
    let deadline = Instant::now() + limit;
    while Instant::now() < deadline {
        match child.try_wait().expecting(&what)? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(failed(what, status)),
            None => thread::sleep(Duration::from_millis(20)),
        }
    }
    child.kill().and_then(|()| child.wait()).expecting(&what)?;
    Err(failed(what, "it still ran"))
}

/// The terminal's signals do not reach other process groups, so they are passed on from here.
pub(crate) fn kill_children_on_interrupt() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // This fails only if the host program has a handler of its own.
        let _ = ctrlc::set_handler(|| {
            let live = locked(&LIVE);
            live.iter().copied().for_each(kill_group);
            std::process::exit(130);
        });
    });
}

#[cfg(unix)]
fn kill_group(leader: u32) {
    use rustix::process::{Pid, Signal, kill_process_group};
    if let Some(group) = Pid::from_raw(leader as i32) {
        // It fails if the group is empty already.
        let _ = kill_process_group(group, Signal::KILL);
    }
}

#[cfg(not(unix))]
fn kill_group(_leader: u32) {}

/// The first `limit` bytes as lines. The rest is read and dropped, so that the writer never blocks.
fn lines_of(mut source: impl Read + Send + 'static, limit: u64) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let lines = BufReader::new(source.by_ref().take(limit)).split(b'\n').map_while(Result::ok).take(MAX_LINES);
        lines.for_each(|line| drop(sender.send(String::from_utf8_lossy(&line).trim_end_matches('\r').to_owned())));
        drop(sender);
        std::io::copy(&mut source, &mut std::io::sink())
    });
    receiver
}

static LIVE: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
const MAX_STDOUT: u64 = 64 << 20;
const MAX_STDERR: u64 = 1 << 20;
const MAX_LINES: usize = 200_000;
