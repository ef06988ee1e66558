//! What the controller would do about the cluster as it stands, for a dry run.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    changes::{self, NodeAction, NodeChange},
    due,
};
use crate::{
    api::{
        Meta, NodeClaim, Price,
        names::{annotation, label},
        records::Reason,
        span,
    },
    model::{
        Snapshot,
        cloud::Power,
        fleet::{Fleet, StateNode},
        ownership,
    },
    plan::{
        capacity::readiness,
        disruption::{self, Command},
        nodeclaim::{
            drift, failure,
            orphan::{self, OrphanFate},
        },
        provisioning::planned_claim::PlannedNodeClaim,
    },
};

/// The verb for deleting an orphaned server.
pub const COLLECT: &str = "collect";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Intent {
    pub verb: &'static str,
    pub object: String,
    pub cause: String,
    /// The cost of the servers that would be launched.
    pub hourly_cost: Option<Price>,
}

impl Intent {
    fn new(verb: &'static str, object: &str, cause: impl Into<String>) -> Self {
        Self { verb, object: object.to_owned(), cause: cause.into(), hourly_cost: None }
    }
}

/// Lists a whole rollout, but only the next step of consolidation, as each step depends on how the last one ended.
pub fn of(snapshot: &Snapshot) -> Vec<Intent> {
    let preview = changes::due_now(snapshot);
    let launches = preview.servers.iter().map(|it| {
        let object = format!("{} x {} in {}", it.count, it.server_type, it.location);
        let cause = format!("for NodePool {}, with room for {} of the pods that need it", it.pool, it.pods);
        Intent { hourly_cost: Some(it.cost.hourly), ..Intent::new("order", &object, cause) }
    });
    let pending = preview.unschedulable.iter().map(|pods| {
        let reasons: Vec<String> = pods.reasons.iter().map(ToString::to_string).collect();
        Intent::new("leave pending", &format!("{} x pod like {}", pods.count, pods.pod), reasons.join("; "))
    });
    let unusable = snapshot.pools.values().filter_map(|it| {
        Some(Intent::new("skip", &format!("NodePool {}", it.name()), readiness::usable(snapshot, it).err()?.message))
    });
    let adopted =
        snapshot.claims.values().filter(|claim| drift::restamp(snapshot, claim).contains_key(annotation::ADOPTED));
    let adopted = adopted.map(|claim| Intent::new("adopt", claim.name(), "it has no stamp that zimmerer knows"));
    let commands = disruption::plan(&due::with_claims_judged(snapshot, snapshot)).commands;
    let changes = preview.nodes.iter().filter_map(of_change).chain(commands.iter().flat_map(of_command));
    let fleet = Fleet::new(snapshot);
    let removals =
        fleet.state_nodes.iter().chain(&fleet.kept).filter_map(|state_node| of_removal(snapshot, state_node));
    launches.chain(pending).chain(unusable).chain(adopted).chain(changes).chain(removals).collect()
}

/// The removal of a node that is deleted already, or whose claim has timed out.
fn of_removal(snapshot: &Snapshot, state_node: &StateNode) -> Option<Intent> {
    let claim = state_node.claim?;
    if state_node.is_deleting() {
        return Some(Intent::new("remove", claim.name(), "its NodeClaim or its Node has been deleted"));
    }
    let passed = failure::deadline(snapshot, claim)
        .filter(|it| it.left.is_zero() && !has_progressed(snapshot, claim, state_node))?;
    let is_kept = !claim.is_initialized() && !claim.is_kept() && failure::is_to_be_kept(snapshot, claim);
    let cause = format!("{}: {}", passed.cause.reason, passed.cause.message);
    Some(Intent::new(if is_kept { "keep" } else { "remove" }, claim.name(), cause))
}

/// Whether the server is further along than the claim says. The controller records that before it checks timeouts.
fn has_progressed(snapshot: &Snapshot, claim: &NodeClaim, state_node: &StateNode) -> bool {
    match claim.server_id() {
        None => snapshot.servers.values().any(|server| server.name == claim.name()),
        Some(_) => !claim.is_launched() && state_node.server.is_some_and(|server| server.power == Power::Running),
    }
}

fn of_change(node: &NodeChange) -> Option<Intent> {
    let drift = || format!("{}: {}", node.reason.as_deref().unwrap_or_default(), node.fields.join(", "));
    let (verb, cause) = match node.action {
        NodeAction::Replace => ("replace", drift()),
        NodeAction::UpdateInPlace => ("mend", drift()),
        NodeAction::Remove => ("remove", Reason::Surplus.to_string()),
        NodeAction::Keep => return None,
    };
    let blocker = node.blocker.as_ref().map(|blocker| format!("; blocked, as {blocker}"));
    Some(Intent::new(verb, &node.claim, cause + &blocker.unwrap_or_default()))
}

