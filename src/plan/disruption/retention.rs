//! Why a node is still there, and until when. The JSON form is part of the public contract.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde::Serialize;

use super::{
    Blocker, Command, Decision, budget,
    consolidatable::{consolidates, is_consolidatable},
    method::{self, consolidation::backoff},
    paid_time::Holds,
    protection::{self, Purpose},
    rollout,
};
use crate::{
    api::{Meta, NodeClaim, NodePool, condition, names::annotation, node_pool::BudgetReason, records::Reason, span},
    model::{
        Snapshot, billing,
        fleet::{Fleet, StateNode},
        pod::Protection,
    },
    plan::{
        nodeclaim::{drain, failure},
        provisioning::minimum::PoolSize,
    },
};

/// The conditions that a claim waits for on its way in and out.
const STEPS: [&str; 7] = [
    condition::LAUNCHED,
    condition::REGISTERED,
    condition::INITIALIZED,
    condition::DRAINED,
    condition::VOLUMES_DETACHED,
    condition::SERVER_UNUSED,
    condition::WORKLOADS_READY,
];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Retention {
    /// In CamelCase, for programs.
    pub reason: &'static str,
    pub message: String,
    /// When this stops holding the node. `None` if that takes some other change.
    pub until: Option<Timestamp>,
}

fn held(reason: &'static str, message: impl Into<String>, until: Option<Timestamp>) -> Retention {
    Retention { reason, message: message.into(), until }
}

/// Explains one decision of the planner.
pub struct Retentions<'a> {
    fleet: &'a Fleet<'a>,
    holds: Holds,
    blocked: HashMap<&'a str, &'a Blocker>,
    /// The nodes that the decision disrupts.
    going: HashMap<&'a str, Reason>,
    /// When each pool may next try to consolidate.
    next_attempts: HashMap<&'a str, Timestamp>,
    /// The pools in which some node is being disrupted.
    changing_pools: HashSet<&'a str>,
}

impl<'a> Retentions<'a> {
    pub fn new(fleet: &'a Fleet<'a>, decision: &'a Decision) -> Self {
        let mut going = HashMap::new();
        for command in &decision.commands {
            match command {
                Command::Begin { targets, record, .. } | Command::Finish { targets, record } => {
                    going.extend(targets.iter().map(|target| (&*target.claim, record.reason)));
                }
                Command::Delete { claim, reason, .. } => drop(going.insert(claim, *reason)),
                Command::Release { .. } => {}
            }
        }
        let changing = fleet.state_nodes.iter().filter(|node| node.is_leaving() || going.contains_key(node.name()));
        let pools = fleet.snapshot.pools.values();
        Self {
            fleet,
            holds: Holds::new(fleet),
            blocked: decision.blocked.iter().map(|it| (&*it.target.claim, &it.cause)).collect(),
            changing_pools: changing.filter_map(|node| Some(node.pool?.name())).collect(),
            next_attempts: pools.map(|pool| (pool.name(), backoff::next_attempt(fleet, pool).1)).collect(),
            going,
        }
    }

