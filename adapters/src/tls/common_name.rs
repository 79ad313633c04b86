//! Matches a host against a certificate's common name.
//!
//! rustls looks only at a certificate's subject alternative names. The verifier falls back on this for a certificate
//! that has none, and that the user trusts directly.

use std::net::IpAddr;

use crate::der::{OID, Values};

/// `subject` is the contents of the certificate's subject. As in Java, its last common name counts.
pub(super) fn matches(subject: &[u8], host: &str) -> bool {
    let Some(name) = last_common_name(subject).and_then(|name| str::from_utf8(name).ok()) else { return false };
    if let Some(domain) = name.strip_prefix("*.")
        && let Some((_, domain_of_host)) = host.split_once('.')
    {
        // A wildcard stands for one label of a name, and never for the first number of an address.
        return host.parse::<IpAddr>().is_err() && domain.eq_ignore_ascii_case(domain_of_host);
    }
    name.eq_ignore_ascii_case(host)
}

/// A subject is a list of sets of attributes. Each attribute is a sequence of its OID and its value.
fn last_common_name(subject: &[u8]) -> Option<&[u8]> {
    let mut sets = Values::new(subject);
    let mut found = None;
    while let Some(set) = sets.take_any() {
        let mut attributes = Values::new(set.contents);
        while let Some(mut attribute) = attributes.take_sequence() {
            if attribute.take_tagged(OID)? == COMMON_NAME {
                found = Some(attribute.take_any()?.contents);
            }
        }
    }
    found
}

/// The OID commonName, 2.5.4.3.
const COMMON_NAME: &[u8] = &[0x55, 0x04, 0x03];

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(names: &[&str]) -> Vec<u8> {
        let part = |name: &&str| {
            let length = name.len() as u8;
            [&[0x31, length + 9, 0x30, length + 7, OID, 3], COMMON_NAME, &[0x0c, length], name.as_bytes()].concat()
        };
        names.iter().flat_map(part).collect()
    }

    #[test]
    fn the_last_common_name_counts_in_any_case() {
        assert!(matches(&subject(&["other", "Broker"]), "broker"));
        assert!(!matches(&subject(&["broker", "other"]), "broker"));
        assert!(!matches(&[], "a"));
    }

    #[test]
    fn a_wildcard_stands_for_one_label_of_a_name() {
        assert!(matches(&subject(&["*.b.c"]), "a.b.c"));
        assert!(!matches(&subject(&["*.c"]), "a.b.c"));
        assert!(!matches(&subject(&["*.0.0.1"]), "127.0.0.1"));
    }
}
