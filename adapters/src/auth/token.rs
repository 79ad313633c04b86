//! A token from text, a file or a supplier.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use zeroize::Zeroizing;

use super::{AuthContext, AuthStep, Authentication};
use crate::runtime::BoxFuture;
use crate::{Credentials, Error, ErrorKind, Material};

/// Authenticates by a token, such as a JWT. White space and a byte order mark around it are dropped.
#[derive(Clone)]
pub struct Token(Kind);

#[derive(Clone)]
enum Kind {
    Kept(Material),
    Supplied(Arc<dyn Fn() -> BoxFuture<'static, Result<String, Error>> + Send + Sync>),
}

impl Token {
    /// This token.
    pub fn text(token: impl Into<String>) -> Self {
        Material::bytes(token.into()).into()
    }

    /// The token in this file, which is read again on each use.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Material::file(path).into()
    }

    /// Asks for the token on each use. An error of the kind
    /// [`CredentialsUnavailable`](ErrorKind::CredentialsUnavailable) is retried.
    pub fn supplier<F>(supply: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, Error>> + Send + 'static,
    {
        Self(Kind::Supplied(Arc::new(move || Box::pin(supply()))))
    }

    pub(super) async fn read(&self, context: &AuthContext) -> Result<Zeroizing<String>, Error> {
        // A file that served when the connection began is more likely being replaced than misnamed.
        let kind = match context.step() {
            AuthStep::Connect => ErrorKind::CredentialsRejected,
            _ => ErrorKind::CredentialsUnavailable,
        };
        let (bytes, source) = match &self.0 {
            Kind::Kept(material) => {
                let bytes = material.load(context.runtime()).await;
                (bytes.map_err(|error| Error::new(kind, format_args!("no token: {error}")))?, material.to_string())
            }
            Kind::Supplied(supply) => (Zeroizing::new(supply().await?.into_bytes()), "the supplier's answer".into()),
        };
        match str::from_utf8(&bytes).map(|text| text.trim_start_matches('\u{feff}').trim()) {
            Ok("") => Err(Error::new(kind, format_args!("no token: {source} is empty"))),
            Ok(token) if !token.contains(char::is_control) => Ok(Zeroizing::new(token.to_owned())),
            _ => Err(Error::new(kind, format_args!("no token: {source} is not one line of text"))),
        }
    }
}

impl Authentication for Token {
    fn credentials<'a>(&'a self, context: &'a mut AuthContext) -> BoxFuture<'a, Result<Credentials, Error>> {
        Box::pin(async move { self.read(context).await.map(Credentials::token) })
    }
}

impl From<Material> for Token {
    fn from(material: Material) -> Self {
        Self(Kind::Kept(material))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Kept(material) => write!(f, "Token({material})"),
            Kind::Supplied(_) => f.write_str("Token(supplier)"),
        }
    }
}
