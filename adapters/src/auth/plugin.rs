//! Builds an authentication method from the `authPlugin` and `authParams` of Pulsar's `client.conf`.
//!
//! For each of the Java client's plug-ins that is supported, this reads the parameters, under their Java
//! names, and calls the public constructors and setters that a program could call itself.

use geminga_core::{Credentials, Error};

use super::Authentication;
use super::parameters::{Parameters, invalid, is_json};
use super::token::Token;
use crate::material::Material;

/// The method that Pulsar's own tools would use for a plug-in's name and its parameters.
///
/// The name is a Java class, such as `org.apache.pulsar.client.impl.auth.AuthenticationToken`, or one of `token`,
/// `basic`, `tls`, `oauth2` and `athenz`. Parameters are a JSON object or `name:value` pairs separated by commas. A
/// token can also be `token:TEXT`, a `file:` URL, or the token itself. An empty name means no authentication.
///
/// A parameter that means nothing to the method is passed over, as in Java, and logged as a warning.
///
/// ```
/// use geminga::auth::{from_plugin, ignored_parameters};
///
/// let method = from_plugin("org.apache.pulsar.client.impl.auth.AuthenticationToken", "file:///run/secrets/pulsar")?;
/// assert_eq!(ignored_parameters("token", r#"{"token": "a.b.c", "colour": "red"}"#)?, ["colour"]);
/// # Ok::<(), geminga::Error>(())
/// ```
///
/// # Errors
///
/// [`InvalidSettings`](crate::ErrorKind::InvalidSettings) if the plug-in is unknown or its cargo feature is off, or if
/// a parameter is malformed or missing. No file is read yet.
pub fn from_plugin(name: &str, parameters: &str) -> Result<Box<dyn Authentication>, Error> {
    let mut given = Parameters::default();
    let method = build(name, parameters, &mut given)?;
    for parameter in given.unread() {
        tracing::warn!(plugin = name, parameter, "an authentication parameter is ignored");
    }
    Ok(method)
}

/// The names of the parameters that [`from_plugin`] passes over, for a program that shows its user no logs.
///
/// # Errors
///
/// Those of [`from_plugin`].
pub fn ignored_parameters(name: &str, parameters: &str) -> Result<Vec<String>, Error> {
    let mut given = Parameters::default();
    build(name, parameters, &mut given)?;
    Ok(given.unread())
}

/// Leaves the parameters in `given`, so that the caller can see which were not read. A token that stands alone has
/// none.
fn build(name: &str, parameters: &str, given: &mut Parameters) -> Result<Box<dyn Authentication>, Error> {
    let class = name.trim().rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    let text = parameters.trim();
    Ok(match class.strip_prefix("authentication").unwrap_or(&class) {
        "" | "none" | "disabled" => Box::new(Credentials::new("none", Vec::new())),
        "token" if is_json(text) => {
            *given = Parameters::parse(text)?;
            Box::new(match given.get("file") {
                Some(file) => Material::locate(file).into(),
                None => token(given.require("token")?)?,
            })
        }
        "token" => Box::new(token(text)?),
        "basic" => {
            *given = Parameters::parse(text)?;
            let credentials = basic(given)?;
            // In a list of pairs, a password such as `a,b:c` is read as `a` and a further parameter `b`. A warning
            // about that parameter would show a part of the password, so this is an error, and names nothing.
            if !is_json(text) && !given.unread().is_empty() {
                return Err(invalid(
                    "basic takes userId and password; give them as JSON if one has a comma and a colon",
                ));
            }
            Box::new(credentials)
        }
        #[cfg(feature = "_tls")]
        "tls" => {
            *given = Parameters::parse(text)?;
            let identity = crate::tls::Identity::new(given.require("tlsCertFile")?, given.require("tlsKeyFile")?);
            Box::new(super::ClientCertificate::new(identity))
        }
        #[cfg(not(feature = "_tls"))]
        "tls" => return Err(invalid("client certificates need the cargo feature `tls-ring` or `tls-aws-lc`")),
        #[cfg(feature = "oauth2")]
        "oauth2" => {
            *given = Parameters::parse(text)?;
            Box::new(oauth2(given, None)?)
        }
        #[cfg(feature = "oauth2")]
        "oauth2standardauthzserver" => {
            *given = Parameters::parse(text)?;
            Box::new(oauth2(given, Some("/.well-known/oauth-authorization-server"))?)
        }
        #[cfg(not(feature = "oauth2"))]
        "oauth2" | "oauth2standardauthzserver" => return Err(invalid("OAuth2 needs the cargo feature `oauth2`")),
        #[cfg(feature = "athenz")]
        "athenz" => {
            *given = Parameters::parse(text)?;
            Box::new(athenz(given)?)
        }
        #[cfg(not(feature = "athenz"))]
        "athenz" => return Err(invalid("Athenz needs the cargo feature `athenz`")),
        _ => {
            let known = "there are token, basic, tls, oauth2 and athenz";
            return Err(invalid(&format!("the authentication plug-in {name} is not supported; {known}")));
        }
    })
}

