//! The cipher of Pulsar's end-to-end encryption: AES-256-GCM, with the tag after the ciphertext and no associated data.
//!
//! Without the cargo feature `encryption`, the same functions exist and fail, so that their callers need no `cfg`.

pub(crate) use implementation::{open, seal};

use crate::error::Error;

/// The bytes of the authentication tag, by which a ciphertext is longer than its plain text.
pub(crate) const TAG_LEN: usize = 16;

/// Refuses settings that ask for encryption in a build that has none.
pub(crate) fn check_available() -> Result<(), Error> {
    if cfg!(feature = "encryption") { Ok(()) } else { Err(unavailable()) }
}

fn unavailable() -> Error {
    Error::settings("end-to-end encryption needs the cargo feature `encryption`")
}

#[cfg(feature = "encryption")]
mod implementation {
    use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
    use aws_lc_rs::error::Unspecified;

    use super::TAG_LEN;
    use crate::error::{Error, ErrorKind};
    use crate::keys::{DataKey, NONCE_LEN};

    /// Encrypts `plain` into the empty buffer `sealed`, and gives the buffer back.
    pub(crate) fn seal(
        key: &DataKey,
        nonce: [u8; NONCE_LEN],
        plain: &[u8],
        mut sealed: Vec<u8>,
    ) -> Result<Vec<u8>, Error> {
        sealed.reserve_exact(plain.len() + TAG_LEN);
        sealed.extend_from_slice(plain);
        cipher(key)
            .and_then(|key| {
                key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
            })
            .map_err(|_| Error::new(ErrorKind::TooLarge, "the message is too large to encrypt"))?;
        Ok(sealed)
    }

    /// Decrypts `sealed`, and appends the plain text to `out`. It is decrypted where it lies in `out`, and the tag is
    /// then cut off.
    pub(crate) fn open(key: &DataKey, nonce: &[u8], sealed: &[u8], out: &mut Vec<u8>) -> Result<(), Error> {
        let start = out.len();
        out.extend_from_slice(sealed);
        let len = cipher(key)
            .and_then(|key| {
                key.open_in_place(Nonce::try_assume_unique_for_key(nonce)?, Aad::empty(), &mut out[start..])
            })
            .map_err(|_| Error::new(ErrorKind::Tampered, "the ciphertext does not match its authentication tag"))?
            .len();
        out.truncate(start + len);
        Ok(())
    }

    fn cipher(key: &DataKey) -> Result<LessSafeKey, Unspecified> {
        UnboundKey::new(&AES_256_GCM, &*key.0).map(LessSafeKey::new)
    }

    #[test]
    fn matches_the_java_client() {
        let key = DataKey::new(&std::array::from_fn(|at| at as u8));
        let nonce = std::array::from_fn(|at| at as u8);
        let mut sealed = seal(&key, nonce, b"hello", Vec::new()).unwrap();
        let hex: String = sealed.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, "2f67ba77aa2797ff353b8a046d28236dcd9d057bbb");
        let mut out = b">".to_vec();
        open(&key, &nonce, &sealed, &mut out).unwrap();
        assert_eq!(out, b">hello");
        sealed[0] ^= 1;
        assert_eq!(open(&key, &nonce, &sealed, &mut out).unwrap_err().kind(), ErrorKind::Tampered);
    }
}

#[cfg(not(feature = "encryption"))]
mod implementation {
    use crate::error::Error;
    use crate::keys::{DataKey, NONCE_LEN};

    pub(crate) fn seal(key: &DataKey, _: [u8; NONCE_LEN], _: &[u8], _: Vec<u8>) -> Result<Vec<u8>, Error> {
        // Nothing else reads the key in such a build, which the compiler would report as dead code.
        let _ = &key.0;
        Err(super::unavailable())
    }

    pub(crate) fn open(_: &DataKey, _: &[u8], _: &[u8], _: &mut Vec<u8>) -> Result<(), Error> {
        Err(super::unavailable())
    }
}
