//! A real Kubernetes control plane with a simulated Hetzner API and simulated kubelets.
//!
//! ```text
//! Controller ──> Proxy ──> kube-apiserver, etcd, controller manager, scheduler
//!     │                          ^
//!     v                          │ Nodes and pod status
//!  Hetzner ─────────────────> Kubelets
//! ```
//!
//! [`Sandbox`] ties these together. It drives the built binary and treats objects as JSON, so it shares no code, and
//! no mistake, with the product. Its helpers panic with a readable message; the `try_` ones return the error.

mod api_server;
mod availability;
mod cluster;
mod control_plane;
mod controller;
mod etcd;
pub mod generator;
pub mod hetzner;
mod kinds;
pub mod kubelets;
pub mod manifests;
mod metrics;
mod object;
mod pki;
mod port;
mod process;
pub mod proxy;
mod reuse;
mod sandbox;
mod wait;

pub use availability::Availability;
pub use cluster::Cluster;
pub use controller::{Controller, ControllerBuilder};
pub use kubelets::{BREAKS_PODS, Join, Kubelets};
pub use object::{Object, condition};
pub use port::Port;
pub use process::tool;
pub use proxy::Proxy;
pub use rustix::process::Signal;
pub use sandbox::{CLUSTER_NAME, Sandbox, SandboxBuilder};
pub use wait::{DEADLINE, Outcome};
