//! The decisions in the life of one NodeClaim, from its launch to its drain.

pub mod drain;
#[cfg(test)]
mod drain_tests;
pub mod drift;
pub mod expiry;
pub mod failure;
pub mod join;
pub mod last_ready_pod;
pub mod launch;
pub mod launch_state;
mod load_balancers;
pub mod nomination_checks;
pub mod orphan;
pub mod pool_change;
pub mod removal;
pub mod rollout_state;
pub mod serving_certificate;
pub mod steering;
pub mod successors;
