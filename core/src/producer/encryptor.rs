//! A producer's data key, and its rotation.

use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, ErrorKind, KeyFault};
use crate::keys::SealingKey;
use crate::time::Time;

/// Says which key encrypts the next entry, and numbers the key's uses so that no nonce repeats under it.
pub(super) struct Encryptor {
    rotate_after: Duration,
    state: State,
}

enum State {
    AwaitingFirstKey,
    InUse { key: Arc<SealingKey>, expires: Time, uses: u64 },
    Expired,
}

impl Encryptor {
    pub(super) fn new(rotate_after: Duration) -> Self {
        Self { rotate_after, state: State::AwaitingFirstKey }
    }

    pub(super) fn has_had_key(&self) -> bool {
        !matches!(self.state, State::AwaitingFirstKey)
    }

    pub(super) fn on_key(&mut self, key: SealingKey, now: Time) -> Result<(), Error> {
        // With no recipient listed, consumers would take the ciphertext for plain text.
        if key.wrapped.is_empty() {
            return Err(Error::new(ErrorKind::Key(KeyFault::Missing), "the data key is wrapped for nobody"));
        }
        self.state = State::InUse { key: Arc::new(key), expires: now + self.rotate_after, uses: 0 };
        Ok(())
    }

    /// The key for one more entry and the number of this use, or `None` if a new key is needed.
    ///
    /// An expired key is not used, as a recipient may have been taken off since. But each key encrypts at least one
    /// entry, so that a key that came late is still good for the entry that waited for it.
    pub(super) fn next_key(&mut self, now: impl FnOnce() -> Time) -> Option<(Arc<SealingKey>, u64)> {
        let State::InUse { key, expires, uses } = &mut self.state else { return None };
        if *uses > 0 && now() >= *expires {
            self.state = State::Expired;
            return None;
        }
        *uses += 1;
        Some((key.clone(), *uses))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::{DataKey, WrappedKey};

    fn at(seconds: u64) -> Time {
        Time::default() + Duration::from_secs(seconds)
    }

    fn key_for(recipients: &[&str]) -> SealingKey {
        let wrapped = recipients.iter().map(|&name| WrappedKey::new(name, "wrapped", &[])).collect();
        SealingKey::new(DataKey::new(&[0; 32]), [0; 12], wrapped)
    }

    fn use_at(encryptor: &mut Encryptor, seconds: u64) -> Option<u64> {
        encryptor.next_key(|| at(seconds)).map(|(_, number)| number)
    }

    #[test]
    fn a_key_is_used_until_it_expires_and_at_least_once() {
        let mut encryptor = Encryptor::new(Duration::from_secs(10));
        assert_eq!(use_at(&mut encryptor, 0), None);
        encryptor.on_key(key_for(&["a"]), at(0)).unwrap();
        assert_eq!([0, 9, 10, 10].map(|now| use_at(&mut encryptor, now)), [Some(1), Some(2), None, None]);
        assert!(encryptor.has_had_key());
        encryptor.on_key(key_for(&["a"]), at(10)).unwrap();
        assert_eq!([99, 99].map(|now| use_at(&mut encryptor, now)), [Some(1), None]);
    }

    #[test]
    fn a_key_that_is_wrapped_for_nobody_is_refused() {
        let mut encryptor = Encryptor::new(Duration::from_secs(10));
        assert_eq!(encryptor.on_key(key_for(&[]), at(0)).unwrap_err().kind(), ErrorKind::Key(KeyFault::Missing));
        assert!(!encryptor.has_had_key());
    }
}
