//! A stateful simulator of the Hetzner Cloud API, served over HTTP on loopback.
//!
//! One lock guards the whole project. Nothing runs in the background: an action schedules its changes on a timeline,
//! and whoever takes the lock first applies those that are due.
//!
//! The methods of [`Hetzner`] are grouped by file: `observation` reads, `console` does what a person would,
//! `conditions` changes Hetzner's side of the bargain, and `faults` breaks requests and actions.

mod actions;
mod api;
mod catalogue;
mod conditions;
mod console;
mod error;
mod faults;
mod http;
mod images;
mod labels;
mod networks;
mod observation;
mod project;
mod rate_limit;
mod server;
#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use parking_lot::{Mutex, MutexGuard};
use tokio::net::TcpListener;
use tokio::sync::watch;

pub use actions::Durations;
pub use catalogue::{IPV4_HOURLY, SoldOut};
pub use conditions::{GroupFull, Quota};
pub use console::{NewServer, NewSnapshot};
pub use faults::{Effect, Fault, Hold};
pub use labels::Labels;
pub use observation::{Record, Request};
use project::Project;
pub use project::{FIREWALL_IDS, NETWORK_ID, PlacementGroup, SSH_KEY_IDS};
pub use server::{PrivateNet, Server, Status};

/// A handle to one simulated project. The API stops when the last clone is dropped.
#[derive(Clone)]
pub struct Hetzner {
    shared: Arc<Shared>,
    address: SocketAddr,
    _keep_serving: watch::Sender<()>,
}

impl Hetzner {
    /// Serves a freshly seeded project on a free loopback port.
    pub async fn start() -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("binding the Hetzner simulator")?;
        let address = listener.local_addr()?;
        let (keep_serving, handles) = watch::channel(());
        let shared = Arc::new(Shared { project: Mutex::new(Project::seeded()?), handles });
        tokio::spawn(http::serve(listener, shared.clone()));
        Ok(Self { shared, address, _keep_serving: keep_serving })
    }

    /// The value for `HCLOUD_ENDPOINT`.
    pub fn endpoint(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// The value for `HCLOUD_TOKEN`.
    pub fn token(&self) -> String {
        self.project().token.clone()
    }

    fn project(&self) -> MutexGuard<'_, Project> {
        self.shared.project()
    }
}

/// What the handles and the HTTP server have in common.
struct Shared {
    project: Mutex<Project>,
    handles: watch::Receiver<()>,
}

impl Shared {
    /// The project as it stands at this moment.
    fn project(&self) -> MutexGuard<'_, Project> {
        let mut project = self.project.lock();
        project.advance();
        project
    }

    /// Resolves once every handle is gone.
    async fn stopped(&self) {
        let mut handles = self.handles.clone();
        while handles.changed().await.is_ok() {}
    }
}
