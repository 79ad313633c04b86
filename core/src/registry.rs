//! A map for things that are looked up several times per message, and nearly always the same one.

use std::hash::Hash;
use std::ops::Index;

use rustc_hash::FxHashMap;

/// It remembers the last key that was selected, and finds that without hashing.
pub(crate) struct Registry<K, V> {
    slots: Vec<(K, Box<V>)>,
    places: FxHashMap<K, usize>,
    /// The key that was last selected, if it is still there, and its place in `slots`.
    hot_key: Option<K>,
    hot_place: usize,
}

impl<K: Copy + Eq + Hash, V> Registry<K, V> {
    #[inline]
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        let place = if self.hot_key == Some(*key) { self.hot_place } else { *self.places.get(key)? };
        Some(&self.slots[place].1)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        if !self.select(*key) {
            return None;
        }
        debug_assert!(self.slots[self.hot_place].0 == *key);
        Some(&mut self.slots[self.hot_place].1)
    }

    /// Whether the key is there. If so, the next lookup finds it without hashing.
    #[inline(always)]
    pub(crate) fn select(&mut self, key: K) -> bool {
        self.hot_key == Some(key) || self.select_another(key)
    }

    #[inline]
    pub(crate) fn contains_key(&self, key: &K) -> bool {
        self.hot_key == Some(*key) || self.places.contains_key(key)
    }

    /// The key must be new.
    pub(crate) fn insert(&mut self, key: K, value: Box<V>) {
        self.places.insert(key, self.slots.len());
        self.slots.push((key, value));
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<Box<V>> {
        let place = self.places.remove(key)?;
        // The hot key is either the one that goes, or may be the one that moves into its place.
        self.hot_key = None;
        let (_, value) = self.slots.swap_remove(place);
        if let Some((moved, _)) = self.slots.get(place) {
            self.places.insert(*moved, place);
        }
        Some(value)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &K> {
        self.slots.iter().map(|(key, _)| key)
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    #[cold]
    #[inline(never)]
    fn select_another(&mut self, key: K) -> bool {
        let Some(&place) = self.places.get(&key) else { return false };
        self.hot_key = Some(key);
        self.hot_place = place;
        true
    }
}

impl<K, V> Default for Registry<K, V> {
    fn default() -> Self {
        Self { slots: Vec::new(), places: FxHashMap::default(), hot_key: None, hot_place: 0 }
    }
}

impl<K: Copy + Eq + Hash, V> Index<&K> for Registry<K, V> {
    type Output = V;

    fn index(&self, key: &K) -> &V {
        self.get(key).expect("the key was taken from this registry")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removing_the_hot_key_leaves_the_others_findable() {
        let mut registry = Registry::default();
        (0..3).for_each(|key| registry.insert(key, Box::new(key * 10)));
        *registry.get_mut(&0).unwrap() += 1;
        assert_eq!(registry.remove(&0), Some(Box::new(1)));
        assert!(!registry.select(0) && registry.select(2));
        assert_eq!([0, 1, 2].map(|key| registry.get(&key).copied()), [None, Some(10), Some(20)]);
        assert_eq!(
            (registry.remove(&1), registry.remove(&1), registry[&2], registry.len()),
            (Some(Box::new(10)), None, 20, 1)
        );
    }
}
