//! Claims, Nodes, servers and pods, joined into one list of nodes.

use std::{cell::OnceCell, collections::BTreeMap, ops::Index};

use foldhash::{HashMap, HashMapExt};
use jiff::Timestamp;

use super::{
    Amounts, Node, Pod, Snapshot,
    billing::{Bill, PRICE_RISE, Tariff},
    buffer::ResolvedBuffer,
    cloud::Server,
    default_spread,
    index::{TypedIndex, typed_index},
    pod::{Owner, ProfileKey, Spread},
    server_use::{self, ServerUse},
};
use crate::api::{
    HCloudNodeClass, Meta, NodeClaim, NodePool, Price, condition,
    names::{annotation, label},
    records::{DisruptionRecord, Reason},
    rollout_records::DrainRecord,
};

typed_index! {
    /// The position of a node in `Fleet::state_nodes`.
    pub struct NodeIndex;
}

/// One node: a NodeClaim with its Node, if it has one yet, or a Node that zimmerer does not manage.
#[derive(Clone)]
pub struct StateNode<'a> {
    pub claim: Option<&'a NodeClaim>,
    pub node: Option<&'a Node>,
    pub pool: Option<&'a NodePool>,
    pub class: Option<&'a HCloudNodeClass>,
    pub server: Option<&'a Server>,
    pub disruption_record: Option<DisruptionRecord>,
    /// With those that kube-scheduler is in the middle of binding to it.
    pub pods: Vec<&'a Pod>,
    /// The DaemonSet pods that were made for it, and that kube-scheduler has refused.
    pub pending_daemons: Vec<&'a Pod>,
    /// A pod that can run on this node only, and does not yet.
    pub awaited_by: Option<ServerUse>,
}

pub struct Fleet<'a> {
    pub snapshot: &'a Snapshot,
    /// In the order in which first fit should fill them: initialized nodes, unneeded ones, and those in flight.
    pub state_nodes: Vec<StateNode<'a>>,
    /// Failed claims that are kept for inspection. Planning takes no account of them.
    pub kept: Vec<StateNode<'a>>,
    /// The pods that kube-scheduler has found no node for.
    pub waiting: Vec<&'a Pod>,
    by_name: HashMap<&'a str, NodeIndex>,
    daemons: OnceCell<Vec<Pod>>,
    buffers: OnceCell<Vec<ResolvedBuffer>>,
    default_spreads: OnceCell<HashMap<ProfileKey, Vec<Spread>>>,
}

