//! Requests whose headers and body stay the same through redirects, as those to an issuer of tokens do.

use std::time::Duration;

use geminga_core::{Error, ErrorKind};

use super::{Exchange, Next, Policy, ProxySettings, Response, Url, connect, round_trip};
use crate::dialer::Dialer;
use crate::race::within;
use crate::runtime::Socket;
use crate::tls::Connector;

/// How to reach a token server, and how long to wait for it.
pub(crate) struct HttpClient<'a> {
    pub(crate) dialer: &'a Dialer,
    pub(crate) tls: &'a Connector,
    pub(crate) proxy: &'a ProxySettings,
    /// For each connection, with its proxy and its TLS handshake.
    pub(crate) connect_timeout: Duration,
    /// From each request to the end of its response.
    pub(crate) read_timeout: Duration,
    pub(crate) max_body: usize,
}

pub(crate) struct Request<'a> {
    pub(crate) method: &'static str,
    pub(crate) url: &'a Url,
    pub(crate) headers: &'a [(&'a str, &'a str)],
    pub(crate) body: &'a [u8],
    /// Whether a redirect may take the headers and the body to another host. None ever leads from TLS to plain text.
    pub(crate) any_host: bool,
}

impl HttpClient<'_> {
    /// Gives the first response that is not a redirect, whatever its status.
    pub(crate) async fn send(&self, request: Request<'_>) -> Result<Response, Error> {
        self.follow(&request).await.map_err(|error| error.at(request.url.address()))
    }

    async fn connect(&self, url: &Url) -> Result<Box<dyn Socket>, Error> {
        let Some(proxy) = self.proxy.on_the_way_to(url)? else { return connect(self.dialer, self.tls, url).await };
        let tunnel = proxy.tunnel(self.dialer, url.address()).await?;
        self.tls.secure(self.dialer.runtime(), url.address().host(), tunnel).await
    }

    async fn follow(&self, request: &Request<'_>) -> Result<Response, Error> {
        let policy = if request.any_host { Policy::TOKEN_SERVER.with_any_host() } else { Policy::TOKEN_SERVER };
        let mut exchange = Exchange::new(request.method, request.url.clone(), policy);
        loop {
            let response = self.send_once(&exchange, request).await?;
            if exchange.handle_response(&response)? == Next::Done {
                return Ok(response);
            }
        }
    }

    async fn send_once(&self, exchange: &Exchange, request: &Request<'_>) -> Result<Response, Error> {
        let Some(socket) = within(self.dialer.runtime(), self.connect_timeout, self.connect(exchange.url())).await
        else {
            return Err(Error::new(ErrorKind::Timeout, "timed out connecting"));
        };
        let response = round_trip(socket?, exchange, request.headers, request.body, self.max_body);
        let response = within(self.dialer.runtime(), self.read_timeout, response).await;
        response.unwrap_or_else(|| Err(Error::new(ErrorKind::Timeout, "timed out waiting for an HTTP response")))
    }
}