    pub fn blocker(&self, node: &StateNode) -> Option<&'a Blocker> {
        self.blocked.get(node.name()).copied()
    }

    pub fn of(&self, node: &StateNode<'a>, claim: &NodeClaim) -> Retention {
        let snapshot = self.fleet.snapshot;
        if node.is_deleting() {
            let cause = drain_blocker(snapshot, node).or_else(|| awaited_step(claim));
            let message =
                cause.map_or("it is being removed".to_owned(), |cause| format!("it is being removed: {cause}"));
            return held("Terminating", message, drain::deadline(claim));
        }
        if let Some(cause) = claim.annotation(annotation::KEPT) {
            return held(
                "KeptForInspection",
                format!("it failed ({cause}), and stays until you delete its NodeClaim"),
                None,
            );
        }
        if node.is_in_flight() {
            let message =
                format!("it is starting: {}", awaited_step(claim).as_deref().unwrap_or("it has no server yet"));
            return held(
                "Starting",
                message,
                failure::deadline(snapshot, claim).map(|it| span::after(snapshot.now, it.left)),
            );
        }
        let reason = self.going.get(node.name()).copied().or(node.disruption_reason());
        match (self.blocker(node), reason, node.pool) {
            (Some(blocker), ..) => of_blocker(snapshot, node, blocker),
            (None, Some(reason), _) => held("Disrupting", format!("it is about to go, as {reason}"), None),
            (None, None, None) => held("NoNodePool", "its NodePool does not exist", None),
            (None, None, Some(pool)) => {
                by_settings(snapshot, node, pool).unwrap_or_else(|| self.by_planner(node, pool))
            }
        }
    }

    /// For a node that its pool's settings allow to go.
    fn by_planner(&self, node: &StateNode<'a>, pool: &'a NodePool) -> Retention {
        let (fleet, snapshot) = (self.fleet, self.fleet.snapshot);
        let runs = what_it_runs(node);
        let is_paused = method::pause(snapshot).map_or(Ok(()), Err);
        if let Err(blocker) = protection::check(snapshot, node, Purpose::SaveMoney).and(is_paused) {
            return of_blocker(snapshot, node, &blocker);
        }
        if !is_consolidatable(snapshot, node) {
            let wait = &pool.spec.disruption.consolidate_after.0;
            let message = format!("{runs}, and must stay unchanged for its pool's consolidateAfter of {wait}");
            return held("ConsolidateAfter", message, consolidatable_at(snapshot, node, pool));
        }
        if let Some(Err(Blocker::Paid { until })) = fleet.index_of(node.name()).map(|index| self.holds.check(index)) {
            return held("Paid", format!("{runs}, and is not consolidated while it is paid for"), Some(until));
        }
        if let Err(blocker) = rollout::check_not_halted(snapshot, pool) {
            return of_blocker(snapshot, node, &blocker);
        }
        if self.changing_pools.contains(pool.name()) {
            return held("AwaitsItsTurn", format!("{runs}, and other nodes of its pool are disrupted first"), None);
        }
        let reason = Some(if node.is_empty() { BudgetReason::Empty } else { BudgetReason::Underutilized });
        if budget::allowed(fleet, pool, reason) == 0 {
            let opens = budget::next_window(pool, snapshot.now, reason);
            let blocker = Blocker::Budget { pool: pool.name().to_owned(), is_in_use: false, opens };
            return of_blocker(snapshot, node, &budget::problem(pool).map_or(blocker, Blocker::InvalidBudget));
        }
        if node.is_empty() || !fleet.waiting.is_empty() && self.is_cluster_growing() {
            return held("PendingPods", format!("{runs}, and pending pods get their room first"), None);
        }
        if let Some(at) = self.next_attempts.get(pool.name()).filter(|at| **at > snapshot.now) {
            let message = format!("{runs}, and its pool waits, as its last consolidation came to nothing");
            return held("ConsolidationBackoff", message, Some(*at));
        }
        if pool.minimum_size() > 0 && !PoolSize::serving(fleet, pool).can_spare(node) {
            let blocker = Blocker::MinimumSize { pool: pool.name().to_owned(), minimum: pool.minimum_size() };
            return of_blocker(snapshot, node, &blocker);
        }
        let cheaper = match node.known_price(snapshot) {
            Some(_) => "no cheaper server that its pool can get would hold them".to_owned(),
            None => format!("it is not replaced until {} says what it costs", annotation::HOURLY_PRICE),
        };
        let buffers = if fleet.virtual_pods().next().is_some() { " beside the CapacityBuffers'" } else { "" };
        held("Needed", format!("{runs}; the other nodes lack the room{buffers}, and {cheaper}"), None)
    }

    fn is_cluster_growing(&self) -> bool {
        self.fleet.state_nodes.iter().any(StateNode::is_in_flight)
    }
}

fn what_it_runs(node: &StateNode) -> String {
    match node.movable_pods().count() {
        0 => "it is empty".to_owned(),
        1 => "it runs 1 pod".to_owned(),
        pods => format!("it runs {pods} pods"),
    }
}

