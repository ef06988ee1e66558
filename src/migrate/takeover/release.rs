//! Which servers can be given back to cluster-autoscaler, and what to remove from them and their Nodes.

use super::{GROUP, OTHER_OWNER, OWNERSHIP, ServerVerdict, TakeoverAction, has_owner};
use crate::{
    api::{
        Labels, Meta,
        names::{label, taint},
    },
    model::{Node, Snapshot, cloud::Server, node::NodeEdit, ownership::claim_of},
    plan::disruption::mark,
};

/// A Node has these only while it joins, and only zimmerer removes them.
const JOINING_TAINTS: [&str; 2] = [taint::UNREGISTERED, taint::STEERING];

pub fn released_labels(server: &Server) -> Labels {
    server.labels.clone().into_iter().filter(|(key, _)| !OWNERSHIP.contains(&&**key)).collect()
}

/// Takes off what zimmerer put on the Node for its own use.
pub fn released_node(node: &Node) -> NodeEdit {
    let mut edit = mark::release(node);
    edit.drop_finalizer(node);
    for key in JOINING_TAINTS.into_iter().chain([taint::UNNEEDED]) {
        edit.untaint(node, key);
    }
    for key in [label::POOL, label::CLASS, label::REGISTERED, label::INITIALIZED] {
        edit.unlabel(node, key);
    }
    edit
}

/// Decides which servers can be given back. `servers` are this cluster's, and those with the label [`GROUP`].
pub fn release(snapshot: &Snapshot, servers: &[Server]) -> Vec<ServerVerdict> {
    let judge = |server: &Server| {
        let mut verdict = ServerVerdict::new(snapshot, server, TakeoverAction::Release);
        let node = snapshot.node_on(server);
        let claim = claim_of(snapshot, server);
        if snapshot.claim_name_on(server).is_none() {
            // A release that was cut short has left the claim, or our labels on the Node.
            let has_remains = claim.is_some() || node.is_some_and(|node| node.labels.contains_key(label::CLASS));
            if has_owner(server) {
                verdict.skip(OTHER_OWNER);
            } else if !has_remains {
                verdict.action = TakeoverAction::Keep;
                verdict.notes.push("it is not zimmerer's".to_owned());
            }
        } else if verdict.group.is_none() {
            verdict.skip(format!("it lacks the label {GROUP}, so cluster-autoscaler would not see it"));
        } else if claim.is_some_and(|it| it.deleted().is_some()) || node.is_some_and(|it| it.deleted.is_some()) {
            verdict.skip("it is being removed; let zimmerer finish that");
        } else if node.is_none_or(|node| JOINING_TAINTS.iter().any(|key| node.has_taint(key)))
            || claim.is_some_and(|claim| !claim.is_initialized() && !claim.is_adopted())
        {
            verdict.skip("it is still joining; let zimmerer run until it has joined, then repeat this");
        }
        verdict
    };
    servers.iter().map(judge).collect()
}
