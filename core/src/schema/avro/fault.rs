//! The error that serde carries through a value.
//!
//! It is not the crate's `Error`, because a union tries branches and throws most of their faults away. So it is small,
//! says whether another try is allowed, and collects the path to the field on its way out. It becomes an `Error` once
//! it has left the whole value.

use std::fmt;

use super::definition::Node;
use crate::error::Error;
use crate::schema::invalid;

/// It is boxed so that the `Result` of every serde call stays small.
#[derive(Debug)]
pub(in crate::schema) struct Fault(Box<Inner>);

#[derive(Debug)]
struct Inner {
    text: String,
    /// The fields that lead to it, innermost first.
    path: Vec<String>,
    cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    /// A value does not fit, so something else may be tried.
    Misfit,
    /// A type was given this field twice. That is how the tracing of a type finds its fields' aliases.
    Repeated(&'static str),
    /// Nothing else may be tried, as when a limit is reached or the value is ambiguous.
    Final,
}

impl Fault {
    #[cold]
    pub(in crate::schema) fn new(text: impl fmt::Display) -> Self {
        Self::with_cause(Cause::Misfit, text)
    }

    #[cold]
    pub(super) fn with_cause(cause: Cause, text: impl fmt::Display) -> Self {
        Self(Box::new(Inner { text: text.to_string(), path: Vec::new(), cause }))
    }

    /// `wanted` is the one type that was asked for, or a union's branches, of which only the first few are named.
    #[cold]
    pub(super) fn misfit<'a>(what: &str, wanted: impl IntoIterator<Item = &'a Node>) -> Self {
        let names: Vec<_> = wanted.into_iter().take(8).map(Node::short_name).collect();
        Self::new(format_args!("{what} does not fit `{}`", names.join("` or `")))
    }

    #[cold]
    pub(super) fn rounded(number: &str) -> Self {
        let cure = "give a decimal of more than 15 digits as text";
        Self::new(format_args!("{number} may have been rounded to fit a double: {cure}"))
    }

    #[cold]
    pub(super) fn ended() -> Self {
        Self::new("the datum ends too early")
    }

    /// Adds the field, key or index that the fault lies within to its path.
    #[cold]
    pub(in crate::schema) fn within(mut self, field: &str) -> Self {
        if self.0.path.len() < MAX_PATH {
            self.0.path.push(field.to_owned());
        }
        self
    }

    pub(super) fn cause(&self) -> Cause {
        self.0.cause
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.path.is_empty() {
            let path: Vec<_> = self.0.path.iter().rev().map(String::as_str).collect();
            write!(f, "at `{}`: ", path.join("."))?;
        }
        f.write_str(&self.0.text)
    }
}

impl std::error::Error for Fault {}

impl serde::ser::Error for Fault {
    fn custom<T: fmt::Display>(text: T) -> Self {
        Self::new(text)
    }
}

impl serde::de::Error for Fault {
    fn custom<T: fmt::Display>(text: T) -> Self {
        Self::new(text)
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::with_cause(Cause::Repeated(field), format_args!("the field `{field}` comes twice"))
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        invalid(fault)
    }
}

/// How many of a path's innermost steps are kept.
const MAX_PATH: usize = 8;
