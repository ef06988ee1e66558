//! What the controllers share, and the few steps that more than one of them takes.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering},
};

use anyhow::Context as _;
use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;

use super::{
    batcher::Batcher,
    history::HistoryWriter,
    meter::Meter,
    nodeclaim::StockProbes,
    worker::{RETRY, Workers},
};
use crate::{
    api::{
        Meta, NodeClaim, NodePool, labels,
        names::{annotation, label},
        rollout_records::RolloutRecord,
    },
    cluster::{self, Cluster, ClusterError, Events},
    hetzner::{Actions, Hetzner, Placement},
    model::{Snapshot, cloud::Server, identity},
    plan::{
        nodeclaim::failure,
        provisioning::{
            PoolAnnotation,
            planned_claim::{self, PlannedNodeClaim},
            returning_demand,
        },
    },
    runtime::{METRICS, PlanningLock, Settings},
};

const MOST_REFUSALS: usize = 5;

pub struct Context {
    pub(super) settings: Settings,
    pub(super) cluster: Cluster,
    pub(super) hetzner: Hetzner,
    pub(super) events: Events,
    pub(super) actions: Actions,
    pub(super) placement: Placement,
    pub(super) stock_probes: StockProbes,
    pub(super) history: HistoryWriter,
    pub(super) meter: Meter,
    /// Held from taking a snapshot until the claims that were decided on it are stored.
    pub(super) planning_lock: PlanningLock,
    /// Claims that this process created and has not asked Hetzner for yet, so that no server needs looking up.
    pub(super) claims_without_server: Mutex<HashSet<String>>,
    pub(super) may_have_empty_groups: AtomicBool,
    /// Held from choosing pods to evict until the store knows of them, so that no two drains count on each other's pod.
    pub(super) eviction_lock: Mutex<()>,
    /// How often the token had changed when the servers were last listed.
    listed_with_token: AtomicUsize,
    /// Counts up from a random number.
    names_drawn: AtomicU32,
    pub(super) classes: Workers,
    pub(super) pools: Workers,
    pub(super) claims: Workers,
    pub(super) batcher: Batcher,
    pub(super) provision_due: Notify,
    pub(super) steer_due: Notify,
    pub(super) disrupt_due: Notify,
}

impl Context {
    pub fn new(settings: Settings, cluster: Cluster, hetzner: Hetzner, events: Events) -> Self {
        cluster.store.update(|snapshot| snapshot.acting_since = Timestamp::now());
        Self {
            settings,
            cluster,
            hetzner,
            events,
            actions: Actions::default(),
            placement: Placement::default(),
            stock_probes: StockProbes::default(),
            history: HistoryWriter::default(),
            meter: Meter::default(),
            planning_lock: PlanningLock::default(),
            claims_without_server: Mutex::default(),
            may_have_empty_groups: AtomicBool::new(true),
            eviction_lock: Mutex::default(),
            listed_with_token: AtomicUsize::new(0),
            names_drawn: AtomicU32::new(rand::random()),
            classes: Workers::default(),
            pools: Workers::default(),
            claims: Workers::default(),
            batcher: Batcher::default(),
            provision_due: Notify::new(),
            steer_due: Notify::new(),
            disrupt_due: Notify::new(),
        }
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.cluster.store.snapshot()
    }

    pub(super) fn cluster_name(&self) -> &str {
        &self.settings.access.cluster_name
    }

