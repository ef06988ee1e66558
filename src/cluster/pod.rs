//! Cuts a Kubernetes pod down to a `model::Pod`.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{LabelSelector, ObjectMeta},
    },
};

use crate::{
    api::{
        Labels, Meta, Operator, Requirement, WorkloadName, hash,
        names::{annotation, label},
        span,
        taint::Effect,
    },
    model::{
        Amounts, Pod,
        amounts::{self, NAMES, NamedAmounts, PODS},
        pod::{
            Constraints, HostPort, NODE_NAME_FIELD, NodeTerms, OptOuts, Owner, PodSelector, PodTerm, Profile,
            Protection, Spread, Toleration,
        },
        snapshot::Policy,
    },
};

const APPLICATION_KINDS: [&str; 4] = ["ReplicaSet", "ReplicationController", "StatefulSet", "Job"];

/// Lets equal profiles share their memory.
#[derive(Default)]
pub struct Profiles {
    known: HashSet<Arc<Profile>>,
    sweep_at: usize,
    expendable_below: Option<i32>,
}

impl Profiles {
    pub fn new(policy: &Policy) -> Self {
        Self { expendable_below: policy.expendable_pods_priority_cutoff, ..Self::default() }
    }

    fn share(&mut self, profile: Profile) -> Arc<Profile> {
        if let Some(known) = self.known.get(&profile) {
            return known.clone();
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|profile| Arc::strong_count(profile) > 1);
            self.sweep_at = self.known.len() * 2 + 64;
        }
        let profile = Arc::new(profile);
        self.known.insert(profile.clone());
        profile
    }
}

pub fn trim(pod: core::Pod, profiles: &mut Profiles) -> Pod {
    let owner = owner(&pod);
    let workload = workload(&pod);
    let opt_outs = opt_outs(&pod);
    let protection = protection(&pod);
    let created = pod.created();
    let deleted = pod.deleted();
    let deletion_cost = pod.annotation("controller.kubernetes.io/pod-deletion-cost").and_then(|cost| cost.parse().ok());
    let safe_to_evict = pod.annotation(annotation::SAFE_TO_EVICT).and_then(|safe| safe.parse().ok());
    // An application that is pinned to a node would never run again without it.
    let is_application =
        pod.metadata.owner_references.iter().flatten().any(|it| APPLICATION_KINDS.contains(&&*it.kind));
    let was_created_on_its_node = !is_application && names_its_node(&pod);
    let is_resized = was_resized(&pod);
    let metadata = pod.metadata;
    let mut spec = pod.spec.unwrap_or_default();
    let status = pod.status.unwrap_or_default();
    let name = metadata.name.unwrap_or_default();
    let namespace = metadata.namespace.unwrap_or_default();
    let labels = metadata.labels.unwrap_or_default();
    let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
    let (requests, mut extended) = split(requests(&spec, &status));
    // From Kubernetes 1.36, a DRA driver may serve an extended resource, which no Node then reports.
    let served_by_claim = status.extended_resource_claim_status.as_ref();
    for mapping in served_by_claim.iter().flat_map(|claim| &claim.request_mappings) {
        extended.remove(&mapping.resource_name);
    }
    let claim_of = |volume: core::Volume| {
        let ephemeral = volume.ephemeral.map(|_| format!("{name}-{}", volume.name));
        volume.persistent_volume_claim.map(|claim| claim.claim_name).or(ephemeral)
    };
    let volume_claims: Vec<String> = spec.volumes.take().into_iter().flatten().filter_map(claim_of).collect();
    let own = OwnPod { namespace: &namespace, labels: &labels, is_stored: metadata.uid.is_some() };
    let mut constraints = constraints(&mut spec, &own);
    let mut daemon_node = None;
    if matches!(owner, Owner::DaemonSet(_)) {
        // It names the pod's own node, and would give every replica a profile of its own.
        let mut requirements = constraints.nodes.take().into_iter().flatten().flatten();
        let named = requirements.find(|it| it.key == NODE_NAME_FIELD).filter(|_| spec.node_name.is_none());
        daemon_node = named.and_then(|mut it| it.values.pop()).map(Into::into);
    }
    let digest = digest(&namespace, &labels, &constraints);
    let has_resource_claims =
        spec.resource_claims.is_some_and(|claims| !claims.is_empty()) || served_by_claim.is_some();
    let priority = spec.priority.unwrap_or_default();
    let is_expendable = profiles.expendable_below.is_some_and(|cutoff| priority < cutoff);
    let is_pinned = !is_application
        && volume_claims.is_empty()
        && (was_created_on_its_node || constraints.nodes.as_ref().is_some_and(allows_one_node));
    let is_node_helper = is_pinned && safe_to_evict == Some(true);
    let profile = Profile {
        is_job: spec.restart_policy.as_deref().is_some_and(|policy| policy != "Always"),
        digest,
        priority,
        is_expendable,
        is_pinned,
        is_node_helper,
        is_cluster_autoscaler: spec.containers.iter().any(super::other_autoscalers::is_cluster_autoscaler),
        never_preempts: spec.preemption_policy.as_deref() == Some("Never"),
        critical: matches!(
            spec.priority_class_name.as_deref(),
            Some("system-cluster-critical" | "system-node-critical")
        ),
        grace_period: Duration::from_secs(spec.termination_grace_period_seconds.unwrap_or(30).max(0) as u64),
        has_resource_claims,
        gang: spec.scheduling_group.and_then(|group| group.pod_group_name),
        namespace,
        labels,
        owner,
        workload: workload.filter(|_| !is_expendable && !is_node_helper),
        opt_outs,
        protection,
        safe_to_evict,
        extended,
        constraints,
    };
    Pod {
        name,
        uid: metadata.uid.unwrap_or_default(),
        created,
        started: status.start_time.as_ref().map(|time| time.0),
        deleted,
        node: spec.node_name.filter(|node| !node.is_empty()),
        nominated: status.nominated_node_name.clone().filter(|node| !node.is_empty()),
        daemon_node,
        unschedulable: condition("PodScheduled").is_some_and(|it| it.reason.as_deref() == Some("Unschedulable")),
        running: status.phase.as_deref().is_some_and(|phase| phase != "Pending"),
        ready: condition("Ready").is_some_and(|ready| ready.status == "True"),
        ready_changed: condition("Ready").and_then(|it| it.last_transition_time.as_ref()).map_or(created, |it| it.0),
        requests: requests.with(PODS, 1),
        is_resized,
        volume_claims,
        deletion_cost: deletion_cost.unwrap_or_default(),
        profile: profiles.share(profile),
    }
}

