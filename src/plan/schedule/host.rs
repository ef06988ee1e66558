//! A member of the fleet as kube-scheduler will see it once it is ready.

use std::collections::{BTreeMap, BTreeSet};

use super::candidate;
use crate::{
    api::{
        Labels, Meta, Taint,
        names::{annotation, label, taint},
        taint::Effect,
    },
    plan::{
        Amounts, Pod,
        allocatable::Sizes,
        amounts::{MEMORY, VOLUMES, VOLUMES_PER_SERVER},
        fleet::{Fleet, Member},
        pod::{NODE_NAME_FIELD, Owner},
        volume::{self, Attachable},
    },
};

/// How many pods of each `Pod::shape` a claim was ordered for.
pub type Seats = BTreeMap<u32, u32>;

pub fn format_seats(pods: &[&Pod]) -> String {
    let mut seats = Seats::new();
    for pod in pods {
        *seats.entry(pod.shape()).or_default() += 1;
    }
    seats.iter().map(|(shape, count)| format!("{shape:08x}={count}")).collect::<Vec<_>>().join(",")
}

pub fn parse_seats(text: &str) -> Seats {
    let pairs = text.split(',').filter_map(|pair| pair.split_once('='));
    pairs.filter_map(|(shape, count)| Some((u32::from_str_radix(shape, 16).ok()?, count.parse().ok()?))).collect()
}

pub struct Host<'a> {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub free: Amounts,
    pub extended_free: BTreeMap<&'a str, i64>,
    pub volumes: BTreeSet<Attachable<'a>>,
    /// The seats that no bound pod has taken yet.
    pub seats: Seats,
    /// DaemonSet pods that are still to come.
    pub daemons: Vec<&'a Pod>,
}

pub fn all<'a>(fleet: &Fleet<'a>, daemons: &[&'a Pod]) -> Vec<Host<'a>> {
    let snapshot = fleet.snapshot;
    let sizes: BTreeMap<&str, Sizes> = snapshot.classes.values().map(|it| (it.name(), Sizes::new(fleet, it))).collect();
    let host = |member: &Member<'a>| {
        let (labels, taints) = (labels(member), taints(member));
        let is_bound = |daemon: &Pod| {
            let is_its_pod = |pod: &&Pod| matches!(&pod.profile.owner, Owner::DaemonSet(name) if *name == daemon.name);
            member.pods.iter().any(|pod| is_its_pod(pod) && pod.profile.namespace == daemon.profile.namespace)
        };
        let daemons: Vec<&Pod> = candidate::running_on(daemons, &labels, &taints).filter(|it| !is_bound(it)).collect();
        let predicted = || {
            let server_type = snapshot.catalogue.server_type(member.server_type()?)?;
            Some(sizes.get(member.class?.name())?.of(server_type).allocatable)
        };
        let recorded = || Some(Amounts::of_quantities(&member.claim?.status.as_ref()?.allocatable));
        let reported = member.node.map(|node| node.allocatable).filter(|reported| reported[MEMORY] > 0);
        let allocatable = reported.or_else(predicted).or_else(recorded).unwrap_or_default();
        let used: Amounts = member.pods.iter().chain(&daemons).map(|pod| pod.requests).sum();
        let volumes = volume::attached(snapshot, &member.pods);
        let used = used.with(VOLUMES, volumes.len() as i64);
        let free = allocatable.with(VOLUMES, VOLUMES_PER_SERVER).less(used);
        Host {
            labels,
            taints,
            free,
            extended_free: extended_free(member),
            volumes,
            seats: seats(fleet, member),
            daemons,
        }
    };
    fleet.members.iter().map(host).collect()
}

fn labels(member: &Member) -> Labels {
    let mut labels = Labels::new();
    if let Some(claim) = member.claim.filter(|_| member.is_in_flight()) {
        labels.extend(claim.metadata.labels.clone().unwrap_or_default());
        let own = [(label::HOSTNAME, claim.name()), (label::REGISTERED, "true"), (label::INITIALIZED, "true")];
        labels.extend(crate::api::labels(own));
    }
    labels.extend(member.node.iter().flat_map(|node| node.labels.clone()));
    labels.insert(NODE_NAME_FIELD.to_owned(), member.node.map_or(member.name(), |node| &node.name).to_owned());
    labels
}

fn taints(member: &Member) -> Vec<Taint> {
    let mut taints = member.node.map(|node| node.taints.clone()).unwrap_or_default();
    if let Some(claim) = member.claim.filter(|_| member.is_in_flight()) {
        // Any other taint either goes, or makes the claim time out.
        taints.retain(Taint::is_deliberate);
        taints.extend(claim.spec.node.taints.iter().cloned());
    }
    if member.node.is_some_and(|node| node.cordoned) {
        taints.push(Taint::new(taint::UNSCHEDULABLE, Effect::NoSchedule));
    }
    taints
}

fn extended_free<'a>(member: &Member<'a>) -> BTreeMap<&'a str, i64> {
    let used = |name: &String| member.pods.iter().filter_map(|pod| pod.profile.extended.get(name)).sum::<i64>();
    member.node.iter().flat_map(|node| &node.extended).map(|(name, amount)| (&**name, amount - used(name))).collect()
}

fn seats(fleet: &Fleet, member: &Member) -> Seats {
    let planned = member.claim.and_then(|claim| claim.annotation(annotation::PLANNED_FOR));
    let Some(mut seats) = planned.filter(|_| member.awaits_pods(fleet.snapshot)).map(parse_seats) else {
        return Seats::new();
    };
    for pod in &member.pods {
        seats.entry(pod.shape()).and_modify(|count| *count = count.saturating_sub(1));
    }
    seats
}
