//! Hands an API server from a finished test to a new one, because starting one is half of what a test costs.
//!
//! Only etcd and kube-apiserver carry over, and only when all of this holds:
//!
//! - The last test can no longer act: its processes are dead, and its runtime is gone with all of its clients.
//! - By etcd's history, it touched nothing that was there before it, and wrote only kinds that are listed below.
//! - With its objects deleted, etcd holds exactly the keys that it held when new, each at its first revision.
//! - The API server's caches have seen every deletion.
//!
//! Any other server is stopped. Those still idle when the process ends die with their [`Scratch`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use axum::http::Method;
use parking_lot::Mutex;
use serde_json::Value;

use crate::api_server::ApiServer;
use crate::cluster::{Cluster, JSON};
use crate::etcd::{Etcd, Keys};
use crate::process::Scratch;
use crate::wait::{DEADLINE, poll};

/// Kinds of which the API server keeps nothing but caches that follow etcd: their folders there, and their paths.
/// Services, for one, hold allocations, and admission remembers a LimitRange for half a minute.
const REMOVABLE: &[(&str, &str)] = &[
    ("configmaps", "api/v1/configmaps"),
    ("minions", "api/v1/nodes"),
    ("namespaces", "api/v1/namespaces"),
    ("persistentvolumeclaims", "api/v1/persistentvolumeclaims"),
    ("persistentvolumes", "api/v1/persistentvolumes"),
    ("pods", "api/v1/pods"),
    ("secrets", "api/v1/secrets"),
    ("serviceaccounts", "api/v1/serviceaccounts"),
    ("controllerrevisions", "apis/apps/v1/controllerrevisions"),
    ("daemonsets", "apis/apps/v1/daemonsets"),
    ("deployments", "apis/apps/v1/deployments"),
    ("replicasets", "apis/apps/v1/replicasets"),
    ("statefulsets", "apis/apps/v1/statefulsets"),
    ("jobs", "apis/batch/v1/jobs"),
    ("certificatesigningrequests", "apis/certificates.k8s.io/v1/certificatesigningrequests"),
    ("leases", "apis/coordination.k8s.io/v1/leases"),
    ("karpenter.hetzner.cloud/hcloudnodeclasses", "apis/karpenter.hetzner.cloud/v1/hcloudnodeclasses"),
    ("karpenter.sh/nodeclaims", "apis/karpenter.sh/v1/nodeclaims"),
    ("karpenter.sh/nodepools", "apis/karpenter.sh/v1/nodepools"),
    ("runtimeclasses", "apis/node.k8s.io/v1/runtimeclasses"),
    ("poddisruptionbudgets", "apis/policy/v1/poddisruptionbudgets"),
    ("clusterrolebindings", "apis/rbac.authorization.k8s.io/v1/clusterrolebindings"),
    ("clusterroles", "apis/rbac.authorization.k8s.io/v1/clusterroles"),
    ("rolebindings", "apis/rbac.authorization.k8s.io/v1/rolebindings"),
    ("roles", "apis/rbac.authorization.k8s.io/v1/roles"),
    ("priorityclasses", "apis/scheduling.k8s.io/v1/priorityclasses"),
    ("csinodes", "apis/storage.k8s.io/v1/csinodes"),
    ("storageclasses", "apis/storage.k8s.io/v1/storageclasses"),
    ("volumeattachments", "apis/storage.k8s.io/v1/volumeattachments"),
];

/// Events are removable too, and have no cache.
const EVENTS: &str = "/registry/events";

/// The API server accepts a token for ten seconds after its Secret is gone, and two tests may choose the same one.
const BOOTSTRAP_TOKENS: &str = "/registry/secrets/kube-system/bootstrap-token-";

/// What an API server writes on its own, possibly after it has reported ready.
const LATE_KEYS: &[&str] = &[
    "/registry/configmaps/kube-system/extension-apiserver-authentication",
    "/registry/configmaps/kube-system/kube-apiserver-legacy-service-account-token-tracking",
    "/registry/namespaces/default",
    "/registry/namespaces/kube-node-lease",
    "/registry/namespaces/kube-public",
    "/registry/services/specs/default/kubernetes",
];

static IDLE: Mutex<Vec<Reusable>> = Mutex::new(Vec::new());

