//! Where a pod's volumes let it run.

use std::collections::BTreeSet;

use super::{
    Pod, Snapshot,
    pod::{NodeTerms, Owner},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeClaim {
    pub volume: Option<String>,
    pub storage_class: Option<String>,
    /// The volume that is being made for the node that kube-scheduler has chosen.
    pub promised: Option<Volume>,
    /// Lost or being deleted.
    pub unusable: bool,
    /// Pods on two nodes can use it at once.
    pub is_shareable: bool,
}

/// A PersistentVolume, or the volumes that a StorageClass would make.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    pub nodes: Option<NodeTerms>,
    pub is_hetzner: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StorageClass {
    pub volume: Volume,
    /// Makes a volume only once the pod has a node.
    pub provisions_on_demand: bool,
    pub is_default: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub node: String,
    pub volume: Option<String>,
}

pub fn claim_of<'a>(snapshot: &'a Snapshot, pod: &Pod, name: &str) -> Option<&'a VolumeClaim> {
    snapshot.volume_claims.get(&format!("{}/{name}", pod.profile.namespace)).map(|claim| &**claim)
}

/// Such a claim is named after its pod and goes with it. The successor gets one of its own.
pub fn is_ephemeral(pod: &Pod, claim: &str) -> bool {
    pod.profile.owner != Owner::StatefulSet && claim.strip_prefix(&pod.name).is_some_and(|rest| rest.starts_with('-'))
}

/// The pod's volumes, or why no node would help it.
pub fn of_pod<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Result<Vec<&'a Volume>, String> {
    let resolve = |name: &String| {
        let problem = |problem: &str| format!("PersistentVolumeClaim {name} {problem}");
        let claim = claim_of(snapshot, pod, name).ok_or_else(|| problem("does not exist"))?;
        if claim.unusable {
            return Err(problem("is lost or being deleted"));
        }
        if let Some(volume) = &claim.volume {
            let found = snapshot.volumes.get(volume).map(|volume| &**volume);
            return found.ok_or_else(|| problem(&format!("names the missing volume {volume}")));
        }
        if let Some(promised) = &claim.promised {
            return Ok(promised);
        }
        match claim.storage_class.as_ref().and_then(|class| snapshot.storage_classes.get(class)) {
            Some(class) if class.provisions_on_demand => Ok(&class.volume),
            _ => Err(problem("is unbound, and no StorageClass will make a volume for it on a new node")),
        }
    };
    pod.volume_claims.iter().map(resolve).collect()
}

/// A Hetzner volume, by the namespace and the name of its claim. However many pods share it, it is attached once.
pub type Attachable<'a> = (&'a str, &'a str);

/// The pod's Hetzner volumes. `volumes` is what `of_pod` returned for it.
pub fn attachable<'a>(pod: &'a Pod, volumes: &[&Volume]) -> BTreeSet<Attachable<'a>> {
    let of_hetzner = pod.volume_claims.iter().zip(volumes).filter(|(_, volume)| volume.is_hetzner);
    of_hetzner.map(|(claim, _)| (&*pod.profile.namespace, &**claim)).collect()
}

/// The Hetzner volumes that a node with these pods has attached.
pub fn attached<'a>(snapshot: &Snapshot, pods: &[&'a Pod]) -> BTreeSet<Attachable<'a>> {
    pods.iter().flat_map(|pod| attachable(pod, &of_pod(snapshot, pod).unwrap_or_default())).collect()
}
