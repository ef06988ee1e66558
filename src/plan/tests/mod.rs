//! Tests of the planner as a whole, on snapshots made in memory.

mod broken_plans;
mod checker;
mod constraints;
mod manifests;
mod properties;
mod scene;
mod supply;

use sandbox::generator;
