//! The handshake, tokens and their expiry, and the rights that a connection has.

use geminga_proto::internal::pb;
use geminga_proto::{ErrorCode, TopicName};

use super::commands::{CommandKind, NO_REQUEST, Request};
use super::connection::Phase;
use super::timers::Alarm;
use super::{ConnId, Engine, Refusal, refuse};
use crate::policy::Action;
use crate::settings::Identity;

impl Engine {
    pub(super) fn connect(&mut self, id: ConnId, connect: pb::CommandConnect) -> Result<(), Refusal> {
        let open = || self.conns.all.values().filter(|conn| conn.phase == Phase::Open).count();
        if let Some(limit) = self.settings.max_connections.filter(|&limit| open() >= limit) {
            return refuse(
                ErrorCode::NotAllowedError,
                format!("The broker has reached its limit of {limit} connections"),
            );
        }
        let identity = self.authenticate(connect.auth_data.as_deref().unwrap_or_default())?;
        self.set_identity(id, identity);
        let features = self.features(id);
        let Some(conn) = self.conns.get(id) else { return Ok(()) };
        conn.phase = Phase::Open;
        conn.parser.set_max_frame(self.settings.frame_limit());
        conn.protocol_version = connect.protocol_version().min(features.protocol_version);
        conn.flags = connect.feature_flags.unwrap_or_default();
        conn.client_version = connect.client_version;
        let limit = self.settings.message_limit().try_into().unwrap_or(i32::MAX);
        let connected = pb::CommandConnected {
            server_version: self.settings.server_version.clone(),
            protocol_version: Some(conn.protocol_version),
            max_message_size: features.announces_message_size.then_some(limit),
            feature_flags: Some(pb::FeatureFlags {
                supports_topic_watchers: Some(features.topic_watchers),
                supports_topic_watcher_reconcile: Some(features.topic_watchers),
                supports_get_partitioned_metadata_without_auto_creation: Some(features.metadata_without_auto_creation),
                ..Default::default()
            }),
        };
        self.conns.send(id, connected);
        Ok(())
    }

    /// Checks a token. Without one a client has no roles, which only a strict policy minds.
    pub(crate) fn authenticate(&self, token: &[u8]) -> Result<Identity, Refusal> {
        let Some(authenticator) = &self.settings.authenticator else { return Ok(Identity::default()) };
        let outcome = match token.trim_ascii() {
            [] if self.settings.policy.is_strict() => Err("a token is required".into()),
            [] => Ok(Identity::default()),
            token => authenticator.authenticate(token, self.now.calendar),
        };
        outcome.or_else(|reason| refuse(ErrorCode::AuthenticationError, format!("Failed to authenticate: {reason}")))
    }

    fn set_identity(&mut self, id: ConnId, identity: Identity) {
        let Some(conn) = self.conns.get(id) else { return };
        if let Some(due) = std::mem::replace(&mut conn.credentials_due, identity.expires_at) {
            self.timers.cancel_alarm(due, Alarm::Credentials(id));
        }
        if let Some(due) = identity.expires_at {
            self.timers.set_alarm(due, Alarm::Credentials(id));
        }
        conn.challenged = false;
        conn.identity = identity;
    }

    /// Asks the client for fresh credentials, or closes its connection if it cannot give any or has not.
    pub(crate) fn credentials_expired(&mut self, id: ConnId) {
        let Some(conn) = self.conns.get(id).filter(|conn| conn.phase == Phase::Open) else { return };
        if conn.challenged || !conn.flags.supports_auth_refresh() {
            return self.close_for_fault(id, "its token has expired");
        }
        conn.challenged = true;
        let due = self.now.calendar.saturating_add(CHALLENGE_GRACE);
        if let Some(before) = conn.credentials_due.replace(due) {
            self.timers.cancel_alarm(before, Alarm::Credentials(id));
        }
        self.timers.set_alarm(due, Alarm::Credentials(id));
        let challenge = pb::CommandAuthChallenge {
            server_version: Some(self.settings.server_version.clone()),
            challenge: Some(pb::AuthData {
                auth_method_name: Some("token".into()),
                auth_data: Some(b"PulsarAuthRefresh"[..].into()),
            }),
            protocol_version: Some(conn.protocol_version),
        };
        self.conns.send(id, challenge);
    }

    pub(super) fn refresh_credentials(&mut self, id: ConnId, response: pb::CommandAuthResponse) {
        let Some(pb::AuthData { auth_method_name: Some(_), auth_data: Some(token) }) = response.response else {
            return self.close_for_fault(id, "AUTH_RESPONSE lacks its method or its data");
        };
        match self.authenticate(&token) {
            Ok(identity) if identity.roles == self.roles(id) => self.set_identity(id, identity),
            Ok(_) => self.close_for_fault(id, "its new token has other roles"),
            Err(refusal) => {
                let request =
                    Request { conn: id, kind: CommandKind::Connect, id: Some(NO_REQUEST), owner: 0, txn: None };
                self.answer_refusal(request, refusal);
            }
        }
    }

    pub(super) fn roles(&self, id: ConnId) -> &[String] {
        self.conns.all.get(&id).map_or(&[], |conn| &conn.identity.roles)
    }

    /// Parses a topic's name, and checks that the connection may do `action` there.
    pub(super) fn admit(&self, id: ConnId, topic: &str, action: Action) -> Result<TopicName, Refusal> {
        let name = match super::admin::parse(topic) {
            Ok(name) => name,
            Err(error) => return refuse(ErrorCode::InvalidTopicName, format!("Invalid topic name: {error}")),
        };
        let open_to_all = action == Action::Look && super::transactions::is_coordinator_topic(&name);
        if !open_to_all {
            self.authorize(id, action, name.is_persistent(), name.namespace())?;
        }
        Ok(name)
    }

    pub(super) fn authorize(
        &self,
        id: ConnId,
        action: Action,
        persistent: bool,
        namespace: &str,
    ) -> Result<(), Refusal> {
        if self.settings.policy.allows(self.roles(id), action, persistent, namespace) {
            return Ok(());
        }
        let verb = match action {
            Action::Produce => "produce to",
            Action::Consume => "consume from",
            Action::Look | Action::Manage => "use",
        };
        let roles = self.roles(id);
        refuse(
            ErrorCode::AuthorizationError,
            format!("A client with the roles {roles:?} is not authorized to {verb} {namespace}"),
        )
    }
}

/// How long a client has to answer a challenge, in milliseconds, as on Apache Pulsar.
const CHALLENGE_GRACE: u64 = 60_000;
