//! Every decision, as a function from a `Snapshot` to a value with its reasons.
//!
//! Nothing here has a client, a clock or randomness. The controllers and the previews call the same functions.

pub mod allocatable;
pub mod amounts;
pub mod baseline;
pub mod budget;
pub mod ceiling;
pub mod class_check;
pub mod cloud;
pub mod cluster_name;
pub mod collect;
pub mod disrupt;
pub mod drain;
pub mod drift;
pub mod expiry;
pub mod explain;
pub mod failure;
pub mod fleet;
pub mod forecast;
pub mod import;
pub mod join;
pub mod launch;
pub mod node;
pub mod offering;
pub mod order;
pub mod pack;
pub mod pod;
pub mod pool;
pub mod preview;
pub mod provision;
pub mod replicas;
pub mod report;
pub mod schedule;
pub mod snapshot;
pub mod steer;
pub mod takeover;
pub mod volume;
pub mod zone;

pub use amounts::Amounts;
pub use node::Node;
pub use pod::Pod;
pub use snapshot::Snapshot;

#[cfg(test)]
mod tests;
