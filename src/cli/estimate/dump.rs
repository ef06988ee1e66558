//! Reads a cluster from what `kubectl get` has printed.

use std::{collections::HashSet, path::PathBuf, sync::Arc};

use anyhow::bail;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod},
    policy::v1::PodDisruptionBudget,
    storage::v1::StorageClass,
};

use super::NEEDED_KINDS;
use crate::{
    api::NodeClaim,
    cli::manifest::{self, Manifest},
    cluster::{Cached, key_of, pod::Profiles},
    model::Snapshot,
    runtime::Access,
};

pub const COMMAND: &str =
    "kubectl get nodes,pods,daemonsets,deployments,pdb,pvc,pv,storageclasses,namespaces -A -o json";
/// Without these, the estimate may be wrong.
pub const OTHER_KINDS: [&str; 4] = ["DaemonSet", "PodDisruptionBudget", "PersistentVolumeClaim", "PersistentVolume"];

/// Also says which kinds the dumps lack.
pub fn read(paths: &[PathBuf], access: &Access) -> anyhow::Result<(Snapshot, Vec<String>)> {
    let policy = access.policy.policy("");
    let profiles = Profiles::new(&policy);
    let snapshot = Snapshot { now: jiff::Timestamp::now(), policy: Arc::new(policy), ..Snapshot::default() };
    let mut dump = Dump { snapshot, profiles, kinds: HashSet::new() };
    let has_ended = |pod: &Pod| {
        matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
    };
    for manifest in &manifest::read_all(paths)? {
        dump.add::<Pod>(manifest, has_ended)?;
        dump.add::<Node>(manifest, |_| false)?;
        dump.add::<DaemonSet>(manifest, |_| false)?;
        dump.add::<Deployment>(manifest, |_| false)?;
        dump.add::<PodDisruptionBudget>(manifest, |_| false)?;
        dump.add::<PersistentVolumeClaim>(manifest, |_| false)?;
        dump.add::<PersistentVolume>(manifest, |_| false)?;
        dump.add::<StorageClass>(manifest, |_| false)?;
        dump.add::<Namespace>(manifest, |_| false)?;
        dump.add::<NodeClaim>(manifest, |_| false)?;
    }
    let Dump { snapshot, kinds, .. } = dump;
    if let Some(kind) = NEEDED_KINDS.iter().find(|kind| !kinds.contains(*kind)) {
        bail!("the files hold no {kind}; make a dump with: {COMMAND}");
    }
    let lacking: Vec<&str> = OTHER_KINDS.into_iter().filter(|kind| !kinds.contains(kind)).collect();
    let gap = format!("The dump holds no {}, so none is assumed.", lacking.join(", no "));
    Ok((snapshot, Vec::from_iter((!lacking.is_empty()).then_some(gap))))
}

struct Dump {
    snapshot: Snapshot,
    profiles: Profiles,
    kinds: HashSet<&'static str>,
}

impl Dump {
    /// Stores the object as the controller's cache would, if it is of this kind.
    fn add<K: Cached>(&mut self, manifest: &Manifest, is_ignored: fn(&K) -> bool) -> anyhow::Result<()> {
        if manifest.is::<K>() {
            self.kinds.insert(K::KIND);
            let object: K = manifest.decode()?;
            let key = key_of(&object);
            if let Some(entry) = Some(object).filter(|it| !is_ignored(it)).and_then(|it| it.trim(&mut self.profiles)) {
                K::table(&mut self.snapshot).insert(key, Arc::new(entry));
            }
        }
        Ok(())
    }
}
