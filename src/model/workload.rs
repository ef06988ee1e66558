//! Pods by workload, and whether a workload's last Ready pod can be moved without a gap.

use std::collections::{BTreeSet, HashMap};

use thiserror::Error;

use super::{Amounts, Pod, Snapshot, pod::OptOuts, volume};
use crate::api::{
    Requirement, WorkloadName,
    names::{annotation, label},
};

/// What a Deployment, a StatefulSet, a ReplicaSet or a PodTemplate makes pods from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodSource {
    /// As the template has it, before admission adds anything.
    pub pod: Pod,
    pub replicas: usize,
    pub selector: Vec<Requirement>,
    pub generation: i64,
}

/// A Deployment, cut down to what moving its pods needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeploymentState {
    pub resource_version: String,
    pub template: PodSource,
    pub strategy: UpdateStrategy,
    pub paused: bool,
    /// It still has pods of an earlier template, or its controller has not seen its latest spec.
    pub is_rolling_out: bool,
    /// The template's annotation from the last `kubectl rollout restart`.
    pub restarted_at: Option<String>,
    pub opt_outs: OptOuts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum UpdateStrategy {
    /// A rolling update that adds a pod, and keeps an old one until a new one is available.
    #[default]
    Surge,
    RollingUpdateWithoutSurge,
    Recreate,
}

/// Why a successor cannot be started before a workload's last Ready pod ends.
#[derive(Clone, Copy, Debug, Error, PartialEq)]
pub enum NoSurge {
    #[error("only a Deployment can start a successor first")]
    NotADeployment,
    #[error("zimmerer lacks the permission to restart Deployments")]
    NoPermission,
    #[error("it has the annotation {0}: \"false\"")]
    OptedOut(&'static str),
    #[error("its strategy is Recreate")]
    Recreate,
    #[error("its maxSurge and maxUnavailable let the old pod end first")]
    StrategyEndsPodFirst,
    #[error("it is paused")]
    Paused,
    #[error("it is in the middle of a rollout")]
    RollingOut,
    #[error("it has a ReadWriteOnce volume")]
    SingleNodeVolume,
    #[error("its anti-affinity keeps a successor away while the old pod runs")]
    AntiAffinity,
}

pub fn deployment<'a>(snapshot: &'a Snapshot, name: &WorkloadName) -> Option<&'a DeploymentState> {
    if name.is_deployment() { snapshot.deployments.get(&name.key()).map(|state| &**state) } else { None }
}

pub fn source<'a>(snapshot: &'a Snapshot, name: &WorkloadName) -> Option<&'a PodSource> {
    let of_kind = match name.kind.as_str() {
        "StatefulSet" => &snapshot.stateful_sets,
        "ReplicaSet" => &snapshot.replica_sets,
        "PodTemplate" => &snapshot.pod_templates,
        _ => return Some(&deployment(snapshot, name)?.template),
    };
    of_kind.get(&name.key()).map(|source| &**source)
}

/// The room that the pod needs on another node. The successor of a resized pod has the size of the template, unless
/// whatever resized the pod sizes the successor too.
pub fn successor_requests(snapshot: &Snapshot, pod: &Pod) -> Amounts {
    let workload = pod.profile.workload.as_ref().filter(|_| pod.is_resized);
    let template = workload.and_then(|name| source(snapshot, name));
    template.map_or(pod.requests, |template| pod.requests.zip(template.pod.requests, i64::max))
}

/// The pod's Deployment, if restarting that would start a successor and end the pod only once that is Ready.
pub fn surge<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Result<&'a DeploymentState, NoSurge> {
    let name = pod.profile.workload.as_ref().filter(|name| name.is_deployment()).ok_or(NoSurge::NotADeployment)?;
    let deployment =
        deployment(snapshot, name).filter(|_| snapshot.may_restart_deployments).ok_or(NoSurge::NoPermission)?;
    let opt_outs = [pod.profile.opt_outs, deployment.opt_outs];
    let has_single_node_volume = pod.volume_claims.iter().any(|name| {
        !volume::is_ephemeral(pod, name)
            && volume::claim_of(snapshot, pod, name).is_none_or(|claim| !claim.is_shareable)
    });
    let namespace = snapshot.namespaces.get(&pod.profile.namespace).map(|it| &it.labels);
    let repels_successor = pod.profile.constraints.anti_affinity.iter().any(|term| {
        term.weight.is_none() && term.topology_key != label::HOSTNAME && term.pods.selects(&pod.profile, namespace)
    });
    let obstacles = [
        (opt_outs.iter().any(|it| it.of_waiting), NoSurge::OptedOut(annotation::WAIT_FOR_READY)),
        (opt_outs.iter().any(|it| it.of_surge), NoSurge::OptedOut(annotation::SURGE)),
        (deployment.strategy == UpdateStrategy::Recreate, NoSurge::Recreate),
        (deployment.strategy == UpdateStrategy::RollingUpdateWithoutSurge, NoSurge::StrategyEndsPodFirst),
        (deployment.paused, NoSurge::Paused),
        (has_single_node_volume, NoSurge::SingleNodeVolume),
        (repels_successor, NoSurge::AntiAffinity),
        (deployment.is_rolling_out, NoSurge::RollingOut),
    ];
    match obstacles.into_iter().find(|(applies, _)| *applies) {
        Some((_, obstacle)) => Err(obstacle),
        None => Ok(deployment),
    }
}

