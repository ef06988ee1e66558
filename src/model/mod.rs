//! The cluster and the Hetzner project as plain values. A `Snapshot` holds all that a decision may depend on.

pub mod amounts;
pub mod billing;
pub mod buffer;
pub mod certificate;
pub mod cloud;
pub mod costs;
mod default_spread;
pub mod fleet;
pub mod history;
pub mod identity;
pub mod index;
pub mod label_selector;
pub mod node;
pub mod ownership;
pub mod pod;
mod refused_claim;
pub mod server_use;
pub mod snapshot;
pub mod volume;
pub mod workload;
pub mod zone;

pub use amounts::Amounts;
pub use node::Node;
pub use pod::Pod;
pub use refused_claim::RefusedClaim;
pub use snapshot::Snapshot;
