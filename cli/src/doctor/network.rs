//! The steps below Pulsar: DNS and TCP, for each host of the service URL.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use geminga::Address;
use geminga_proto::ServiceUrl;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::checklist::Checklist;
use crate::failure::{Exit, Failure, Outcome};

/// A client needs only one host, so the faults of the others are warnings.
pub(super) async fn check(list: &mut Checklist, url: &ServiceUrl, patience: Duration) -> Outcome {
    let mut resolved = Vec::new();
    for (index, host) in url.addresses().iter().enumerate() {
        let is_last_hope = resolved.is_empty() && index + 1 == url.addresses().len();
        match within(patience, lookup_host((host.host(), host.port()))).await {
            Ok(addresses) => {
                let addresses: Vec<_> = addresses.collect();
                let ips: Vec<_> = addresses.iter().map(|address| address.ip().to_string()).collect();
                list.pass("DNS", format_args!("{} is {}", host.host(), ips.join(", ")))?;
                resolved.push((host, addresses));
            }
            Err(error) => {
                fault(list, "DNS", host, &error, is_last_hope, "Check the spelling of the host, and the resolver.")?
            }
        }
    }
    let mut connected = false;
    for (index, (host, addresses)) in resolved.iter().enumerate() {
        match connect(addresses, patience).await {
            Ok(address) => connected = list.pass("TCP", format_args!("connected to {address}")).map(|()| true)?,
            Err(error) => {
                let advice = match error.kind() {
                    io::ErrorKind::ConnectionRefused => {
                        "Nothing listens there. Check the port, and that the broker runs."
                    }
                    _ => "Check the route to that host, and any firewall on the way.",
                };
                fault(list, "TCP", host, &error, !connected && index + 1 == resolved.len(), advice)?;
            }
        }
    }
    Ok(())
}

async fn connect(addresses: &[SocketAddr], patience: Duration) -> io::Result<SocketAddr> {
    let mut outcome = Err(io::Error::other("the host has no address"));
    for &address in addresses {
        outcome = within(patience, TcpStream::connect(address)).await.map(|_| address);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

async fn within<T>(patience: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(patience, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

fn fault(list: &mut Checklist, step: &str, host: &Address, error: &io::Error, is_final: bool, advice: &str) -> Outcome {
    let text = format!("{host}: {error}");
    if is_final {
        Err(list.fail(step, Failure::new(Exit::Unreachable, text), Some(advice)))
    } else {
        list.warn(step, text)
    }
}