/// Whether the pod is a single replica that a restart would move, so that it needs no eviction.
pub fn moves_by_restart(snapshot: &Snapshot, pod: &Pod) -> bool {
    pod.is_serving() && surge(snapshot, pod).is_ok_and(|deployment| deployment.template.replicas == 1)
}

/// All the pods of some workloads.
pub struct Workloads<'a> {
    snapshot: &'a Snapshot,
    pods: HashMap<WorkloadName, Vec<&'a Pod>>,
}

impl<'a> Workloads<'a> {
    pub fn named<'n>(snapshot: &'a Snapshot, names: impl IntoIterator<Item = &'n WorkloadName>) -> Self {
        let mut pods: HashMap<_, Vec<&Pod>> = names.into_iter().map(|name| (name.clone(), Vec::new())).collect();
        let namespaces: BTreeSet<String> = pods.keys().map(|name| name.namespace.clone()).collect();
        for namespace in namespaces {
            // Every drain comes here every second. Keys begin with the namespace, and "0" sorts right after "/".
            let in_namespace = snapshot.pods.range(format!("{namespace}/")..format!("{namespace}0"));
            let in_namespace: Vec<&Pod> = in_namespace.map(|(_, pod)| &**pod).collect();
            for replicas in in_namespace.chunk_by(|one, other| one.profile_key() == other.profile_key()) {
                if let Some(of_workload) = replicas[0].profile.workload.as_ref().and_then(|name| pods.get_mut(name)) {
                    of_workload.extend(replicas);
                }
            }
        }
        Self { snapshot, pods }
    }

    /// The workloads that these pods belong to.
    pub fn of<'p>(snapshot: &'a Snapshot, pods: impl IntoIterator<Item = &'p Pod>) -> Self {
        Self::named(snapshot, pods.into_iter().filter_map(|pod| pod.profile.workload.as_ref()))
    }

    pub fn pods(&self, name: &WorkloadName) -> impl Iterator<Item = &'a Pod> {
        self.pods.get(name).into_iter().flatten().copied()
    }

    /// Those that are not terminating, that we have not asked to be evicted, and whose Node has not gone.
    pub fn staying(&self, name: &WorkloadName) -> impl Iterator<Item = &'a Pod> {
        let snapshot = self.snapshot;
        self.pods(name).filter(|pod| {
            pod.deleted.is_none()
                && !snapshot.evictions.contains(&pod.uid)
                && pod.node.as_ref().is_none_or(|node| snapshot.nodes.contains_key(node))
        })
    }

    pub fn serving(&self, name: &WorkloadName) -> impl Iterator<Item = &'a Pod> {
        self.staying(name).filter(|pod| pod.is_serving())
    }

    pub fn unready(&self, name: &WorkloadName) -> impl Iterator<Item = &'a Pod> {
        self.staying(name).filter(|pod| !pod.is_serving())
    }

    /// Whether one of its pods is ending, so that a successor may be about to appear.
    pub fn is_ending_a_pod(&self, name: &WorkloadName) -> bool {
        let snapshot = self.snapshot;
        self.pods(name).any(|pod| {
            (pod.deleted.is_some() || snapshot.evictions.contains(&pod.uid)) && !pod.is_stuck_terminating(snapshot.now)
        })
    }

    pub fn lacks_room(&self, name: &WorkloadName) -> bool {
        self.pods(name).any(|pod| self.snapshot.pods_without_room.contains(&pod.uid))
    }

    /// One annotated pod is enough, so that a workload can be exempted without editing its template.
    pub fn is_exempt(&self, name: &WorkloadName) -> bool {
        self.pods(name).any(|pod| pod.profile.opt_outs.of_waiting)
            || deployment(self.snapshot, name).is_some_and(|deployment| deployment.opt_outs.of_waiting)
    }
}
