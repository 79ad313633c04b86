//! The simulator, and what the property tests and the fuzz targets share.

pub mod fuzzing;
pub mod sim;
