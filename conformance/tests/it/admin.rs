//! The admin calls.
