//! What the property tests and the fuzz targets share.

pub mod fuzzing;
