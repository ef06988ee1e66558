//! Drives the built binary against a real control plane and the simulated Hetzner API, a module per topic.

mod adoption;
mod bootstrap;
mod chart;
mod classes;
mod collection;
mod commands;
mod consolidation;
mod drift;
mod dry_run;
mod launch;
mod lifecycle;
mod manual;
mod migration;
mod monitoring;
mod node_life;
mod operator;
mod preflight;
mod provisioning;
mod resources;
mod rollout;
mod scheduling;
mod support;
mod termination;
