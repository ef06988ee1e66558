//! Tests of the planner as a whole, on snapshots made in memory.

pub mod world;