/// From Kubernetes 1.35, binding copies the node's zone and region to the pod, which is still like its successor.
fn digest(namespace: &str, labels: &Labels, constraints: &Constraints) -> u32 {
    let own: BTreeMap<_, _> =
        labels.iter().filter(|(key, _)| ![label::ZONE, label::REGION].contains(&&***key)).collect();
    let digest = hash::sha256(serde_json::json!([namespace, own, constraints]).to_string());
    u32::from_str_radix(&digest[..8], 16).unwrap_or_default()
}

fn was_resized(pod: &core::Pod) -> bool {
    pod.metadata.managed_fields.iter().flatten().any(|entry| entry.subresource.as_deref() == Some("resize"))
}

/// The pod that a controller would make from its template.
pub fn of_template(template: core::PodTemplateSpec, namespace: &str, name: &str, profiles: &mut Profiles) -> Pod {
    let namespace = Some(namespace.to_owned());
    let name = Some(name.to_owned());
    let metadata = ObjectMeta { namespace, name, uid: None, ..template.metadata.unwrap_or_default() };
    trim(core::Pod { metadata, spec: template.spec, status: None }, profiles)
}

fn owner(pod: &core::Pod) -> Owner {
    let owners = pod.metadata.owner_references.iter().flatten();
    match owners.max_by_key(|owner| owner.controller).map(|owner| (owner.kind.as_str(), &owner.name)) {
        None => Owner::Nobody,
        Some(("DaemonSet", name)) => Owner::DaemonSet(name.clone()),
        Some(("StatefulSet", _)) => Owner::StatefulSet,
        Some(("Node", _)) => Owner::Node,
        Some(_) => Owner::Other,
    }
}

