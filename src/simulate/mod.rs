//! The planner on a virtual clock, with no control plane, for tests and benchmarks.

#[cfg(test)]
pub(crate) mod test_cluster;
pub mod virtual_cluster;
pub mod world;
