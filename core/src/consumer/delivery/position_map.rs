//! An ordered map from positions, made for the newest one: most entries are done with before the next is handed over.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use geminga_proto::internal::direct::Position;

/// Keeping the newest value outside the tree spares a consumer that acks as it goes any allocation or search.
pub(super) struct PositionMap<V> {
    older: BTreeMap<Position, V>,
    /// It lies beyond all the older ones.
    newest: Option<(Position, V)>,
}

impl<V> PositionMap<V> {
    #[inline(always)]
    pub(super) fn get(&self, position: &Position) -> Option<&V> {
        match &self.newest {
            Some((own, value)) if own == position => Some(value),
            _ => self.older.get(position),
        }
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, position: &Position) -> Option<&mut V> {
        match &mut self.newest {
            Some((own, value)) if own == position => Some(value),
            _ => self.older.get_mut(position),
        }
    }

    pub(super) fn contains_key(&self, position: &Position) -> bool {
        self.get(position).is_some()
    }

    /// Whether `position` lies beyond all that are here.
    #[inline(always)]
    pub(super) fn ends_before(&self, position: Position) -> bool {
        match &self.newest {
            Some((own, _)) => *own < position,
            None => self.older.is_empty() || self.older.last_key_value().is_some_and(|(own, _)| *own < position),
        }
    }

    /// Adds a value at a position that the map [ends before](Self::ends_before).
    #[inline(always)]
    pub(super) fn push(&mut self, position: Position, value: V) -> &mut V {
        debug_assert!(self.ends_before(position));
        if self.newest.is_some() {
            self.older.extend(self.newest.take());
        }
        &mut self.newest.insert((position, value)).1
    }

    #[inline]
    pub(super) fn get_or_insert_with(&mut self, position: Position, make: impl FnOnce() -> V) -> &mut V {
        if self.ends_before(position) {
            return self.push(position, make());
        }
        match &mut self.newest {
            Some((own, value)) if *own == position => value,
            _ => self.older.entry(position).or_insert_with(make),
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, position: &Position) {
        match &self.newest {
            Some((own, _)) if own == position => self.newest = None,
            _ => {
                self.older.remove(position);
            }
        }
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&V) -> bool) {
        self.older.retain(|_, value| keep(value));
        self.newest.take_if(|(_, value)| !keep(value));
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.older.len() + usize::from(self.newest.is_some())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Position, &V)> {
        let newest = self.newest.iter().map(|(position, value)| (position, value));
        self.older.iter().chain(newest).map(|(position, value)| (*position, value))
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.older.values_mut().chain(self.newest.iter_mut().map(|(_, value)| value))
    }

    pub(super) fn range_mut(&mut self, range: RangeInclusive<Position>) -> impl Iterator<Item = (&Position, &mut V)> {
        let newest = self.newest.as_mut().filter(|(position, _)| range.contains(position));
        self.older.range_mut(range).chain(newest.map(|(position, value)| (&*position, value)))
    }
}

impl<V> Default for PositionMap<V> {
    fn default() -> Self {
        Self { older: BTreeMap::new(), newest: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn it_does_what_an_ordered_map_does() {
        let (mut own, mut model, mut random) = (PositionMap::default(), BTreeMap::new(), Random::new(1));
        for step in 0..2000 {
            let position = Position { ledger: 1, entry: random.below(6).into() };
            match random.below(9) {
                0..4 => assert_eq!(own.get_or_insert_with(position, || step), model.entry(position).or_insert(step)),
                4..8 => _ = (own.remove(&position), model.remove(&position)),
                _ => _ = (own.retain(|value| value % 2 == 0), model.retain(|_, value| *value % 2 == 0)),
            }
            assert!(own.iter().eq(model.iter().map(|(position, value)| (*position, value))));
            assert!(own.range_mut(Position::default()..=position).eq(model.range_mut(..=position)));
            assert_eq!((own.len(), own.get(&position)), (model.len(), model.get(&position)));
            assert_eq!(own.ends_before(position), model.range(position..).next().is_none());
        }
    }
}
