//! What readers have made of one writer's schema.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::OnceLock;

/// A few slots that are each filled once, so that clones of a handle share the work without taking a lock.
#[derive(Default)]
pub(crate) struct Readings(AssertUnwindSafe<[OnceLock<Box<dyn Any + Send + Sync>>; SLOTS]>);

impl Readings {
    /// The reading that `is_own` accepts, which is made if there is none. `None` if others have all the slots.
    #[inline]
    pub(super) fn get<R: Any + Send + Sync>(&self, is_own: impl Fn(&R) -> bool, make: impl Fn() -> R) -> Option<&R> {
        self.0.iter().find_map(|slot| slot.get_or_init(|| Box::new(make())).downcast_ref().filter(|own| is_own(own)))
    }
}

/// A consumer has one schema, unless its owner tries several on one message.
const SLOTS: usize = 8;
