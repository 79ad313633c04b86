//! From a host name to a connected socket.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::task::Poll;
use std::time::Duration;

use geminga_core::{Address, Error, ErrorKind};

use super::Driver;
use crate::runtime::{BoxFuture, Socket};

pub(crate) type Resolver = Box<dyn Fn(Address) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> + Send + Sync>;

impl Driver {
    /// Connects, with TLS if there is a server name.
    pub(crate) async fn connect(&self, address: &Address, server_name: Option<&str>) -> Result<Box<dyn Socket>, Error> {
        match server_name {
            Some(name) => self.connect_tls(address, name).await,
            None => self.connect_plain(address).await,
        }
    }

    pub(crate) async fn connect_plain(&self, address: &Address) -> Result<Box<dyn Socket>, Error> {
        let addresses = match &self.resolver {
            Some(resolve) => resolve(address.clone()),
            None => self.runtime.resolve(address.host(), address.port()),
        };
        let addresses = addresses.await.map_err(|error| failed("could not resolve the host", &error))?;
        self.connect_any(addresses).await.map_err(|error| failed("could not connect", &error))
    }

    /// Tries the addresses in order, and starts the next while one is slow, so that a silent one costs little.
    async fn connect_any(&self, addresses: Vec<SocketAddr>) -> io::Result<Box<dyn Socket>> {
        let (mut untried, mut attempts) = (addresses.into_iter(), Vec::<BoxFuture<'static, _>>::new());
        let (mut timer, mut next_at) = (self.runtime.timer(), self.runtime.now());
        let mut last_error = io::Error::new(io::ErrorKind::NotFound, "the host has no address");
        poll_fn(|cx| {
            loop {
                for index in (0..attempts.len()).rev() {
                    match attempts[index].as_mut().poll(cx) {
                        Poll::Ready(Err(error)) => (last_error, _) = (error, attempts.remove(index)),
                        Poll::Pending => {}
                        connected => return connected,
                    }
                }
                if !attempts.is_empty() && (untried.len() == 0 || timer.poll_until(cx, next_at).is_pending()) {
                    return Poll::Pending;
                }
                let Some(address) = untried.next() else {
                    return Poll::Ready(Err(std::mem::replace(&mut last_error, io::ErrorKind::Other.into())));
                };
                attempts.push(self.runtime.connect(address));
                next_at = self.runtime.now() + HEAD_START;
            }
        })
        .await
    }
}

fn failed(what: &str, error: &io::Error) -> Error {
    Error::new(ErrorKind::Connection, format_args!("{what}: {error}"))
}

const HEAD_START: Duration = Duration::from_millis(250);
