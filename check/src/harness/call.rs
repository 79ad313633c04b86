//! Calls of the command under test.

use std::fs;
use std::ops::Deref;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use super::printed::Printed;
use crate::outcome::{Expecting as _, Outcome, Stop, holds};
use crate::probe::Probe;
use crate::process::Process;
use crate::relay::{Action, Relay};
use crate::wire::{Frame, Record};

/// The command, and what it says of itself.
#[derive(Clone)]
pub(super) struct Client {
    pub(super) name: String,
    command: Vec<String>,
    options: Vec<(String, String)>,
    credentials: Vec<(&'static str, String)>,
    roles: Vec<String>,
    features: Vec<String>,
    limit: Duration,
}

impl Client {
    /// Asks for the command's capabilities. One that cannot tell them has none, and fails the check of that.
    pub(super) fn introduce(
        command: &[String],
        options: &[(String, String)],
        credentials: Vec<(&'static str, String)>,
        limit: Duration,
    ) -> Outcome<Self> {
        let mut client = Self {
            name: command.join(" "),
            command: command.to_vec(),
            options: options.to_vec(),
            credentials,
            roles: Vec::new(),
            features: Vec::new(),
            limit,
        };
        // A command may build itself on its first call, so this one has longer.
        let process = Process::spawn(client.command(&["capabilities".into()]), String::new(), limit * 10)?;
        if let Ok(printed) = process.finish().map(|finished| Printed::new("capabilities", finished)) {
            let list =
                |key| printed.values(key).flat_map(|list| list.split(',')).map(|item| item.trim().into()).collect();
            (client.roles, client.features) = (list("roles"), list("features"));
            client.name = printed.values("name").next().map_or(client.name, String::from);
        }
        options.iter().for_each(|(name, value)| client.name += &format!(" --{name} {value}"));
        Ok(client)
    }

    fn command(&self, words: &[String]) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).args(words);
        command.args(self.options.iter().flat_map(|(name, value)| [format!("--{name}"), value.clone()]));
        command
    }

    /// A call is not applicable if it needs a role or an option that the client does not declare.
    fn supports(&self, words: &[String]) -> Outcome {
        let role = match words[0].as_str() {
            "produce" | "produce-keyed" => Some("producer"),
            "fetch" | "consume" => Some("consumer"),
            _ => None,
        };
        let lacks = |declared: &[String], name: &str| !declared.iter().any(|declared| declared == name);
        if let Some(role) = role.filter(|role| lacks(&self.roles, role)) {
            return Err(Stop::NotApplicable(format!("the client is no {role}")));
        } else if self.roles.is_empty() && words[0] != "capabilities" {
            return Err(Stop::NotApplicable("the client declares no role".into()));
        }
        match words.iter().filter_map(|word| word.strip_prefix("--")).find(|name| lacks(&self.features, name)) {
            Some(name) => Err(Stop::NotApplicable(format!("the client has no --{name}"))),
            None => Ok(()),
        }
    }
}

/// What one check works with: its hold on the broker, the client, and a directory for files.
pub(super) struct Trial {
    pub(super) probe: Probe,
    client: Client,
    directory: TempDir,
}

impl Deref for Trial {
    type Target = Probe;

    fn deref(&self) -> &Probe {
        &self.probe
    }
}

impl Trial {
    pub(super) fn new(probe: Probe, client: Client) -> Outcome<Self> {
        Ok(Self { probe, client, directory: TempDir::new().expecting("a temporary directory")? })
    }

