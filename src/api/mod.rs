//! The resources, their labels and conditions, and the spec hash.

pub mod bootstrap;
pub mod budgets;
pub mod capacity_buffer;
pub mod condition;
pub mod crds;
mod drift_reason;
pub mod hash;
pub mod history_records;
pub mod names;
pub mod node_claim;
pub mod node_class;
pub mod node_overlay;
pub mod node_pool;
#[cfg(test)]
mod parser_tests;
pub mod price;
pub mod quantity;
pub mod records;
pub mod requirement;
pub mod rollout_records;
pub mod schedule;
pub mod scheduler_config;
mod secret_ref;
pub mod selector;
pub mod span;
pub mod spelling;
pub mod spending_records;
pub mod taint;
pub mod validate;
mod workload_name;

use std::collections::BTreeMap;

pub use capacity_buffer::CapacityBuffer;
pub use condition::Conditions;
pub use drift_reason::DriftReason;
use jiff::Timestamp;
use kube::Resource;
pub use node_claim::NodeClaim;
pub use node_class::HCloudNodeClass;
pub use node_overlay::NodeOverlay;
pub use node_pool::NodePool;
pub use price::Price;
pub use quantity::Quantity;
pub use requirement::{Operator, Requirement};
pub use secret_ref::SecretRef;
pub use taint::Taint;
pub use workload_name::WorkloadName;

pub type Labels = BTreeMap<String, String>;

pub fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// Borrowing accessors for object metadata.
pub trait Meta: Resource {
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.meta().labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn generation(&self) -> i64 {
        self.meta().generation.unwrap_or_default()
    }

    fn created(&self) -> Timestamp {
        self.meta().creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default()
    }

    fn deleted(&self) -> Option<Timestamp> {
        self.meta().deletion_timestamp.as_ref().map(|time| time.0)
    }

    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.meta().finalizers.iter().flatten().any(|held| held == finalizer)
    }
}

impl<K: Resource> Meta for K {}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
