//! The `geminga` command as users run it.

mod broker;
mod conform;
#[cfg(unix)]
mod tools;
