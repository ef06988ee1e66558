//! Where a pod's volumes let it run.

use std::collections::{BTreeSet, HashMap};

use super::{
    Pod, Snapshot,
    amounts::VOLUMES_PER_SERVER,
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
    /// Its access mode is `ReadWriteOncePod`.
    pub is_for_one_pod: bool,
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

/// How many Hetzner volumes one node can have attached. For a new node, `node` is `None`.
pub fn limit(snapshot: &Snapshot, node: Option<&str>) -> i64 {
    let limits = &snapshot.volume_limits;
    let reported = match node {
        Some(name) => limits.get(name),
        None => limits.values().max(),
    };
    reported.map_or(VOLUMES_PER_SERVER, |limit| VOLUMES_PER_SERVER.min(**limit))
}

/// By node, the Hetzner volumes that have a VolumeAttachment. kube-scheduler counts one that has outlived its pod.
pub fn attachments_by_node(snapshot: &Snapshot) -> HashMap<&str, BTreeSet<&str>> {
    let mut by_node: HashMap<&str, BTreeSet<&str>> = HashMap::new();
    for attachment in snapshot.attachments.values() {
        let is_hetzner = |name: &&str| snapshot.volumes.get(*name).is_some_and(|volume| volume.is_hetzner);
        by_node.entry(&attachment.node).or_default().extend(attachment.volume.as_deref().filter(is_hetzner));
    }
    by_node
}

/// How many of the attached volumes none of the pods uses.
pub fn without_pod(snapshot: &Snapshot, attached: &BTreeSet<&str>, pods: &[&Pod]) -> usize {
    let keys = pods.iter().flat_map(|pod| pod.volume_claims.iter().map(|it| format!("{}/{it}", pod.profile.namespace)));
    let used: BTreeSet<&str> = keys.filter_map(|key| snapshot.volume_claims.get(&key)?.volume.as_deref()).collect();
    attached.difference(&used).count()
}

/// By namespace and name, the pod that has each `ReadWriteOncePod` claim, or else the one that has waited longest.
pub fn sole_users(snapshot: &Snapshot) -> HashMap<(&str, &str), &Pod> {
    let mut users: HashMap<(&str, &str), &Pod> = HashMap::new();
    for pod in snapshot.pods.values().filter(|pod| pod.deleted.is_none() && !snapshot.is_being_drained(pod)) {
        let namespace = &*pod.profile.namespace;
        for claim in &pod.volume_claims {
            if snapshot.volume_claims.get(&format!("{namespace}/{claim}")).is_some_and(|it| it.is_for_one_pod) {
                let user = users.entry((namespace, claim)).or_insert(pod);
                if (pod.node.is_none(), pod.created) < (user.node.is_none(), user.created) {
                    *user = pod;
                }
            }
        }
    }
    users
}
