//! A round trip over TLS from the loop in `event_loop.rs`. The core does no TLS: it names the server,
//! and rustls does the rest.
//!
//! `mio-tls URL CA_FILE [TOKEN]` uses that cluster. Without arguments it starts a broker of its own.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

use geminga_broker::Broker;
use geminga_core::{ClientOptions, Credentials};
use mio::net::TcpStream;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds faster")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (options, authorities, _broker) = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [url, ca, token @ ..] => {
            let credentials = token.iter().map(Credentials::token);
            (credentials.fold(ClientOptions::new(url), ClientOptions::credentials), std::fs::read(ca)?, None)
        }
        _ => own_broker()?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&authorities).collect::<Result<Vec<_>, _>>()?);
    let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    let config = Arc::new(config);

    geminga_examples::event_loop::round_trip(options, |dial, socket| {
        let name = dial.server_name().and_then(|name| ServerName::try_from(name.to_owned()).ok());
        let name = name.ok_or_else(|| fatal("the URL must be pulsar+ssl:// with a host name"))?;
        Ok(TlsStream { tls: ClientConnection::new(config.clone(), name).map_err(fatal)?, socket })
    })
}

/// TLS on a socket that does not block.
struct TlsStream {
    tls: ClientConnection,
    socket: TcpStream,
}

impl Read for TlsStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.tls.read_tls(&mut self.socket)?;
                    self.tls.process_new_packets().map_err(fatal)?;
                }
                result => return result,
            }
        }
    }
}

impl Write for TlsStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        self.tls.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.tls.wants_write() {
            self.tls.write_tls(&mut self.socket)?;
        }
        if self.tls.is_handshaking() { Err(ErrorKind::WouldBlock.into()) } else { Ok(()) }
    }
}

/// An error that the core does not retry on a first open.
fn fatal(text: impl std::fmt::Display) -> io::Error {
    io::Error::other(geminga_core::Error::new(geminga_core::ErrorKind::Tls(geminga_core::TlsFault::Handshake), text))
}

type Service = (ClientOptions, Vec<u8>, Option<Broker>);

/// An embedded broker with a new self-signed certificate.
fn own_broker() -> Result<Service, Box<dyn std::error::Error>> {
    let (identity, directory) = (rcgen::generate_simple_self_signed(["127.0.0.1".into()])?, tempfile::tempdir()?);
    let (certificate, key) = (directory.path().join("broker.pem"), directory.path().join("broker.key"));
    std::fs::write(&certificate, identity.cert.pem())?;
    std::fs::write(&key, identity.signing_key.serialize_pem())?;
    let broker = Broker::builder().tls("127.0.0.1:0".parse()?, certificate, key).start()?;
    Ok((broker.tls_url().ok_or("the broker has no TLS port")?.into(), identity.cert.pem().into(), Some(broker)))
}
