//! Puts into words why a node goes, and makes its entry in the history.

use crate::{
    api::{
        Meta, NodeClaim, condition,
        history_records::{GoneNode, MOST_LISTED, Purchase, Removal},
        records::{DisruptionRecord, Reason},
    },
    model::{
        Snapshot,
        billing::{Bill, Tariff},
        cloud::Server,
        costs::BilledServer,
        fleet::StateNode,
    },
};

/// `noted` is what the controller said when it deleted the claim, if it still knows. A disruption's record says more.
pub fn of(
    snapshot: &Snapshot,
    claim: &NodeClaim,
    disruption: Option<&DisruptionRecord>,
    noted: Option<Removal>,
) -> Removal {
    let tariff = |name: &String| StateNode::of_claim(snapshot, snapshot.claims.get(name)?).tariff(snapshot);
    let Some(record) = disruption else {
        return noted.unwrap_or_else(|| Removal::new("Deleted", "its NodeClaim or its Node was deleted"));
    };
    let with_type = |name: &String| {
        let server_type = StateNode::of_claim(snapshot, snapshot.claims.get(name)?).server_type()?;
        Some((name.clone(), server_type.to_owned()))
    };
    let before: Tariff = record.leaving.iter().filter_map(tariff).sum();
    let saved = before - record.replacements.iter().filter_map(tariff).sum();
    let own = StateNode::of_claim(snapshot, claim).tariff(snapshot);
    let share = own.filter(|_| before.hourly.0 > 0).map(|own| own.hourly.as_f64() / before.hourly.as_f64());
    Removal {
        replacements: record.replacements.iter().take(MOST_LISTED).filter_map(with_type).collect(),
        together_with: record.leaving.iter().filter(|name| *name != claim.name()).take(MOST_LISTED).cloned().collect(),
        hourly_saving: share.map(|share| saved.hourly.times(share)),
        monthly_saving: share.map(|share| saved.monthly.times(share)),
        ..Removal::new(record.reason.name(), cause(claim, record))
    }
}

fn cause(claim: &NodeClaim, record: &DisruptionRecord) -> String {
    match record.reason {
        Reason::Drifted => claim.conditions().get(condition::DRIFTED).map_or("it had drifted", |it| &it.message),
        Reason::Empty => "it ran no pod that needed a node",
        Reason::Underutilized if record.replacements.is_empty() => "its pods fitted on other nodes",
        Reason::Underutilized => "its pods fitted on cheaper servers",
        Reason::DaemonSetPending => "it had no room for the pod of a DaemonSet",
        Reason::Expired => "it had outlived its expireAfter",
        Reason::Unhealthy => "it had not been Ready for longer than its class's repair.after",
        Reason::Surplus => "its pool had more nodes than replicas",
        Reason::PoolDeleted => "its NodePool was deleted",
        Reason::Unknown => "another release disrupted it",
    }
    .to_owned()
}

/// For a claim whose server is gone. `last_seen` is that server, unless it went before this process could see it.
pub fn entry_for_claim(
    snapshot: &Snapshot,
    claim: &NodeClaim,
    last_seen: Option<BilledServer>,
    noted: Option<Removal>,
) -> Option<GoneNode> {
    let node = StateNode::of_claim(snapshot, claim);
    let created = node.node.map_or(claim.created(), |node| node.created.min(claim.created()));
    let recorded = Bill { tariff: node.tariff(snapshot).unwrap_or_default(), created };
    let (bill, shares) = last_seen.map_or((recorded, Default::default()), |server| (server.bill, server.shares));
    let deleted = claim.conditions().true_since(condition::INSTANCE_TERMINATING);
    Some(GoneNode {
        claim: claim.name().to_owned(),
        node: claim.status.as_ref().and_then(|status| status.node_name.clone()),
        pool: claim.pool_name().unwrap_or_default().to_owned(),
        server_id: claim.server_id()?,
        server_type: node.server_type().unwrap_or_default().to_owned(),
        location: node.location().unwrap_or_default().to_owned(),
        created: bill.created,
        deleted: deleted.unwrap_or(snapshot.now),
        hourly_cost: bill.tariff.hourly,
        monthly_cost: bill.tariff.monthly,
        namespace_shares: shares,
        bought: Purchase::of(claim),
        removal: Removal::of(claim).unwrap_or_else(|| of(snapshot, claim, None, noted)),
    })
}

/// For a server that is deleted without ever having been a claim's node.
pub fn entry_for_server(snapshot: &Snapshot, server: &Server, removal: Removal) -> GoneNode {
    let BilledServer { pool, bill, .. } = BilledServer::unclaimed(snapshot, server);
    GoneNode {
        claim: server.name.clone(),
        pool,
        server_id: server.id,
        server_type: server.server_type.clone(),
        location: server.location.clone(),
        created: bill.created,
        deleted: snapshot.now,
        hourly_cost: bill.tariff.hourly,
        monthly_cost: bill.tariff.monthly,
        removal,
        ..GoneNode::default()
    }
}
