//! Properties: the lists of names and values that producers, consumers, schemas and keys carry.

use geminga_proto::internal::pb;

/// Sets a property. A broker closes the socket when a command has the same name twice, so a later value replaces an
/// earlier one.
pub(crate) fn set_pair(pairs: &mut Vec<(String, String)>, name: String, value: String) {
    pairs.retain(|(other, _)| *other != name);
    pairs.push((name, value));
}

/// Properties as commands carry them.
pub(crate) fn to_pairs(pairs: &[(String, String)]) -> Vec<pb::KeyValue> {
    pairs.iter().map(|(key, value)| pb::KeyValue { key: key.clone(), value: value.clone() }).collect()
}

/// Properties as the public API shows them.
pub(crate) fn from_pairs(pairs: &[pb::KeyValue]) -> Vec<(String, String)> {
    pairs.iter().map(|pair| (pair.key.clone(), pair.value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_property_replaces_one_of_the_same_name() {
        let mut pairs = Vec::new();
        set_pair(&mut pairs, "team".to_owned(), "billing".to_owned());
        set_pair(&mut pairs, "zone".to_owned(), "west".to_owned());
        set_pair(&mut pairs, "team".to_owned(), "search".to_owned());
        assert_eq!(pairs, [("zone".to_owned(), "west".to_owned()), ("team".to_owned(), "search".to_owned())]);
    }
}
