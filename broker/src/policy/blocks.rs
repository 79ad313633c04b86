//! What a policy file says, block by block. These are plain records: `file.rs` fills them, and `Policy` answers from
//! them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::TopicName;

use crate::names::FUNCTION_PREFIX;

/// All blocks of one file.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Blocks {
    pub(super) security: Option<Security>,
    /// By `persistent://tenant/namespace`, or `non-persistent://…`.
    pub(super) namespaces: BTreeMap<String, NamespaceRules>,
    /// By id.
    pub(super) functions: BTreeMap<String, Function>,
    pub(super) bindings: Vec<Binding>,
}

/// The mode of the `security` block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Security {
    /// Everything is allowed, though a bad token still fails the handshake.
    Open,
    /// Only what a `namespace` block grants is allowed.
    Strict,
}

/// A `namespace` block.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NamespaceRules {
    /// The roles that may produce.
    pub(crate) produce: Vec<String>,
    /// The roles that may consume.
    pub(crate) consume: Vec<String>,
    pub(crate) retention: Option<Duration>,
    pub(crate) subscription_timeout: Option<Duration>,
}

/// What a client wants to do, in terms of the two rights that a `namespace` block grants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Produce,
    Consume,
    /// Lookups, listings and statistics: either right will do.
    Look,
    /// Deleting and reshaping topics: it takes both rights.
    Manage,
}

/// A `function` block.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Function {
    pub(crate) path: PathBuf,
    /// Where the policy names the script.
    pub(crate) origin: Origin,
    pub(crate) max_runtime: Option<Duration>,
    pub(crate) max_memory: Option<usize>,
}

/// A line of a policy, for an error that is found only after the policy has been read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Origin {
    /// There is none if the policy was parsed from text.
    pub(crate) file: Option<PathBuf>,
    pub(crate) line: usize,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some(file) => write!(f, "{}:{}", file.display(), self.line),
            None => write!(f, "line {}", self.line),
        }
    }
}

/// A `binding` block: each message of `source` goes through `function` to `target`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Binding {
    pub(crate) source: TopicName,
    pub(crate) function: String,
    pub(crate) target: TopicName,
}

impl Binding {
    /// Whether it reads this topic, by its own name or as a partition of its source.
    pub(super) fn reads(&self, topic: &TopicName) -> bool {
        self.source == *topic || self.source == topic.base()
    }

    /// The subscription that it reads through. The name is stored, and is how the binding finds its place again.
    pub(super) fn subscription_name(&self) -> Arc<str> {
        format!("{FUNCTION_PREFIX}{}:{}", self.function, self.target).into()
    }
}
