//! Kubernetes: watches and our own unseen writes, turned into a `Snapshot`, and the calls that change it.

mod certificates;
mod client;
mod conflicts;
mod deployment;
mod error;
mod events;
mod history;
mod kinds;
mod nomination;
mod optional_kinds;
pub mod other_autoscalers;
pub mod permissions;
pub mod pod;
mod removal;
mod store;
#[cfg(test)]
mod tests;
mod unreadable;
mod watch;

pub use client::{CALLS_AT_ONCE, Cluster};
pub use conflicts::retry_conflicts;
pub use error::ClusterError;
pub use events::Events;
pub use kinds::Cached;
pub use removal::PodRemoval;
pub use store::{Change, Store, key_of};
