//! A small HTTP client, over the driver's own resolving and dialling. Each request has a connection of its own.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::time::Duration;

use futures_io::{AsyncRead, AsyncWrite};
use geminga_core::internal::http::{MAX_REDIRECTS, ResponseParser, write_request};
pub(crate) use geminga_core::internal::http::{Response, Url, escape};
use zeroize::Zeroizing;

use crate::driver::Driver;
use crate::runtime::Socket;
use crate::tls::Connector;
use crate::{Error, ErrorKind};

pub(crate) struct HttpClient<'a> {
    pub(crate) driver: &'a Driver,
    pub(crate) tls: &'a Connector,
    /// For a request with all its redirects.
    pub(crate) timeout: Duration,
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
        let response = self.driver.within(self.timeout, self.follow(&request)).await;
        (response.unwrap_or_else(|| Err(Error::new(ErrorKind::Timeout, "timed out waiting for an HTTP response"))))
            .map_err(|error| error.at(request.url.address()))
    }

    async fn follow(&self, request: &Request<'_>) -> Result<Response, Error> {
        let mut url = request.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.exchange(request, &url).await.map_err(|error| error.at(url.address()))?;
            let Some(location) = response.location() else { return Ok(response) };
            url = url.follow(location)?;
            if !request.any_host && url.address().host() != request.url.address().host() {
                let text = format_args!("{} redirects to {url}, and secrets do not go to another host", request.url);
                return Err(Error::new(ErrorKind::InvalidSettings, text));
            }
        }
        Err(Error::new(ErrorKind::Protocol, format_args!("it was redirected more than {MAX_REDIRECTS} times")))
    }

    async fn exchange(&self, request: &Request<'_>, url: &Url) -> Result<Response, Error> {
        let mut bytes = Zeroizing::new(Vec::with_capacity(READ + request.body.len()));
        let headers = [request.headers, &[("Connection", "close")]].concat();
        write_request(&mut bytes, request.method, url, &headers, request.body)?;
        let mut socket = self.driver.connect_plain(url.address()).await?;
        if url.is_tls() {
            socket = self.tls.secure(&*self.driver.runtime, url.address().host(), socket).await?;
        }
        write_all(&mut socket, &bytes).await?;
        let mut parser = ResponseParser::new(self.max_body);
        bytes.resize(READ, 0);
        loop {
            let count = poll_fn(|cx| Pin::new(&mut socket).poll_read(cx, &mut bytes)).await?;
            parser.extend(&bytes[..count]);
            if let Some(response) = parser.next_response()? {
                return Ok(response);
            }
            if count == 0 {
                let cut = || Error::new(ErrorKind::Connection, "the server hung up before its response was whole");
                return parser.open_ended().cloned().ok_or_else(cut);
            }
        }
    }
}

async fn write_all(socket: &mut Box<dyn Socket>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match poll_fn(|cx| Pin::new(&mut *socket).poll_write(cx, bytes)).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => bytes = &bytes[count..],
        }
    }
    poll_fn(|cx| Pin::new(&mut *socket).poll_flush(cx)).await
}

const READ: usize = 16 << 10;
