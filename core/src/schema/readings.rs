//! The cache of what schemas have been resolved to against one writer's schema.
//!
//! Resolving can mean parsing a large definition, so it is done once per version and not once per message. The cache
//! hangs on the writer's schema that all messages of a version share, and so goes when they and the consumer do.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::OnceLock;

/// A few slots that are each filled once, so that clones of a handle share the work without taking a lock.
///
/// A *reading* is one schema's entry. It is held as `Any` because the consumer does not know the type of the values.
#[derive(Default)]
pub(crate) struct Readings(AssertUnwindSafe<[OnceLock<Box<dyn Any + Send + Sync>>; SLOTS]>);

impl Readings {
    /// The reading that `is_own` accepts, which is made if there is none. `None` if others have all the slots.
    #[inline]
    pub(super) fn get<R: Any + Send + Sync>(&self, is_own: impl Fn(&R) -> bool, make: impl Fn() -> R) -> Option<&R> {
        for slot in self.0.iter() {
            // An empty slot is filled at once. If another thread fills it first, its reading is passed over.
            if let Some(reading) = slot.get_or_init(|| Box::new(make())).downcast_ref::<R>()
                && is_own(reading)
            {
                return Some(reading);
            }
        }
        None
    }
}

/// A consumer has one schema, unless its owner tries several on one message.
const SLOTS: usize = 8;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_is_made_once() {
        let readings = Readings::default();
        assert_eq!(readings.get(|_: &u32| true, || 1), Some(&1));
        assert_eq!(readings.get(|_: &u32| true, || 2), Some(&1));
        assert_eq!(readings.get(|_: &char| true, || 'a'), Some(&'a'));
    }

    #[test]
    fn there_is_none_once_others_have_all_the_slots() {
        let readings = Readings::default();
        for owner in 0..SLOTS {
            assert_eq!(readings.get(|&other: &usize| other == owner, || owner), Some(&owner));
        }
        assert_eq!(readings.get(|&other: &usize| other == SLOTS, || SLOTS), None);
    }
}
