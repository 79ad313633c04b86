//! Judges a server's certificate.
//!
//! rustls and webpki do the checking. This differs from their own verifier in two ways: the user can turn checks off,
//! and a self-signed certificate that the user trusts directly is accepted as `openssl req -x509` makes it.

use futures_rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use futures_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use futures_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use futures_rustls::rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature, verify_tls13_signature_with_raw_key,
};
use futures_rustls::rustls::server::ParsedCertificate;
use futures_rustls::rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::common_name;
use super::fault::webpki_cause;

/// Whatever is skipped, the server must prove that it holds its certificate's key.
#[derive(Debug)]
pub(super) struct Verifier {
    checks: Checks,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn new(checks: Checks, roots: RootCertStore, algorithms: WebPkiSupportedAlgorithms) -> Self {
        Self { checks, roots, algorithms }
    }

    /// The certificate's subject, if that subject and its key are themselves among the roots. A root with name
    /// constraints does not count, since they are only enforced along a chain.
    fn trusted_subject(&self, certificate: &CertificateDer<'_>) -> Option<&[u8]> {
        let anchor = webpki::anchor_from_trusted_cert(certificate).ok()?.to_owned();
        let root = self.roots.roots.iter().find(|root| **root == anchor && root.name_constraints.is_none())?;
        Some(&root.subject)
    }

    fn check_chain(&self, own: &CertificateDer<'_>, others: &[CertificateDer<'_>], now: UnixTime) -> Result<(), Error> {
        let parsed = ParsedCertificate::try_from(own)?;
        let verdict = verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, others, now, self.algorithms.all);
        let Err(Error::InvalidCertificate(fault)) = &verdict else { return verdict };
        // `openssl req -x509` marks its certificate as an authority, and webpki does not take such a one for a
        // server's. But a certificate that is itself trusted needs no chain. It is safe to pass over these two faults,
        // because webpki has checked the dates before it comes to either.
        let is_authority = matches!(webpki_cause(fault), Some(webpki::Error::CaUsedAsEndEntity));
        if (is_authority || *fault == CertificateError::UnknownIssuer) && self.trusted_subject(own).is_some() {
            return Ok(());
        }
        // The trouble with a self-signed certificate that is not trusted is the trust, and not its mark.
        if is_authority && webpki::EndEntityCert::try_from(own).is_ok_and(|own| own.issuer() == own.subject()) {
            return Err(CertificateError::UnknownIssuer.into());
        }
        verdict
    }

    /// The common name counts only if the certificate lists no alternative names, and is itself trusted. An authority's
    /// name constraints do not cover the common name, so one that is limited to some domain could otherwise vouch for
    /// any host.
    fn check_name(&self, own: &CertificateDer<'_>, name: &ServerName<'_>) -> Result<(), Error> {
        let verdict = verify_server_name(&ParsedCertificate::try_from(own)?, name);
        if let Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. })) = &verdict
            && presented.is_empty()
            && self.trusted_subject(own).is_some_and(|subject| common_name::matches(subject, &name.to_str()))
        {
            return Ok(());
        }
        verdict
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.checks {
            Checks::All => {
                self.check_chain(own, intermediates, now)?;
                self.check_name(own, name)?;
            }
            Checks::AllButName => self.check_chain(own, intermediates, now)?,
            Checks::Nothing => {}
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.checks != Checks::Nothing {
            return verify_tls12_signature(message, certificate, signature, &self.algorithms);
        }
        // With all checks off the certificate may be one that rustls cannot parse, so only its key is used. rustls has
        // no function for a bare key in TLS 1.2, where one scheme can stand for several algorithms. So each is tried.
        let key = key_of(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        if algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signature.signature()).is_ok()) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.checks != Checks::Nothing {
            return verify_tls13_signature(message, certificate, signature, &self.algorithms);
        }
        verify_tls13_signature_with_raw_key(message, &key_of(certificate)?, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// What is checked of a server's certificate. The order goes from the most checks to the fewest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Checks {
    #[default]
    All,
    AllButName,
    Nothing,
}

/// A certificate's public key. The certificate is read as a trust anchor, because webpki takes X.509 version 1 for
/// that, and refuses it as a server's certificate.
fn key_of(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let anchor = webpki::anchor_from_trusted_cert(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(webpki::spki_for_anchor(&anchor))
}

#[cfg(all(test, any(feature = "tls-ring", feature = "tls-aws-lc")))]
mod tests {
    use super::*;
    use crate::tls::settings::Tls;

    fn self_signed(host: &str) -> CertificateDer<'static> {
        rcgen::generate_simple_self_signed([host.to_owned()]).unwrap().cert.der().clone()
    }

    #[test]
    fn each_setting_skips_only_what_it_names() {
        let trusted = self_signed("broker.example");
        let stranger = self_signed("broker.example");
        let mut roots = RootCertStore::empty();
        roots.add(trusted.clone()).unwrap();
        let algorithms = Tls::new().crypto_provider().unwrap().signature_verification_algorithms;
        for checks in [Checks::All, Checks::AllButName, Checks::Nothing] {
            let verifier = Verifier::new(checks, roots.clone(), algorithms);
            let accepts = |certificate: &CertificateDer<'_>, host: &str| {
                let name = ServerName::try_from(host.to_owned()).unwrap();
                verifier.verify_server_cert(certificate, &[], &name, &[], UnixTime::now()).is_ok()
            };
            assert!(accepts(&trusted, "broker.example"), "{checks:?}");
            assert_eq!(accepts(&trusted, "other.example"), checks != Checks::All);
            assert_eq!(accepts(&stranger, "broker.example"), checks == Checks::Nothing);
        }
    }
}
