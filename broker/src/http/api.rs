//! Requests and replies of the admin port, who may make them, and the routes that concern the whole broker.

use std::net::SocketAddr;

use bytes::Bytes;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{namespaces, schemas, topics};
use crate::Error;
use crate::engine::{Engine, admin};
use crate::policy::Action;
use crate::server::Server;

pub(super) struct Call {
    pub(super) method: String,
    /// Decoded.
    segments: Vec<String>,
    query: Vec<(String, String)>,
    token: Vec<u8>,
    body: Bytes,
    local: SocketAddr,
}

#[derive(Clone, Debug)]
pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) headers: Vec<(&'static str, String)>,
    pub(super) body: Bytes,
}

pub(super) type Outcome = Result<Reply, Reply>;

/// A request with the broker that it is for, and the roles of whoever made it.
pub(super) struct Context<'a> {
    pub(super) engine: &'a mut Engine,
    pub(super) call: &'a Call,
    roles: Vec<String>,
}

pub(super) fn route(server: &mut Server, call: &Call) -> Outcome {
    let path: Vec<&str> = call.segments.iter().map(String::as_str).collect();
    // Probes have no token.
    if let ("GET", ["admin", "v2", "brokers", "health" | "ready"] | ["status.html"]) = (&*call.method, &path[..]) {
        return Ok(Reply::text("ok"));
    }
    let urls = server.urls(call.local);
    let engine = &mut server.engine;
    let identity = engine.authenticate(&call.token).map_err(|refusal| {
        let mut reply = Reply::error(401, refusal.message);
        reply.headers.push(("www-authenticate", "Bearer".into()));
        reply
    })?;
    let mut context = Context { engine, call, roles: identity.roles };
    match (&*call.method, &path[..]) {
        ("GET", ["lookup", "v2", "topic", domain, tenant, namespace, topic]) => {
            let name = topic_name(domain, tenant, namespace, topic)?;
            context.allow_on(&name, Action::Look)?;
            context.engine.check_namespace(name.namespace()).map_err(|refusal| Reply::error(404, refusal.message))?;
            let settings = context.engine.settings();
            let url = settings.advertised_url.clone().or(urls.0).unwrap_or_default();
            // The C++ client wants both keys, whichever it uses.
            let tls_url = settings.advertised_tls_url.clone().or(urls.1).unwrap_or_default();
            let http = format!("http://{}", SocketAddr::new(call.local.ip().to_canonical(), call.local.port()));
            Ok(Reply::json(&json!({ "brokerUrl": url, "brokerUrlTls": tls_url, "nativeUrl": url, "httpUrl": http })))
        }
        ("GET", ["admin", "v2", "brokers", "version"]) => Ok(Reply::text(&context.engine.settings().server_version)),
        ("GET", ["admin", "v2", "clusters"]) => Ok(Reply::json(&json!(["standalone"]))),
        (_, ["admin", "v2", "tenants", rest @ ..]) => namespaces::tenants(&mut context, rest),
        (_, ["admin", "v2", "namespaces", rest @ ..]) => namespaces::namespaces(&mut context, rest),
        (_, ["admin", "v2", "schemas", tenant, namespace, topic, rest @ ..]) => {
            schemas::route(&mut context, &topic_name("persistent", tenant, namespace, topic)?, rest)
        }
        (_, ["admin", "v2", domain @ ("persistent" | "non-persistent"), tenant, namespace, rest @ ..]) => match rest {
            [] | ["partitioned"] if call.method == "GET" => {
                topics::list(&context, &topic_name(domain, tenant, namespace, "t")?, !rest.is_empty())
            }
            [topic, rest @ ..] => topics::route(&mut context, &topic_name(domain, tenant, namespace, topic)?, rest),
            [] => Err(call.unknown()),
        },
        _ => Err(call.unknown()),
    }
}

fn topic_name(domain: &str, tenant: &str, namespace: &str, topic: &str) -> Result<geminga_proto::TopicName, Error> {
    admin::parse(&format!("{domain}://{tenant}/{namespace}/{topic}"))
}