struct Reusable {
    server: Arc<ApiServer>,
    /// Whose CRDs it has.
    binary: PathBuf,
    pristine: Keys,
    /// The revision at which it was last pristine.
    clean_at: u64,
    /// Is removed once the last test's processes have been killed.
    tenant_folder: PathBuf,
}

/// An API server with the CRDs of `binary` and nothing else, for the test that owns `tenant` and the current runtime.
pub(crate) async fn lease(
    binary: &Path,
    tenant: &Scratch,
    start: impl AsyncFnOnce() -> Result<(ApiServer, Cluster)>,
) -> Result<(Arc<ApiServer>, Cluster)> {
    let (mut reusable, cluster) = loop {
        let Some(mut idle) = take_idle(binary) else {
            let (server, cluster) = start().await?;
            break (Reusable::new(server, binary).await?, cluster);
        };
        let cluster = idle.server.connect()?;
        match idle.reset(&cluster).await {
            Ok(()) => break (idle, cluster),
            Err(reason) => eprintln!("not reusing an API server: {reason:#}"),
        }
    };
    reusable.tenant_folder = tenant.folder().to_owned();
    let server = reusable.server.clone();
    let lease = Lease(Some(reusable));
    tokio::spawn(async move {
        let _until_the_runtime_ends = lease;
        std::future::pending::<()>().await;
    });
    Ok((server, cluster))
}

fn take_idle(binary: &Path) -> Option<Reusable> {
    let mut idle = IDLE.lock();
    let index = idle.iter().position(|idle| idle.binary == binary && !idle.tenant_folder.exists())?;
    Some(idle.remove(index))
}

struct Lease(Option<Reusable>);

impl Drop for Lease {
    fn drop(&mut self) {
        IDLE.lock().extend(self.0.take());
    }
}

impl Reusable {
    async fn new(server: ApiServer, binary: &Path) -> Result<Self> {
        let etcd = Etcd::connect(&server.etcd_url)?;
        let is_complete = |(keys, _): &(Keys, u64)| LATE_KEYS.iter().all(|key| keys.contains_key(*key));
        let complete = poll(DEADLINE, async || etcd.keys().await.ok().filter(is_complete)).await;
        let (mut pristine, clean_at) = complete.with_context(|| format!("etcd never held all of {LATE_KEYS:?}"))?;
        pristine.retain(|key, _| !is_in(EVENTS, key));
        Ok(Self { server: server.into(), binary: binary.to_owned(), pristine, clean_at, tenant_folder: PathBuf::new() })
    }

    async fn reset(&mut self, cluster: &Cluster) -> Result<()> {
        let etcd = Etcd::connect(&self.server.etcd_url)?;
        etcd.delete_folder(EVENTS).await?;
        let (mut added, _) = etcd.keys().await?;
        for (key, revision) in &self.pristine {
            ensure!(added.remove(key) == Some(*revision), "{key} was changed");
        }
        // One revision each: a watch that resumes in the middle of a revision would miss the rest of it.
        for key in added.keys() {
            etcd.delete(key).await?;
        }

        // Whatever the test created is now among the deletions.
        let (deleted, revision) = etcd.deletions(self.clean_at).await?;
        let mut last_deletions = BTreeMap::new();
        for (key, revision) in deleted.into_iter().filter(|(key, _)| !is_in(EVENTS, key)) {
            let last = last_deletions.entry(removable_collection(&key)?).or_default();
            *last = revision.max(*last);
        }
        for (collection, revision) in last_deletions {
            // The cache answers this, once it has come that far.
            let query = format!("resourceVersion={revision}&resourceVersionMatch=NotOlderThan&labelSelector=none");
            cluster.send(Method::GET, &format!("/{collection}?{query}"), JSON, &Value::Null).await?;
        }

        let (keys, now) = etcd.keys().await?;
        ensure!(keys == self.pristine && now == revision, "something is still writing");
        self.clean_at = revision;
        Ok(())
    }
}

fn removable_collection(key: &str) -> Result<&'static str> {
    match REMOVABLE.iter().find(|(folder, _)| is_in(&format!("/registry/{folder}"), key)) {
        Some((_, collection)) if !key.starts_with(BOOTSTRAP_TOKENS) => Ok(collection),
        _ => bail!("{key} may have left traces"),
    }
}

fn is_in(folder: &str, key: &str) -> bool {
    key.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
}
