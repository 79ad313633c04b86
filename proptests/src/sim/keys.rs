//! Data keys. Wrapping is not the core's work, so here a wrapped key is the key itself.

use geminga_core::{DataKey, SealingKey, UnwrapKey, WrappedKey};
use geminga_proto::internal::pb;

use super::rng::Rng;

pub(super) fn fresh(rng: &mut Rng) -> SealingKey {
    let key: [u8; 32] = std::array::from_fn(|_| rng.next() as u8);
    let wrapped = vec![WrappedKey::new("anyone", key.to_vec(), &[])];
    SealingKey::new(DataKey::new(&key), std::array::from_fn(|_| rng.next() as u8), wrapped)
}

pub(super) fn unwrap(request: &UnwrapKey) -> DataKey {
    DataKey::new(request.wrapped()[0].bytes().try_into().unwrap())
}

pub(super) fn decrypt(metadata: &pb::MessageMetadata, payload: &[u8]) -> Vec<u8> {
    match metadata.encryption_keys.first() {
        #[cfg(feature = "encryption")]
        Some(key) => {
            use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
            let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key.value).unwrap());
            let nonce = Nonce::try_assume_unique_for_key(metadata.encryption_param()).unwrap();
            key.open_in_place(nonce, Aad::empty(), &mut payload.to_vec()).expect("an entry does not decrypt").to_vec()
        }
        _ => payload.to_vec(),
    }
}
