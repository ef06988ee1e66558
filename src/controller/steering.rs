//! Nominates pods to the new nodes that they were planned for, and then opens those nodes.
//! Also makes room on those nodes for the DaemonSets that other pods were quicker than.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all, stream};
use parking_lot::Mutex;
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
        nodeclaim::{nomination_checks::NominationChecks, steering},
    },
    runtime::METRICS,
};

const NAME: &str = "steering";
/// Enough for kube-scheduler's watch and ours to show a write.
const WATCH_DELAY: Duration = Duration::from_millis(100);
/// The pause before each. They end before kube-scheduler's shortest back-off, which is a second.
const CHECKS_AFTER_OPENING: [Duration; 3] = [WATCH_DELAY, WATCH_DELAY, Duration::from_millis(300)];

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
        let mut checks = NominationChecks::default();
        let open = nominate_until_it_holds(&context, &mut checks).await;
        let outcomes = join_all(open.iter().map(|node| release(&context, node))).await;
        restore_nominations(&context, checks).await;
        if outcomes.contains(&Err(Failed::Outright)) {
            tokio::time::sleep(worker::RETRY).await;
        }
        _ = timeout(worker::RETRY, context.steer_due.notified()).await;
    }
}

/// Nominations that kube-scheduler has cleared are written again. Returns the nodes to open.
async fn nominate_until_it_holds(context: &Context, checks: &mut NominationChecks) -> Vec<Node> {
    let started = Instant::now();
    loop {
        let steering = context.decide(NAME, steering::plan).await;
        for accepted in nominate(context, &steering.nominations).await {
            checks.note(accepted);
        }
        if !checks.needs_another(&steering, started.elapsed()) {
            return steering.open;
        }
        tokio::time::sleep(WATCH_DELAY).await;
    }
}

/// The nodes do not open at the same instant, and kube-scheduler begins with the first.
async fn restore_nominations(context: &Context, checks: NominationChecks) {
    if checks.is_worth_restoring() {
        for pause in CHECKS_AFTER_OPENING {
            tokio::time::sleep(pause).await;
            nominate(context, &checks.to_restore(&context.snapshot())).await;
        }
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

/// Returns the nominations that were accepted.
pub async fn nominate<'a>(context: &Context, nominations: &'a [Nomination]) -> Vec<&'a Nomination> {
    let accepted = Mutex::new(Vec::new());
    let write = async |nomination: &'a Nomination| {
        if context.cluster.nominate(nomination).await {
            accepted.lock().push(nomination);
        }
    };
    // Thousands of waiting calls would cost more memory than the pods themselves.
    stream::iter(nominations).for_each_concurrent(CALLS_AT_ONCE, write).await;
    accepted.into_inner()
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
