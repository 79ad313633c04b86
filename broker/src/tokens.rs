//! JSON Web Tokens, signed with HS256.

use std::fmt;
use std::time::SystemTime;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::settings::{Authenticator, Identity};

/// Makes a token for `role` that a broker with this [secret](crate::Builder::token_secret) accepts.
pub fn sign_token(secret: impl AsRef<[u8]>, role: &str, expires: Option<SystemTime>) -> String {
    let mut claims = json!({ "sub": role, "role": role });
    if let Some(expires) = expires {
        claims["exp"] = expires.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs().into();
    }
    Secret(secret.as_ref().into()).sign(r#"{"alg":"HS256","typ":"JWT"}"#, &claims.to_string())
}

pub(crate) struct Secret(pub(crate) Vec<u8>);

impl Secret {
    fn sign(&self, header: &str, claims: &str) -> String {
        let signed = format!("{}.{}", BASE64.encode(header), BASE64.encode(claims));
        format!("{signed}.{}", BASE64.encode(self.mac(&signed).finalize().into_bytes()))
    }

    fn mac(&self, signed: &str) -> Hmac<Sha256> {
        Hmac::new_from_slice(&self.0).expect("HMAC takes a key of any length").chain_update(signed)
    }
}

impl Authenticator for Secret {
    fn authenticate(&self, token: &[u8], now: u64) -> Result<Identity, String> {
        const MALFORMED: &str = "the token is not a JSON Web Token";
        let token = str::from_utf8(token).map_err(|_| MALFORMED)?;
        let bare = token.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let (signed, signature) = bare.map_or(token, |(_, token)| token.trim()).rsplit_once('.').ok_or(MALFORMED)?;
        let (header, claims) = signed.split_once('.').ok_or(MALFORMED)?;
        let bytes = |part: &str| BASE64.decode(part.trim_end_matches('=')).map_err(|_| MALFORMED);
        let object = |part| serde_json::from_slice(&bytes(part)?).ok().filter(Value::is_object).ok_or(MALFORMED);
        if object(header)?["alg"] != "HS256" {
            return Err("the token is not signed with HS256".into());
        }
        self.mac(signed).verify_slice(&bytes(signature)?).map_err(|_| "the token's signature is wrong")?;

        let claims = object(claims)?;
        let time = |claim: &str| match &claims[claim] {
            Value::Null => Ok(None),
            value => {
                value.as_f64().map(|seconds| Some((seconds * 1000.0) as u64)).ok_or(format!("`{claim}` is not a time"))
            }
        };
        let expires_at = time("exp")?;
        if expires_at.is_some_and(|at| at <= now) {
            return Err("the token has expired".into());
        }
        if time("nbf")?.is_some_and(|at| at > now) {
            return Err("the token is not valid yet".into());
        }
        let names = |claim: &str| match &claims[claim] {
            Value::Array(items) => items.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
            value => Vec::from_iter(value.as_str().map(str::to_owned)),
        };
        // Beside a role, `sub` names a user, who must not gain the rights of a role with the same name.
        let mut roles = [names("role"), names("roles")].concat();
        if claims["role"].is_null() && claims["roles"].is_null() {
            roles = names("sub");
        }
        roles.sort();
        roles.dedup();
        Ok(Identity { roles, expires_at })
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HS256: &str = r#"{"alg":"HS256"}"#;

    fn roles(token: &str) -> Result<Vec<String>, String> {
        Secret(b"secret".into()).authenticate(token.as_bytes(), 5000).map(|identity| identity.roles)
    }

    #[test]
    fn accepts_a_token_that_openssl_signed() {
        assert_eq!(
            roles("Bearer eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhZG1pbiJ9.GdYrDf_hp3IHBhv_b91SSCh7N2Lp19bHJXciDzy8C_c")
                .unwrap(),
            ["admin"]
        );
    }

    #[test]
    fn finds_roles_in_each_claim() {
        let sign = |claims| Secret(b"secret".into()).sign(HS256, claims);
        assert_eq!(roles(&sign(r#"{"role":"b","roles":["a","b"],"sub":"user","exp":6}"#)).unwrap(), ["a", "b"]);
        assert_eq!(roles(&sign(r#"{"sub":"user"}"#)).unwrap(), ["user"]);
    }

    #[test]
    fn says_why_a_token_is_refused() {
        let secret = Secret(b"secret".into());
        for (token, reason) in [
            (Secret(b"other".into()).sign(HS256, "{}"), "signature"),
            (secret.sign(r#"{"alg":"none"}"#, "{}"), "HS256"),
            (secret.sign(HS256, r#"{"exp":5}"#), "expired"),
            (secret.sign(HS256, r#"{"exp":"never"}"#), "not a time"),
            (secret.sign(HS256, r#"{"nbf":6}"#), "not valid yet"),
            ("a.b".into(), "not a JSON Web Token"),
        ] {
            assert!(roles(&token).unwrap_err().contains(reason), "{reason}");
        }
    }
}