    /// A call with these words, split at spaces. The word `TOPIC` stands for the check's first topic.
    pub(super) fn call(&self, words: impl AsRef<str>) -> Call<'_> {
        let words = words.as_ref().split_whitespace().map(|word| if word == "TOPIC" { &self.topic } else { word });
        let (client, words) = (&self.client, words.map(String::from).collect());
        Call { client, words, url: self.url.clone(), is_direct: true, stdin: String::new(), limit: client.limit }
    }

    /// A `produce` of these records' values to the first topic, with receipts.
    pub(super) fn produce(&self, records: &[Record], options: &str) -> Call<'_> {
        self.call(format!("produce TOPIC -1 receipt - {options}")).input(records)
    }

    /// A `fetch` of the whole first topic.
    pub(super) fn fetch(&self, options: &str) -> Call<'_> {
        self.call(format!("fetch TOPIC -1 earliest 100000000 {options}"))
    }

    pub(super) fn relay(&self, rule: impl FnMut(&mut Frame) -> Action + Send + 'static) -> Outcome<Relay> {
        Relay::start(&self.dialer, None, rule)
    }

    /// A relay that only records.
    pub(super) fn tap(&self) -> Outcome<Relay> {
        self.relay(|_| Action::Pass)
    }

    /// Writes a file that lasts as long as the check, and gives its path.
    pub(super) fn file(&self, name: &str, text: &str) -> Outcome<String> {
        let path = self.directory.path().join(name);
        fs::write(&path, text).expecting("a writable temporary file")?;
        Ok(path.display().to_string())
    }

    /// `option`, if the client has it: for options that only make a check quicker or surer.
    pub(super) fn if_supported<'a>(&self, option: &'a str) -> &'a str {
        let words: Vec<_> = ["capabilities"].into_iter().chain(option.split(' ')).map(String::from).collect();
        if self.client.supports(&words).is_ok() { option } else { "" }
    }
}

#[must_use]
pub(super) struct Call<'a> {
    client: &'a Client,
    words: Vec<String>,
    url: String,
    /// Only the broker itself asks for the run's credentials; a relay has them already.
    is_direct: bool,
    stdin: String,
    limit: Duration,
}

impl Call<'_> {
    /// Adds an option whose value may have spaces.
    pub(super) fn option(mut self, name: &str, value: impl Into<String>) -> Self {
        self.words.extend([format!("--{name}"), value.into()]);
        self
    }

    /// Puts the records' values on standard input, one to a line.
    pub(super) fn input(self, records: &[Record]) -> Self {
        Self { stdin: records.iter().map(|record| hex::encode(&record.value) + "\n").collect(), ..self }
    }

    pub(super) fn at(self, url: &str) -> Self {
        Self { url: url.into(), is_direct: false, ..self }
    }

    pub(super) fn via(self, relay: &Relay) -> Self {
        self.at(&relay.url)
    }

    pub(super) fn longer(self, by: Duration) -> Self {
        Self { limit: self.limit + by, ..self }
    }

    pub(super) fn spawn(mut self) -> Outcome<Running> {
        let shown = self.words.join(" ");
        if self.is_direct {
            self.words
                .extend(self.client.credentials.iter().flat_map(|(name, value)| [format!("--{name}"), value.clone()]));
        }
        self.client.supports(&self.words)?;
        let mut command = self.client.command(&self.words);
        command.env("PULSAR_SERVICE_URL", &self.url);
        Ok(Running { process: Process::spawn(command, self.stdin, self.limit)?, shown })
    }

    /// Runs a call that must succeed.
    pub(super) fn run(self) -> Outcome<Printed> {
        self.spawn()?.succeed()
    }

    /// Runs a call that the broker must refuse with `code`.
    pub(super) fn refused(self, code: &str) -> Outcome {
        let printed = self.spawn()?.finish()?;
        let is_refusal = printed.exited_zero() && printed.values("error").eq([code]);
        holds(is_refusal, &format!("`error={code}` and exit status 0"), printed)
    }

    /// Runs a call that must fail for a reason that is not a refusal.
    pub(super) fn fails(self) -> Outcome<Printed> {
        let printed = self.spawn()?.finish()?;
        let is_failure = !printed.exited_zero() && printed.has_stderr() && printed.values("error").next().is_none();
        holds(is_failure, "a reason on standard error, a non-zero exit status and no `error=`", &printed)?;
        Ok(printed)
    }
}

pub(super) struct Running {
    process: Process,
    shown: String,
}

impl Running {
    pub(super) fn wait_for(&mut self, prefix: &str, count: usize) -> Outcome {
        self.process.wait_for(prefix, count)
    }

    pub(super) fn finish(self) -> Outcome<Printed> {
        Ok(Printed::new(&self.shown, self.process.finish()?))
    }

    pub(super) fn succeed(self) -> Outcome<Printed> {
        let printed = self.finish()?;
        holds(
            printed.exited_zero() && printed.values("error").next().is_none(),
            "exit status 0 and no `error=`",
            &printed,
        )?;
        Ok(printed)
    }
}
