//! From settings to a handshake.

use std::sync::{Arc, OnceLock};

use futures_rustls::TlsConnector;
use futures_rustls::pki_types::ServerName;
use futures_rustls::rustls::client::Resumption;
use futures_rustls::rustls::crypto::CryptoProvider;
use futures_rustls::rustls::sign::SingleCertAndKey;
use futures_rustls::rustls::{ClientConfig, RootCertStore, SupportedCipherSuite, version};

use super::fault::{bad_material, in_handshake};
use super::identity::{Pair, certificates};
use super::stream::{Buffered, Stream};
use super::verifier::Verifier;
use super::{Checks, Identity, Tls, TlsVersion};
use crate::runtime::{Runtime, Socket, blocking};
use crate::{Error, ErrorKind};

#[derive(Clone, Debug)]
pub(crate) struct Connector(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    settings: Tls,
    system_roots: OnceLock<RootCertStore>,
}

impl Connector {
    pub(crate) fn new(settings: Tls) -> Self {
        Self(Arc::new(Inner { settings, system_roots: OnceLock::new() }))
    }

    /// Finds what is wrong with the settings and their files. Blocks.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let settings = &self.0.settings;
        if settings.ready_made.is_none() {
            let identity = settings.identity.as_ref().and_then(Identity::fixed);
            return settings.config(settings.private_roots()?, identity).map(drop);
        }
        let Tls { authorities, system_roots_too, identity, min_version, max_version, cipher_suites, .. } = settings;
        let trust = !authorities.is_empty() || *system_roots_too || settings.checks != Checks::All;
        let protocol = min_version.or(*max_version).is_some() || cipher_suites.is_some() || settings.provider.is_some();
        match trust || protocol || identity.is_some() {
            true => Err(bad_setting("a ready-made rustls configuration takes no other TLS setting")),
            false => Ok(()),
        }
    }

    #[cfg(feature = "athenz")]
    pub(crate) fn provider(&self) -> Result<Arc<CryptoProvider>, Error> {
        let settings = &self.0.settings;
        settings.ready_made.as_ref().map_or_else(|| settings.crypto(), |config| Ok(config.crypto_provider().clone()))
    }

    pub(crate) async fn secure(
        &self,
        runtime: &dyn Runtime,
        name: &str,
        socket: Box<dyn Socket>,
    ) -> Result<Box<dyn Socket>, Error> {
        // An IPv6 zone is not part of the name.
        let name = ServerName::try_from(name.split('%').next().unwrap_or(name).to_owned())
            .map_err(|_| bad_setting(&format!("{name} is not a name that a certificate can have")))?;
        let connector = TlsConnector::from(self.config(runtime).await?);
        let stream = connector.connect(name, Buffered::new(socket)).await.map_err(|error| in_handshake(&error))?;
        Ok(Box::new(Stream::new(stream)))
    }

    async fn config(&self, runtime: &dyn Runtime) -> Result<Arc<ClientConfig>, Error> {
        if let Some(config) = &self.0.settings.ready_made {
            return Ok(config.clone());
        }
        let identity = match &self.0.settings.identity {
            Some(identity) => Some(identity.current().await?),
            None => None,
        };
        let this = self.0.clone();
        blocking(runtime, move || this.settings.config(this.roots()?, identity.as_ref()).map(Arc::new)).await?
    }
}

impl Inner {
    fn roots(&self) -> Result<RootCertStore, Error> {
        let (settings, mut roots) = (&self.settings, self.settings.private_roots()?);
        if settings.checks == Checks::Nothing || !(roots.is_empty() || settings.system_roots_too) {
            return Ok(roots);
        }
        if self.system_roots.get().is_none() {
            let (found, mut system) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
            system.add_parsable_certificates(found.certs);
            if !system.is_empty() {
                let _ = self.system_roots.set(system);
            } else if roots.is_empty() {
                let why = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
                return Err(bad_material(format_args!("the system has no trusted authorities{why}")));
            }
        }
        roots.extend(self.system_roots.get().into_iter().flat_map(|system| system.roots.iter().cloned()));
        Ok(roots)
    }
}

impl Tls {
    pub(crate) fn has_identity(&self) -> bool {
        self.identity.is_some()
    }

    fn config(&self, roots: RootCertStore, identity: Option<&Pair>) -> Result<ClientConfig, Error> {
        let mut provider = Arc::unwrap_or_clone(self.crypto()?);
        if let Some(names) = &self.cipher_suites {
            let chosen = names.iter().map(|name| suite(&provider.cipher_suites, name));
            provider.cipher_suites = chosen.collect::<Result<_, _>>()?;
        }
        let wanted = self.min_version.unwrap_or(TlsVersion::V1_2)..=self.max_version.unwrap_or(TlsVersion::V1_3);
        if wanted.is_empty() {
            return Err(bad_setting("the minimum TLS version is above the maximum"));
        }
        let versions: Vec<_> = [(TlsVersion::V1_3, &version::TLS13), (TlsVersion::V1_2, &version::TLS12)]
            .into_iter()
            .filter(|(own, _)| wanted.contains(own))
            .map(|(_, version)| version)
            .filter(|version| provider.cipher_suites.iter().any(|suite| suite.version() == *version))
            .collect();
        let verifier = Verifier { checks: self.checks, roots, algorithms: provider.signature_verification_algorithms };
        let identity = identity.map(|pair| pair.read(&provider)).transpose()?;
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(&versions)
            .map_err(|_| bad_setting("none of the cipher suites works with the TLS versions that are allowed"))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        // A resumed session would keep the identity that it began with.
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    fn private_roots(&self) -> Result<RootCertStore, Error> {
        let mut roots = RootCertStore::empty();
        for material in &self.authorities {
            if roots.add_parsable_certificates(certificates(material)?).0 == 0 {
                return Err(bad_material(format_args!("{material} holds only malformed certificates")));
            }
        }
        Ok(roots)
    }

    #[allow(deprecated, reason = "ring has no post-quantum key exchange, and `tls-ring` is a choice to do without")]
    fn crypto(&self) -> Result<Arc<CryptoProvider>, Error> {
        let built_in: &[fn() -> CryptoProvider] = &[
            #[cfg(feature = "tls-aws-lc")]
            futures_rustls::rustls::crypto::aws_lc_rs::default_provider,
            #[cfg(feature = "tls-ring")]
            futures_rustls::rustls::crypto::ring::default_provider,
        ];
        (self.provider.clone())
            .or_else(|| built_in.first().map(|provider| Arc::new(provider())))
            .or_else(|| CryptoProvider::get_default().cloned())
            .ok_or_else(|| bad_setting("TLS needs the cargo feature `tls-ring` or `tls-aws-lc`, or a rustls provider"))
    }
}

fn suite(known: &[SupportedCipherSuite], name: &str) -> Result<SupportedCipherSuite, Error> {
    let iana = |suite: &SupportedCipherSuite| format!("{:?}", suite.suite()).replace("TLS13_", "TLS_");
    let wanted = name.trim().to_ascii_uppercase().replace("TLS13_", "TLS_");
    known.iter().find(|suite| iana(suite) == wanted).copied().ok_or_else(|| {
        let known: Vec<_> = known.iter().map(iana).collect();
        bad_setting(&format!("there is no cipher suite {name}; there are {}", known.join(", ")))
    })
}

fn bad_setting(text: &str) -> Error {
    Error::new(ErrorKind::InvalidSettings, text)
}
