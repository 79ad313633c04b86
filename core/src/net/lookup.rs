//! Questions for a cluster as a whole: who serves a topic, how it is partitioned, what exists.

use bytes::Bytes;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::pb;
use geminga_proto::{ErrorCode, ServiceUrl, TopicName};

use super::{Lane, Route};
use crate::context::Cx;
use crate::ids::CallId;
use crate::options::to_pairs;
use crate::signal::{Reply, Target};
use crate::time::Time;
use crate::{Error, ErrorKind, LinkId, SchemaInfo};

#[derive(Clone, Debug)]
pub(crate) enum Question {
    Locate(TopicName),
    /// Asking can create the topic, unless `create` is off.
    Partitions {
        topic: TopicName,
        create: bool,
    },
    Topics {
        namespace: String,
        persistent: bool,
        non_persistent: bool,
    },
    /// The latest schema, or the one of that version.
    Schema {
        topic: TopicName,
        version: Option<Bytes>,
    },
}

/// One attempt at a question.
pub(super) struct Inquiry {
    pub(super) question: Question,
    /// The host of the service URL that was asked first. It is the proxy, if the answer says to use one.
    entrance: Route,
    redirects: u8,
    /// Whether a lookup is out in the question's place, to learn what the broker supports.
    scouting: bool,
}

impl Cx<'_> {
    /// Makes one attempt at a question, following redirects. `cluster` stands in for the client's service URL.
    pub(crate) fn ask(
        &mut self,
        target: Target,
        cluster: Option<&ServiceUrl>,
        deadline: Time,
        question: Question,
    ) -> CallId {
        let entrance = self.net.cluster.entrance(cluster);
        #[cfg(feature = "http-lookup")]
        if entrance.http {
            let id = self.new_call(target, deadline, "");
            self.net.calls.entry(id).and_modify(|call| {
                call.inquiry =
                    Some(Box::new(Inquiry { question, entrance: entrance.clone(), redirects: 0, scouting: false }));
            });
            self.ask_over_http(id, entrance);
            return id;
        }
        let lane = if matches!(question, Question::Topics { .. }) { Lane::Listings } else { Lane::Traffic(0) };
        let (link, id) = (self.pooled(entrance.clone(), lane), self.new_call(target, deadline, ""));
        // The client's own polls are of topics that it uses. The user's question must not create one.
        let scout = match (&question, target) {
            (Question::Partitions { topic, create: false }, Target::Query(_))
                if !self.peer(link).is_some_and(|peer| peer.counts_without_creating) =>
            {
                Some(Question::Locate(topic.clone()))
            }
            _ => None,
        };
        self.send_call(id, link, &self.phrase(scout.as_ref().unwrap_or(&question), id, false));
        if let Some(call) = self.net.calls.get_mut(&id) {
            call.inquiry = Some(Box::new(Inquiry { question, entrance, redirects: 0, scouting: scout.is_some() }));
        }
        id
    }

    pub(super) fn phrase(&self, question: &Question, CallId(request_id): CallId, authoritative: bool) -> Command {
        match question {
            Question::Locate(topic) => Command::from(pb::CommandLookupTopic {
                topic: topic.to_string(),
                request_id,
                authoritative: Some(authoritative),
                advertised_listener_name: self.options.listener_name.clone().filter(|name| !name.trim().is_empty()),
                properties: to_pairs(&self.options.lookup_properties),
                ..Default::default()
            }),
            Question::Partitions { topic, create } => Command::from(pb::CommandPartitionedTopicMetadata {
                topic: topic.to_string(),
                request_id,
                metadata_auto_creation_enabled: (!create).then_some(false),
                ..Default::default()
            }),
            Question::Topics { namespace, persistent, non_persistent } => {
                use pb::command_get_topics_of_namespace::Mode;
                let mode = match (persistent, non_persistent) {
                    (true, true) => Mode::All,
                    (false, true) => Mode::NonPersistent,
                    (_, false) => Mode::Persistent,
                };
                Command::from(pb::CommandGetTopicsOfNamespace {
                    request_id,
                    namespace: namespace.clone(),
                    mode: Some(mode.into()),
                    ..Default::default()
                })
            }
            Question::Schema { topic, version } => Command::from(pb::CommandGetSchema {
                request_id,
                topic: topic.to_string(),
                schema_version: version.clone(),
            }),
        }
    }

    pub(super) fn inquiry_answered(&mut self, id: CallId, link: LinkId, answer: Result<Command, Error>) {
        let Some(inquiry) = self.net.calls.get_mut(&id).and_then(|call| call.inquiry.as_mut()) else { return };
        let reply = match answer {
            Ok(Command::LookupResponse(_)) if std::mem::take(&mut inquiry.scouting) => {
                let question = inquiry.question.clone();
                if self.peer(link).is_some_and(|peer| peer.counts_without_creating) {
                    return self.send_call(id, link, &self.phrase(&question, id, false));
                }
                let text = "it is too old to say whether a topic exists without creating it";
                Err(Error::new(ErrorKind::Refused(ErrorCode::UnsupportedVersionError), text))
            }
            Ok(Command::LookupResponse(reply)) => match inquiry.route(&reply) {
                Ok(route) if reply.response == Some(REDIRECT) => {
                    let question = inquiry.question.clone();
                    let next = self.pooled(route, Lane::Traffic(0));
                    return self.send_call(id, next, &self.phrase(&question, id, reply.authoritative()));
                }
                route => route.map(Reply::Route),
            },
            Ok(Command::PartitionedMetadataResponse(reply)) => match reply.partitions() {
                count @ ..=MAX_PARTITIONS => Ok(Reply::Partitions(count)),
                count => {
                    Err(Error::protocol(format_args!("{count} partitions are more than the limit of {MAX_PARTITIONS}")))
                }
            },
            Ok(Command::GetTopicsOfNamespaceResponse(reply)) => {
                let names = reply.topics.iter().filter_map(|name| TopicName::parse(name).ok()).collect();
                Ok(Reply::Topics(names, self.peer(link).filter(|peer| peer.watches_topics).map(|_| link)))
            }
            Ok(Command::GetSchemaResponse(reply)) => Ok(Reply::Schema(reply.schema.map(SchemaInfo::from_wire))),
            Ok(other) => Err(Error::protocol(format_args!("{} is out of place here", other.name()))),
            Err(error) => match (error.code(), &inquiry.question) {
                (Some(ErrorCode::TopicNotFound), Question::Schema { .. }) => Ok(Reply::Schema(None)),
                (Some(ErrorCode::ServiceNotReady | ErrorCode::TooManyRequests), _) => {
                    self.try_another_host(link);
                    Err(error)
                }
                _ => Err(error),
            },
        };
        self.finish(id, reply);
    }
}

