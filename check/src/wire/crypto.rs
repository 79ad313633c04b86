//! End-to-end encryption with RSA keys: AES-256-GCM, its key wrapped with OAEP and SHA-1.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::encoding::AsDer as _;
use aws_lc_rs::rsa::{
    KeySize, OAEP_SHA1_MGF1SHA1 as OAEP, OaepPrivateDecryptingKey, OaepPublicEncryptingKey, PrivateDecryptingKey,
};
use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::numbers::meta;
use super::{Entry, Pb};
use crate::outcome::{Expecting as _, Outcome};

/// A recipient, named [`KeyPair::NAME`].
pub(crate) struct KeyPair(PrivateDecryptingKey);

impl KeyPair {
    pub(crate) const NAME: &str = "check-key";

    pub(crate) fn generate() -> Outcome<Self> {
        PrivateDecryptingKey::generate(KeySize::Rsa2048).map(Self).expecting("a new RSA key")
    }

    pub(crate) fn public_pem(&self) -> Outcome<String> {
        Ok(pem("PUBLIC KEY", self.0.public_key().as_der().expecting("a public key")?.as_ref()))
    }

    /// As PKCS#1, the one form that every official client reads.
    pub(crate) fn private_pem(&self) -> Outcome<String> {
        // In the PKCS#8 of a 2048-bit key, the PKCS#1 structure follows a header of fixed length.
        Ok(pem("RSA PRIVATE KEY", &self.0.as_der().expecting("a private key")?.as_ref()[26..]))
    }

    pub(crate) fn seal(&self, mut entry: Entry) -> Outcome<Entry> {
        let (mut key, mut nonce, mut wrapped) = ([0; 32], [0; 12], [0; 256]);
        aws_lc_rs::rand::fill(&mut key).and(aws_lc_rs::rand::fill(&mut nonce)).expecting("randomness")?;
        let public = OaepPublicEncryptingKey::new(self.0.public_key()).expecting("an OAEP key")?;
        let wrapped = public.encrypt(&OAEP, &key, &mut wrapped, None).expecting("a wrapped key")?.to_vec();
        (cipher(&key)?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut entry.payload))
            .expecting("a ciphertext")?;
        Ok(entry.with(meta::KEYS, Pb::new().set(1, Self::NAME).set(2, wrapped)).with(meta::NONCE, &nonce[..]))
    }

    pub(crate) fn open(&self, entry: &Entry) -> Outcome<Entry> {
        let recipient = entry.metadata.messages(meta::KEYS).find(|key| key.text(1).as_deref() == Some(Self::NAME));
        let recipient = recipient.expecting("a data key for our recipient in the metadata")?;
        let private = OaepPrivateDecryptingKey::new(self.0.clone()).expecting("an OAEP key")?;
        let mut key = [0; 256];
        let key = (private.decrypt(&OAEP, recipient.blob(2).unwrap_or_default(), &mut key, None))
            .expecting("a data key wrapped with OAEP and SHA-1")?;
        let nonce = Nonce::try_assume_unique_for_key(entry.metadata.blob(meta::NONCE).unwrap_or_default());
        let mut payload = entry.payload.clone();
        let plain = (cipher(key)?.open_in_place(nonce.expecting("a nonce of 12 bytes")?, Aad::empty(), &mut payload))
            .expecting("an AES-GCM ciphertext with its tag")?;
        Ok(Entry { metadata: entry.metadata.clone(), payload: plain.to_vec() })
    }
}

fn cipher(key: &[u8]) -> Outcome<LessSafeKey> {
    UnboundKey::new(&AES_256_GCM, key).map(LessSafeKey::new).expecting("a data key of 32 bytes")
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
