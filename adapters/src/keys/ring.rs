//! A table of keys, and the wrapping of data keys with them.

use aws_lc_rs::rand;
use aws_lc_rs::rsa::OAEP_SHA1_MGF1SHA1;
use geminga_core::{DataKey, SealingKey, UnwrapKey, WrapKey};
use zeroize::Zeroizing;

use super::parse::{PrivateKey, PublicKey};
use super::{Key, ecies};
use crate::{Error, ErrorKind, KeyFault, WrappedKey};

/// Keys by name. Files are checked when the client is built and read again for each data key, so a key can be
/// replaced while the client runs.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct KeyRing {
    public: Vec<(String, Key)>,
    private: Vec<(String, Key)>,
}

pub(super) type Plain = Zeroizing<[u8; 32]>;

impl KeyRing {
    /// No keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a recipient's public key.
    pub fn public(mut self, name: impl Into<String>, key: impl Into<Key>) -> Self {
        let name = name.into();
        self.public.retain(|(own, _)| *own != name);
        self.public.push((name, key.into()));
        self
    }

    /// Adds a private key. A name can have several, so that messages from before a rotation stay readable.
    pub fn private(mut self, name: impl Into<String>, key: impl Into<Key>) -> Self {
        self.private.push((name.into(), key.into()));
        self
    }

    /// Answers the core's request, for an event loop of your own. It needs no runtime, and blocks.
    pub fn wrap_key(&self, request: &WrapKey) -> Result<SealingKey, Error> {
        let (mut key, mut nonce) = (Plain::default(), [0; 12]);
        let failed = || fault(KeyFault::Unavailable, "the system gave no random bytes");
        rand::fill(&mut *key).and_then(|()| rand::fill(&mut nonce)).map_err(|_| failed())?;
        let wrap = |name: &String| {
            let missing = || fault(KeyFault::Missing, format!("there is no public key named {name:?}"));
            let own = self.named(name, false).next().ok_or_else(missing)?;
            let bytes = match PublicKey::read(&own.material, KeyFault::Missing)? {
                PublicKey::Rsa(rsa) => {
                    let mut out = vec![0; rsa.ciphertext_size()];
                    rsa.encrypt(&OAEP_SHA1_MGF1SHA1, &*key, &mut out, None).map(|out| out.to_vec()).ok()
                }
                PublicKey::Curve(point) => ecies::wrap(&point, &key),
            };
            let unusable = || fault(KeyFault::Malformed, format!("the public key in {} is unusable", own.material));
            Ok(WrappedKey::new(name, bytes.ok_or_else(unusable)?, &own.metadata))
        };
        let wrapped = request.recipients().iter().map(wrap).collect::<Result<_, Error>>()?;
        Ok(SealingKey::new(DataKey::new(&key), nonce, wrapped))
    }

    /// Answers the core's request, for an event loop of your own. It needs no runtime, and blocks.
    pub fn unwrap_key(&self, request: &UnwrapKey) -> Result<DataKey, Error> {
        let mut failure = Failure::new(request.wrapped());
        let found = recipients(request.wrapped()).find_map(|wrapped| {
            self.named(wrapped.recipient(), true).find_map(|key| failure.note(unwrap_with(key, wrapped)))
        });
        found.ok_or(failure.0)
    }

    pub(super) fn named<'a>(&'a self, name: &'a str, private: bool) -> impl Iterator<Item = &'a Key> {
        let keys = if private { &self.private } else { &self.public };
        keys.iter().filter(move |(own, _)| own == name).map(|(_, key)| key)
    }

    pub(super) fn check_files(&self) -> Result<(), Error> {
        self.public.iter().try_for_each(|(_, key)| PublicKey::read(&key.material, KeyFault::Missing).map(drop))?;
        self.private.iter().try_for_each(|(_, key)| PrivateKey::read(&key.material, KeyFault::Missing).map(drop))
    }
}

/// Blocks.
pub(super) fn unwrap_with(key: &Key, wrapped: &WrappedKey) -> Result<DataKey, Error> {
    // A file that is away for a moment must not make a consumer discard messages.
    let plain = match PrivateKey::read(&key.material, KeyFault::Unavailable)? {
        PrivateKey::Rsa(rsa) => {
            let mut out = Zeroizing::new(vec![0; rsa.min_output_size()]);
            let plain = rsa.decrypt(&OAEP_SHA1_MGF1SHA1, wrapped.bytes(), &mut out, None).ok();
            plain.and_then(|plain| Some(DataKey::new(<&[u8; 32]>::try_from(&*plain).ok()?)))
        }
        PrivateKey::Curve(scalar) => ecies::unwrap(&scalar, wrapped.bytes()).map(|plain| DataKey::new(&plain)),
    };
    let name = wrapped.recipient();
    plain.ok_or_else(|| {
        fault(
            KeyFault::Wrong,
            format!("the private key in {} is not the {name:?} that was encrypted for", key.material),
        )
    })
}

/// The list is the producer's word, so it can make us work only so much.
pub(super) fn recipients(wrapped: &[WrappedKey]) -> impl Iterator<Item = &WrappedKey> {
    let is_first = |at: usize| wrapped[..at].iter().all(|earlier| earlier.recipient() != wrapped[at].recipient());
    (0..wrapped.len().min(MAX_RECIPIENTS)).filter(move |&at| is_first(at)).map(|at| &wrapped[at])
}

/// The most telling of the reasons why no key worked. One that may pass outranks all, as it forbids discarding.
pub(super) struct Failure(pub(super) Error);

impl Failure {
    pub(super) fn new(wrapped: &[WrappedKey]) -> Self {
        let names: Vec<_> = wrapped.iter().take(8).map(|key| format!("{:.64}", key.recipient())).collect();
        Self(fault(KeyFault::Missing, format!("there is no private key for any of the recipients {names:?}")))
    }

    pub(super) fn note<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        let is = |error: &Error, fault| error.kind() == ErrorKind::Key(fault);
        let rank =
            |error: &Error| (error.is_retryable(), is(error, KeyFault::Malformed), !is(error, KeyFault::Missing));
        result.map_err(|error| (rank(&error) > rank(&self.0)).then(|| self.0 = error)).ok()
    }
}

pub(super) fn fault(fault: KeyFault, text: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Key(fault), text)
}

const MAX_RECIPIENTS: usize = 1024;