fn workload(pod: &core::Pod) -> Option<WorkloadName> {
    let owner = pod.metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    // A ReplicaSet is named after its Deployment, or its Argo Rollout, and the hash that its pods have as a label.
    let parent = |hash_label: &str| owner.name.strip_suffix(pod.label(hash_label)?)?.strip_suffix('-');
    match (owner.kind.as_str(), parent("pod-template-hash"), parent("rollouts-pod-template-hash")) {
        ("Job" | "Node", ..) => None,
        ("ReplicaSet", Some(deployment), _) => Some(WorkloadName::of_deployment(namespace, deployment)),
        ("ReplicaSet", _, Some(rollout)) => Some(WorkloadName::new("Rollout", namespace, rollout)),
        (kind, ..) => Some(WorkloadName::new(kind, namespace, &owner.name)),
    }
}

/// Whether its creator set `nodeName`. When kube-scheduler binds a pod, nobody becomes the field's manager.
fn names_its_node(pod: &core::Pod) -> bool {
    let mut fields = pod.metadata.managed_fields.iter().flatten().filter_map(|entry| entry.fields_v1.as_ref());
    fields.any(|fields| fields.0.pointer("/f:spec/f:nodeName").is_some())
}

fn allows_one_node(terms: &NodeTerms) -> bool {
    let names_a_node = |it: &Requirement| {
        [label::HOSTNAME, NODE_NAME_FIELD].contains(&&*it.key) && it.operator == Operator::In && it.values.len() == 1
    };
    matches!(terms.as_slice(), [term] if term.iter().any(names_a_node))
}

pub(super) fn opt_outs(object: &impl Meta) -> OptOuts {
    let is_off = |key| object.annotation(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("false"));
    OptOuts { of_waiting: is_off(annotation::WAIT_FOR_READY), of_surge: is_off(annotation::SURGE) }
}

fn protection(pod: &core::Pod) -> Protection {
    match pod.annotation(annotation::DO_NOT_DISRUPT) {
        Some("true") => Protection::Always,
        None | Some("false") => Protection::None,
        Some(period) => span::parse(period).map_or(Protection::Invalid, Protection::AfterStart),
    }
}

pub fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> NamedAmounts {
    quantities.into_iter().flatten().map(|(name, quantity)| (name.clone(), amounts::parse(name, &quantity.0))).collect()
}

/// The standard resources, and the extended ones.
pub fn split(mut named: NamedAmounts) -> (Amounts, NamedAmounts) {
    let standard = Amounts::of_named(named.iter().map(|(name, amount)| (name.as_str(), *amount)));
    named.retain(|name, amount| *amount > 0 && !NAMES.contains(&name.as_str()));
    (standard, named)
}

fn combine(mut into: NamedAmounts, other: &NamedAmounts, operation: fn(i64, i64) -> i64) -> NamedAmounts {
    for (name, amount) in other {
        into.entry(name.clone()).and_modify(|sum| *sum = operation(*sum, *amount)).or_insert(*amount);
    }
    into
}

/// A limit stands in for a missing request, as the API server has it in pods but not in templates.
fn requested(resources: Option<&core::ResourceRequirements>) -> NamedAmounts {
    let mut named = amounts(resources.and_then(|it| it.limits.as_ref()));
    named.extend(amounts(resources.and_then(|it| it.requests.as_ref())));
    named
}

/// What kube-scheduler reserves for the pod.
fn requests(spec: &core::PodSpec, status: &core::PodStatus) -> NamedAmounts {
    let is_infeasible =
        |it: &core::PodCondition| it.type_ == "PodResizePending" && it.reason.as_deref() == Some("Infeasible");
    let is_infeasible =
        status.resize.as_deref() == Some("Infeasible") || status.conditions.iter().flatten().any(is_infeasible);
    // While a pod is being resized, the larger of the old and the new size counts, unless the new one can never be had.
    let while_resizing = |wanted, running: Option<&core::ResourceRequirements>, allocated| {
        let Some(running) = running else { return wanted };
        let present = combine(amounts(running.requests.as_ref()), &amounts(allocated), i64::max);
        if is_infeasible { present } else { combine(present, &wanted, i64::max) }
    };
    let of_container = |container: &core::Container| {
        let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
        let own = statuses.find(|status| status.name == container.name);
        while_resizing(
            requested(container.resources.as_ref()),
            own.and_then(|it| it.resources.as_ref()),
            own.and_then(|it| it.allocated_resources.as_ref()),
        )
    };
    let mut running = NamedAmounts::new();
    let mut peak = NamedAmounts::new();
    for container in spec.init_containers.iter().flatten() {
        let meanwhile = combine(of_container(container), &running, i64::saturating_add);
        peak = combine(peak, &meanwhile, i64::max);
        if container.restart_policy.as_deref() == Some("Always") {
            running = meanwhile;
        }
    }
    let running = spec.containers.iter().fold(running, |sum, it| combine(sum, &of_container(it), i64::saturating_add));
    let mut total = combine(running, &peak, i64::max);
    if let Some(of_pod) = &spec.resources {
        for (name, limit) in amounts(of_pod.limits.as_ref()) {
            total.entry(name).or_insert(limit);
        }
        let wanted = amounts(of_pod.requests.as_ref());
        total.extend(while_resizing(wanted, status.resources.as_ref(), status.allocated_resources.as_ref()));
    }
    combine(total, &amounts(spec.overhead.as_ref()), i64::saturating_add)
}