    /// Plans on a thread of its own, as a large plan would otherwise hold up lease renewals.
    pub(super) async fn decide<T: Send + 'static>(&self, controller: &str, plan: fn(&Snapshot) -> T) -> T {
        let snapshot = self.snapshot();
        let _timer = METRICS.planning.with_label_values(&[controller]).start_timer();
        let planned = tokio::task::spawn_blocking(move || plan(&snapshot)).await;
        match planned {
            Ok(decision) => decision,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_shutting_down) => std::future::pending().await,
        }
    }

    pub(super) fn name_claim(&self, planned: PlannedNodeClaim) -> NodeClaim {
        let snapshot = self.snapshot();
        loop {
            let suffix = planned_claim::suffix(self.names_drawn.fetch_add(1, Ordering::Relaxed));
            let name = planned.name(&suffix);
            if !snapshot.claims.contains_key(&name) && !snapshot.nodes.contains_key(&name) {
                return planned.into_claim(&suffix);
            }
        }
    }

    pub(super) async fn create_claim(&self, claim: &NodeClaim, reason: &str) -> anyhow::Result<()> {
        let name = claim.name();
        let pool = claim.pool_name().unwrap_or_default();
        self.claims_without_server.lock().insert(name.to_owned());
        let mut owned = claim.clone();
        owned.metadata.owner_references.get_or_insert_default().extend(self.snapshot().as_owner());
        let stored = self.store_claim(&owned).await.with_context(|| format!("creating NodeClaim {name}"));
        stored.inspect_err(|_| _ = self.claims_without_server.lock().remove(name))?;
        tracing::info!(claim = name, pool, server_type = claim.label(label::INSTANCE_TYPE), reason, "created a claim");
        METRICS.claims_created.with_label_values(&[reason, pool]).inc();
        Ok(())
    }

    /// Returns only once it is certain whether the claim exists: planning without it would launch its node twice.
    async fn store_claim(&self, claim: &NodeClaim) -> anyhow::Result<()> {
        let name = claim.name();
        let mut refusals = 0;
        loop {
            let cause = match self.cluster.create(claim).await {
                Err(ClusterError::Stale(cause) | ClusterError::NoAnswer(cause)) => cause,
                answered => return Ok(answered?),
            };
            tracing::info!(claim = name, cause, "requeued");
            match self.cluster.read::<NodeClaim>(name).await {
                Ok(Some(_)) => return Ok(()),
                // The API server works, and still does not take it: an admission webhook may be down.
                Ok(None) if refusals == MOST_REFUSALS => anyhow::bail!(cause),
                Ok(None) => refusals += 1,
                Err(_) => {}
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    pub(super) async fn delete_claim(&self, claim: &NodeClaim, reason: &str, cause: &str) -> anyhow::Result<()> {
        if claim.deleted().is_none() {
            self.history.note_removal(claim, reason, cause);
            self.cluster.delete::<NodeClaim>(claim.name(), &claim.uid().unwrap_or_default()).await?;
            tracing::info!(claim = claim.name(), reason, cause, "deleted a claim");
            METRICS.claims_disrupted.with_label_values(&[reason, claim.pool_name().unwrap_or_default()]).inc();
        }
        Ok(())
    }

    /// Deletes a claim whose Node or server someone else has deleted. If it never became a node, its launch has failed:
    /// whatever deleted this one may well delete the next.
    pub(super) async fn delete_lost_claim(&self, claim: &NodeClaim, reason: &str, cause: &str) -> anyhow::Result<()> {
        if failure::is_still_launching(claim) {
            self.record_launch_outcome(claim, Some(&format!("{cause} before the node was initialized"))).await?;
        }
        self.delete_claim(claim, reason, cause).await
    }

    /// Counts a failure on the claim's pool, or without one clears the count. Hetzner reports a failure once, so no
    /// conflict may lose it.
    pub(super) async fn record_launch_outcome(
        &self,
        claim: &NodeClaim,
        cause: Option<&str>,
    ) -> Result<(), ClusterError> {
        cluster::retry_conflicts(|| async {
            let snapshot = self.snapshot();
            let Some((pool, record)) = failure::record(&snapshot, claim, cause) else { return Ok(()) };
            self.cluster.patch_metadata(pool, json!({"annotations": {annotation::LAUNCH_FAILURES: record}})).await
        })
        .await
    }

    pub(super) fn warn_of_foreign(&self, claim: &NodeClaim, server: &Server) {
        let note = format!("server {} lacks this cluster's labels for this claim, so it is left alone", server.id);
        self.events.warn(claim, "ForeignServer", note);
    }

    /// Reads one server afresh, and corrects the inventory.
    pub(super) async fn read_server(&self, id: i64) -> anyhow::Result<Option<Server>> {
        let server = self.hetzner.server(id).await.with_context(|| format!("reading server {id}"))?;
        match &server {
            Some(server) => self.cluster.store.put_server(server.clone()),
            None => {
                self.cluster.store.remove_server(id);
                self.placement.left(id).await;
            }
        }
        Ok(server)
    }

    pub(super) async fn refresh_inventory(&self) -> anyhow::Result<()> {
        let asked = Timestamp::now();
        let token = self.hetzner.token_rotations();
        let was_wrong_project = identity::wrong_project(&self.snapshot()).is_some();
        let servers = self.hetzner.servers(self.cluster_name()).await.context("listing servers")?;
        self.cluster.store.set_servers(servers, asked);
        self.listed_with_token.store(token, Ordering::Relaxed);
        let snapshot = self.snapshot();
        for claim in snapshot.claims.keys() {
            self.claims.wake(claim);
        }
        if was_wrong_project || identity::wrong_project(&snapshot).is_some() {
            for pool in snapshot.pools.keys() {
                self.pools.wake(pool);
            }
        }
        Ok(())
    }

    /// A new token may be another project's, which only a listing shows. Returns whether one had to be made.
    pub(super) async fn relist_if_token_changed(&self) -> anyhow::Result<bool> {
        let has_changed = self.listed_with_token.load(Ordering::Relaxed) != self.hetzner.token_rotations();
        if has_changed {
            self.refresh_inventory().await?;
        }
        Ok(has_changed)
    }

    pub(super) async fn store_rollout(&self, pool: &NodePool, record: &RolloutRecord) -> anyhow::Result<()> {
        self.cluster.annotate(pool, &labels([(annotation::ROLLOUT, &serde_json::to_string(record)?)])).await?;
        Ok(())
    }

    /// After a conflict, `decide` is asked again.
    pub(super) async fn annotate_pool(
        &self,
        decide: impl Fn(&Snapshot) -> Option<PoolAnnotation>,
    ) -> Result<(), ClusterError> {
        cluster::retry_conflicts(|| async {
            let snapshot = self.snapshot();
            let Some(PoolAnnotation { pool, key, json, note, warning }) = decide(&snapshot) else { return Ok(()) };
            let Some(pool) = snapshot.pools.get(&pool).map(|pool| &**pool) else { return Ok(()) };
            self.cluster.patch_metadata(pool, json!({"annotations": {key: json}})).await?;
            if let Some(note) = note {
                self.events.note(pool, &note.reason, note.message);
            }
            if let Some(warning) = warning {
                self.events.warn(pool, &warning.reason, warning.message);
            }
            Ok(())
        })
        .await
    }

    /// Notes on its pool for how long a claim is paid for that is about to be deleted as unneeded.
    pub(super) async fn note_paid_time(&self, claim: &NodeClaim) -> Result<(), ClusterError> {
        self.annotate_pool(|snapshot| returning_demand::record_before_removing(snapshot, claim)).await
    }
}
