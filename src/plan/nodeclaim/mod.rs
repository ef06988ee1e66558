//! The decisions in the life of one NodeClaim, from its launch to its drain.

pub mod drain;
pub mod drift;
pub mod expiry;
pub mod failure;
pub mod join;
pub mod launch;
pub mod launch_state;
pub mod orphan;
pub mod steering;
