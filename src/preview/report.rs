//! The fleet as `zimmerer status` shows it. The JSON form is part of the public contract.

use jiff::Timestamp;
use serde::Serialize;

use super::buffers::{self, BufferReport};
use crate::{
    api::{Meta, NodePool, Price, condition, node_pool::BudgetReason},
    model::{
        Snapshot,
        billing::Tariff,
        fleet::{Fleet, StateNode},
        identity,
    },
    plan::{
        capacity::{overlay::Overlays, readiness},
        disruption::{
            self, budget,
            retention::{self, Retention, Retentions},
        },
        nodeclaim::{drift, expiry},
        nodepool,
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusReport {
    pub currency: String,
    pub hourly_cost: Price,
    /// What the same servers cost in a whole month.
    pub monthly_cost: Price,
    pub pools: Vec<PoolReport>,
    pub nodes: Vec<NodeReport>,
    pub buffers: Vec<BufferReport>,
    /// Objects that cannot be read, each with the reason.
    pub unreadable: Vec<String>,
    /// Whether the switch that halts all voluntary disruption is on.
    pub disruption_paused: bool,
    /// The pods that kube-scheduler has found no node for, as `namespace/name`.
    pub pending_pods: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolReport {
    pub name: String,
    pub class: String,
    /// Why the pool cannot launch nodes.
    pub problem: Option<String>,
    pub nodes: usize,
    /// The fewest nodes that it keeps, if it grows and shrinks.
    pub min_nodes: usize,
    /// The nodes that are still to be replaced or updated in place, including those that are being drained.
    pub drifted: usize,
    pub halted: Option<String>,
    /// Whether its class's rollout, or all disruption, is paused.
    pub paused: bool,
    /// Which pods its launches have not helped, and why.
    pub unscheduled_pods: Option<String>,
    /// If its budgets allow no drifted node to be replaced now, when they next do.
    pub next_window: Option<Timestamp>,
    pub hourly_cost: Price,
    /// Whether it keeps unneeded nodes for as long as they are paid for.
    pub holds_paid_hours: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub claim: String,
    pub node: Option<String>,
    pub pool: Option<String>,
    pub server_type: Option<String>,
    pub location: Option<String>,
    pub state: NodeState,
    pub pods: usize,
    /// `None` is unknown.
    pub hourly_cost: Option<Price>,
    /// Until when keeping its server adds nothing to the bill.
    pub paid_until: Option<Timestamp>,
    /// Its hashes were taken from the class as it stood, without proof that the server was built from it.
    pub adopted: bool,
    pub drift_reason: Option<String>,
    pub drifted_fields: Vec<String>,
    /// What keeps the node from being replaced or removed.
    pub blocker: Option<String>,
    /// A routine wait, which needs no action from the user.
    pub waiting_for: Option<String>,
    /// Why it is still there.
    pub stays: Retention,
    /// When its `expireAfter` has it replaced.
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum NodeState {
    Launching,
    Joining,
    Ready,
    NotReady,
    Replacing,
    Terminating,
    /// Failed, and kept for inspection.
    Kept,
}

fn state(state_node: &StateNode) -> NodeState {
    if state_node.is_deleting() {
        NodeState::Terminating
    } else if state_node.claim.is_some_and(|claim| claim.is_kept()) {
        NodeState::Kept
    } else if state_node.disruption_record.is_some() {
        NodeState::Replacing
    } else if state_node.claim.is_some_and(|claim| !claim.is_launched()) {
        NodeState::Launching
    } else if state_node.is_in_flight() {
        NodeState::Joining
    } else if state_node.is_serving() {
        NodeState::Ready
    } else {
        NodeState::NotReady
    }
}

fn of_node(snapshot: &Snapshot, state_node: &StateNode, retentions: &Retentions) -> Option<NodeReport> {
    let claim = state_node.claim?;
    let drift = drift::of(snapshot, claim);
    let cause = retentions.blocker(state_node);
    Some(NodeReport {
        claim: claim.name().to_owned(),
        node: state_node.node.map(|node| node.name.clone()),
        pool: claim.pool_name().map(Into::into),
        server_type: state_node.server_type().map(Into::into),
        location: state_node.location().map(Into::into),
        state: state(state_node),
        pods: state_node.movable_pods().count(),
        hourly_cost: if state_node.is_gone() { Some(Price::default()) } else { state_node.price(snapshot) },
        paid_until: state_node.bill(snapshot).map(|bill| bill.paid_until(snapshot.now)),
        adopted: claim.is_adopted(),
        drift_reason: drift.condition(claim).map(|cause| cause.reason),
        drifted_fields: drift.fields(),
        blocker: cause
            .filter(|cause| !cause.is_routine())
            .map(ToString::to_string)
            .or_else(|| retention::drain_blocker(snapshot, state_node)),
        waiting_for: cause
            .filter(|cause| cause.is_routine())
            .map(ToString::to_string)
            .or_else(|| retention::awaited_step(claim)),
        stays: retentions.of(state_node, claim),
        expires: expiry::expires(claim),
    })
}

pub fn of(snapshot: &Snapshot) -> StatusReport {
    let fleet = Fleet::new(snapshot);
    let decision = disruption::plan(snapshot);
    let retentions = Retentions::new(&fleet, &decision);
    let nodes =
        fleet.state_nodes.iter().chain(&fleet.kept).filter_map(|state_node| of_node(snapshot, state_node, &retentions));
    let mut nodes: Vec<NodeReport> = nodes.collect();
    nodes.sort_by(|one, other| (&one.pool, &one.claim).cmp(&(&other.pool, &other.claim)));
    let of_pool = |pool: &NodePool| {
        let own = || nodes.iter().filter(|node| node.pool.as_deref() == Some(pool.name()));
        let conditions = nodepool::status(&fleet, pool).conditions;
        // An edit that has just been applied may be the very fix.
        let is_edited = snapshot.class(pool.class_name()).is_some_and(|class| class.awaits_check());
        let halted = conditions.get(condition::ROLLOUT_HALTED).filter(|_| !is_edited);
        PoolReport {
            name: pool.name().to_owned(),
            class: pool.class_name().to_owned(),
            problem: readiness::usable(snapshot, pool).err().map(|cause| cause.message),
            nodes: own().count(),
            min_nodes: pool.minimum_size(),
            drifted: own().filter(|node| node.drift_reason.is_some()).count(),
            halted: halted.map(|halted| halted.message.clone()),
            paused: snapshot.is_disruption_paused()
                || snapshot.class(pool.class_name()).is_some_and(|class| class.spec.rollout.paused),
            unscheduled_pods: conditions.get(condition::PODS_NOT_SCHEDULED).map(|it| it.message.clone()),
            next_window: budget::next_window(pool, snapshot.now, Some(BudgetReason::Drifted)),
            hourly_cost: own().filter_map(|node| node.hourly_cost).sum(),
            holds_paid_hours: snapshot.holds_paid_hours(pool),
        }
    };
    let billed = fleet.state_nodes.iter().chain(&fleet.kept).filter(|node| node.claim.is_some() && !node.is_gone());
    let other_autoscaler = disruption::method::other_autoscaler(snapshot).map(|blocker| blocker.to_string());
    let overlay_warnings =
        Overlays::new(snapshot).warnings().into_iter().map(|(name, it)| format!("NodeOverlay {name}: {it}"));
    StatusReport {
        monthly_cost: billed.filter_map(|node| node.tariff(snapshot)).sum::<Tariff>().monthly,
        currency: snapshot.catalogue.currency.clone(),
        hourly_cost: nodes.iter().filter_map(|node| node.hourly_cost).sum(),
        pools: snapshot.pools.values().map(|pool| of_pool(pool)).collect(),
        unreadable: snapshot.unreadable.iter().map(|(object, problem)| format!("{object}: {problem}")).collect(),
        disruption_paused: snapshot.is_disruption_paused(),
        pending_pods: fleet.waiting.iter().map(|pod| pod.key()).collect(),
        warnings: identity::shared_name(snapshot).into_iter().chain(other_autoscaler).chain(overlay_warnings).collect(),
        buffers: buffers::of(snapshot),
        nodes,
    }
}
