//! Answers the core's requests to wrap and to unwrap data keys.
//!
//! The user's [`KeySource`] finds the keys, on a task. Reading a key's file and computing with it both block, so that
//! is done off the threads that run tasks.

use std::sync::Arc;
use std::time::Duration;

use geminga_core::{ClientOptions, DataKey, Error, KeyFault, SealingKey, UnwrapKey, WrapKey};

use super::key::Key;
use super::key_error;
use super::ring::KeyRing;
use super::source::{KeyQuery, KeySource};
use super::unwrapping::{Failures, candidates};
use crate::race::within;
use crate::runtime::{Runtime, blocking};

/// A client's source of keys, if it has one.
pub(crate) struct Keeper {
    source: Option<Arc<dyn KeySource>>,
    /// How long a request is worked on. The core has given up on it by then, so no answer is owed, and a source that
    /// never answers would otherwise keep its task for ever.
    timeout: Duration,
}

impl Keeper {
    pub(crate) fn new(source: Option<Arc<dyn KeySource>>, options: &ClientOptions) -> Result<Self, Error> {
        if let Some(source) = &source {
            source.check()?;
        }
        Ok(Self { source, timeout: options.get_operation_timeout() })
    }

    /// The answer to the request, or `None` if the core has given up on it.
    pub(crate) async fn wrap_key(&self, runtime: &dyn Runtime, request: &WrapKey) -> Option<Result<SealingKey, Error>> {
        within(runtime, self.timeout, self.sealing_key(runtime, request.clone())).await
    }

    /// The answer to the request, or `None` if the core has given up on it.
    pub(crate) async fn unwrap_key(
        &self,
        runtime: &dyn Runtime,
        request: &UnwrapKey,
    ) -> Option<Result<DataKey, Error>> {
        within(runtime, self.timeout, self.data_key(runtime, request)).await
    }

    /// Makes a data key, and wraps it for each recipient.
    async fn sealing_key(&self, runtime: &dyn Runtime, request: WrapKey) -> Result<SealingKey, Error> {
        // A recipient for whom the source has no key is left out of the ring, which then reports it.
        let mut ring = KeyRing::new();
        for name in request.recipients() {
            if let Some(key) = self.find(KeyQuery::for_public_key(name)).await?.into_iter().next() {
                ring = ring.public(name, key);
            }
        }
        blocking(runtime, move || ring.wrap_key(&request)).await?
    }

    /// Unwraps a data key. The source is asked about one recipient at a time, so it is asked no more once a key fits.
    async fn data_key(&self, runtime: &dyn Runtime, request: &UnwrapKey) -> Result<DataKey, Error> {
        let mut failures = Failures::new(request.wrapped());
        for wrapped in candidates(request.wrapped()) {
            let keys = match self.find(KeyQuery::for_private_key(wrapped)).await {
                Ok(keys) => keys,
                Err(error) => {
                    failures.add(error);
                    continue;
                }
            };
            for key in keys {
                let wrapped = wrapped.clone();
                match blocking(runtime, move || key.unwrap_data_key(&wrapped)).await? {
                    Ok(data_key) => return Ok(data_key),
                    Err(error) => failures.add(error),
                }
            }
        }
        Err(failures.into_error())
    }

    async fn find(&self, query: KeyQuery) -> Result<Vec<Key>, Error> {
        let Some(source) = &self.source else {
            return Err(key_error(
                KeyFault::Missing,
                "the client has no keys: give it some with `ClientBuilder::keys`",
            ));
        };
        source.find(query).await
    }
}
