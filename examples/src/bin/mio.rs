//! A round trip with the core alone and no async runtime. The loop is in `event_loop.rs`.

use geminga_core::{Error, ErrorKind};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (url, _broker) = geminga_examples::service()?;
    geminga_examples::event_loop::round_trip(url.into(), |dial, socket| match dial.server_name() {
        None => Ok(socket),
        Some(_) => Err(std::io::Error::other(Error::new(ErrorKind::InvalidSettings, "TLS needs the example mio-tls"))),
    })
}
