//! Tests of the planner as a whole, on snapshots made in memory.

mod broken_plans;
mod checker;
mod constraints;
mod generator;
mod manifests;
mod properties;
mod scene;
mod supply;
pub mod world;
