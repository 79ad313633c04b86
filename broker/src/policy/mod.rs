//! Rights, retention and function bindings.

#[cfg(feature = "policy")]
mod duration;
#[cfg(feature = "policy")]
mod file;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

#[cfg(feature = "policy")]
pub use duration::parse_duration;
#[cfg(feature = "policy")]
pub use file::PolicyError;
use geminga_proto::TopicName;

/// Rights, retention and function bindings. The default allows everything and keeps everything.
///
/// With the feature `policy` it is read from HCL, by `Policy::from_file` or [`str::parse`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub(crate) security: Option<Security>,
    /// By `persistent://tenant/namespace`, or `non-persistent://…`.
    pub(crate) namespaces: BTreeMap<String, NamespaceRules>,
    pub(crate) functions: BTreeMap<String, Function>,
    pub(crate) bindings: Vec<Binding>,
}

impl Policy {
    pub(crate) fn rules(&self, topic: &TopicName) -> Option<&NamespaceRules> {
        self.namespace_rules(topic.is_persistent(), topic.namespace())
    }

    fn namespace_rules(&self, persistent: bool, namespace: &str) -> Option<&NamespaceRules> {
        if self.namespaces.is_empty() {
            return None;
        }
        self.namespaces.get(&format!("{}persistent://{namespace}", if persistent { "" } else { "non-" }))
    }

    /// Whether what a binding writes can come back to its source, through other bindings or at once.
    pub(crate) fn leads_back(&self, binding: &Binding) -> bool {
        let (mut seen, mut open) = (BTreeSet::new(), vec![binding.target.base()]);
        while let Some(topic) = open.pop() {
            if seen.insert(topic.clone()) {
                open.extend(self.bindings.iter().filter(|it| it.source.base() == topic).map(|it| it.target.base()));
            }
        }
        seen.contains(&binding.source.base())
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.security == Some(Security::Strict)
    }

    pub(crate) fn allows(&self, roles: &[String], action: Action, persistent: bool, namespace: &str) -> bool {
        if !self.is_strict() {
            return true;
        }
        let Some(rules) = self.namespace_rules(persistent, namespace) else { return false };
        let listed = |list: &[String]| roles.iter().any(|role| list.contains(role));
        match action {
            Action::Produce => listed(&rules.produce),
            Action::Consume => listed(&rules.consume),
            Action::Look => listed(&rules.produce) || listed(&rules.consume),
            Action::Manage => listed(&rules.produce) && listed(&rules.consume),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Security {
    Open,
    Strict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Produce,
    Consume,
    /// Lookups, listings and statistics: either right will do.
    Look,
    /// Deleting and reshaping topics: it takes both rights.
    Manage,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NamespaceRules {
    pub(crate) produce: Vec<String>,
    pub(crate) consume: Vec<String>,
    pub(crate) retention: Option<Duration>,
    pub(crate) subscription_timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Function {
    pub(crate) path: PathBuf,
    /// Where the policy names the script.
    pub(crate) origin: String,
    pub(crate) max_runtime: Option<Duration>,
    pub(crate) max_memory: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Binding {
    pub(crate) source: TopicName,
    pub(crate) function: String,
    pub(crate) target: TopicName,
}
