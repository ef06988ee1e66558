//! Which claim accounts for which server. A server of ours that no claim accounts for is an orphan.

use std::{collections::HashSet, time::Duration};

use super::{
    Node, Snapshot,
    cloud::{Power, Server},
};
use crate::api::{Meta, NodeClaim, NodePool, names::label, span};

/// The most by which Hetzner's clock and the API server's are taken to differ.
pub(super) const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// The servers of ours that no claim accounts for, each with the name of the claim that its labels give.
pub fn orphans(snapshot: &Snapshot) -> impl Iterator<Item = (&Server, &str)> {
    let recorded: HashSet<i64> = snapshot.claims.values().filter_map(|claim| claim.server_id()).collect();
    snapshot.servers.values().filter_map(move |server| {
        let name = snapshot.claim_name_on(server)?;
        // A claim without a server ID finds its server by name.
        let is_awaited =
            snapshot.claims.get(name).is_some_and(|claim| claim.server_id().is_none() && server.name == name);
        let is_accounted_for = recorded.contains(&server.id) || is_awaited || snapshot.is_unreadable("NodeClaim", name);
        (!is_accounted_for && server.power != Power::Deleting).then_some((&**server, name))
    })
}

/// The server's Node, unless that is being deleted.
pub fn staying_node<'a>(snapshot: &'a Snapshot, server: &Server) -> Option<&'a Node> {
    snapshot.nodes.values().map(|node| &**node).find(|node| node.server_id == Some(server.id) && node.deleted.is_none())
}

/// Whether the server joined the cluster without this claim, which has not launched yet. The claim is then a copy of an
/// earlier one, as after a restore.
pub fn has_joined(snapshot: &Snapshot, claim: &NodeClaim, server: &Server) -> bool {
    // A Node that has registered anew after a restore lacks our label.
    let is_older = span::between(server.created, claim.created()) > CLOCK_SKEW;
    staying_node(snapshot, server).is_some_and(|node| is_older || node.labels.contains_key(label::REGISTERED))
}

/// The pool's running servers that have lost their claim, and that will get a new one or be collected.
pub fn awaiting_claims<'a>(snapshot: &'a Snapshot, pool: &'a NodePool) -> impl Iterator<Item = &'a Server> {
    snapshot.servers.values().map(|server| &**server).filter(move |server| {
        let is_discarded_copy = |claim: &NodeClaim| {
            claim.deleted().is_some() && claim.server_id().is_none() && has_joined(snapshot, claim, server)
        };
        server.labels.get(label::POOL).is_some_and(|name| name == pool.name())
            && server.power == Power::Running
            && snapshot.claim_name_on(server) == Some(&server.name)
            && snapshot.claims.get(&server.name).is_none_or(|claim| is_discarded_copy(claim))
            && (!server.protected || staying_node(snapshot, server).is_some())
    })
}

/// The server's claim, even an adopted one that has not recorded the server's ID yet.
pub fn claim_of<'a>(snapshot: &'a Snapshot, server: &Server) -> Option<&'a NodeClaim> {
    let awaits_it = |claim: &NodeClaim| claim.is_adopted() && claim.name() == server.name;
    let mut claims = snapshot.claims.values().map(|claim| &**claim);
    claims.find(|claim| claim.server_id().map_or_else(|| awaits_it(claim), |id| id == server.id))
}
