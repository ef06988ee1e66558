//! The workloads and nodes that keep the fleet from becoming cheaper still.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde::Serialize;

use crate::{
    api::{
        Price,
        names::{annotation, label},
    },
    model::{
        Pod, Snapshot,
        amounts::{CPU, MEMORY},
        fleet::{Fleet, StateNode},
        pod::{NODE_NAME_FIELD, Profile, Protection},
        server_use,
    },
    plan::disruption::{
        Blocker,
        protection::{self, Purpose},
    },
};

/// A pod that selects by one of these leaves little choice of server.
const NARROW_LABELS: [&str; 3] = [label::INSTANCE_TYPE, label::HOSTNAME, NODE_NAME_FIELD];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Obstacle {
    /// Its kind, namespace and name. For what holds a whole node, that Node.
    pub workload: String,
    pub kind: ObstacleKind,
    pub description: String,
    /// The nodes that it is on in the end.
    pub nodes: usize,
    /// What those nodes cost. Other pods share them, so it is the most that could be saved.
    pub monthly_cost_of_nodes: Price,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ObstacleKind {
    AntiAffinity,
    HostPort,
    PodDisruptionBudget,
    LocalVolume,
    NodeSelector,
    NotEvictable,
    NodeProtected,
    NoRequests,
}

pub fn of(end: &Snapshot) -> Vec<Obstacle> {
    let fleet = Fleet::new(end);
    let mut obstacles: BTreeMap<(String, ObstacleKind), Obstacle> = BTreeMap::new();
    for node in fleet.state_nodes.iter().filter(|node| node.claim.is_some()) {
        let mut on_node = BTreeMap::new();
        for pod in node.movable_pods() {
            on_node.extend(of_pod(end, pod).into_iter().map(|(kind, text)| ((pod.known_as().to_string(), kind), text)));
        }
        if let Err(blocker) =
            protection::check(end, &StateNode { pods: Vec::new(), ..node.clone() }, Purpose::SaveMoney)
                .and_then(|()| if node.node.is_some_and(|it| it.cordoned) { Err(Blocker::Cordoned) } else { Ok(()) })
        {
            on_node.insert((format!("Node {}", node.name()), ObstacleKind::NodeProtected), blocker.to_string());
        }
        for ((workload, kind), description) in on_node {
            let first = Obstacle { workload, kind, description, nodes: 0, monthly_cost_of_nodes: Price::default() };
            let obstacle = obstacles.entry((first.workload.clone(), kind)).or_insert(first);
            obstacle.nodes += 1;
            obstacle.monthly_cost_of_nodes =
                obstacle.monthly_cost_of_nodes + node.tariff(end).unwrap_or_default().monthly;
        }
    }
    let mut obstacles: Vec<Obstacle> = obstacles.into_values().collect();
    // A single replica repels nobody.
    obstacles.retain(|it| it.nodes > 1 || ![ObstacleKind::AntiAffinity, ObstacleKind::HostPort].contains(&it.kind));
    obstacles.sort_by_key(|obstacle| Reverse(obstacle.monthly_cost_of_nodes));
    obstacles
}

fn of_pod(snapshot: &Snapshot, pod: &Pod) -> Vec<(ObstacleKind, String)> {
    let rules = &pod.profile.constraints;
    let mut found = Vec::new();
    if let Some(term) = rules.anti_affinity.iter().find(|term| term.weight.is_none()) {
        let apart = if term.topology_key == label::HOSTNAME { "node" } else { &term.topology_key };
        found.push((ObstacleKind::AntiAffinity, format!("its anti-affinity gives each pod its own {apart}")));
    }
    if let Some(port) = rules.host_ports.first() {
        found.push((ObstacleKind::HostPort, format!("its host port {} gives each pod its own node", port.port)));
    }
    if let Some(claim) = server_use::local_claim(snapshot, pod) {
        found.push((ObstacleKind::LocalVolume, format!("the local volume of {claim} cannot leave its node")));
    }
    if let Some(narrow) =
        rules.nodes.iter().flatten().flatten().find(|it| NARROW_LABELS.contains(&label::canonical(&it.key)))
    {
        found.push((ObstacleKind::NodeSelector, format!("it runs only where {narrow}")));
    }
    if let Err(blocker) = protection::check_eviction(snapshot, pod) {
        let is_budget =
            matches!(blocker, Blocker::PodDisruptionBudget { .. } | Blocker::SeveralPodDisruptionBudgets(_));
        found.push((
            if is_budget { ObstacleKind::PodDisruptionBudget } else { ObstacleKind::NotEvictable },
            blocker.to_string(),
        ));
    }
    let unrequested = [(CPU, "CPU"), (MEMORY, "memory")].into_iter().filter(|(it, _)| pod.requests[*it] == 0);
    let unrequested: Vec<&str> = unrequested.map(|(_, name)| name).collect();
    if !unrequested.is_empty() {
        let text =
            format!("it requests no {}, so none is planned for it; set requests first", unrequested.join(" or "));
        found.push((ObstacleKind::NoRequests, text));
    }
    found
}

/// The cluster without any of these obstacles. `None` if that changes nothing.
pub fn lifted(end: &Snapshot, obstacles: &[Obstacle]) -> Option<Snapshot> {
    obstacles.iter().find(|obstacle| obstacle.kind != ObstacleKind::NoRequests)?;
    let mut lifted = Snapshot { disruption_budgets: Default::default(), ..end.clone() };
    let mut profiles = HashMap::new();
    for (key, pod) in end.pods.iter().filter(|(_, pod)| pod.needs_another_node()) {
        let profile =
            profiles.entry(pod.profile_key()).or_insert_with(|| Arc::new(unconstrained(&pod.profile))).clone();
        let mut free = Pod { profile, ..Pod::clone(pod) };
        if server_use::local_claim(end, pod).is_some() {
            free.volume_claims.clear();
        }
        lifted.pods.insert(key.clone(), Arc::new(free));
    }
    for (name, mut node) in end.nodes.clone().into_iter().filter(|(name, _)| end.claims.contains_key(name)) {
        let free = Arc::make_mut(&mut node);
        free.cordoned = false;
        free.annotations
            .retain(|key, _| ![annotation::DO_NOT_DISRUPT, annotation::SCALE_DOWN_DISABLED].contains(&&**key));
        if let Some(server) = free.server_id.and_then(|id| lifted.servers.get_mut(&id)) {
            Arc::make_mut(server).protected = false;
        }
        lifted.nodes.insert(name, node);
    }
    Some(lifted)
}

fn unconstrained(profile: &Profile) -> Profile {
    let mut profile = Profile { protection: Protection::None, safe_to_evict: Some(true), ..profile.clone() };
    let rules = &mut profile.constraints;
    rules.anti_affinity.retain(|term| term.weight.is_some());
    rules.host_ports.clear();
    for term in rules.nodes.iter_mut().flatten() {
        term.retain(|requirement| !NARROW_LABELS.contains(&label::canonical(&requirement.key)));
    }
    profile
}