/// An operator that this release does not know matches nothing.
fn requirement(key: &str, operator: String, values: Option<Vec<String>>) -> Requirement {
    match serde_json::from_value(operator.into()) {
        Ok(operator) => Requirement::new(key, operator, values.unwrap_or_default()),
        Err(_) => Requirement::new(key, Operator::In, Vec::<String>::new()),
    }
}

pub fn selector(selector: LabelSelector) -> Vec<Requirement> {
    let expressions =
        selector.match_expressions.into_iter().flatten().map(|it| requirement(&it.key, it.operator, it.values));
    selector
        .match_labels
        .iter()
        .flatten()
        .map(|(key, value)| Requirement::equals(key, value))
        .chain(expressions)
        .collect()
}

fn node_term(term: core::NodeSelectorTerm) -> Vec<Requirement> {
    let labels = term
        .match_expressions
        .into_iter()
        .flatten()
        .map(|it| requirement(label::canonical(&it.key), it.operator, it.values));
    labels
        .chain(term.match_fields.into_iter().flatten().map(|it| requirement(NODE_NAME_FIELD, it.operator, it.values)))
        .collect()
}

pub fn node_terms(selector: core::NodeSelector) -> NodeTerms {
    selector.node_selector_terms.into_iter().map(node_term).filter(|term| !term.is_empty()).collect()
}

/// Takes the scheduling fields out of `spec`.
fn constraints(spec: &mut core::PodSpec, own: &OwnPod) -> Constraints {
    let affinity = spec.affinity.take().unwrap_or_default();
    let of_nodes = affinity.node_affinity.unwrap_or_default();
    let near = affinity.pod_affinity.unwrap_or_default();
    let apart = affinity.pod_anti_affinity.unwrap_or_default();
    let selected =
        spec.node_selector.iter().flatten().map(|(key, value)| Requirement::equals(label::canonical(key), value));
    let selected: Vec<Requirement> = selected.collect();
    let nodes = match of_nodes.required_during_scheduling_ignored_during_execution.map(node_terms) {
        Some(terms) => Some(terms.into_iter().map(|term| [selected.clone(), term].concat()).collect()),
        None if selected.is_empty() => None,
        None => Some(vec![selected]),
    };
    let preferred = of_nodes.preferred_during_scheduling_ignored_during_execution.into_iter().flatten();
    let sidecars = spec.init_containers.iter().flatten().filter(|it| it.restart_policy.as_deref() == Some("Always"));
    let ports = spec.containers.iter().chain(sidecars).flat_map(|container| container.ports.iter().flatten());
    let host_port = |port: &core::ContainerPort| {
        let number =
            if spec.host_network == Some(true) { port.host_port.or(Some(port.container_port)) } else { port.host_port };
        Some(HostPort {
            port: number.filter(|number| *number > 0)?,
            protocol: port.protocol.clone().unwrap_or("TCP".to_owned()),
            address: port.host_ip.clone().filter(|address| !["", "0.0.0.0"].contains(&address.as_str())),
        })
    };
    Constraints {
        nodes,
        host_ports: ports.filter_map(host_port).collect(),
        preferred_nodes: preferred.map(|term| (term.weight, node_term(term.preference))).collect(),
        tolerations: spec.tolerations.take().into_iter().flatten().map(toleration).collect(),
        affinity: own.terms(
            near.required_during_scheduling_ignored_during_execution,
            near.preferred_during_scheduling_ignored_during_execution,
        ),
        anti_affinity: own.terms(
            apart.required_during_scheduling_ignored_during_execution,
            apart.preferred_during_scheduling_ignored_during_execution,
        ),
        spread: spec.topology_spread_constraints.take().into_iter().flatten().map(|it| own.spread(it)).collect(),
    }
}