fn of_command(command: &Command) -> Vec<Intent> {
    let is_previewed = |reason: &Reason| matches!(reason, Reason::Drifted | Reason::Surplus);
    match command {
        Command::Begin { targets, record, new_claims, .. } if !is_previewed(&record.reason) => {
            let verb = if new_claims.is_empty() && !record.delete_first { "remove" } else { "replace" };
            let leaving = targets.iter().map(|target| Intent::new(verb, &target.claim, record.reason.name()));
            let launches = new_claims.iter().enumerate().map(|(index, planned)| {
                // They are numbered, or two equal servers would be reported as one.
                let cause = format!("replacement {} for {}", index + 1, record.leaving.join(", "));
                of_launch(planned, cause)
            });
            leaving.chain(launches).collect()
        }
        Command::Delete { claim, reason, cause } if !is_previewed(reason) => {
            vec![Intent::new("remove", claim, format!("{reason}: {cause}"))]
        }
        Command::Finish { targets, record } => {
            let cause = format!("{}: it is ready to be drained", record.reason);
            targets.iter().map(|target| Intent::new("remove", &target.claim, &cause)).collect()
        }
        Command::Release { discard, cause, .. } => discard
            .iter()
            .map(|claim| {
                Intent::new("remove", claim, format!("the disruption that it was launched for is undone: {cause}"))
            })
            .collect(),
        Command::Begin { .. } | Command::Delete { .. } => Vec::new(),
    }
}

fn of_launch(planned: &PlannedNodeClaim, cause: String) -> Intent {
    let object = format!("1 x {} in {}", planned.label(label::INSTANCE_TYPE), planned.label(label::REGION));
    let hourly_cost = planned.price();
    Intent { hourly_cost, ..Intent::new("order", &object, cause) }
}

/// What would become of the servers that no claim accounts for, once their grace period had passed.
pub fn of_orphans(snapshot: &Snapshot) -> Vec<Intent> {
    let grace = span::show(snapshot.policy.orphan_grace_period);
    let intents = ownership::orphans(snapshot).map(|(server, name)| {
        let object = format!("server {} ({})", server.id, server.name);
        match orphan::fate(snapshot, server, name, &BTreeMap::from([(server.id, Timestamp::UNIX_EPOCH)])) {
            OrphanFate::Reclaim(_) => {
                Intent::new("adopt", &object, "it is a Node of this cluster, and has lost its claim")
            }
            OrphanFate::Delete => Intent::new(COLLECT, &object, format!("after {grace} with neither claim nor Node")),
            OrphanFate::Keep(cause) => Intent::new("keep", &object, format!("it has no claim, but {cause}")),
        }
    });
    intents.collect()
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use serde_json::json;

    use super::*;
    use crate::{
        api::condition,
        plan::{disruption::mark, provisioning},
        simulate::world::{World, server_type},
    };

    /// With one empty node, and its name.
    fn world(consolidate_after: &str) -> (World, String) {
        let mut world = World::new(vec![server_type("cx23", 2, 4.0, 0.01)]);
        world.set_pool("web", json!({"disruption": {"consolidateAfter": consolidate_after}}));
        let pod = world.read_pod(json!({"metadata": {"name": "web"}, "spec": {"containers": [{"name": "main"}]}}));
        world.put_pod(pod);
        world.carry_out(provisioning::plan(&world.snapshot).claims);
        world.snapshot.pods.clear();
        world.wait(Duration::from_secs(7200));
        let name = world.snapshot.claims.keys().next().unwrap().clone();
        (world, name)
    }

    fn removals(world: &World) -> String {
        of(&world.snapshot).into_iter().filter(|it| it.verb == "remove").map(|it| it.cause).collect()
    }

    #[test]
    fn a_claim_past_its_deadline_is_removed_unless_its_node_has_come_meanwhile() {
        let (mut world, name) = world("Never");
        let conditions = &mut Arc::make_mut(&mut world.snapshot.claims[&name]).status.as_mut().unwrap().conditions;
        for step in [condition::REGISTERED, condition::INITIALIZED] {
            conditions.set_or_remove(step, None, 0, world.snapshot.now);
        }
        assert_eq!(removals(&world), "");
        world.snapshot.nodes.clear();
        assert!(removals(&world).starts_with("RegistrationTimeout"), "{}", removals(&world));
    }

    #[test]
    fn a_disruption_that_was_left_half_done_ends_in_a_removal() {
        let (mut world, name) = world("0s");
        let Some(Command::Begin { record, .. }) = disruption::plan(&world.snapshot).commands.pop() else {
            panic!("no disruption")
        };
        let node = Arc::make_mut(&mut world.snapshot.nodes[&name]);
        let edit = mark::mark_disrupted(node, &record);
        node.taints = edit.taints.unwrap();
        node.annotations.extend(edit.annotations.into_iter().map(|(key, value)| (key, value.unwrap())));
        assert_eq!(removals(&world), "Empty: it is ready to be drained");
    }
}
