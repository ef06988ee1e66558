//! What the controller would do about the cluster as it stands, for a dry run.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    Snapshot,
    collect::{self, Stray},
    disrupt::{self, Step},
    drift,
    order::Order,
    pool,
    preview::{self, Action, NodeChange},
};
use crate::api::{
    Meta, Price,
    names::{annotation, label},
    records::Reason,
    span,
};

/// The verb for deleting an orphaned server.
pub const COLLECT: &str = "collect";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Intent {
    pub verb: &'static str,
    pub object: String,
    pub cause: String,
    /// Of the servers that would be ordered.
    pub hourly_cost: Option<Price>,
}

impl Intent {
    fn new(verb: &'static str, object: &str, cause: impl Into<String>) -> Self {
        Self { verb, object: object.to_owned(), cause: cause.into(), hourly_cost: None }
    }
}

/// A rollout is told whole, and consolidation by its next move, since each move depends on how the last one ended.
pub fn of(snapshot: &Snapshot) -> Vec<Intent> {
    let preview = preview::of(snapshot, snapshot);
    let orders = preview.servers.iter().map(|it| {
        let object = format!("{} x {} in {}", it.count, it.server_type, it.location);
        let cause = format!("for NodePool {}, with room for {} of the pods that need it", it.pool, it.pods);
        Intent { hourly_cost: Some(it.cost.hourly), ..Intent::new("order", &object, cause) }
    });
    let pending = preview.unschedulable.iter().map(|pods| {
        let reasons: Vec<String> = pods.reasons.iter().map(ToString::to_string).collect();
        Intent::new("leave pending", &format!("{} x pod like {}", pods.count, pods.pod), reasons.join("; "))
    });
    let unusable = snapshot.pools.values().filter_map(|it| {
        Some(Intent::new("skip", &format!("NodePool {}", it.name()), pool::usable(snapshot, it).err()?.message))
    });
    let adopted =
        snapshot.claims.values().filter(|claim| drift::restamp(snapshot, claim).contains_key(annotation::ADOPTED));
    let adopted = adopted.map(|claim| Intent::new("adopt", claim.name(), "it has no stamp that zimmerer knows"));
    let steps = disrupt::plan(&preview::with_claims_judged(snapshot, snapshot)).steps;
    let changes = preview.nodes.iter().filter_map(of_change).chain(steps.iter().flat_map(of_step));
    orders.chain(pending).chain(unusable).chain(adopted).chain(changes).collect()
}

fn of_change(node: &NodeChange) -> Option<Intent> {
    let drift = || format!("{}: {}", node.reason.as_deref().unwrap_or_default(), node.fields.join(", "));
    let (verb, cause) = match node.action {
        Action::Replace => ("replace", drift()),
        Action::Mend => ("mend", drift()),
        Action::Remove => ("remove", format!("{:?}", Reason::Surplus)),
        Action::Keep => return None,
    };
    let blocker = node.blocker.as_ref().map(|blocker| format!("; blocked, as {blocker}"));
    Some(Intent::new(verb, &node.claim, cause + &blocker.unwrap_or_default()))
}

fn of_step(step: &Step) -> Vec<Intent> {
    let is_previewed = |reason: &Reason| matches!(reason, Reason::Drifted | Reason::Surplus);
    match step {
        Step::Begin { targets, record, orders, .. } if !is_previewed(&record.reason) => {
            let verb = if orders.is_empty() && !record.delete_first { "remove" } else { "replace" };
            let leaving = targets.iter().map(|target| Intent::new(verb, &target.claim, format!("{:?}", record.reason)));
            let ordered = orders.iter().enumerate().map(|(index, order)| {
                // Numbered, or two servers of a kind would be told as one.
                let cause = format!("replacement {} for {}", index + 1, record.leaving.join(", "));
                of_order(order, cause)
            });
            leaving.chain(ordered).collect()
        }
        Step::Delete { claim, reason, cause } if !is_previewed(reason) => {
            vec![Intent::new("remove", claim, format!("{reason:?}: {cause}"))]
        }
        _ => Vec::new(),
    }
}

fn of_order(order: &Order, cause: String) -> Intent {
    let object = format!("1 x {} in {}", order.label(label::INSTANCE_TYPE), order.label(label::REGION));
    let hourly_cost = order.clone().into_claim("").annotation(annotation::HOURLY_PRICE).and_then(Price::parse);
    Intent { hourly_cost, ..Intent::new("order", &object, cause) }
}

/// What would become of the servers that no claim accounts for, once their grace period had passed.
pub fn of_strays(snapshot: &Snapshot) -> Vec<Intent> {
    let grace = span::show(snapshot.policy.orphan_grace_period);
    let intents = collect::strays(snapshot).map(|(server, name)| {
        let object = format!("server {} ({})", server.id, server.name);
        match collect::fate(snapshot, server, name, &BTreeMap::from([(server.id, Timestamp::UNIX_EPOCH)])) {
            Stray::Reclaim(_) => Intent::new("adopt", &object, "it is a Node of this cluster, and has lost its claim"),
            Stray::Delete => Intent::new(COLLECT, &object, format!("after {grace} with neither claim nor Node")),
            Stray::Keep(cause) => Intent::new("keep", &object, format!("it has no claim, but {cause}")),
        }
    });
    intents.collect()
}
