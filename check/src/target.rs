//! The broker that a run uses, and the credentials for it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::admin::Admin;
use crate::outcome::{Expecting as _, Outcome};
use crate::wire::Dialer;

/// How to reach and control a broker that is not the embedded one.
#[derive(Clone, clap::Args)]
pub(crate) struct TargetOptions {
    /// The broker's admin URL; without it, checks that need one do not apply, and topics are not removed
    #[arg(long, value_name = "URL", requires = "url")]
    admin_url: Option<String>,
    /// A shell command that restarts the broker with its data; without it, checks of restarts do not apply
    #[arg(long, value_name = "COMMAND", requires = "url")]
    restart_command: Option<String>,
    /// The namespace in which topics are made
    #[arg(long, value_name = "TENANT/NAMESPACE", default_value = DEFAULT_NAMESPACE, requires = "url")]
    namespace: String,
    /// A token for the broker
    #[arg(long, value_name = "TEXT", requires = "url")]
    token: Option<String>,
    /// The certificates to trust, in place of the system's
    #[arg(long, value_name = "PEM", requires = "url")]
    tls_ca: Option<PathBuf>,
    /// A client certificate for the broker
    #[arg(long, value_name = "PEM", requires = "url", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How long to wait for anything that the broker should do
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_PATIENCE)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3600))]
    patience: u64,
}

impl std::fmt::Debug for TargetOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.words()).finish()
    }
}

impl TargetOptions {
    /// These options as a command line, with a stand-in for the token.
    pub(crate) fn words(&self) -> Vec<String> {
        let others = [
            ("admin-url", self.admin_url.clone()),
            ("restart-command", self.restart_command.clone()),
            ("namespace", Some(self.namespace.clone()).filter(|namespace| namespace != DEFAULT_NAMESPACE)),
            ("patience", (self.patience != DEFAULT_PATIENCE).then(|| self.patience.to_string())),
        ];
        let credentials = self
            .credentials()
            .into_iter()
            .map(|(name, value)| (name, if name == "token" { "TOKEN".into() } else { value }));
        let given = others.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(credentials);
        given.flat_map(|(name, value)| [format!("--{name}"), value]).collect()
    }

    /// Under the names that the contract has for them too.
    fn credentials(&self) -> Vec<(&'static str, String)> {
        let files = [("tls-ca", &self.tls_ca), ("tls-cert", &self.tls_cert), ("tls-key", &self.tls_key)];
        let files = files.into_iter().filter_map(|(name, path)| Some((name, path.as_ref()?.display().to_string())));
        self.token.clone().map(|token| ("token", token)).into_iter().chain(files).collect()
    }
}

/// What it takes to see how long a connection to a broker lasts.
#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct Lifetimes {
    /// The broker's keep-alive interval; without it, checks of keep-alive do not apply
    #[arg(long, value_name = "SECONDS", requires = "url", value_parser = clap::value_parser!(u64).range(1..=3600))]
    pub(crate) keep_alive: Option<u64>,
    /// A shell command that prints a token that expires in a few seconds; without it, checks of expiry do not apply
    #[arg(long, value_name = "COMMAND", requires = "url")]
    pub(crate) token_command: Option<String>,
}

impl Lifetimes {
    /// These options as a command line, with a stand-in for the command, which can hold a secret.
    pub(crate) fn words(&self) -> Vec<String> {
        let keep_alive = self.keep_alive.map(|seconds| ["--keep-alive".into(), seconds.to_string()]);
        let token_command = self.token_command.as_ref().map(|_| ["--token-command".into(), "COMMAND".into()]);
        keep_alive.into_iter().chain(token_command).flatten().collect()
    }
}

/// Certificates, as read from their files.
pub(crate) struct Trust {
    pub(crate) roots: Vec<CertificateDer<'static>>,
    /// A chain, and its key as PEM.
    pub(crate) identity: Option<(Vec<CertificateDer<'static>>, Vec<u8>)>,
}

impl Trust {
    fn read(options: &TargetOptions) -> Outcome<Self> {
        let certificates = |path: &Path| {
            let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let what = format!("certificates in {}", path.display());
            Some(found.expecting(&what)?).filter(|found| !found.is_empty()).expecting(&what)
        };
        let roots = match &options.tls_ca {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let identity = match options.tls_cert.as_ref().zip(options.tls_key.as_ref()) {
            Some((chain, key)) => {
                Some((certificates(chain)?, fs::read(key).expecting(&format!("a key in {}", key.display()))?))
            }
            None => None,
        };
        Ok(Self { roots, identity })
    }

    fn client_config(&self) -> Outcome<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.roots.iter().cloned());
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let builder =
            builder.with_safe_default_protocol_versions().expecting("TLS versions")?.with_root_certificates(roots);
        let Some((chain, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_slice(key).expecting("a private key")?;
        builder.with_client_auth_cert(chain.clone(), key).expecting("a key that fits the certificate")
    }
}

pub(crate) struct Target {
    /// Without it, each check gets an embedded broker of its own.
    pub(crate) remote: Option<Remote>,
    pub(crate) namespace: String,
    pub(crate) patience: Duration,
    pub(crate) server_version: Arc<OnceLock<String>>,
}

pub(crate) struct Remote {
    pub(crate) url: String,
    pub(crate) dialer: Dialer,
    pub(crate) admin: Option<Arc<Admin>>,
    pub(crate) restart_command: Option<String>,
    /// The contract's options that a client needs to get in.
    pub(crate) credentials: Vec<(&'static str, String)>,
}

impl Target {
    pub(crate) fn new(url: Option<&str>, options: &TargetOptions) -> Outcome<Self> {
        let patience = Duration::from_secs(options.patience);
        let mut target =
            Self { remote: None, namespace: options.namespace.clone(), patience, server_version: Arc::default() };
        let Some(url) = url else { return Ok(target) };

        let mut dialer = Dialer { server_version: target.server_version.clone(), ..Dialer::new(url, patience)? };
        if url.starts_with("pulsar+ssl:") {
            dialer.tls = Some(Arc::new(Trust::read(options)?.client_config()?));
        }
        if let Some(token) = &options.token {
            dialer.auth = ("token", token.clone());
        } else if options.tls_cert.is_some() {
            dialer.auth = ("tls", String::new());
        }
        let admin = options.admin_url.as_deref().map(|url| {
            let trust = url.starts_with("https:").then(|| Trust::read(options)).transpose()?;
            Admin::new(url, options.token.clone(), trust.as_ref(), patience).map(Arc::new)
        });
        let (admin, restart_command) = (admin.transpose()?, options.restart_command.clone());
        target.remote =
            Some(Remote { url: url.into(), dialer, admin, restart_command, credentials: options.credentials() });
        Ok(target)
    }
}

const DEFAULT_NAMESPACE: &str = "public/default";
const DEFAULT_PATIENCE: u64 = 10;
