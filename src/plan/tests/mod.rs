//! Tests of the planner as a whole, on snapshots made in memory.

mod bill;
mod broken_plans;
mod buffers;
mod checker;
mod consolidation;
mod constraints;
mod daemon_sets;
mod drift_fields;
mod failed_launches;
mod kubernetes_features;
mod manifests;
mod minimum_size;
mod overlays;
mod properties;
mod replacement;
mod scene;
mod server_choice;
mod supply;

use sandbox::generator;
