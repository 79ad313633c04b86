//! The broker's admin REST interface.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use ureq::http::Request;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use crate::outcome::{Expecting as _, Outcome, excerpt, failed, holds};
use crate::target::Trust;

pub(crate) struct Admin {
    url: String,
    token: Option<String>,
    agent: ureq::Agent,
    #[cfg(test)]
    pub(crate) tampering: std::sync::OnceLock<Tampering>,
}

/// How a test makes the interface seem wrong.
#[cfg(test)]
pub(crate) enum Tampering {
    /// This status becomes a success.
    Allows(u16),
    /// One part of a route becomes another.
    Reroutes(&'static str, &'static str),
}

impl Admin {
    pub(crate) fn new(url: &str, token: Option<String>, trust: Option<&Trust>, patience: Duration) -> Outcome<Self> {
        let mut config = (ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0))
            .proxy(None)
            .timeout_global(Some(patience * 3));
        if let Some(trust) = trust {
            let convert = |chain: &[_]| -> Vec<_> {
                chain
                    .iter()
                    .map(|der: &rustls::pki_types::CertificateDer<'_>| Certificate::from_der(der).to_owned())
                    .collect()
            };
            let identity = match &trust.identity {
                Some((chain, key)) => Some(ClientCert::new_with_certs(
                    &convert(chain),
                    PrivateKey::from_pem(key).expecting("a private key")?,
                )),
                None => None,
            };
            let tls = (TlsConfig::builder().root_certs(RootCerts::new_with_certs(&convert(&trust.roots))))
                .client_cert(identity)
                .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
            config = config.tls_config(tls.build());
        }
        Ok(Self {
            url: url.trim_end_matches('/').into(),
            token,
            agent: config.build().new_agent(),
            #[cfg(test)]
            tampering: Default::default(),
        })
    }

    /// The status and the body of a call on `topic`, whose path `rest` continues. A null `body` sends none.
    pub(crate) fn call(&self, method: &str, topic: &str, rest: &str, body: &Value) -> Outcome<(u16, Value)> {
        #[cfg(test)]
        match self.tampering.get() {
            Some(&Tampering::Allows(refusal)) => {
                let (status, body) = self.send(method, topic, rest, body)?;
                return Ok((if status == refusal { 204 } else { status }, body));
            }
            Some(Tampering::Reroutes(from, to)) => return self.send(method, topic, &rest.replace(from, to), body),
            None => {}
        }
        self.send(method, topic, rest, body)
    }

    fn send(&self, method: &str, topic: &str, rest: &str, body: &Value) -> Outcome<(u16, Value)> {
        let mut url = format!("{}/admin/v2/{}{rest}", self.url, topic.replacen("://", "/", 1));
        let what = format!("an answer to {method} {url}");
        for _ in 0..10 {
            let mut request = Request::builder().method(method).uri(&url).header("Content-Type", "application/json");
            if let Some(token) = &self.token {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            let response = match method {
                "GET" | "DELETE" => self.agent.run(request.body(()).expecting(&what)?),
                _ => self
                    .agent
                    .run(request.body(if body.is_null() { String::new() } else { body.to_string() }).expecting(&what)?),
            };
            let mut response = response.expecting(&what)?;
            let location = response.headers().get("location").and_then(|location| location.to_str().ok());
            let (307, Some(location)) = (response.status().as_u16(), location) else {
                let text = response.body_mut().read_to_string().expecting(&what)?;
                return Ok((response.status().as_u16(), serde_json::from_str(&text).unwrap_or(Value::String(text))));
            };
            holds(
                location.starts_with("https:") || !url.starts_with("https:"),
                "a redirect that keeps to HTTPS",
                location,
            )?;
            url = location.into();
        }
        Err(failed(what, "10 redirects"))
    }

    pub(crate) fn status(&self, method: &str, topic: &str, rest: &str, body: &Value) -> Outcome<u16> {
        self.call(method, topic, rest, body).map(|(status, _)| status)
    }

    /// The body of a call that must succeed.
    pub(crate) fn must(&self, method: &str, topic: &str, rest: &str, body: &Value) -> Outcome<Value> {
        match self.call(method, topic, rest, body)? {
            (200..300, body) => Ok(body),
            (status, body) => Err(failed(
                format!("{method} {topic}{rest} to succeed"),
                format!("{status} {}", excerpt(&body.to_string(), 0)),
            )),
        }
    }

    pub(crate) fn get(&self, topic: &str, rest: &str) -> Outcome<Value> {
        self.must("GET", topic, rest, &Value::Null)
    }

    pub(crate) fn unload(&self, topic: &str) -> Outcome {
        self.must("PUT", topic, "/unload", &Value::Null).map(drop)
    }

    pub(crate) fn terminate(&self, topic: &str) -> Outcome {
        self.must("POST", topic, "/terminate", &Value::Null).map(drop)
    }

    /// Deletes a topic of either kind, if it exists.
    pub(crate) fn remove(&self, topic: &str, partitioned: bool) -> Outcome {
        let status = self.status(
            "DELETE",
            topic,
            if partitioned { "/partitions?force=true" } else { "?force=true" },
            &Value::Null,
        )?;
        holds(matches!(status, 200..300 | 404), &format!("{topic} to be deleted"), status)
    }
}
