//! AES-256-GCM, with the tag after the ciphertext and no associated data.

pub(crate) use implementation::{open, seal};

use crate::Error;

pub(crate) const TAG_LEN: usize = 16;

pub(crate) fn check_available() -> Result<(), Error> {
    match cfg!(feature = "encryption") {
        true => Ok(()),
        false => Err(unavailable()),
    }
}

fn unavailable() -> Error {
    Error::settings("end-to-end encryption needs the cargo feature `encryption`")
}

#[cfg(feature = "encryption")]
mod implementation {
    use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
    use aws_lc_rs::error::Unspecified;

    use super::TAG_LEN;
    use crate::keys::{DataKey, NONCE_LEN};
    use crate::{Error, ErrorKind};

    /// Fills the empty buffer `sealed`.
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

    /// Appends the plain text to `out`.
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
    use crate::Error;
    use crate::keys::{DataKey, NONCE_LEN};

    pub(crate) fn seal(key: &DataKey, _: [u8; NONCE_LEN], _: &[u8], _: Vec<u8>) -> Result<Vec<u8>, Error> {
        let _ = &key.0;
        Err(super::unavailable())
    }

    pub(crate) fn open(_: &DataKey, _: &[u8], _: &[u8], _: &mut Vec<u8>) -> Result<(), Error> {
        Err(super::unavailable())
    }
}