impl Context<'_> {
    pub(super) fn may(&self, action: Action, persistent: bool, namespace: &str) -> bool {
        self.engine.settings().policy.allows(&self.roles, action, persistent, namespace)
    }

    pub(super) fn allow(&self, action: Action, persistent: bool, namespace: &str) -> Result<(), Reply> {
        if self.may(action, persistent, namespace) {
            return Ok(());
        }
        Err(Reply::error(403, format!("The roles {:?} are not authorized for this in {namespace}", self.roles)))
    }

    pub(super) fn allow_on(&self, topic: &geminga_proto::TopicName, action: Action) -> Result<(), Reply> {
        if action == Action::Look && crate::engine::is_coordinator_topic(topic) {
            return Ok(());
        }
        self.allow(action, topic.is_persistent(), topic.namespace())
    }
}

impl Call {
    pub(super) fn new(head: &hyper::http::request::Parts, body: Bytes, local: SocketAddr) -> Result<Self, Reply> {
        let pairs =
            head.uri.query().unwrap_or_default().split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        Ok(Self {
            method: head.method.to_string(),
            segments: head
                .uri
                .path()
                .split('/')
                .filter(|segment| !segment.is_empty())
                .map(decode)
                .collect::<Result<_, _>>()?,
            query: pairs.map(|(key, value)| Ok((decode(key)?, decode(value)?))).collect::<Result<_, Reply>>()?,
            token: head.headers.get("authorization").map(|value| value.as_bytes().into()).unwrap_or_default(),
            body,
            local,
        })
    }

    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn flag(&self, name: &str, default: bool) -> bool {
        self.parameter(name).map_or(default, |value| value.eq_ignore_ascii_case("true"))
    }

    /// The body; an empty one is null.
    pub(super) fn json(&self) -> Result<Value, Reply> {
        match self.body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&self.body).trim_ascii() {
            [] => Ok(Value::Null),
            text => serde_json::from_slice(text)
                .map_err(|error| Reply::error(400, format!("The body is not JSON: {error}"))),
        }
    }

    pub(super) fn unknown(&self) -> Reply {
        Reply::error(404, format!("This broker does not serve {} /{}", self.method, self.segments.join("/")))
    }
}

/// Java's clients encode names as a form does, where a plus is a space.
pub(super) fn decode(text: &str) -> Result<String, Reply> {
    match percent_decode_str(&text.replace('+', " ")).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(Reply::error(400, "The path or the query is not UTF-8")),
    }
}

impl Reply {
    pub(super) fn new(content_type: &str, body: impl Into<Bytes>) -> Self {
        Self { status: 200, headers: vec![("content-type", content_type.into())], body: body.into() }
    }

    pub(super) fn done() -> Self {
        Self { status: 204, headers: Vec::new(), body: Bytes::new() }
    }

    pub(super) fn text(text: &str) -> Self {
        Self::new("text/plain", text.to_owned())
    }

    /// As on Apache Pulsar, a value that is not set is an empty reply.
    pub(super) fn json(value: &Value) -> Self {
        Self::new("application/json", if value.is_null() { String::new() } else { value.to_string() })
    }

    pub(super) fn error(status: u16, reason: impl Into<String>) -> Self {
        Self { status, ..Self::json(&json!({ "reason": reason.into() })) }
    }

    /// [`Error::NotAllowed`] has a status of its own on many routes.
    pub(super) fn not_allowed_as(status: u16) -> impl Fn(Error) -> Self {
        move |error| if let Error::NotAllowed(reason) = error { Self::error(status, reason) } else { error.into() }
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::InvalidName(_) | Error::InUse(_) => 412,
            Error::NotFound(_) => 404,
            Error::AlreadyExists(_) => 409,
            Error::NotAllowed(_) => 405,
            Error::Storage(_) | Error::Listen(_) => 500,
            Error::ShutDown => 503,
        };
        Self::error(status, error.to_string())
    }
}
