//! Which of cluster-autoscaler's servers can be adopted without being replaced or removed soon after.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{GROUP, OTHER_OWNER, ServerVerdict, TakeoverAction, has_owner};
use crate::{
    api::{
        Labels, Meta, NodePool, Taint,
        names::{annotation, label, taint},
        records::Reason,
        span,
        taint::Effect,
        validate,
    },
    migrate::import,
    model::{
        Node, Snapshot,
        cloud::{Power, Server},
        fleet::Fleet,
        ownership::claim_of,
    },
    plan::{
        capacity::readiness,
        disruption::{self, Command},
        nodeclaim::{drift, expiry, orphan},
    },
};

/// The label that the chart gives the controller's pods.
pub const CONTROLLER: (&str, &str) = ("app.kubernetes.io/name", "zimmerer");

/// A disruption within this time counts as caused by the takeover.
const HORIZON: Duration = Duration::from_secs(3600);
/// cluster-autoscaler removes empty nodes too. With this much notice, that is no reason to leave one behind.
const FAIR_NOTICE: Duration = Duration::from_secs(300);

pub fn adopted_labels(snapshot: &Snapshot, server: &Server, pool: &str) -> Labels {
    let mut all = server.labels.clone();
    all.extend(snapshot.ownership_labels(pool, &server.name));
    all
}

fn pool_of_group<'a>(snapshot: &'a Snapshot, group: &str) -> Result<&'a NodePool, String> {
    let pools = snapshot.pools.values().map(|pool| &**pool);
    let labelled: Vec<_> =
        pools.filter(|pool| pool.spec.template.metadata.labels.get(GROUP).is_some_and(|it| it == group)).collect();
    let named = snapshot.pools.get(&import::object_name(group)).map(|pool| &**pool);
    let named = named.filter(|pool| pool.spec.template.metadata.labels.get(GROUP).is_none_or(|it| it == group));
    match (named, &labelled[..]) {
        (Some(pool), _) | (None, &[pool]) => Ok(pool),
        (None, []) => Err(format!("no NodePool stands for group {group}; apply what `zimmerer import` prints")),
        (None, _) => Err(format!("several NodePools have the label {GROUP}={group}; name one after the group")),
    }
}

/// Makes the checks that need no look at other servers. Returns the server's Node and its future pool.
fn check_server<'a>(snapshot: &'a Snapshot, server: &Server) -> Result<(&'a Node, &'a NodePool), String> {
    let refuse = |cause: &str| Err(cause.to_owned());
    if has_owner(server) {
        return refuse(OTHER_OWNER);
    }
    let Some(node) = snapshot.node_on(server) else {
        return refuse(
            "no Node of this cluster has its provider ID, and it is billed all the same; run adopt again if it is \
             still joining, or else delete it by hand if it belongs to no other cluster",
        );
    };
    let name = &server.name;
    if node.is_control_plane() {
        return refuse("it is a control-plane node");
    } else if server.power != Power::Running {
        return refuse("it is not running");
    } else if node.deleted.is_some() || node.has_taint(taint::AUTOSCALER_DELETING) {
        return refuse(
            "its Node is being removed; let that finish, or take the taint ToBeDeletedByClusterAutoscaler off",
        );
    } else if !orphan::is_in_service(node) {
        return refuse("its Node is not ready for pods, and would be replaced if it stayed so");
    } else if !validate::is_label_value(name) || name.contains(|c: char| c.is_ascii_uppercase() || c == '_') {
        return refuse("a NodeClaim cannot have its name; rename the server to at most 63 characters in lower case");
    } else if let Some(claim) = claim_of(snapshot, server).or(snapshot.claims.get(name).map(|claim| &**claim)) {
        return Err(format!("NodeClaim {} has its name or ID; if an --undo was cut short, repeat it", claim.name()));
    } else if snapshot.is_unreadable("NodeClaim", name) {
        return refuse("a NodeClaim that cannot be read has its name");
    }
    let pool = pool_of_group(snapshot, server.labels.get(GROUP).map_or("", String::as_str))?;
    readiness::usable(snapshot, pool).map_err(|cause| format!("NodePool {}: {}", pool.name(), cause.message))?;
    let template = &pool.spec.template;
    let differs = |(key, value): &(&String, &String)| node.labels.get(*key).is_some_and(|own| own != *value);
    if let Some((key, _)) = template.metadata.labels.iter().find(differs) {
        return Err(format!("its Node and NodePool {} disagree on the label {key}; correct one", pool.name()));
    }
    match missing_taints(node, pool).find(|taint| taint.effect == Effect::NoExecute) {
        Some(taint) => Err(format!("the pool's taint {taint} would evict its pods; taint the Node or edit the pool")),
        None => Ok((node, pool)),
    }
}

