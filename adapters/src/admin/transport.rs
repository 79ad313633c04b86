//! Takes a call to a broker: the choice of host, credentials and redirects.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use geminga_core::internal::http::{connect_timeout, credential_headers, fixed_credentials};
use geminga_core::{Credentials, Error, ErrorKind};
use geminga_proto::ServiceUrl;

use super::call::JSON;
use super::reply::refusal;
use super::{AdminOptions, Call, Reply};
use crate::auth::{AuthContext, AuthStep};
use crate::driver::Owner;
use crate::http::{Exchange, Next, Policy, Url, connect, round_trip};
use crate::race::within;
use crate::runtime::Socket;

pub(super) struct Transport {
    owner: Arc<Owner>,
    /// One for each host of the admin URL.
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
    pub(super) fn new(owner: &Arc<Owner>, options: AdminOptions) -> Result<Self, Error> {
        let refuse = |text| Err(Error::new(ErrorKind::InvalidSettings, text));
        let url = ServiceUrl::parse(&options.url)?;
        let own = &owner.driver().security.options;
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
        // What follows `scheme://hosts/` comes before every route.
        let prefix = options.url.trim().splitn(4, '/').nth(3).unwrap_or_default();
        let bases = url.addresses().iter().map(|address| Url::parse(&format!("{scheme}://{address}/{prefix}")));
        Ok(Self {
            owner: owner.clone(),
            bases: bases.collect::<Result<_, _>>()?,
            favourite: AtomicUsize::new(0),
            fixed: fixed_credentials(own).cloned(),
            connect_timeout: connect_timeout(own),
            timeout: options.timeout.unwrap_or(own.get_operation_timeout()),
            max_reply_size: options.max_reply_size,
        })
    }

    pub(super) fn bases(&self) -> &[Url] {
        &self.bases
    }

    pub(super) async fn send(&self, call: Call) -> Result<Reply, Error> {
        let target = call.target()?;
        within(&*self.owner.driver().runtime, self.timeout, self.follow(&call, &target)).await.unwrap_or_else(|| {
            let error = Error::new(ErrorKind::Timeout, format_args!("timed out waiting for the reply to {call:?}"));
            Err(error.at(self.bases[self.favourite.load(Relaxed)].address()))
        })
    }

    /// Sends the call, and again for each redirect and for the first refusal of its credentials.
    async fn follow(&self, call: &Call, target: &str) -> Result<Reply, Error> {
        let can_refresh = self.owner.driver().security.authentication.is_some();
        let policy = if can_refresh { Policy::ADMIN } else { Policy::ADMIN.without_refresh() };
        let (url, mut socket) = self.enter(target).await?;
        let mut exchange = Exchange::new(call.method().as_str(), url, policy);
        loop {
            let credentials = self.credentials(exchange.url(), exchange.auth_step()).await?;
            let (content_type, content) = match call.content() {
                Some(body) if exchange.keeps_body() => (body.content_type.as_str(), body.bytes.as_slice()),
                _ => (JSON, &[][..]),
            };
            let mut headers: Vec<_> = credentials.iter().flat_map(credential_headers).collect();
            headers.push(("Content-Type", content_type));
            let response = round_trip(socket, &exchange, &headers, content, self.max_reply_size).await?;
            match exchange.handle_response(&response)? {
                Next::Repeat => socket = self.connect(exchange.url()).await?,
                Next::Done if (200..300).contains(&response.status) => {
                    return Ok(Reply::new(response, exchange.url().clone()));
                }
                Next::Done => return Err(refusal(&response, credentials.as_ref()).at(exchange.url().address())),
            }
        }
    }

    /// Connects to the first host that can be reached. Nothing has been sent to the others, so any call can move on.
    async fn enter(&self, target: &str) -> Result<(Url, Box<dyn Socket>), Error> {
        let first = self.favourite.load(Relaxed);
        let mut index = first;
        loop {
            let url = self.bases[index].extend(target);
            let error = match self.connect(&url).await {
                Ok(socket) => {
                    self.favourite.store(index, Relaxed);
                    return Ok((url, socket));
                }
                Err(error) => error,
            };
            index = (index + 1) % self.bases.len();
            self.favourite.store(index, Relaxed);
            if index == first {
                return Err(error);
            }
        }
    }

    async fn connect(&self, url: &Url) -> Result<Box<dyn Socket>, Error> {
        let driver = self.owner.driver();
        let socket =
            within(&*driver.runtime, self.connect_timeout, connect(&driver.dialer, &driver.security.tls, url)).await;
        socket.unwrap_or_else(|| Err(Error::new(ErrorKind::Timeout, "timed out connecting").at(url.address())))
    }

    /// Asked afresh for each host, as they can be meant for one host alone.
    async fn credentials(&self, url: &Url, step: AuthStep) -> Result<Option<Credentials>, Error> {
        let driver = self.owner.driver();
        let Some(authentication) = &driver.security.authentication else { return Ok(self.fixed.clone()) };
        let mut context = AuthContext::new(driver.dialer.clone(), url.address().clone(), step, Vec::new());
        authentication.credentials(&mut context).await.map(Some)
    }
}
