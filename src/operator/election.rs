//! Leader election on a Lease, and the fence that every write must pass.
//!
//! Only durations on our own clock count, so clocks need not agree. The fence closes a third of the lease before a
//! standby may take over, even if this process was frozen meanwhile.

use std::{sync::Arc, time::Duration};

use anyhow::bail;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::Lease,
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{Api, api::PostParams};
use parking_lot::Mutex;
use thiserror::Error;
use tokio::time::{Instant, sleep, timeout};

use super::{metrics::METRICS, settings::Leadership};
use crate::cluster::Cluster;

#[derive(Debug, Error)]
#[error("this process does not hold the lease, so it may not write")]
pub struct NotLeading;

/// `None` is open for good.
#[derive(Clone)]
pub struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub fn open() -> Self {
        Self(Arc::default())
    }

    pub fn closed() -> Self {
        Self(Arc::new(Mutex::new(Some(Instant::now()))))
    }

    pub fn check(&self) -> Result<(), NotLeading> {
        self.0.lock().is_none_or(|closes| Instant::now() < closes).then_some(()).ok_or(NotLeading)
    }
}

pub struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    duration: Duration,
    fence: Fence,
    /// The version of the Lease that another holder last wrote, and when we first saw it.
    observed: Mutex<Option<(Option<String>, Instant)>>,
}

impl Election {
    pub fn new(cluster: &Cluster, settings: &Leadership, fence: Fence) -> Self {
        let leases = match settings.namespace() {
            Some(namespace) => Api::namespaced(cluster.client(), namespace),
            None => Api::default_namespaced(cluster.client()),
        };
        let identity =
            format!("{}_{:08x}", std::env::var("HOSTNAME").unwrap_or("zimmerer".to_owned()), rand::random::<u32>());
        let (name, duration) = (settings.leader_election_name.clone(), settings.leader_election_lease_duration);
        Self { leases, name, identity, duration, fence, observed: Mutex::default() }
    }

    fn pause(&self) -> Duration {
        self.duration / 15
    }

    /// `on_standby` is called while another process leads.
    pub async fn acquire(&self, on_standby: impl Fn()) -> anyhow::Result<()> {
        loop {
            match timeout(self.duration / 3, self.try_hold()).await {
                Ok(Ok(true)) => break,
                Ok(Ok(false)) => on_standby(),
                Ok(Err(kube::Error::Api(status))) if matches!(status.code, 403 | 404) => {
                    bail!(
                        "cannot hold Lease {}: {}; check LEADER_ELECTION_NAMESPACE and the permissions",
                        self.name,
                        status.message
                    )
                }
                Ok(Err(error)) => tracing::info!(%error, "cannot take the lease yet"),
                Err(_) => tracing::warn!("the API server does not answer about the lease"),
            }
            sleep(self.pause()).await;
        }
        tracing::info!(identity = self.identity, "became the leader");
        METRICS.leading.set(1);
        Ok(())
    }

    /// Returns when the lead is lost.
    pub async fn keep(&self) {
        loop {
            sleep(self.pause() * 2).await;
            if self.fence.check().is_err() || matches!(timeout(self.duration / 5, self.try_hold()).await, Ok(Ok(false)))
            {
                return tracing::error!("lost the lease");
            }
        }
    }

    /// Lets a standby take over at once.
    pub async fn resign(&self) {
        *self.fence.0.lock() = Some(Instant::now());
        let clear = async {
            let mut lease = self.leases.get(&self.name).await?;
            if let Some(spec) = lease.spec.as_mut().filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity))
            {
                spec.holder_identity = None;
                self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        // If this fails, the lease runs out by itself.
        _ = timeout(self.duration / 5, clear).await;
    }

    async fn try_hold(&self) -> kube::Result<bool> {
        let (asked, now) = (Instant::now(), Some(MicroTime(Timestamp::now())));
        let fresh =
            || Lease { metadata: ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() }, spec: None };
        let mut lease = self.leases.get_opt(&self.name).await?.unwrap_or_else(fresh);
        let (version, spec) = (lease.metadata.resource_version.clone(), lease.spec.get_or_insert_default());
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            if spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty()) {
                let theirs = Duration::from_secs(spec.lease_duration_seconds.unwrap_or_default().max(0) as u64);
                let mut observed = self.observed.lock();
                let unchanged = observed.take().filter(|(seen, _)| *seen == version);
                if observed.insert(unchanged.unwrap_or((version.clone(), Instant::now()))).1.elapsed() < theirs {
                    return Ok(false);
                }
            }
            (spec.holder_identity, spec.acquire_time) = (Some(self.identity.clone()), now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        (spec.renew_time, spec.lease_duration_seconds) = (now, Some(self.duration.as_secs_f64().ceil() as i32));
        match version {
            Some(_) => self.leases.replace(&self.name, &PostParams::default(), &lease).await?,
            None => self.leases.create(&PostParams::default(), &lease).await?,
        };
        *self.fence.0.lock() = Some(asked + self.duration * 2 / 3);
        Ok(true)
    }
}