impl Inquiry {
    pub(super) fn route(&mut self, reply: &pb::CommandLookupTopicResponse) -> Result<Route, Error> {
        self.redirects += u8::from(reply.response == Some(REDIRECT));
        if self.redirects > MAX_REDIRECTS {
            return Err(Error::protocol(format_args!("the lookup was redirected more than {MAX_REDIRECTS} times")));
        }
        let tls = self.entrance.tls;
        let broker = broker_url(tls, &reply.broker_service_url, &reply.broker_service_url_tls)?.addresses()[0].clone();
        Ok(match reply.proxy_through_service_url() {
            true => Route { behind: Some(broker), ..self.entrance.clone() },
            false => Route { dial: broker, behind: None, tls, http: false },
        })
    }
}

/// Picks the URL that fits the client's scheme. A client on TLS never takes a plain one.
pub(super) fn broker_url(tls: bool, plain: &Option<String>, secure: &Option<String>) -> Result<ServiceUrl, Error> {
    let Some(text) = (if tls { secure } else { plain }).as_deref().filter(|text| !text.is_empty()) else {
        let missing = if tls { "TLS" } else { "plain-text" };
        return Err(Error::settings(format_args!("the broker advertises no {missing} address")));
    };
    let url = ServiceUrl::parse(text)
        .map_err(|error| Error::protocol(format_args!("the broker named a bad URL: {error}")))?;
    if url.is_tls() != tls || url.is_http() {
        return Err(Error::settings(format_args!("the broker advertises {url}, which has another scheme than ours")));
    }
    Ok(url)
}

const REDIRECT: i32 = pb::command_lookup_topic_response::LookupType::Redirect as i32;
const MAX_REDIRECTS: u8 = 20;
/// Each partition costs memory, and the count is the peer's word.
pub(super) const MAX_PARTITIONS: u32 = 100_000;
