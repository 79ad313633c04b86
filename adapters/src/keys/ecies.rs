//! Wraps a data key with a key on an elliptic curve: ECIES, as BouncyCastle does it for the Java client.
//!
//! The producer makes a key pair for this one use, and agrees on a secret with the recipient's public key by ECDH. KDF2
//! with SHA-1 stretches that secret into a key stream. The wrapped key is three things in a row:
//!
//! 1. The public half of the pair, called the ephemeral point, from which the recipient agrees on the same secret.
//! 2. The data key, masked by XOR with a part of the stream.
//! 3. An HMAC-SHA-1 tag of the masked key, keyed with another part of the stream.

use aws_lc_rs::agreement::{self, ParsedPublicKey, PrivateKey, UnparsedPublicKey};
use aws_lc_rs::{constant_time, digest, hmac};
use zeroize::Zeroizing;

use super::PlainKey;

pub(super) fn wrap(recipient: &ParsedPublicKey, key: &PlainKey) -> Option<Vec<u8>> {
    let ephemeral = PrivateKey::generate(recipient.alg()).ok()?;
    let point = ephemeral.compute_public_key().ok()?;
    let stream = KeyStream::agree(&ephemeral, recipient.as_ref(), point.as_ref())?;
    let masked = stream.mask(key);
    Some([point.as_ref(), &*masked, stream.tag(&masked).as_ref()].concat())
}

pub(super) fn unwrap(own: &PrivateKey, wrapped: &[u8]) -> Option<PlainKey> {
    let (rest, tag) = wrapped.split_last_chunk::<TAG_LEN>()?;
    let (point, masked) = rest.split_last_chunk()?;
    let stream = KeyStream::agree(own, point, point)?;
    constant_time::verify_slices_are_equal(stream.tag(masked).as_ref(), tag).ok()?;
    Some(stream.mask(masked))
}

/// The MAC key, then the mask. Together they take 48 bytes, which is three SHA-1 digests.
struct KeyStream(Zeroizing<[u8; 3 * TAG_LEN]>);

impl KeyStream {
    /// `peer` is the other side's public key, and this fails unless it is a point on the curve of `own`. For the
    /// recipient it is the same as `ephemeral`.
    fn agree(own: &PrivateKey, peer: &[u8], ephemeral: &[u8]) -> Option<Self> {
        let derive = |shared: &[u8]| {
            let mut stream = Zeroizing::new([0; 3 * TAG_LEN]);
            for (block, counter) in stream.chunks_mut(TAG_LEN).zip(1_u32..) {
                let mut hash = digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY);
                hash.update(ephemeral);
                hash.update(shared);
                hash.update(&counter.to_be_bytes());
                block.copy_from_slice(hash.finish().as_ref());
            }
            Ok(Self(stream))
        };
        agreement::agree(own, UnparsedPublicKey::new(own.algorithm(), peer), (), derive).ok()
    }

    /// Masks a key, or unmasks one: XOR is its own inverse.
    fn mask(&self, key: &[u8; 32]) -> PlainKey {
        Zeroizing::new(std::array::from_fn(|at| key[at] ^ self.0[MAC_KEY_LEN + at]))
    }

    /// The eight zeros are the length of an encoding parameter that Java leaves empty.
    fn tag(&self, masked: &[u8; 32]) -> hmac::Tag {
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &self.0[..MAC_KEY_LEN]);
        hmac::sign(&key, &[&masked[..], &[0; 8]].concat())
    }
}

const MAC_KEY_LEN: usize = 16;
const TAG_LEN: usize = 20;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unwraps_what_bouncy_castle_wrapped_and_nothing_that_was_changed() {
        for (algorithm, size, hex) in [
            (
                &agreement::ECDH_P256,
                32,
                concat!(
                    "0450c9e9598ffa86aedbec21296df6cdbf188062d3e1b9cd8a67ca2dea41ce188e4f679872a279b7f1bc302301a192c4",
                    "7acdb4b78547c48ee1d19a284fb7f1a3e683ee5a60adbb153e462f0a8c40053d5247846c203eb4abc28f60b69d0db36d",
                    "042a1b51aeeb93a8e65f7b013290522d621a11e125",
                ),
            ),
            (
                &agreement::ECDH_P384,
                48,
                concat!(
                    "04636cb7882c1ee33d70f4bf12d1b245b9acc361af2b3204a032eebaeb76fca0ffdc948b1a4068c14ea2ad0404e52b1f",
                    "515e75ef61aab4616f358aeccd4e8f9724e19a1dcebed8936cb4c7bf08003d4801ad81d19073743a60d0364f7badfc75",
                    "db7d46df2ad2679ef7ac13e92ed4aae553e652d8d3870f7d522b7d7b76a3035e9ec53bae79eafa8677897206f3b160df",
                    "32451ef06e",
                ),
            ),
            (
                &agreement::ECDH_P521,
                66,
                concat!(
                    "040149761dbe4d9edcf00e2ec5ae745486cfd2d62510a17ab7f9e86632703ce7109cd6d1223fe403bff8ca8c7b6e55bb",
                    "1e871d681239ac6a487ec1e3a8e208cc6a599900f6605ad7fe4022440c937be23b8657a4e69df3dc739a1983a620c7e9",
                    "ec4222c5a9620bf11bc2fe68381e807ef01febd061f59f3b1fb9384bc9024d820aecf248e1e500b0dcff22e894b32f19",
                    "67649c7d36ed98e126df37b207094b17f8d7de94960a943138d5b246d0886c723739e3f8f37c382fb2",
                ),
            ),
        ] {
            let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
            let wrapped: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
            let scalar = [vec![0; size - 8], 0x0123456789abcdef_u64.to_be_bytes().to_vec()].concat();
            let own = PrivateKey::from_private_key(algorithm, &scalar).unwrap();
            assert_eq!(*unwrap(&own, &wrapped).unwrap(), std::array::from_fn(|at| at as u8));
            for at in 0..wrapped.len() {
                let mut changed = wrapped.clone();
                changed[at] ^= 1;
                assert!(unwrap(&own, &changed).is_none() && unwrap(&own, &wrapped[..at]).is_none(), "{at}");
            }
        }
    }
}