fn token(text: &str) -> Result<Token, Error> {
    if text.starts_with("file:") || text.starts_with("data:") {
        return Ok(Material::locate(text).into());
    }
    match text.strip_prefix("token:").unwrap_or(text) {
        "" => Err(invalid("the authentication parameters hold no token")),
        token => Ok(Token::text(token)),
    }
}

fn basic(given: &Parameters) -> Result<Credentials, Error> {
    let user = match given.get("username") {
        Some(user) => user,
        None => given.require("userId")?,
    };
    Ok(Credentials::basic(user, given.require("password")?))
}

/// `metadata_path` is the plug-in's default, which a parameter can override.
#[cfg(feature = "oauth2")]
fn oauth2(given: &Parameters, metadata_path: Option<&str>) -> Result<super::OAuth2, Error> {
    use super::oauth2::OAuth2;
    if given.get("type").is_some_and(|flow| flow != "client_credentials") {
        return Err(invalid("the only OAuth2 type is client_credentials"));
    }
    let identity = match (given.get("tlsCertFile"), given.get("tlsKeyFile")) {
        (Some(chain), Some(key)) => Some(crate::tls::Identity::new(chain, key)),
        (None, None) => None,
        _ => return Err(invalid("tlsCertFile and tlsKeyFile must be given together")),
    };
    let mut tls = given.get("trustCertsFilePath").map(|authorities| crate::tls::Tls::new().trust(authorities));
    let proof = given.get("tokenEndpointAuthMethod").unwrap_or("client_secret_post").to_ascii_lowercase();
    let mut method = match (&*proof, identity) {
        ("client_secret_post", identity) => {
            if let Some(identity) = identity {
                tls = Some(tls.unwrap_or_default().identity(identity));
            }
            OAuth2::new(given.get("issuerUrl").unwrap_or_default(), given.require("privateKey")?)
        }
        ("tls_client_auth", Some(identity)) => OAuth2::with_certificate(
            given.require("issuerUrl")?,
            given.get("clientId").unwrap_or("pulsar-client"),
            identity,
        ),
        ("tls_client_auth", None) => return Err(invalid("tls_client_auth needs tlsCertFile and tlsKeyFile")),
        _ => return Err(invalid("tokenEndpointAuthMethod must be client_secret_post or tls_client_auth")),
    };
    if let Some(tls) = tls {
        method = method.tls(tls);
    }
    if let Some(audience) = given.get("audience") {
        method = method.audience(audience);
    }
    if let Some(scope) = given.get("scope") {
        method = method.scope(scope);
    }
    if let Some(path) = given.get("wellKnownMetadataPath").or(metadata_path) {
        method = method.metadata_path(path);
    }
    if let Some(timeout) = given.duration("connectTimeout")? {
        method = method.connect_timeout(timeout);
    }
    if let Some(timeout) = given.duration("readTimeout")? {
        method = method.read_timeout(timeout);
    }
    // The certificate is read again for each request, which is at least as often as any value of this parameter asks.
    // So it is met, and is read here only to keep it from being reported as ignored.
    given.get("autoCertRefreshDuration");
    if let Some(text) = given.get("earlyTokenRefreshPercent") {
        match share_of_life(text) {
            // As in Java, a whole life or more leaves the default.
            Some(1.0..) => {}
            Some(share) if share > 0.0 => method = method.refresh_after_share(share),
            _ => return Err(invalid("earlyTokenRefreshPercent must be a number above 0, such as 80 or 0.8")),
        }
    }
    Ok(method)
}

/// As in Java, a number with a point is a fraction, and a whole number is in percent: `0.8` and `80` are the same.
#[cfg(feature = "oauth2")]
fn share_of_life(text: &str) -> Option<f64> {
    let number: f64 = text.parse().ok()?;
    Some(if text.contains('.') { number } else { number / 100.0 })
}

#[cfg(feature = "athenz")]
fn athenz(given: &Parameters) -> Result<super::Athenz, Error> {
    use super::athenz::Athenz;
    let zts = given.require("ztsUrl")?;
    let provider = given.require("providerDomain")?;
    let key = match given.get("privateKeyPath") {
        Some(path) => path,
        None => given.require("privateKey")?,
    };
    let mut method = match given.get("x509CertChain") {
        Some(chain) => Athenz::certificate(zts, provider, crate::tls::Identity::new(chain, key)),
        None => {
            Athenz::service_key(zts, provider, given.require("tenantDomain")?, given.require("tenantService")?, key)
        }
    };
    if let Some(id) = given.get("keyId") {
        method = method.key_id(id);
    }
    if let Some(name) = given.get("principalHeader") {
        method = method.principal_header(name);
    }
    if let Some(name) = given.get("roleHeader") {
        method = method.role_header(name);
    }
    if let Some(url) = given.get("ztsProxyUrl") {
        method = method.proxy(url);
    }
    if let Some(authorities) = given.get("caCert") {
        method = method.tls(crate::tls::Tls::new().trust(authorities));
    }
    Ok(method)
}
