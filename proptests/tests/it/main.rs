//! Properties that hold for any input. Runs are seeded; `PROPTEST_CASES` and `PROPTEST_RNG_SEED` widen them.

mod corpora;
mod direct_codecs;
mod framing;
mod regressions;
mod simulator;

use proptest::test_runner::{Config, RngSeed};

/// `cases` cases from a fixed seed, unless the environment asks for others.
fn seeded(cases: u32) -> Config {
    let from_environment = Config::default();
    let is_set = |name| std::env::var_os(name).is_some();
    Config {
        cases: if is_set("PROPTEST_CASES") { from_environment.cases } else { cases },
        rng_seed: if is_set("PROPTEST_RNG_SEED") { from_environment.rng_seed } else { RngSeed::Fixed(0x6e6d) },
        failure_persistence: None,
        ..from_environment
    }
}
