//! The brokers of a cluster, and which of them serves a topic.
//!
//! A real server has one. A simulation has several, which share the engine's stored data as Apache Pulsar's brokers
//! share BookKeeper, and differ in their connections, their features and the topics they own.

use std::collections::BTreeMap;

use geminga_proto::ErrorCode;

use super::{ConnId, Engine, Refusal, refuse};
use crate::Error;

/// What a broker announces in its handshake. Turn things off to play an older one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// The highest protocol version. A command from a later version closes the connection, as an unknown one does.
    pub protocol_version: i32,
    /// Whether topic lists can be watched.
    pub topic_watchers: bool,
    /// Whether a request for a partition count can forbid creating the topic.
    pub metadata_without_auto_creation: bool,
    /// Whether the handshake names the largest message.
    pub announces_message_size: bool,
}

impl Default for Features {
    fn default() -> Self {
        Self {
            protocol_version: 21,
            topic_watchers: true,
            metadata_without_auto_creation: true,
            announces_message_size: true,
        }
    }
}

#[derive(Debug)]
pub(super) struct Cluster {
    pub(super) nodes: Vec<Node>,
    /// Topics that were moved. The others are served by the first broker that is up.
    owners: BTreeMap<String, usize>,
}

#[derive(Debug, Default)]
pub(super) struct Node {
    pub(super) url: Option<String>,
    pub(super) features: Features,
    pub(super) down: bool,
}

impl Default for Cluster {
    fn default() -> Self {
        Self { nodes: vec![Node::default()], owners: BTreeMap::new() }
    }
}

impl Cluster {
    pub(super) fn owner(&self, topic: &str) -> usize {
        let moved = self.owners.get(topic).copied().filter(|&node| !self.nodes[node].down);
        moved.or_else(|| self.nodes.iter().position(|node| !node.down)).unwrap_or(0)
    }
}

impl Engine {
    pub(crate) fn set_nodes(&mut self, urls: &[&str]) {
        self.cluster.nodes = urls.iter().map(|url| Node { url: Some((*url).into()), ..Node::default() }).collect();
    }

    pub(crate) fn set_features(&mut self, node: usize, features: Features) {
        self.cluster.nodes[node].features = features;
    }

    pub(crate) fn is_up(&self, node: usize) -> bool {
        self.cluster.nodes.get(node).is_some_and(|node| !node.down)
    }

    pub(crate) fn owner(&self, topic: &str) -> usize {
        self.cluster.owner(topic)
    }

    /// Stops or starts one broker. Topics whose owner changes, and all of a stopped broker's, are unloaded.
    pub(crate) fn set_up(&mut self, node: usize, up: bool) {
        if !up {
            self.cut_connections(Some(node));
        }
        self.commit();
        let owners: Vec<_> =
            self.names.iter().map(|(name, &id)| (name.clone(), id, self.cluster.owner(name))).collect();
        self.cluster.nodes[node].down = !up;
        for (name, id, before) in owners {
            if self.cluster.owner(&name) != before || (before == node && !up) {
                self.unload_one(id, None);
            }
        }
    }

    /// Gives a topic, which need not exist, to `node`. With `assign`, the closes tell clients where it went.
    pub(crate) fn hand_over(&mut self, topic: &str, node: usize, assign: bool) -> Result<(), Error> {
        let name = super::admin::parse(topic)?;
        let url = self.cluster.nodes[node].url.clone().filter(|_| assign);
        self.commit();
        self.cluster.owners.insert(name.to_string(), node);
        for id in self.resolve(&name).unwrap_or_default() {
            self.cluster.owners.insert(self.topics[&id].name.to_string(), node);
            self.unload_one(id, url.as_deref());
        }
        Ok(())
    }

    pub(super) fn node_of(&self, conn: ConnId) -> usize {
        self.conns.all.get(&conn).map_or(0, |conn| conn.peer.node)
    }

    pub(super) fn features(&self, conn: ConnId) -> Features {
        self.cluster.nodes[self.node_of(conn)].features
    }

    pub(super) fn check_owner(&self, conn: ConnId, topic: &str) -> Result<(), Refusal> {
        if self.cluster.owner(topic) == self.node_of(conn) {
            return Ok(());
        }
        refuse(
            ErrorCode::ServiceNotReady,
            format!("Topic {topic} is not served by this broker. Please redo the lookup"),
        )
    }
}
