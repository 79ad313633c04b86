//! What a call printed, read as the contract describes it.

use std::fmt;

use crate::outcome::{Expecting as _, Outcome, excerpt, holds, same};
use crate::process::Finished;
use crate::wire::{Record, Stored};

pub(super) struct Printed {
    verb: String,
    finished: Finished,
}

/// One message of a `fetch` or a `consume`.
#[derive(Default)]
pub(super) struct Message {
    pub(super) id: String,
    pub(super) record: Record,
    pub(super) redeliveries: u64,
}

impl Printed {
    pub(super) fn new(call: &str, finished: Finished) -> Self {
        Self { verb: call.split(' ').next().unwrap_or_default().into(), finished }
    }

    pub(super) fn exited_zero(&self) -> bool {
        self.finished.status.success()
    }

    pub(super) fn has_stderr(&self) -> bool {
        !self.finished.stderr.trim().is_empty()
    }

    pub(super) fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.pairs().filter(move |(name, _)| *name == key).map(|(_, value)| value)
    }

    pub(super) fn list<'a>(&'a self, key: &'a str) -> Vec<&'a str> {
        self.values(key).collect()
    }

    /// Succeeds if the key was printed with exactly these values.
    pub(super) fn expect(&self, key: &str, values: &[&str]) -> Outcome {
        same(&format!("the values of `{key}=`"), self.list(key), values)
    }

    pub(super) fn messages(&self) -> Outcome<Vec<Message>> {
        let (mut messages, mut open) = (Vec::new(), None::<Message>);
        for (key, value) in self.pairs() {
            if key == "id" {
                holds(open.is_none(), "`record=` before the next `id=`", value)?;
                open = Some(Message { id: value.into(), ..Message::default() });
            } else if matches!(key, "key" | "property" | "redeliveries" | "record") {
                let mut message = open.take().expecting(&format!("`id=` before `{key}=`"))?;
                match key {
                    "key" => message.record.key = Some(text(value)?),
                    "property" => {
                        let (name, value) = value.split_once('=').expecting("`property=NAME=VALUE`")?;
                        message.record.properties.insert(text(name)?, text(value)?);
                    }
                    "redeliveries" => message.redeliveries = value.parse().expecting("a number of redeliveries")?,
                    _ => message.record.value = bytes(value)?,
                }
                if key == "record" { messages.push(message) } else { open = Some(message) }
            }
        }
        holds(open.is_none(), "`record=` after the last `id=`", self)?;
        Ok(messages)
    }

    pub(super) fn stored(&self) -> Outcome<Vec<Stored>> {
        Ok(self.messages()?.into_iter().map(|message| Stored { id: message.id, record: message.record }).collect())
    }

    pub(super) fn records(&self) -> Outcome<Vec<Record>> {
        Ok(self.messages()?.into_iter().map(|message| message.record).collect())
    }

    /// The records' values, joined.
    pub(super) fn letters(&self) -> Outcome<String> {
        let values: Vec<u8> = self.records()?.into_iter().flat_map(|record| record.value).collect();
        Ok(String::from_utf8_lossy(&values).into())
    }

    pub(super) fn expect_letters(&self, expected: &str) -> Outcome {
        same("the records printed", self.letters()?, expected)
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.finished.lines.iter().filter_map(|line| line.split_once('='))
    }
}

impl fmt::Debug for Printed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Finished { status, lines, stderr } = &self.finished;
        let last = |lines: Vec<&str>| excerpt(&lines[lines.len().saturating_sub(2)..].join(" | "), 0);
        let (stdout, stderr) = (last(lines.iter().map(String::as_str).collect()), last(stderr.lines().collect()));
        write!(f, "`{}` gave {status}; standard error ends {stderr:?}; standard output ends {stdout:?}", self.verb)
    }
}

/// The messages with a batch index of -1 turned into 0. A client that mixes the two up then fails only the checks
/// that are about ids, and not every check that has one.
pub(super) fn loosely(mut messages: Vec<Stored>) -> Vec<Stored> {
    for message in &mut messages {
        message.id = message.id.strip_suffix(":-1").map_or_else(|| message.id.clone(), |rest| format!("{rest}:0"));
    }
    messages
}

fn bytes(digits: &str) -> Outcome<Vec<u8>> {
    holds(!digits.bytes().any(|digit| digit.is_ascii_uppercase()), "lower-case hex", digits)?;
    hex::decode(digits).expecting("hex")
}

fn text(digits: &str) -> Outcome<String> {
    String::from_utf8(bytes(digits)?).expecting("the hex of UTF-8")
}
