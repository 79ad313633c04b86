//! What the tests on real brokers share. A scenario is written once, and runs under both runtimes on both brokers.

mod lab;
mod pulsar;
mod relay;

pub use self::lab::{Lab, On, Under, run, take, texts};
pub use self::pulsar::Pulsar;
pub use self::relay::Relay;

/// Makes tests of `async fn(Lab)`s: under tokio and smol on the embedded broker, and, ignored, on Apache Pulsar.
#[macro_export]
macro_rules! everywhere {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            $crate::variants!($name, Embedded, tokio, smol,);
            $crate::variants!($name, Pulsar, tokio_on_pulsar, smol_on_pulsar, #[ignore = "needs Apache Pulsar: run conformance/run"]);
        }
    )*};
}

/// As [`everywhere`], for scenarios that need the embedded broker's controls.
#[macro_export]
macro_rules! embedded {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            $crate::variants!($name, Embedded, tokio, smol,);
        }
    )*};
}

#[doc(hidden)]
#[macro_export]
macro_rules! variants {
    ($name:ident, $on:ident, $tokio:ident, $smol:ident, $(#[$ignore:meta])?) => {
        #[test]
        $(#[$ignore])?
        fn $tokio() {
            $crate::run($crate::On::$on, $crate::Under::Tokio, super::$name);
        }

        #[test]
        $(#[$ignore])?
        fn $smol() {
            $crate::run($crate::On::$on, $crate::Under::Smol, super::$name);
        }
    };
}
