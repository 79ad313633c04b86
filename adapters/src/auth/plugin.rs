//! The `authPlugin` and `authParams` of Pulsar's `client.conf`.

use std::collections::BTreeMap;

use serde_json::Value;
use zeroize::Zeroizing;

use super::{Authentication, Token};
use crate::{Credentials, Error, ErrorKind, Material};

/// The method that Pulsar's own tools would use for a plug-in's name and its parameters.
///
/// The name is a Java class, such as `org.apache.pulsar.client.impl.auth.AuthenticationToken`, or one of `token`,
/// `basic`, `tls`, `oauth2` and `athenz`. Parameters are a JSON object or `name:value` pairs separated by commas. A
/// token can also be `token:TEXT`, a `file:` URL, or the token itself. An empty name means no authentication.
pub fn from_plugin(name: &str, parameters: &str) -> Result<Box<dyn Authentication>, Error> {
    let class = name.trim().rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    let text = parameters.trim();
    Ok(match class.strip_prefix("authentication").unwrap_or(&class) {
        "" | "none" | "disabled" => Box::new(Credentials::new("none", Vec::new())),
        "token" if text.starts_with('{') => {
            let given = Parameters::parse(text)?;
            Box::new(match given.get("file") {
                Some(file) => Material::locate(file).into(),
                None => token(given.need("token")?)?,
            })
        }
        "token" => Box::new(token(text)?),
        "basic" => {
            let given = Parameters::parse(text)?;
            Box::new(Credentials::basic(
                given.get("username").map_or_else(|| given.need("userId"), Ok)?,
                given.need("password")?,
            ))
        }
        #[cfg(feature = "_tls")]
        "tls" => {
            let given = Parameters::parse(text)?;
            let identity = crate::Identity::new(given.need("tlsCertFile")?, given.need("tlsKeyFile")?);
            Box::new(super::ClientCertificate::new(identity))
        }
        #[cfg(not(feature = "_tls"))]
        "tls" => return Err(invalid("client certificates need the cargo feature `tls-ring` or `tls-aws-lc`")),
        #[cfg(feature = "oauth2")]
        "oauth2" => Box::new(oauth2(&Parameters::parse(text)?)?),
        #[cfg(not(feature = "oauth2"))]
        "oauth2" => return Err(invalid("OAuth2 needs the cargo feature `oauth2`")),
        #[cfg(feature = "athenz")]
        "athenz" => Box::new(athenz(&Parameters::parse(text)?)?),
        #[cfg(not(feature = "athenz"))]
        "athenz" => return Err(invalid("Athenz needs the cargo feature `athenz`")),
        _ => {
            let known = "there are token, basic, tls, oauth2 and athenz";
            return Err(invalid(&format!("the authentication plug-in {name} is not supported; {known}")));
        }
    })
}

fn token(text: &str) -> Result<Token, Error> {
    match text.strip_prefix("token:").unwrap_or(text) {
        "" => Err(invalid("the authentication parameters hold no token")),
        url if text.starts_with("file:") || text.starts_with("data:") => Ok(Material::locate(url).into()),
        token => Ok(Token::text(token)),
    }
}

#[cfg(feature = "oauth2")]
fn oauth2(given: &Parameters) -> Result<super::OAuth2, Error> {
    if given.get("type").is_some_and(|flow| flow != "client_credentials") {
        return Err(invalid("the only OAuth2 type is client_credentials"));
    }
    let method = super::OAuth2::new(given.get("issuerUrl").unwrap_or_default(), given.need("privateKey")?);
    let method = given.get("audience").into_iter().fold(method, super::OAuth2::audience);
    let method = given.get("scope").into_iter().fold(method, super::OAuth2::scope);
    Ok(given.trust("trustCertsFilePath").into_iter().fold(method, super::OAuth2::tls))
}

#[cfg(feature = "athenz")]
fn athenz(given: &Parameters) -> Result<super::Athenz, Error> {
    use super::Athenz;
    let (zts, provider) = (given.need("ztsUrl")?, given.need("providerDomain")?);
    let key = given.get("privateKeyPath").map_or_else(|| given.need("privateKey"), Ok)?;
    let method = match given.get("x509CertChain") {
        Some(chain) => Athenz::certificate(zts, provider, crate::Identity::new(chain, key)),
        None => Athenz::service_key(zts, provider, given.need("tenantDomain")?, given.need("tenantService")?, key),
    };
    let method = given.get("keyId").into_iter().fold(method, Athenz::key_id);
    let method = given.get("principalHeader").into_iter().fold(method, Athenz::principal_header);
    let method = given.get("roleHeader").into_iter().fold(method, Athenz::role_header);
    Ok(given.trust("caCert").into_iter().fold(method, Athenz::tls))
}

struct Parameters(BTreeMap<String, Zeroizing<String>>);

impl Parameters {
    fn parse(text: &str) -> Result<Self, Error> {
        let mut pairs: Vec<(String, String)> = Vec::new();
        if text.starts_with('{') {
            let object: BTreeMap<String, Value> = serde_json::from_str(text).map_err(|error| {
                invalid(&format!("the authentication parameters are not JSON (column {})", error.column()))
            })?;
            pairs.extend(object.into_iter().filter_map(|(name, value)| match value {
                Value::String(text) => Some((name, text)),
                Value::Null => None,
                other => Some((name, other.to_string())),
            }));
        } else {
            for piece in text.split(',') {
                // A `data:` URL has a comma of its own, and so may a password.
                match (piece.split_once(':'), pairs.last_mut()) {
                    (Some((name, value)), _) => pairs.push((name.trim().into(), value.trim_start().into())),
                    (None, Some((_, value))) => value.extend([",", piece]),
                    (None, None) => {
                        return Err(invalid("the authentication parameters are not JSON or name:value pairs"));
                    }
                }
            }
        }
        Ok(Self(pairs.into_iter().map(|(name, value)| (name, Zeroizing::new(value))).collect()))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.as_str()).filter(|value| !value.is_empty())
    }

    fn need(&self, name: &str) -> Result<&str, Error> {
        self.get(name).ok_or_else(|| invalid(&format!("the authentication parameters lack {name}")))
    }

    #[cfg(any(feature = "oauth2", feature = "athenz"))]
    fn trust(&self, name: &str) -> Option<crate::Tls> {
        self.get(name).map(|authority| crate::Tls::new().trust(authority))
    }
}

fn invalid(text: &str) -> Error {
    Error::new(ErrorKind::InvalidSettings, text)
}
