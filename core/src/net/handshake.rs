//! The greeting, and the broker's challenges during and after it.

use geminga_proto::internal::command::Command;
use geminga_proto::internal::entry::DEFAULT_MAX_MESSAGE_SIZE;
use geminga_proto::internal::pb;

use super::link::Phase;
use super::peer::Peer;
use crate::context::Cx;
use crate::options::CredentialSource;
use crate::signal::Target;
use crate::{AuthStep, Credentials, CredentialsRequest, Error, LinkId, Request};

#[derive(Default)]
pub(super) struct Handshake {
    /// The request for credentials that is out.
    asked: Option<(u64, AuthStep)>,
    /// Challenges since the link was dialled or last refreshed.
    rounds: u8,
}

impl Handshake {
    pub(super) fn awaits_credentials(&self) -> bool {
        self.asked.is_some()
    }
}

impl Cx<'_> {
    pub(crate) fn connected(&mut self, id: LinkId) {
        let Some(link) = self.net.links.get_mut(&id).filter(|link| link.phase == Phase::Dialing) else { return };
        link.phase = Phase::Connected;
        #[cfg(feature = "http-lookup")]
        if link.route.http {
            return self.http_connected(id);
        }
        self.need_credentials(id, AuthStep::Connect);
    }

    pub(super) fn challenged(&mut self, id: LinkId, challenge: pb::CommandAuthChallenge) {
        let Some(link) = self.net.links.get_mut(&id) else { return };
        let data = challenge.challenge.and_then(|challenge| challenge.auth_data).unwrap_or_default();
        let refresh = data == REFRESH;
        link.handshake.rounds = if refresh && link.phase == Phase::Ready { 0 } else { link.handshake.rounds + 1 };
        // Answers pile up if the peer challenges without reading.
        if link.handshake.rounds > MAX_ROUNDS || link.urgent.len() > MAX_UNREAD {
            return self.fail_link(id, Error::protocol("the broker's authentication challenges do not end"));
        }
        if !(refresh && link.handshake.awaits_credentials()) {
            self.need_credentials(id, if refresh { AuthStep::Refresh } else { AuthStep::Challenge(data) });
        }
    }

    pub(super) fn accepted(&mut self, id: LinkId, reply: &pb::CommandConnected) {
        let now = self.io.now();
        let Some(link) = self.net.links.get_mut(&id) else { return };
        link.peer = Peer::announced_in(reply);
        link.keep_alive.frame_came();
        link.phase = Phase::Ready;
        self.io.timers().set(&mut link.timer, now + self.options.keep_alive, Target::Link(id));
        let route = link.route.clone();
        let address = route.dial.clone();
        self.io.log(move || tracing::debug!(link = id.0, %address, "connected"));
        self.request_write(id);
        self.send_held_calls(id);
        self.service_reached(&route);
    }

    pub(crate) fn credentials_came(&mut self, request: &CredentialsRequest, credentials: Result<Credentials, Error>) {
        let id = request.link;
        let Some(link) = self.net.links.get_mut(&id) else { return };
        let Some((_, step)) = link.handshake.asked.take_if(|(serial, _)| *serial == request.serial) else { return };
        match credentials {
            Ok(credentials) => self.authenticate(id, &credentials),
            Err(error) if link.route.http => self.fail_link(id, error),
            // The broker serves the link until its next check, so an outage that ends before then costs nothing.
            Err(error) if link.phase == Phase::Ready && step == AuthStep::Refresh && error.is_retryable() => {
                self.io.log(move || tracing::warn!(%error, "could not refresh the credentials"));
                self.refresh_later(id);
            }
            Err(error) => self.fail_link(id, error),
        }
    }

    fn refresh_later(&mut self, id: LinkId) {
        let Some(link) = self.net.links.get_mut(&id) else { return };
        link.handshake.rounds = link.handshake.rounds.saturating_add(1).min(MAX_ROUNDS);
        let failures = u32::from(link.handshake.rounds - 1);
        let at = self.io.now() + self.options.backoff.delay(failures);
        self.pause(Target::Link(id), id, at);
    }

    /// The pause after a failed refresh is over.
    pub(crate) fn refresh_again(&mut self, id: LinkId) {
        if self.net.links.get(&id).is_some_and(|link| !link.handshake.awaits_credentials()) {
            self.need_credentials(id, AuthStep::Refresh);
        }
    }

    pub(super) fn need_credentials(&mut self, id: LinkId, step: AuthStep) {
        match self.options.credentials.clone() {
            CredentialSource::Fixed(credentials) => self.authenticate(id, &credentials),
            CredentialSource::Requested => {
                let serial = self.io.serial();
                let Some(link) = self.net.links.get_mut(&id) else { return };
                link.handshake.asked = Some((serial, step.clone()));
                let request = CredentialsRequest { link: id, address: link.route.dial.clone(), serial, step };
                self.io.request(Request::Credentials(request));
            }
        }
    }

    fn authenticate(&mut self, id: LinkId, credentials: &Credentials) {
        let Some(link) = self.net.links.get_mut(&id) else { return };
        #[cfg(feature = "http-lookup")]
        if link.route.http {
            return self.http_authenticate(id, Some(credentials));
        }
        let client_version = match &self.options.description {
            Some(description) => format!("{CLIENT_VERSION}-{description}"),
            None => CLIENT_VERSION.to_owned(),
        };
        let (auth_method_name, auth_data) = (Some(credentials.method().to_owned()), Some(credentials.data()));
        let command = if link.phase == Phase::Connected {
            link.phase = Phase::Greeting;
            Command::from(pb::CommandConnect {
                client_version,
                auth_method_name,
                auth_data,
                protocol_version: Some(PROTOCOL_VERSION),
                proxy_to_broker_url: link.route.behind.as_ref().map(|backend| backend.address.to_string()),
                feature_flags: Some(pb::FeatureFlags {
                    supports_auth_refresh: Some(true),
                    supports_broker_entry_metadata: Some(true),
                    supports_get_partitioned_metadata_without_auto_creation: Some(true),
                    ..Default::default()
                }),
                ..Default::default()
            })
        } else {
            Command::from(pb::CommandAuthResponse {
                client_version: Some(client_version),
                response: Some(pb::AuthData { auth_method_name, auth_data }),
                protocol_version: Some(PROTOCOL_VERSION),
            })
        };
        command.write_frame(&mut link.urgent);
        self.request_write(id);
    }
}

pub(super) fn max_message_size(reply: &pb::CommandConnected) -> usize {
    reply.max_message_size.filter(|&size| size > 0).map_or(DEFAULT_MAX_MESSAGE_SIZE, |size| size as usize)
}

const CLIENT_VERSION: &str = concat!("Geminga-", env!("CARGO_PKG_VERSION"));
const PROTOCOL_VERSION: i32 = 21;
const REFRESH: &[u8] = b"PulsarAuthRefresh";
const MAX_ROUNDS: u8 = 16;
const MAX_UNREAD: usize = 1 << 20;