fn toleration(toleration: core::Toleration) -> Toleration {
    Toleration {
        key: toleration.key.unwrap_or_default(),
        value: (toleration.operator.as_deref() != Some("Exists")).then(|| toleration.value.unwrap_or_default()),
        comparison: match toleration.operator.as_deref() {
            Some("Gt") => Some(Operator::Gt),
            Some("Lt") => Some(Operator::Lt),
            _ => None,
        },
        effect: toleration.effect.as_deref().and_then(Effect::parse),
    }
}

/// What a pod's selectors take from the pod itself.
struct OwnPod<'a> {
    namespace: &'a str,
    labels: &'a Labels,
    /// It is no template: an API server has admitted it.
    is_stored: bool,
}

impl OwnPod<'_> {
    fn selector(
        &self,
        of: Option<LabelSelector>,
        same: Option<Vec<String>>,
        other: Option<Vec<String>>,
    ) -> PodSelector {
        let keyed = |keys: Option<Vec<String>>, operator| {
            keys.into_iter()
                .flatten()
                .filter_map(move |key| Some(Requirement::new(&key, operator, [self.labels.get(&key)?])))
        };
        let by_keys = keyed(same, Operator::In).chain(keyed(other, Operator::NotIn));
        let labels = of.map(|of| selector(of).into_iter().chain(by_keys).collect());
        PodSelector { namespaces: vec![self.namespace.to_owned()], namespace_labels: None, labels }
    }

    /// The API server merges a term's `matchLabelKeys` into its selector when it creates the pod. A label that changes
    /// afterwards changes nothing.
    fn labels_at_creation(&self, term: &core::PodAffinityTerm) -> Labels {
        if !self.is_stored {
            return self.labels.clone();
        }
        let expressions = term.label_selector.iter().flat_map(|it| it.match_expressions.iter().flatten());
        expressions.filter_map(|it| Some((it.key.clone(), it.values.as_ref()?.first()?.clone()))).collect()
    }

    fn terms(
        &self,
        required: Option<Vec<core::PodAffinityTerm>>,
        preferred: Option<Vec<core::WeightedPodAffinityTerm>>,
    ) -> Vec<PodTerm> {
        let preferred = preferred.into_iter().flatten().map(|term| (term.pod_affinity_term, Some(term.weight)));
        let term = |(term, weight): (core::PodAffinityTerm, _)| {
            let labels = self.labels_at_creation(&term);
            let own = OwnPod { labels: &labels, ..*self };
            let mut pods = own.selector(term.label_selector, term.match_label_keys, term.mismatch_label_keys);
            let namespaces = term.namespaces.unwrap_or_default();
            if !namespaces.is_empty() || term.namespace_selector.is_some() {
                pods.namespaces = namespaces;
                pods.namespace_labels = term.namespace_selector.map(selector);
            }
            PodTerm { topology_key: label::canonical(&term.topology_key).to_owned(), pods, weight }
        };
        required.into_iter().flatten().map(|term| (term, None)).chain(preferred).map(term).collect()
    }

    fn spread(&self, spread: core::TopologySpreadConstraint) -> Spread {
        let mut pods = self.selector(spread.label_selector, spread.match_label_keys, None);
        // For spread, kube-scheduler counts no pod under an empty selector.
        pods.labels = pods.labels.filter(|requirements| !requirements.is_empty());
        Spread {
            topology_key: label::canonical(&spread.topology_key).to_owned(),
            pods,
            max_skew: spread.max_skew.max(1),
            min_domains: spread.min_domains.unwrap_or(1),
            required: spread.when_unsatisfiable != "ScheduleAnyway",
            honors_node_affinity: spread.node_affinity_policy.as_deref() != Some("Ignore"),
            honors_taints: spread.node_taints_policy.as_deref() == Some("Honor"),
        }
    }
}