impl<'a> Fleet<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut pods: HashMap<&str, Vec<&Pod>> = HashMap::new();
        let mut waiting = Vec::new();
        let mut pending_daemons: HashMap<&str, Vec<&Pod>> = HashMap::new();
        let mut awaited = HashMap::new();
        for pod in snapshot.pods.values() {
            match (&pod.node, &pod.nominated) {
                (Some(node), _) => pods.entry(node).or_default().push(pod),
                _ if pod.is_waiting() => waiting.push(&**pod),
                _ if pod.is_pending_daemon() => {
                    pending_daemons.entry(pod.daemon_node.as_deref().unwrap_or_default()).or_default().push(pod)
                }
                (None, Some(node)) if pod.deleted.is_none() && pod.may_get_a_server() => {
                    pods.entry(node).or_default().push(pod)
                }
                _ => {}
            }
            awaited.extend(server_use::awaited_nodes(snapshot, pod));
        }
        let by_server: HashMap<i64, &Node> =
            snapshot.nodes.values().filter_map(|node| Some((node.server_id?, &**node))).collect();
        let mut without_claim: BTreeMap<&str, &Node> =
            snapshot.nodes.values().map(|node| (&*node.name, &**node)).collect();
        let mut state_node = |claim: Option<&'a NodeClaim>, node: Option<&'a Node>| StateNode {
            pods: node.and_then(|node| pods.remove(&*node.name)).unwrap_or_default(),
            pending_daemons: node.and_then(|node| pending_daemons.remove(&*node.name)).unwrap_or_default(),
            awaited_by: node.and_then(|node| awaited.remove(&*node.name)),
            ..StateNode::new(snapshot, claim, node)
        };
        let mut state_nodes = Vec::new();
        for claim in snapshot.claims.values() {
            let node = claim.server_id().and_then(|id| without_claim.remove(&*by_server.get(&id)?.name));
            state_nodes.push(state_node(Some(claim), node));
        }
        state_nodes.extend(without_claim.into_values().map(|node| state_node(None, Some(node))));
        // If a kept server joins after all, its Node shows that before its claim does.
        let has_joined =
            |state_node: &StateNode| state_node.node.is_some_and(|node| node.labels.contains_key(label::INITIALIZED));
        let kept =
            state_nodes.extract_if(.., |it| it.claim.is_some_and(NodeClaim::is_kept) && !has_joined(it)).collect();
        state_nodes.sort_by_key(|it| (it.is_in_flight(), it.unneeded_since().is_some()));
        let mut by_name = HashMap::new();
        for (position, state_node) in state_nodes.iter().enumerate() {
            if let Some(claim) = state_node.claim {
                by_name.insert(claim.name(), NodeIndex::at(position));
            }
        }
        let (daemons, buffers, default_spreads) = Default::default();
        Self { snapshot, state_nodes, kept, waiting, by_name, daemons, buffers, default_spreads }
    }

    pub fn buffers(&self) -> &[ResolvedBuffer] {
        let snapshot = self.snapshot;
        self.buffers.get_or_init(|| snapshot.buffers.values().map(|it| ResolvedBuffer::new(snapshot, it)).collect())
    }

    pub fn virtual_pods(&self) -> impl Iterator<Item = &Pod> {
        self.buffers().iter().flat_map(|buffer| &buffer.pods)
    }

    /// The pod's own topology spread, or else the cluster's default.
    pub fn spread_of<'s>(&'s self, pod: &'s Pod) -> &'s [Spread] {
        let own = &pod.profile.constraints.spread;
        if !own.is_empty() || self.snapshot.policy.scheduler_config.default_constraints().is_empty() {
            return own;
        }
        let by_profile = self.default_spreads.get_or_init(|| {
            let mut by_profile = HashMap::new();
            for pod in self.snapshot.pods.values().map(|pod| &**pod).chain(self.virtual_pods()) {
                by_profile.entry(pod.profile_key()).or_insert_with(|| default_spread::of(self.snapshot, pod));
            }
            by_profile
        });
        by_profile.get(&pod.profile_key()).map_or(&[], Vec::as_slice)
    }

    /// The pod that each DaemonSet adds to a node. Admission may have enlarged it, so the newest live one counts too.
    pub fn daemons(&self) -> &[Pod] {
        self.daemons.get_or_init(|| {
            let mut newest: BTreeMap<(&str, &str), &Pod> = BTreeMap::new();
            for pod in self.state_nodes.iter().flat_map(|it| it.pods.iter().chain(&it.pending_daemons)) {
                if let Owner::DaemonSet(name) = &pod.profile.owner
                    && !pod.is_resized
                {
                    let known = newest.entry((&pod.profile.namespace, name)).or_insert(pod);
                    if pod.created > known.created {
                        *known = pod;
                    }
                }
            }
            let sized = self.snapshot.daemons.values().map(|template| {
                let live = newest.get(&(&*template.profile.namespace, &*template.name));
                let requests = live.map_or(template.requests, |live| live.requests.zip(template.requests, i64::max));
                Pod { requests, ..Pod::clone(template) }
            });
            sized.collect()
        })
    }

    pub fn indexed(&self) -> impl Iterator<Item = (NodeIndex, &StateNode<'a>)> {
        self.state_nodes.iter().enumerate().map(|(position, node)| (NodeIndex::at(position), node))
    }

    pub fn indexes_where(&self, matches: impl Fn(&StateNode<'a>) -> bool) -> Vec<NodeIndex> {
        self.indexed().filter(|(_, state_node)| matches(state_node)).map(|(index, _)| index).collect()
    }

    pub fn index_of(&self, claim: &str) -> Option<NodeIndex> {
        self.by_name.get(claim).copied()
    }

    pub fn in_pool<'s>(&'s self, pool: &'s NodePool) -> impl Iterator<Item = &'s StateNode<'a>> {
        self.state_nodes.iter().filter(|state_node| state_node.is_in(pool))
    }
}

impl<'a> Index<NodeIndex> for Fleet<'a> {
    type Output = StateNode<'a>;

    fn index(&self, index: NodeIndex) -> &StateNode<'a> {
        &self.state_nodes[index.position()]
    }
}

