//! Drives the built binary against a real control plane and the simulated Hetzner API, a module per topic.

mod adoption;
mod classes;
mod collection;
mod commands;
mod consolidation;
mod drift;
mod launch;
mod lifecycle;
mod node_life;
mod operator;
mod provisioning;
mod resources;
mod rollout;
mod scheduling;
mod support;
mod termination;
