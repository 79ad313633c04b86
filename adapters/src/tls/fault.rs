//! Naming the cause of a TLS failure.

use std::{fmt, io};

use futures_rustls::rustls::{self, AlertDescription, CertificateError};

use crate::{Error, ErrorKind, TlsFault};

pub(super) fn bad_material(text: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Tls(TlsFault::Material), text)
}

pub(super) fn in_handshake(error: &io::Error) -> Error {
    use CertificateError::*;
    let Some(cause) = cause(error) else {
        let text = format_args!("the connection ended during the TLS handshake, as a port without TLS would: {error}");
        return Error::new(ErrorKind::Connection, text);
    };
    let (fault, text) = match cause {
        // The last two come from a trusted authority that only has the name of the real one.
        rustls::Error::InvalidCertificate(
            UnknownIssuer | BadSignature | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => (TlsFault::UnknownAuthority, "no trusted authority signed the server's certificate"),
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            (TlsFault::WrongName, "the server's certificate is for another name")
        }
        rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. }) => {
            (TlsFault::Expired, "the server's certificate has expired")
        }
        rustls::Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => {
            (TlsFault::Expired, "the server's certificate is not valid yet")
        }
        rustls::Error::InvalidCertificate(_) => (TlsFault::Handshake, "the server's certificate is unusable"),
        rustls::Error::AlertReceived(alert) if is_about_identity(*alert) => (TlsFault::IdentityRejected, REJECTED),
        rustls::Error::AlertReceived(AlertDescription::InternalError) => {
            return Error::new(ErrorKind::Connection, "the server had an internal error in the TLS handshake");
        }
        rustls::Error::InvalidMessage(_) => (TlsFault::Handshake, "the server does not speak TLS"),
        _ => (TlsFault::Handshake, "the TLS handshake failed"),
    };
    Error::new(ErrorKind::Tls(fault), format_args!("{text} ({cause})"))
}

/// In TLS 1.3 the client's handshake is over before the server has judged its certificate, so the verdict comes in
/// place of the first data. Apache Pulsar's binary port calls an untrusted certificate an internal error.
pub(super) fn before_first_data(error: io::Error) -> io::Error {
    match cause(&error) {
        Some(cause @ rustls::Error::AlertReceived(alert))
            if is_about_identity(*alert)
                || matches!(alert, AlertDescription::HandshakeFailure | AlertDescription::InternalError) =>
        {
            let kind = ErrorKind::Tls(TlsFault::IdentityRejected);
            io::Error::other(Error::new(kind, format_args!("{REJECTED} ({cause})")))
        }
        _ => error,
    }
}

fn cause(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn is_about_identity(alert: AlertDescription) -> bool {
    use AlertDescription::*;
    matches!(
        alert,
        NoCertificate
            | BadCertificate
            | UnsupportedCertificate
            | CertificateRevoked
            | CertificateExpired
            | CertificateUnknown
            | CertificateRequired
            | UnknownCA
            | AccessDenied
            | DecryptError
    )
}

const REJECTED: &str = "the server wants a client certificate, or did not accept ours";