/// What keeps the node whatever the planner would make of it.
fn by_settings(snapshot: &Snapshot, node: &StateNode, pool: &NodePool) -> Option<Retention> {
    let (name, runs) = (pool.name(), what_it_runs(node));
    Some(if let Some(unready) = node.node.filter(|it| !it.ready && (!node.is_empty() || pool.is_static())) {
        let after = snapshot.class(pool.class_name()).and_then(|class| class.spec.repair.after.duration());
        let until = after.map(|after| span::after(unready.ready_changed, after));
        held("NotReady", "it is not Ready, and has its class's repair.after to recover", until)
    } else if let Some(replicas) = pool.spec.replicas {
        held("Replicas", format!("NodePool {name} has replicas: {replicas}"), None)
    } else if pool.spec.disruption.consolidate_after.duration().is_none() {
        held("NeverConsolidated", format!("{runs}, and NodePool {name} has consolidateAfter: Never"), None)
    } else if !node.is_empty() && !consolidates(pool) {
        held("NotEmpty", format!("{runs}, and NodePool {name} removes only empty nodes"), None)
    } else {
        return None;
    })
}

fn consolidatable_at(snapshot: &Snapshot, node: &StateNode, pool: &NodePool) -> Option<Timestamp> {
    let policy = &snapshot.policy;
    let wait = pool.spec.disruption.consolidate_after.duration()? + policy.validation_period;
    let initialized = node.claim?.conditions().true_since(condition::INITIALIZED)?;
    Some(span::after(node.quiet_since(snapshot)?, wait).max(span::after(initialized, policy.nomination_window)))
}

fn of_blocker(snapshot: &Snapshot, node: &StateNode, blocker: &Blocker) -> Retention {
    let cause = if let Blocker::NotConsolidated(cause) = blocker { cause } else { blocker };
    let (reason, until) = match cause {
        Blocker::Paid { until } => ("Paid", Some(*until)),
        Blocker::Validating { until } => ("Disrupting", Some(*until)),
        Blocker::RecentlyCordoned { until } => ("Cordoned", Some(*until)),
        Blocker::Cordoned => ("Cordoned", None),
        Blocker::Budget { opens, .. } => ("DisruptionBudget", *opens),
        Blocker::NearMonthlyCap => ("Paid", Some(billing::next_month(snapshot.now))),
        Blocker::PodProtected(_) => ("DoNotDisrupt", protected_until(snapshot, node)),
        Blocker::Annotated(_) | Blocker::PodUnsafeToEvict(_) => ("DoNotDisrupt", None),
        Blocker::PodDisruptionBudget { .. }
        | Blocker::SeveralPodDisruptionBudgets(_)
        | Blocker::AwaitsPodDisruptionBudget(_) => ("PodDisruptionBudget", None),
        Blocker::DisruptionPaused | Blocker::OtherAutoscaler(_) | Blocker::RolloutPaused(_) => ("Paused", None),
        Blocker::Buffer(_) => ("CapacityBuffer", None),
        Blocker::MinimumSize { .. } => ("MinimumSize", None),
        Blocker::RolloutHalted(_) => ("RolloutHalted", None),
        _ if cause.is_routine() => ("AwaitsItsTurn", None),
        _ => ("Blocked", None),
    };
    held(reason, blocker.to_string(), until)
}

/// When the last of its protected pods stops being so, if they all do.
fn protected_until(snapshot: &Snapshot, node: &StateNode) -> Option<Timestamp> {
    let ends = node.pods.iter().filter(|pod| pod.is_protected(snapshot.now)).map(|pod| match pod.profile.protection {
        Protection::AfterStart(period) => Some(span::after(pod.started?, period)),
        _ => None,
    });
    ends.collect::<Option<Vec<_>>>()?.into_iter().max()
}

/// What the claim's first unfinished step says that it waits for.
pub fn awaited_step(claim: &NodeClaim) -> Option<String> {
    let mut steps = STEPS.iter().filter_map(|step| claim.conditions().get(step));
    steps.find(|step| step.status == "Unknown").map(|step| step.message.clone())
}

/// The PodDisruptionBudget or the annotation that keeps a pod on a node that is being drained.
pub fn drain_blocker(snapshot: &Snapshot, node: &StateNode) -> Option<String> {
    let staying =
        node.pods.iter().filter(|pod| node.is_deleting() && (!pod.belongs_to_node() || pod.profile.is_node_helper));
    let mut blockers = staying.filter_map(|pod| protection::check_drain(snapshot, pod).err());
    blockers.next().map(|blocker| blocker.to_string())
}
