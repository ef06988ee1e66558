//! zimmerer: a Karpenter-style node provisioner for Kubernetes on Hetzner Cloud.

mod api;
mod bootstrap;
mod cli;
mod cluster;
mod controller;
mod hetzner;
mod operator;
mod plan;

fn main() -> std::process::ExitCode {
    cli::main()
}
