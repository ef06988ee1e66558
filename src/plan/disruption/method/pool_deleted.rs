//! Removes the nodes of a pool that has been deleted, at the pace of the budgets that it had.

use std::collections::HashSet;

use super::{Method, Objection, WhenPodsDoNotFit, surplus};
use crate::{
    api::{
        Meta, NodeClaim, NodePool, Requirement,
        budgets::Budgets,
        names::label,
        node_pool::{Budget, BudgetReason},
        records::{DeletedPool, Reason},
        taint::Effect,
    },
    model::{
        Pod, Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
        pod::tolerates,
    },
    plan::{
        capacity::{offering, readiness},
        disruption::{
            Blocker, Command, delete_first,
            pass::{Pass, Proposal},
            protection::{self, Purpose},
            replacement,
        },
        provisioning::takeover,
    },
};

pub struct PoolDeleted;

impl Method for PoolDeleted {
    fn reason(&self) -> Reason {
        Reason::PoolDeleted
    }

    fn candidates(&self, fleet: &Fleet) -> Vec<NodeIndex> {
        let mut candidates = fleet.indexes_where(|node| !node.is_leaving() && is_due(fleet, node));
        candidates.sort_by_key(|index| !fleet[*index].is_empty());
        candidates
    }

    fn compute(&self, pass: &mut Pass, candidates: &[NodeIndex]) {
        for &index in candidates {
            if let Err(blocker) = self.remove(pass, index) {
                pass.block(index, blocker);
            }
        }
    }

    fn validate(&self, fleet: &Fleet, node: &StateNode) -> Result<(), Objection> {
        if is_due(fleet, node) { Ok(()) } else { Err(Objection::Undo("it has a NodePool again".to_owned())) }
    }

    fn check_node(&self, snapshot: &Snapshot, node: &StateNode) -> Result<(), Blocker> {
        protection::check(snapshot, node, Purpose::ReplaceNode)?;
        protection::check_local_volumes(snapshot, node.movable_pods())
    }

    fn unsuitable_destinations(&self, fleet: &Fleet) -> HashSet<NodeIndex> {
        HashSet::from_iter(fleet.indexes_where(|node| deletion(fleet.snapshot, node).is_some()))
    }

    /// The operator has deleted the pool, so pods that fit nowhere else do not hold its nodes.
    fn when_pods_do_not_fit(&self) -> WhenPodsDoNotFit {
        WhenPodsDoNotFit::DeleteAnyway
    }

    fn forced_deletions(&self, fleet: &Fleet) -> Vec<Command> {
        let idle = fleet.state_nodes.iter().filter(|node| surplus::runs_nothing_yet(node)).chain(&fleet.kept);
        let delete = |node: &StateNode| Command::Delete {
            claim: node.name().to_owned(),
            reason: self.reason(),
            cause: "its NodePool was deleted".to_owned(),
        };
        idle.filter(|node| !node.is_deleting() && is_due(fleet, node)).map(delete).collect()
    }
}

impl PoolDeleted {
    fn remove(&self, pass: &mut Pass, index: NodeIndex) -> Result<(), Blocker> {
        let fleet = pass.fleet;
        let snapshot = fleet.snapshot;
        let node = &fleet[index];
        let deletion = deletion(snapshot, node).ok_or(Blocker::NoNodePool)?;
        self.check_node(snapshot, node)?;
        check_budget(pass, node, &deletion)?;
        if !snapshot.has_passed(deletion.at, snapshot.policy.disruption_timeout()) {
            let mut trial = pass.simulation().clone();
            trial.remove_node(index);
            let awaited = node.movable_pods().filter(|pod| may_get_room_soon(snapshot, pod));
            replacement::place_all(&mut trial, awaited.collect())?;
        }
        let mut after = pass.simulation().clone();
        let outcome = surplus::remove_node(&mut after, fleet, index);
        pass.begin(self.reason(), Proposal::new(vec![index], outcome, after))
    }
}

fn deletion(snapshot: &Snapshot, node: &StateNode) -> Option<DeletedPool> {
    DeletedPool::of(node.claim.filter(|claim| node.pool.is_none() && takeover::has_lost_its_pool(snapshot, claim))?)
}

fn is_due<'a>(fleet: &Fleet<'a>, node: &StateNode<'a>) -> bool {
    let snapshot = fleet.snapshot;
    deletion(snapshot, node).is_some_and(|it| snapshot.has_passed(it.at, snapshot.policy.deleted_pool_grace_period))
        && takeover::pool_for(fleet, node).is_none()
}

/// Whether a pool that the pod may suit is held back by something that passes, such as a class that is being checked.
fn may_get_room_soon(snapshot: &Snapshot, pod: &Pod) -> bool {
    snapshot.pools.values().filter(|pool| may_suit(pod, pool)).any(|pool| {
        snapshot.currently_unavailable().next().is_some()
            || readiness::usable(snapshot, pool).is_err()
            || delete_first::check_launches_work(snapshot, pool).is_err()
    })
}

/// Judges by the pool's taints and labels alone, since a pool that cannot launch has no servers to try the pod on.
fn may_suit(pod: &Pod, pool: &NodePool) -> bool {
    let template = &pool.spec.template;
    let constraints = &pod.profile.constraints;
    let mut labels = template.metadata.labels.clone();
    labels.insert(label::POOL.to_owned(), pool.name().to_owned());
    let is_open =
        |key: &str| offering::is_offering_label(key) || template.spec.requirements.iter().any(|it| it.key == key);
    let may_match = |term: &Vec<Requirement>| term.iter().all(|it| is_open(&it.key) || it.matches(&labels));
    let mut taints = template.spec.taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule);
    taints.all(|taint| tolerates(&constraints.tolerations, taint))
        && constraints.nodes.as_ref().is_none_or(|terms| terms.iter().any(may_match))
}

/// Nobody can edit the budgets any more, so one node may always go.
fn check_budget(pass: &Pass, node: &StateNode, deletion: &DeletedPool) -> Result<(), Blocker> {
    let fleet = pass.fleet;
    let pool = node.claim.and_then(NodeClaim::pool_name);
    let siblings = || fleet.indexed().filter(|(_, other)| other.claim.and_then(NodeClaim::pool_name) == pool);
    let budgets = deletion.budgets.clone().unwrap_or_else(|| vec![Budget::default()]);
    let limit = match Budgets::new(&budgets) {
        Ok(budgets) => budgets.limit(fleet.snapshot.now, Some(BudgetReason::Drifted), siblings().count()),
        Err(_) => Some(1),
    };
    let used =
        siblings().filter(|(index, other)| (other.is_leaving() && !other.has_stalled()) || pass.has_begun(*index));
    if limit.is_none_or(|limit| used.count() < limit.max(1)) {
        return Ok(());
    }
    Err(Blocker::Budget { pool: pool.unwrap_or_default().to_owned(), is_in_use: true, opens: None })
}
