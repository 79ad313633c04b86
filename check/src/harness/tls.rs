//! TLS, which the relay ends with certificates of the check's own, whatever the broker speaks.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use super::call::{Call, Trial};
use crate::outcome::{Expecting as _, Outcome, holds, same};
use crate::relay::{Action, Relay};
use crate::runner::cases;
use crate::wire::numbers::{connect, kind};

cases!(
    /// A broker whose certificate comes from the given authority is used.
    fn trusted(trial: &Trial) -> Outcome {
        let authority = Authority::new()?;
        let relay = authority.serve(trial, "localhost", false)?;
        let at = trial.publish("a")?;
        let printed = authority.trusted_by(trial, &relay)?.run()?;
        let last = printed.list("partition").concat();
        holds(last.starts_with(&format!("-1 {}:{}:", at[0].0, at[0].1)), "the topic's last id", last)
    }

    /// A certificate from another authority is a failure, and nothing is said to that server.
    fn unknown_authority(trial: &Trial) -> Outcome {
        let relay = Authority::new()?.serve(trial, "localhost", false)?;
        Authority::new()?.trusted_by(trial, &relay)?.option("timeout", "2").fails()?;
        same("handshakes", relay.seen(kind::CONNECT).len(), 0)
    }

    /// A certificate for another host is a failure, and nothing is said to that server.
    fn wrong_host(trial: &Trial) -> Outcome {
        let authority = Authority::new()?;
        let relay = authority.serve(trial, "elsewhere.invalid", false)?;
        authority.trusted_by(trial, &relay)?.option("timeout", "2").fails()?;
        same("handshakes", relay.seen(kind::CONNECT).len(), 0)
    }

    /// A client certificate is presented, under the method `tls`.
    fn client_certificate(trial: &Trial) -> Outcome {
        let authority = Authority::new()?;
        let relay = authority.serve(trial, "localhost", true)?;
        let (certificate, key) = authority.issue("client", ExtendedKeyUsagePurpose::ClientAuth)?;
        trial.publish("a")?;
        let call =
            authority.trusted_by(trial, &relay)?.option("tls-cert", trial.file("client.pem", &certificate.pem())?);
        call.option("tls-key", trial.file("client.key", &key.serialize_pem())?).run()?;
        let method = relay.seen(kind::CONNECT).pop().and_then(|frame| frame.body.text(connect::AUTH_METHOD));
        same("the method", method.as_deref(), Some("tls"))
    }
);

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Outcome<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("authority {}", crate::unique()));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        KeyPair::generate()
            .and_then(|key| CertifiedIssuer::self_signed(params, key))
            .map(Self)
            .expecting("an authority")
    }

    fn issue(&self, name: &str, purpose: ExtendedKeyUsagePurpose) -> Outcome<(rcgen::Certificate, KeyPair)> {
        let mut params = CertificateParams::new([name.to_owned()]).expecting("a name for a certificate")?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.extended_key_usages.push(purpose);
        let key = KeyPair::generate().expecting("a key")?;
        Ok((params.signed_by(&key, &self.0).expecting("a certificate")?, key))
    }

    /// A relay with a certificate for `host`.
    fn serve(&self, trial: &Trial, host: &str, checks_clients: bool) -> Outcome<Relay> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).expecting("a root")?;
        let verifier = match checks_clients {
            true => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .expecting("a verifier")?,
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let (certificate, key) = self.issue(host, ExtendedKeyUsagePurpose::ServerAuth)?;
        let builder = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expecting("TLS versions")?;
        let config =
            builder.with_client_cert_verifier(verifier).with_single_cert(vec![certificate.der().clone()], key.into());
        Relay::start(&trial.dialer, Some(Arc::new(config.expecting("a server's settings")?)), |_| Action::Pass)
    }

    /// A call through `relay` that trusts only this authority.
    fn trusted_by<'a>(&self, trial: &'a Trial, relay: &Relay) -> Outcome<Call<'a>> {
        Ok(trial.call("metadata TOPIC").via(relay).option("tls-ca", trial.file("ca.pem", &self.0.pem())?))
    }
}
