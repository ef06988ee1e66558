//! The planner on a virtual clock, with no control plane, for tests and benchmarks.

pub mod virtual_cluster;
pub mod world;
