//! Tests of the planner as a whole, on snapshots made in memory.

mod bill;
mod broken_plans;
mod checker;
mod consolidation;
mod constraints;
mod drift_fields;
mod failed_launches;
mod manifests;
mod properties;
mod replacement;
mod scene;
mod server_choice;
mod supply;

use sandbox::generator;
