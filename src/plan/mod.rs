//! Every decision, as a function from a `Snapshot` to a value with its reasons.
//!
//! Nothing here has a client, a clock or randomness. The controllers and the previews call the same functions.

pub mod capacity;
pub mod disruption;
pub mod findings;
pub mod nodeclaim;
pub mod nodepool;
pub mod provisioning;
pub mod scheduling;

#[cfg(test)]
mod tests;
