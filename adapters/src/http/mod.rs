//! A small HTTP client, over the client's own resolving and dialling. Each request has a connection of its own.
//!
//! It only moves bytes. What a redirect or a 401 leads to is decided by the core's [`Exchange`].

#[cfg(any(feature = "oauth2", feature = "athenz"))]
mod client;
#[cfg(any(feature = "oauth2", feature = "athenz"))]
mod proxy;

use std::future::poll_fn;
use std::io;
use std::pin::Pin;

use futures_io::{AsyncRead, AsyncWrite};
use geminga_core::internal::http::ResponseParser;
pub(crate) use geminga_core::internal::http::{Exchange, Next, Policy, Response, Url, escape};
use geminga_core::{Error, ErrorKind};
use zeroize::Zeroizing;

#[cfg(any(feature = "oauth2", feature = "athenz"))]
pub(crate) use self::client::{HttpClient, Request};
#[cfg(any(feature = "oauth2", feature = "athenz"))]
pub(crate) use self::proxy::ProxySettings;
use crate::dialer::Dialer;
use crate::runtime::Socket;
use crate::tls::Connector;

/// Connects to the URL's server, with TLS if the URL asks for it.
pub(crate) async fn connect(dialer: &Dialer, tls: &Connector, url: &Url) -> Result<Box<dyn Socket>, Error> {
    let name_server = |error: Error| error.at(url.address());
    let socket = dialer.connect(url.address()).await.map_err(name_server)?;
    if !url.is_tls() {
        return Ok(socket);
    }
    tls.secure(dialer.runtime(), url.address().host(), socket).await.map_err(name_server)
}

/// Sends the exchange's next request, and reads its response.
pub(crate) async fn round_trip(
    mut socket: Box<dyn Socket>,
    exchange: &Exchange,
    headers: &[(&str, &str)],
    body: &[u8],
    max_body: usize,
) -> Result<Response, Error> {
    // One buffer takes the request and then each read, and is wiped at the end.
    let mut bytes = Zeroizing::new(Vec::with_capacity(READ + body.len()));
    exchange.write_request(&mut bytes, &[headers, &[("Connection", "close")]].concat(), body)?;
    let response = match write_all(&mut socket, &bytes).await {
        Ok(()) => read_response(&mut socket, &mut bytes, max_body).await,
        Err(error) => Err(error.into()),
    };
    response.map_err(|error| error.at(exchange.url().address()))
}

async fn read_response(socket: &mut Box<dyn Socket>, buffer: &mut Vec<u8>, max_body: usize) -> Result<Response, Error> {
    let mut parser = ResponseParser::new(max_body);
    buffer.resize(READ, 0);
    loop {
        let count = poll_fn(|cx| Pin::new(&mut *socket).poll_read(cx, buffer)).await?;
        parser.extend(&buffer[..count]);
        if let Some(response) = parser.next_response()? {
            return Ok(response);
        }
        if count == 0 {
            let cut = || Error::new(ErrorKind::Connection, "the server hung up before its response was whole");
            return parser.open_ended().cloned().ok_or_else(cut);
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

/// How much is read at a time.
const READ: usize = 16 << 10;
