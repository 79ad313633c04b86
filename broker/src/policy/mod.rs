//! Rights, retention and function bindings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use geminga_proto::TopicName;

/// Rights, retention and function bindings. The default allows everything and keeps everything.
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
    pub(crate) max_runtime: Option<Duration>,
    pub(crate) max_memory: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Binding {
    pub(crate) source: TopicName,
    pub(crate) function: String,
    pub(crate) target: TopicName,
}
