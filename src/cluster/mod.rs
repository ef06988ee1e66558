//! Kubernetes: watches and our own unseen writes, turned into a `Snapshot`, and the calls that change it.

mod client;
mod events;
mod kinds;
pub mod permissions;
pub mod pod;
pub mod rivals;
mod store;
mod watch;

pub use client::{CALLS_AT_ONCE, Cluster, ClusterError, Eviction, retry_conflicts};
pub use events::Events;
pub use kinds::Cached;
pub use store::{Change, Store};
