//! Answering the core's requests for data keys: the user's source finds the keys, and a blocking thread uses them.

use std::sync::Arc;
use std::time::Duration;

use geminga_core::{DataKey, SealingKey, UnwrapKey, WrapKey};

use super::ring::{Failure, fault, recipients, unwrap_with};
use super::{Key, KeyQuery, KeyRing, KeySource};
use crate::driver::Driver;
use crate::runtime::blocking;
use crate::{ClientOptions, Error, KeyFault};

pub(crate) struct Keeper {
    source: Option<Arc<dyn KeySource>>,
    /// The core gives up by then, and a source that never answers must not keep a task.
    timeout: Duration,
}

impl Keeper {
    pub(crate) fn new(source: Option<Arc<dyn KeySource>>, options: &ClientOptions) -> Result<Self, Error> {
        source.as_ref().map_or(Ok(()), |source| source.check())?;
        Ok(Self { source, timeout: options.get_operation_timeout() })
    }

    async fn find(&self, query: KeyQuery) -> Result<Vec<Key>, Error> {
        let none = || fault(KeyFault::Missing, "the client has no keys: give it some with `ClientBuilder::keys`");
        self.source.as_ref().ok_or_else(none)?.find(query).await
    }
}

impl Driver {
    pub(crate) fn wrap_key(self: &Arc<Self>, request: WrapKey) {
        let driver = self.clone();
        self.runtime.spawn(Box::pin(async move {
            if let Some(key) = driver.within(driver.security.keys.timeout, driver.sealing_key(request.clone())).await {
                driver.with(|state, clock| state.core.handle_sealing_key(clock, &request, key));
            }
        }));
    }

    pub(crate) fn unwrap_key(self: &Arc<Self>, request: UnwrapKey) {
        let driver = self.clone();
        self.runtime.spawn(Box::pin(async move {
            if let Some(key) = driver.within(driver.security.keys.timeout, driver.data_key(&request)).await {
                driver.with(|state, clock| state.core.handle_data_key(clock, &request, key));
            }
        }));
    }

    async fn sealing_key(&self, request: WrapKey) -> Result<SealingKey, Error> {
        let mut ring = KeyRing::new();
        for name in request.recipients() {
            let query = KeyQuery { name: name.clone(), private: false, metadata: Vec::new() };
            if let Some(key) = self.security.keys.find(query).await?.into_iter().next() {
                ring = ring.public(name, key);
            }
        }
        blocking(&*self.runtime, move || ring.wrap_key(&request)).await?
    }

    async fn data_key(&self, request: &UnwrapKey) -> Result<DataKey, Error> {
        let mut failure = Failure::new(request.wrapped());
        for wrapped in recipients(request.wrapped()).cloned().collect::<Vec<_>>() {
            let query = KeyQuery { name: wrapped.recipient().to_owned(), private: true, metadata: wrapped.metadata() };
            for key in failure.note(self.security.keys.find(query).await).unwrap_or_default() {
                let wrapped = wrapped.clone();
                if let Some(key) = failure.note(blocking(&*self.runtime, move || unwrap_with(&key, &wrapped)).await?) {
                    return Ok(key);
                }
            }
        }
        Err(failure.0)
    }
}