fn missing_taints<'a>(node: &'a Node, pool: &'a NodePool) -> impl Iterator<Item = &'a Taint> {
    pool.spec.template.spec.taints.iter().filter(|taint| !node.taints.iter().any(|own| own.same_slot(taint)))
}

/// Puts the server into `later` as the controller will have it. Returns what to expect, or why it would be replaced.
fn simulate_adoption(now: &Snapshot, later: &mut Snapshot, server: &Server) -> Result<(String, Vec<String>), String> {
    let (node, pool) = check_server(now, server)?;
    let name = pool.name();
    let mut notes = Vec::new();
    let size = later.claims.values().filter(|claim| claim.pool_name() == Some(name)).count();
    if pool.spec.replicas.is_some_and(|replicas| size as i64 >= replicas) {
        return Err(format!("NodePool {name} has its replicas, and would remove a node; stop zimmerer and raise them"));
    }
    let labels = adopted_labels(now, server, name);
    let server = Server { labels, seen: later.now, ..server.clone() };
    let mut claim = orphan::claim_for(now, &server, node, pool);
    claim.metadata.creation_timestamp = Some(now.now.into());
    claim.status = orphan::status_for(now, &claim, &server, node);
    let stamps = drift::restamp(now, &claim);
    claim.metadata.annotations.get_or_insert_default().extend(stamps);

    let mut simulation = later.clone();
    simulation.servers.insert(server.id, Arc::new(server));
    let drift = drift::of(&simulation, &claim);
    match drift.condition(&claim) {
        Some(cause) if drift.needs_replacement() => {
            return Err(format!("it would be replaced as drifted ({}); correct the spec or the server", cause.message));
        }
        Some(cause) => notes.push(format!("it is updated in place ({})", cause.message)),
        None => {}
    }
    match expiry::expires(&claim) {
        Some(at) if at <= later.now => return Err(format!("it would expire at {at:.0}; raise the pool's expireAfter")),
        Some(at) => notes.push(format!("it expires, and is replaced, at about {at:.0}")),
        None => {}
    }
    notes.extend(missing_taints(node, pool).map(|taint| format!("its Node gets the pool's taint {taint}")));
    let unlisted = node.taints.iter().filter(|taint| {
        let is_listed = pool.spec.template.spec.taints.iter().any(|listed| listed.same_slot(taint));
        !is_listed && !taint.is_deliberate() && taint.effect != Effect::PreferNoSchedule
    });
    notes.extend(unlisted.map(|taint| format!("the pool lacks its taint {taint}; add that first if the join sets it")));
    let is_controller = |labels: &Labels| labels.get(CONTROLLER.0).is_some_and(|name| name == CONTROLLER.1);
    notes.extend(now.pods_on(&node.name).filter(|pod| is_controller(&pod.profile.labels)).map(|pod| {
        let restart = format!("kubectl -n {} rollout restart deployment/zimmerer", pod.profile.namespace);
        format!("it runs zimmerer's own pod {}; once it is adopted, move that with: {restart}", pod.name)
    }));
    simulation.claims.insert(claim.name().to_owned(), Arc::new(claim));
    *later = simulation;
    Ok((name.to_owned(), notes))
}

