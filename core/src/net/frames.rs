//! Sorting a broker's commands: to the link itself, to a call, or to a producer or consumer.

use geminga_proto::internal::command::Command;

use super::calls::Answer;
use super::link::Phase;
use super::lookup::broker_url;
use crate::context::Cx;
use crate::ids::WireId;
use crate::signal::{Signal, Target};
use crate::{Error, LinkId};

impl Cx<'_> {
    /// Notes that the peer is alive. Gives whether its handshake is over, or `None` if the link is gone.
    #[inline]
    pub(crate) fn heard_from(&mut self, id: LinkId) -> Option<bool> {
        let link = self.net.links.get_mut(&id)?;
        link.keep_alive.frame_came();
        Some(link.phase == Phase::Ready)
    }

    /// Takes any command but a receipt or a message. An error ends the link.
    pub(crate) fn command_came(&mut self, id: LinkId, command: Command) -> Result<(), Error> {
        let now = self.io.now();
        let Some(link) = self.net.links.get_mut(&id) else { return Ok(()) };
        let (phase, route) = (link.phase, link.route.clone());
        match command {
            Command::Ping if phase != Phase::Dialing => {
                link.keep_alive.ping_came(now);
                self.request_write(id);
            }
            Command::Unknown(_) => {}
            Command::Pong => link.keep_alive.pong_came(),
            Command::Connected(reply) if phase == Phase::Greeting => self.accepted(id, &reply),
            Command::AuthChallenge(challenge) if matches!(phase, Phase::Greeting | Phase::Ready) => {
                self.challenged(id, challenge);
            }
            Command::Error(error) if phase != Phase::Ready || error.request_id == u64::MAX => {
                return Err(Error::refused(error.error, &error.message));
            }
            command if phase != Phase::Ready => {
                return Err(Error::protocol(format_args!("{} came before the handshake was over", command.name())));
            }
            Command::CloseProducer(close) => {
                let next = route.toward(&close.assigned_broker_service_url, &close.assigned_broker_service_url_tls);
                self.closed_by_broker(id, close.producer_id, next);
            }
            Command::CloseConsumer(close) => {
                let next = route.toward(&close.assigned_broker_service_url, &close.assigned_broker_service_url_tls);
                self.closed_by_broker(id, close.consumer_id, next);
            }
            Command::TopicMigrated(moved) => {
                let url = broker_url(route.tls, &moved.broker_service_url, &moved.broker_service_url_tls)?;
                self.signal_bound(id, moved.resource_id, |wire| Signal::Migrated(wire, url));
            }
            Command::SendError(ref error) => self.push(id, error.producer_id, command),
            Command::ActiveConsumerChange(ref change) => self.push(id, change.consumer_id, command),
            Command::ReachedEndOfTopic(ref end) => self.push(id, end.consumer_id, command),
            Command::WatchTopicUpdate(ref update) => self.push(id, update.watcher_id, command),
            command => {
                link.keep_alive.frame_came();
                let Some(answer) = Answer::of(&command) else {
                    return Err(Error::protocol(format_args!("{} is out of place here", command.name())));
                };
                self.answered(id, answer, command)?;
            }
        }
        Ok(())
    }

    fn closed_by_broker(&mut self, link: LinkId, wire: u64, next: Option<super::Route>) {
        let error = self.blame(link, Error::let_go());
        if self.signal_bound(link, wire, |wire| Signal::Detached { wire, error, next }).is_some() {
            self.unbind(WireId(wire));
        }
    }

    fn push(&mut self, link: LinkId, wire: u64, command: Command) {
        self.signal_bound(link, wire, |wire| Signal::Pushed(wire, Box::new(command)));
    }

    /// Traffic for an unknown id is normal after a close, and is dropped.
    fn signal_bound(&mut self, link: LinkId, wire: u64, signal: impl FnOnce(WireId) -> Signal) -> Option<Target> {
        self.net.bound(link, wire).inspect(|&target| self.io.signal(target, signal(WireId(wire))))
    }
}
