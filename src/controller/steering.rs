//! Nominates pods to the new nodes that they were planned for, and then opens those nodes.
//! Also makes room on those nodes for the DaemonSets that other pods were quicker than.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::join_all, stream};
use tokio::time::timeout;

use super::{
    Context,
    worker::{self, Failed},
};
use crate::{
    api::names::taint,
    cluster::{CALLS_AT_ONCE, PodRemoval},
    model::{
        node::{Node, NodeEdit},
        pod::Nomination,
    },
    plan::{
        disruption::daemon_room::{self, DaemonRoom},
        nodeclaim::steering::{self, Steering},
    },
    runtime::METRICS,
};

const NAME: &str = "steering";
const MOST_CHECKS: usize = 3;
/// Enough for kube-scheduler's watch and ours to show a write.
const WATCH_DELAY: Duration = Duration::from_millis(100);

pub async fn run(context: Arc<Context>) {
    loop {
        let snapshot = context.snapshot();
        let is_daemon_pending = daemon_room::is_in_question(&snapshot);
        let is_any_held = snapshot.nodes.values().any(|node| steering::is_held(node));
        drop(snapshot);
        if is_daemon_pending {
            make_room_for_daemons(&context).await;
        } else if !is_any_held {
            context.steer_due.notified().await;
            continue;
        }
        let open = nominate_until_it_holds(&context).await;
        let outcomes = join_all(open.iter().map(|node| release(&context, node))).await;
        if outcomes.contains(&Err(Failed::Outright)) {
            tokio::time::sleep(worker::RETRY).await;
        }
        _ = timeout(worker::RETRY, context.steer_due.notified()).await;
    }
}

/// kube-scheduler clears the nomination of a pod that it tries while the node is still closed, so lost ones are written
/// again. Returns the nodes to open.
async fn nominate_until_it_holds(context: &Context) -> Vec<Node> {
    let mut checks_left = MOST_CHECKS;
    loop {
        let Steering { nominations, open } = context.decide(NAME, steering::plan).await;
        nominate(context, &nominations).await;
        if nominations.is_empty() || checks_left == 0 {
            return open;
        }
        checks_left -= 1;
        tokio::time::sleep(WATCH_DELAY).await;
    }
}

async fn release(context: &Context, node: &Node) -> Result<(), Failed> {
    // The Node may have changed during the nominations, and a conflict would open it later than its siblings.
    let snapshot = context.snapshot();
    let node = snapshot.nodes.get(&node.name).filter(|latest| latest.uid == node.uid).map_or(node, |latest| latest);
    let mut edit = NodeEdit::default();
    edit.untaint(node, taint::STEERING);
    let edited = context.cluster.edit_node(node, edit).await;
    edited.map(drop).map_err(|error| worker::report(NAME, &node.name, &error.into()))
}

pub async fn nominate(context: &Context, nominations: &[Nomination]) {
    // Thousands of waiting calls would cost more memory than the pods themselves.
    stream::iter(nominations).for_each_concurrent(CALLS_AT_ONCE, |it| context.cluster.nominate(it)).await;
}

async fn make_room_for_daemons(context: &Context) {
    let DaemonRoom { nominations, evictions } = context.decide(NAME, daemon_room::plan).await;
    nominate(context, &nominations).await;
    for (pod, daemon) in &evictions {
        // A refusal is tried again for as long as the node is new.
        if let Ok(PodRemoval::Accepted) = context.cluster.evict(pod).await {
            context.cluster.store.update(|snapshot| drop(snapshot.evictions.insert(pod.uid.clone())));
            METRICS.evictions.with_label_values(&["200"]).inc();
            let message = format!("Evicted, as it took the room that its new node had for pod {daemon} of a DaemonSet");
            context.events.note(&pod.reference(), "Evicted", message);
        }
    }
}
