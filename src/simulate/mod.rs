//! The planner on a virtual clock, with no control plane, for tests and benchmarks.

#[cfg(test)]
pub(crate) mod test_cluster;
pub mod virtual_cluster;
pub mod world;

/// For property tests: the same cases on every run.
#[cfg(test)]
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, cases, ..Default::default() }
}
