//! Code made from `pulsar.proto`. The test `generated` writes it and keeps it current.

/// The protocol's messages as prost types.
#[allow(clippy::all, clippy::use_self)]
pub mod pb {
    include!("pb.rs");
}

pub(crate) mod shapes {
    use crate::shape::Shape;

    include!("shapes.rs");
}
