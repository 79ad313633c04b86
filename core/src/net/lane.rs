//! A link's place in the pool.

/// Tells apart the links of one route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    /// Producers and consumers are spread over as many of these as the options allow. Lookups share the first.
    Traffic(u32),
    /// A namespace's listing is one frame of any size, so it has a link of its own with a higher limit.
    Listings,
    /// Lookups that have left the link that they shared with messages: see [`Redial`](super::redial::Redial).
    Lookups,
}
