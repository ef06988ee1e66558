//! Leader election on a Lease, which opens the leader fence.
//!
//! Only durations on our own clock count, so clocks need not agree. The leader fence closes a third of the lease before
//! a standby may take over, even if this process was frozen meanwhile.

use std::time::Duration;

use anyhow::bail;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::Lease,
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{Api, api::PostParams};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    cluster::Cluster,
    runtime::{LeaderFence, METRICS, settings::Leadership},
};

/// Every duration of the election, as a share of the lease.
pub struct Timing {
    lease: Duration,
    /// How often a standby reads the Lease.
    look: Duration,
    renew: Duration,
    /// How long an answer is waited for.
    pub answer: Duration,
    /// How long after it has asked for a renewal the leader may write.
    lead: Duration,
}

impl Timing {
    pub fn of(settings: &Leadership) -> Self {
        let lease = settings.leader_election_lease_duration;
        Self { lease, look: lease / 15, renew: lease / 15 * 2, answer: lease / 5, lead: lease / 3 * 2 }
    }
}

pub struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    timing: Timing,
    leader_fence: LeaderFence,
    /// The version of the Lease that another holder last wrote, and when we first saw it.
    observed: Mutex<Option<(Option<String>, Instant)>>,
}

impl Election {
    pub fn new(cluster: &Cluster, settings: &Leadership, leader_fence: LeaderFence) -> Self {
        let leases = match settings.namespace() {
            Some(namespace) => Api::namespaced(cluster.client(), namespace),
            None => Api::default_namespaced(cluster.client()),
        };
        let identity =
            format!("{}_{:08x}", std::env::var("HOSTNAME").unwrap_or("zimmerer".to_owned()), rand::random::<u32>());
        let name = settings.leader_election_name.clone();
        let timing = Timing::of(settings);
        Self { leases, name, identity, timing, leader_fence, observed: Mutex::default() }
    }

    /// `on_standby` is called while another process leads.
    pub async fn acquire(&self, on_standby: impl Fn()) -> anyhow::Result<()> {
        loop {
            match timeout(self.timing.lead / 2, self.try_hold()).await {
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
            sleep(self.timing.look).await;
        }
        self.observed.lock().take();
        tracing::info!(identity = self.identity, "became the leader");
        METRICS.leading.set(1);
        Ok(())
    }

    /// Returns as soon as the lead is lost, so that the writes in flight are broken off before a standby starts.
    pub async fn keep(&self) {
        let renew = async {
            loop {
                sleep(self.timing.renew).await;
                match timeout(self.timing.answer, self.try_hold()).await {
                    Ok(Ok(true)) => {}
                    Ok(Ok(false)) => return self.leader_fence.close_at(Instant::now()),
                    Ok(Err(error)) => tracing::warn!(%error, "cannot renew the lease"),
                    Err(_) => tracing::warn!("the API server does not answer about the lease"),
                }
            }
        };
        tokio::select! {
            biased;
            () = self.leader_fence.until_closed() => {}
            () = renew => {}
        }
        tracing::error!("lost the lease");
    }

    /// Lets a standby take over at once. A process that has lost the lead writes nothing, not even this.
    pub async fn resign(&self) {
        if self.leader_fence.check().is_err() {
            return;
        }
        self.leader_fence.close_at(Instant::now());
        let clear = async {
            // A renewal that was broken off may still land, between our read and our write.
            while matches!(self.clear().await, Err(kube::Error::Api(status)) if status.is_conflict()) {}
        };
        // If this fails, the lease runs out by itself.
        _ = timeout(self.timing.answer, clear).await;
    }

    async fn clear(&self) -> kube::Result<()> {
        let mut lease = self.leases.get(&self.name).await?;
        if let Some(spec) = lease.spec.as_mut().filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity)) {
            spec.holder_identity = None;
            self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }

    async fn try_hold(&self) -> kube::Result<bool> {
        let asked = Instant::now();
        let now = Some(MicroTime(Timestamp::now()));
        let fresh =
            || Lease { metadata: ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() }, spec: None };
        let mut lease = self.leases.get_opt(&self.name).await?.unwrap_or_else(fresh);
        let version = lease.metadata.resource_version.clone();
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            let mut observed = self.observed.lock();
            // Deleting the Lease does not stop its holder.
            let was_deleted = version.is_none() && observed.is_some();
            if was_deleted || spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty()) {
                let theirs = spec.lease_duration_seconds.map(|seconds| Duration::from_secs(seconds.max(0) as u64));
                let unchanged = observed.take().filter(|(seen, _)| *seen == version);
                let (_, since) = observed.insert(unchanged.unwrap_or((version.clone(), Instant::now())));
                if since.elapsed() < theirs.unwrap_or(self.timing.lease) {
                    return Ok(false);
                }
            }
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.timing.lease.as_secs_f64().ceil() as i32);
        match version {
            Some(_) => self.leases.replace(&self.name, &PostParams::default(), &lease).await?,
            None => self.leases.create(&PostParams::default(), &lease).await?,
        };
        self.leader_fence.close_at(asked + self.timing.lead);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn by_default_the_leader_stops_five_seconds_before_a_takeover_which_comes_within_seventeen() {
        let matches = Leadership::augment_args(Command::new("run")).get_matches_from(["run"]);
        let Timing { lease, look, renew, answer, lead } = Timing::of(&Leadership::from_arg_matches(&matches).unwrap());
        assert_eq!(lease - lead, Duration::from_secs(5));
        // One look to see the last renewal, and one to see that it has run out.
        assert_eq!(look + lease + look, Duration::from_secs(17));
        assert!((renew + answer) + renew < lead, "one renewal may go unanswered");
    }
}
