//! Takes a call to a broker: the choice of host, credentials and redirects.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use geminga_core::internal::http::MAX_REDIRECTS;
use geminga_proto::ServiceUrl;

use super::call::JSON;
use super::reply::refusal;
use super::{AdminOptions, Call, Method, Reply};
use crate::auth::{AuthContext, AuthStep};
use crate::http::{Url, connect, exchange, too_many_redirects};
use crate::runtime::Socket;
use crate::{Client, Credentials, Error, ErrorKind};

pub(super) struct Transport {
    client: Client,
    bases: Vec<Url>,
    /// The base to try first: the last that could be reached.
    favourite: AtomicUsize,
    /// Used unless the client has an authentication method.
    fixed: Option<Credentials>,
    connect_timeout: Duration,
    timeout: Duration,
    max_reply_size: usize,
}

impl Transport {
    pub(super) fn new(client: &Client, options: AdminOptions) -> Result<Self, Error> {
        let refuse = |text| Err(Error::new(ErrorKind::InvalidSettings, text));
        let (url, own) = (ServiceUrl::parse(&options.url)?, &client.driver().security.options);
        if !url.is_http() {
            return refuse("the admin URL must be http:// or https://, which is another port than the service URL's");
        }
        if own.uses_tls()? && !url.is_tls() {
            return refuse("the client uses TLS, but the admin URL is plain text: use https://");
        }
        if options.timeout == Some(Duration::ZERO) {
            return refuse("the admin timeout must be more than zero");
        }
        let scheme = if url.is_tls() { "https" } else { "http" };
        let prefix = options.url.trim().splitn(4, '/').nth(3).unwrap_or_default();
        let bases = url.addresses().iter().map(|address| Url::parse(&format!("{scheme}://{address}/{prefix}")));
        Ok(Self {
            client: client.clone(),
            bases: bases.collect::<Result<_, _>>()?,
            favourite: AtomicUsize::new(0),
            fixed: own.fixed_credentials().cloned(),
            connect_timeout: own.dial_timeout(),
            timeout: options.timeout.unwrap_or(own.get_operation_timeout()),
            max_reply_size: options.max_reply_size,
        })
    }

    pub(super) fn bases(&self) -> &[Url] {
        &self.bases
    }

    pub(super) async fn send(&self, call: Call) -> Result<Reply, Error> {
        let target = call.target()?;
        self.client.driver().within(self.timeout, self.follow(&call, &target)).await.unwrap_or_else(|| {
            let error = Error::new(ErrorKind::Timeout, format_args!("timed out waiting for the reply to {call:?}"));
            Err(error.at(self.bases[self.favourite.load(Relaxed)].address()))
        })
    }

    async fn follow(&self, call: &Call, target: &str) -> Result<Reply, Error> {
        let (mut method, mut body) = (call.method, call.body.as_ref());
        let (mut redirects, mut step, mut next) = (0, AuthStep::Connect, None);
        let mut refreshed = self.client.driver().security.authentication.is_none();
        loop {
            let (url, socket) = match next {
                Some(url) => self.connect(url).await?,
                None => self.enter(target).await?,
            };
            let credentials = self.credentials(&url, std::mem::replace(&mut step, AuthStep::Connect)).await?;
            let (content_type, content) = body.map_or((JSON, &[][..]), |(kind, content)| (kind, content));
            let headers: Vec<_> = credentials
                .iter()
                .flat_map(Credentials::http_headers)
                .chain([("Content-Type", content_type)])
                .collect();
            let response = exchange(socket, method.as_str(), &url, &headers, content, self.max_reply_size).await?;
            next = Some(match (response.location(), response.status) {
                (Some(_), _) if redirects == MAX_REDIRECTS => return Err(too_many_redirects().at(url.address())),
                (Some(location), status) => {
                    if status == SEE_OTHER {
                        (method, body) = (Method::Get, None);
                    }
                    redirects += 1;
                    url.follow(location)?
                }
                (None, 200..300) => return Ok(Reply::new(response, url)),
                (None, 401) if !refreshed => {
                    (step, refreshed) = (AuthStep::Refresh, true);
                    url
                }
                (None, _) => return Err(refusal(&response, credentials.as_ref()).at(url.address())),
            });
        }
    }

    /// Connects to the first host that can be reached. Nothing has been sent to the others, so any call can move on.
    async fn enter(&self, target: &str) -> Result<(Url, Box<dyn Socket>), Error> {
        let (first, count) = (self.favourite.load(Relaxed), self.bases.len());
        let mut index = first;
        loop {
            let outcome = self.connect(self.bases[index].extend(target)).await;
            index = if outcome.is_ok() { index } else { (index + 1) % count };
            self.favourite.store(index, Relaxed);
            if outcome.is_ok() || index == first {
                return outcome;
            }
        }
    }

    async fn connect(&self, url: Url) -> Result<(Url, Box<dyn Socket>), Error> {
        let driver = self.client.driver();
        let socket = driver.within(self.connect_timeout, connect(driver, &driver.security.tls, &url)).await;
        match socket.unwrap_or_else(|| Err(Error::new(ErrorKind::Timeout, "timed out connecting"))) {
            Ok(socket) => Ok((url, socket)),
            Err(error) => Err(error.at(url.address())),
        }
    }

    /// Asked afresh for each host, as they can be meant for one host alone.
    async fn credentials(&self, url: &Url, step: AuthStep) -> Result<Option<Credentials>, Error> {
        let driver = self.client.driver();
        let Some(authentication) = &driver.security.authentication else { return Ok(self.fixed.clone()) };
        let mut context = AuthContext::new(driver.clone(), url.address().clone(), step, Vec::new());
        authentication.credentials(&mut context).await.map(Some)
    }
}

const SEE_OTHER: u16 = 303;