impl<'a> StateNode<'a> {
    /// The claim's node without its pods, for a question that is not worth building a fleet for.
    pub fn of_claim(snapshot: &'a Snapshot, claim: &'a NodeClaim) -> Self {
        Self::new(snapshot, Some(claim), snapshot.node_of(claim).map(|node| &**node))
    }

    /// A node that has no claim, for its price.
    pub fn of_server(node: Option<&'a Node>, server: &'a Server) -> Self {
        let (claim, pool, class, server) = (None, None, None, Some(server));
        let (pods, pending_daemons) = Default::default();
        Self { claim, node, pool, class, server, disruption_record: None, pods, pending_daemons, awaited_by: None }
    }

    fn new(snapshot: &'a Snapshot, claim: Option<&'a NodeClaim>, node: Option<&'a Node>) -> Self {
        Self {
            claim,
            node,
            pool: claim.and_then(|claim| snapshot.pool_of(claim)),
            class: claim.and_then(|claim| snapshot.class(claim.class_name())),
            server: claim.and_then(|claim| snapshot.server_of(claim)),
            disruption_record: node.and_then(Node::disruption_record),
            pods: Vec::new(),
            pending_daemons: Vec::new(),
            awaited_by: None,
        }
    }

    pub fn name(&self) -> &'a str {
        self.claim.map(Meta::name).or(self.node.map(|node| &*node.name)).unwrap_or_default()
    }

    pub fn is_in(&self, pool: &NodePool) -> bool {
        self.pool.is_some_and(|own| own.name() == pool.name())
    }

    /// Whether it has a claim that is not Initialized yet.
    pub fn is_in_flight(&self) -> bool {
        self.claim.is_some_and(|claim| !claim.is_initialized())
    }

    pub fn is_deleting(&self) -> bool {
        self.claim.is_some_and(|claim| claim.deleted().is_some())
            || self.node.is_some_and(|node| node.deleted.is_some())
    }

    /// Whether it is being deleted or is marked for disruption.
    pub fn is_leaving(&self) -> bool {
        self.is_deleting() || self.disruption_record.is_some()
    }

    /// Since when it has the taint that steers new pods to other nodes.
    pub fn unneeded_since(&self) -> Option<Timestamp> {
        self.node?.unneeded_since()
    }

    /// Whether only its claim is left, which waits for the pods that were moved to become Ready.
    pub fn is_gone(&self) -> bool {
        self.is_deleting() && self.node.is_none() && self.server.is_none()
    }

    /// Whether pods that were moved from it have not become Ready, and are no longer expected to soon.
    pub fn has_stalled(&self) -> bool {
        let ready = self.claim.and_then(|claim| claim.conditions().get(condition::WORKLOADS_READY));
        ready.is_some_and(|ready| ready.status == "False")
    }

    /// Why it is leaving, unless that is no disruption of ours.
    pub fn disruption_reason(&self) -> Option<Reason> {
        self.disruption_record.as_ref().map(|record| record.reason).or_else(|| DrainRecord::of(self.claim?)?.reason)
    }

    /// Whether it runs a Ready pod of a workload.
    pub fn serves_workloads(&self) -> bool {
        self.movable_pods().any(|pod| pod.is_serving() && pod.profile.workload.is_some())
    }

    /// Whether it is Initialized and Ready, and not leaving.
    pub fn is_serving(&self) -> bool {
        !self.is_in_flight() && !self.is_leaving() && self.node.is_some_and(|node| node.ready)
    }

    /// Whether it is in flight, or so new that the pods that it was launched for may not have been bound yet.
    pub fn awaits_pods(&self, snapshot: &Snapshot) -> bool {
        self.claim.is_some()
            && self.initialized_at().is_none_or(|since| !snapshot.has_passed(since, snapshot.policy.nomination_window))
    }

    pub fn initialized_at(&self) -> Option<Timestamp> {
        self.claim?.conditions().true_since(condition::INITIALIZED)
    }

    /// Whether the claim has the condition Drifted.
    pub fn has_drifted(&self) -> bool {
        self.claim.is_some_and(|claim| claim.conditions().is_true(condition::DRIFTED))
    }

    /// How much it hurts to lose the node, in Karpenter's measure: about one for the node and one for each pod.
    pub fn disruption_cost(&self) -> f64 {
        let of_pod = |pod: &Pod| {
            1.0 + f64::from(pod.deletion_cost) / f64::from(1 << 27)
                + f64::from(pod.profile.priority) / f64::from(1 << 25)
        };
        1.0 + self.movable_pods().map(|pod| of_pod(pod).clamp(0.0, 10.0)).sum::<f64>()
    }

    pub fn has_drain_deadline(&self) -> bool {
        self.claim.is_some_and(|claim| claim.spec.node.termination_grace_period.is_some())
    }

    /// When the node's pods last changed, or when it was initialized.
    pub fn quiet_since(&self, snapshot: &Snapshot) -> Option<Timestamp> {
        let status = self.claim?.status.as_ref()?;
        let seen = snapshot.pod_activity.get(&self.node?.name).copied();
        let recorded = status.last_pod_event_time.as_ref().map(|time| time.0);
        Some(status.conditions.true_since(condition::INITIALIZED)?).max(seen).max(recorded)
    }

    /// The pods that need another node if this one goes.
    pub fn movable_pods(&self) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().copied().filter(|pod| pod.needs_another_node())
    }

    pub fn is_empty(&self) -> bool {
        self.movable_pods().next().is_none()
    }

    /// Whether it has a pod that would start its work over if it were evicted.
    pub fn runs_jobs(&self) -> bool {
        self.movable_pods().any(|pod| pod.profile.is_job)
    }

    pub fn server_type(&self) -> Option<&'a str> {
        self.server.map(|server| &*server.server_type).or_else(|| self.claim?.label(label::INSTANCE_TYPE))
    }

    pub fn location(&self) -> Option<&'a str> {
        self.server.map(|server| &*server.location).or_else(|| crate::model::zone::location_of(self.claim?))
    }

    /// The capacity that the Node reports, or else the predicted one.
    pub fn capacity(&self) -> Amounts {
        let predicted = || Some(Amounts::of_quantities(&self.claim?.status.as_ref()?.capacity));
        self.node.map(|node| node.capacity).or_else(predicted).unwrap_or_default()
    }

    /// Nothing until the Node has registered.
    pub fn allocatable(&self) -> Amounts {
        self.node.map(|node| node.allocatable).unwrap_or_default()
    }

    /// What is allocatable, less what its pods request.
    pub fn available(&self) -> Amounts {
        self.allocatable().less(self.pods.iter().map(|pod| pod.requests).sum())
    }

    /// The price that was recorded at launch, or that an operator has put on the claim or the Node.
    pub fn recorded_price(&self) -> Option<Price> {
        let on_node = || self.node?.annotations.get(annotation::HOURLY_PRICE).map(String::as_str);
        self.claim?.annotation(annotation::HOURLY_PRICE).or_else(on_node).and_then(Price::parse)
    }

    /// At the recorded price, else at today's list price. `None` is unknown, not free.
    pub fn tariff(&self, snapshot: &Snapshot) -> Option<Tariff> {
        match (self.listed_tariff(snapshot), self.recorded_price()) {
            (Some(listed), Some(recorded)) => Some(listed.at_hourly(recorded)),
            (listed, recorded) => listed.or(recorded.map(Tariff::of_hourly)),
        }
    }

    fn listed_tariff(&self, snapshot: &Snapshot) -> Option<Tariff> {
        let catalogue = &snapshot.catalogue;
        let location = self.location()?;
        let of_type = catalogue.server_type(self.server_type()?).and_then(|it| it.prices.get(location).copied());
        let has_ipv4 = self.server.is_none_or(|server| server.ipv4.is_some());
        Some(of_type.or_else(|| self.server?.type_price)? + catalogue.address_tariff(location, has_ipv4))
    }

    /// The hourly price of `tariff`.
    pub fn price(&self, snapshot: &Snapshot) -> Option<Price> {
        self.recorded_price().or_else(|| Some(self.listed_tariff(snapshot)?.hourly))
    }

    /// `None` where we cannot know what the server really costs.
    pub fn known_price(&self, snapshot: &Snapshot) -> Option<Price> {
        let pays_list_price = self.server.is_some_and(|server| server.created >= PRICE_RISE);
        if pays_list_price { self.price(snapshot) } else { self.recorded_price() }
    }

    /// `None` without a server. One of unknown price has its hours all the same.
    pub fn bill(&self, snapshot: &Snapshot) -> Option<Bill> {
        Some(Bill { tariff: self.tariff(snapshot).unwrap_or_default(), created: self.server?.created })
    }
}
