//! zimmerer: a Karpenter-style node provisioner for Kubernetes on Hetzner Cloud.
//!
//! **This library is internal and makes no stability promise.** It exists so that the `zimmerer` binary, its tests and
//! its benchmarks share one build. Anything in it may change in any release. What is stable is the binary: its
//! resources, flags, JSON output and metrics.
//!
//! `docs/architecture.md` explains the folders, and `tests/layout.rs` says which may import which.

#[doc(hidden)]
pub mod api;
mod bootstrap;
mod cli;
mod cluster;
mod controller;
mod hetzner;
mod migrate;
#[doc(hidden)]
pub mod model;
mod operator;
#[doc(hidden)]
pub mod plan;
mod preview;
mod runtime;
#[doc(hidden)]
pub mod simulate;

pub use cli::main;