/// Decides which of the servers with the label [`GROUP`] can be adopted.
pub fn adopt(snapshot: &Snapshot, servers: &[Server]) -> Vec<ServerVerdict> {
    let mut later = Snapshot { now: span::after(snapshot.now, HORIZON), ..snapshot.clone() };
    let judge = |server: &Server| {
        let mut verdict = ServerVerdict::new(snapshot, server, TakeoverAction::Adopt);
        if snapshot.claim_name_on(server).is_some() {
            verdict.action = TakeoverAction::Keep;
            verdict.notes.push("it is zimmerer's already".to_owned());
        } else {
            match simulate_adoption(snapshot, &mut later, server) {
                Ok((pool, notes)) => {
                    verdict.pool = Some(pool);
                    verdict.notes = notes;
                }
                Err(cause) => verdict.skip(cause),
            }
        }
        verdict
    };
    let mut verdicts: Vec<ServerVerdict> = servers.iter().map(judge).collect();
    remove_delays(&mut later);
    // A pool begins one disruption at a time, so the planner is asked until it plans no more. A node that it would
    // disrupt loses its claim here, and from then on only offers room to the pods of other nodes.
    let is_in_question = |later: &Snapshot, it: &ServerVerdict| {
        it.action == TakeoverAction::Adopt && later.claims.contains_key(&it.server)
    };
    while verdicts.iter().any(|verdict| is_in_question(&later, verdict)) {
        let mut planned = disruptions(&later);
        planned.retain(|claim, _| later.claims.remove(claim).is_some());
        if planned.is_empty() {
            break;
        }
        for verdict in verdicts.iter_mut().filter(|verdict| verdict.action == TakeoverAction::Adopt) {
            let Some(reason) = planned.remove(&verdict.server) else { continue };
            let pool = verdict.pool.as_ref().and_then(|pool| snapshot.pools.get(pool));
            match pool.and_then(|pool| pool.spec.disruption.consolidate_after.duration()) {
                Some(wait) if reason == Reason::Empty && wait >= FAIR_NOTICE => {
                    verdict.notes.push(format!("it is empty, and is removed if it stays so for {}", span::show(wait)));
                }
                _ => verdict.skip(format!(
                    "it would be consolidated ({reason}); set the pool's consolidateAfter to Never until it is adopted"
                )),
            }
        }
    }
    verdicts
}

/// Removes whatever only delays a disruption, as that would hide it from a plan for one moment.
fn remove_delays(later: &mut Snapshot) {
    later.cluster_autoscaler_pods.clear();
    let before = later.clone();
    for (name, mut pool) in before.pools.clone() {
        let edited = Arc::make_mut(&mut pool);
        edited.spec.disruption.budgets.clear();
        edited.metadata.annotations.get_or_insert_default().remove(annotation::CONSOLIDATION);
        later.pools.insert(name, pool);
    }
    for (name, mut class) in before.classes.clone() {
        Arc::make_mut(&mut class).spec.scale_down.use_paid_hour = Some(false);
        later.classes.insert(name, class);
    }
    let fleet = Fleet::new(&before);
    let leaving = || fleet.state_nodes.iter().filter(|state_node| state_node.is_leaving());
    for state_node in leaving() {
        if let Some(claim) = state_node.claim {
            later.claims.remove(claim.name());
        }
        if let Some(node) = state_node.node {
            later.nodes.remove(&node.name);
        }
    }
    for pod in leaving().flat_map(|state_node| &state_node.pods).chain(&fleet.waiting) {
        later.pods.remove(&pod.key());
    }
}

/// The chart keeps the controller off the Nodes of pools, so it needs one that is in none.
pub fn no_room_for_controller(snapshot: &Snapshot, verdicts: &[ServerVerdict]) -> Option<String> {
    let is_taken = |node: &Node| {
        node.labels.contains_key(label::POOL)
            || verdicts.iter().any(|it| it.action != TakeoverAction::Skip && node.server_id == Some(it.server_id))
    };
    let has_room = snapshot.nodes.values().any(|node| node.ready && !node.cordoned && !is_taken(node));
    if has_room || !verdicts.iter().any(|verdict| verdict.action == TakeoverAction::Adopt) {
        return None;
    }
    Some(
        "no ready Node remains outside the pools, and zimmerer's own pods run only on such Nodes; leave a server out, by \
         naming the others"
.to_owned())
}

/// The claims that the planner would disrupt now.
fn disruptions(snapshot: &Snapshot) -> BTreeMap<String, Reason> {
    let of_command = |command| match command {
        Command::Begin { targets, record, .. } => targets.into_iter().map(|it| (it.claim, record.reason)).collect(),
        Command::Delete { claim, reason, .. } => vec![(claim, reason)],
        Command::Finish { .. } | Command::Release { .. } => Vec::new(),
    };
    disruption::plan(snapshot).commands.into_iter().flat_map(of_command).collect()
}
