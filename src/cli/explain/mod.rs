//! `zimmerer explain`

mod node;

use anyhow::Context as _;
use clap::Args;

use super::{
    output::{Output, count},
    view,
};
use crate::{
    plan::scheduling::UnschedulableReason,
    preview::{
        buffers::{self, BufferReport},
        explain::{self, Explanation, Outlook},
    },
    runtime::Access,
};

/// As kubectl takes and prints them.
const NODE_KINDS: [&str; 6] = ["node", "nodes", "no", "nodeclaim", "nodeclaims", "nodeclaim.karpenter.sh"];
const BUFFER_KINDS: [&str; 4] = ["capacitybuffer", "capacitybuffers", "cb", "capacitybuffer.autoscaling.x-k8s.io"];

#[derive(Args)]
pub struct ExplainArguments {
    /// A pod as NAME or NAMESPACE/NAME, a node as node/NAME or nodeclaim/NAME, even one that is gone, or capacitybuffer/NAME
    #[arg(value_name = "POD|node/NAME")]
    object: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

pub async fn run(arguments: ExplainArguments) -> anyhow::Result<()> {
    let connection = view::read_only(&arguments.access).await?;
    let cluster = &connection.cluster;
    let snapshot = cluster.store.snapshot();
    // A namespace may have one of these names, and then its pods come first.
    if let Some((kind, name)) = arguments.object.split_once('/')
        && NODE_KINDS.contains(&&*kind.to_lowercase())
        && !snapshot.pods.contains_key(&arguments.object)
    {
        return arguments.output.print(&node::explain(&connection, name).await?, node::as_text);
    }
    let client = cluster.client();
    if let Some((kind, name)) = arguments.object.split_once('/')
        && BUFFER_KINDS.contains(&&*kind.to_lowercase())
        && !snapshot.pods.contains_key(&arguments.object)
    {
        let key = format!("{}/{name}", client.default_namespace());
        let report = buffers::of(&snapshot).into_iter().find(|report| report.buffer == key);
        let report = report.with_context(|| format!("there is no CapacityBuffer {key}; check the name and -n"))?;
        return arguments.output.print(&report, buffer_as_text);
    }
    let given = arguments.object.strip_prefix("pod/").unwrap_or(&arguments.object);
    let (namespace, name) = given.split_once('/').unwrap_or((client.default_namespace(), given));
    let pod = snapshot.pods.get(&format!("{namespace}/{name}"));
    let pod =
        pod.with_context(|| format!("no unfinished pod {name} is in namespace {namespace}; check the name and -n, or write node/{name} for a node"))?;
    let mut explanation = explain::of(&snapshot, pod);
    if matches!(explanation.outlook, Outlook::NewNode { .. })
        && let Some(reason) =
            view::recent_unavailable_offerings(cluster, namespace, "FailedScheduling").await.remove(name)
    {
        explanation.outlook = Outlook::Unschedulable;
        explanation.ruled_out = vec![UnschedulableReason { pool: None, reason }];
    }
    arguments.output.print(&explanation, as_text)
}

fn buffer_as_text(report: &BufferReport) -> String {
    let nodes = report.room.iter().map(|(node, pods)| format!("\n  {node} has room for {}", count(*pods, "pod")));
    format!("{}.{}", report.line(), nodes.collect::<String>())
}

fn as_text(explanation: &Explanation) -> String {
    let outlook = match &explanation.outlook {
        Outlook::Bound { node } => format!("is bound to {node}."),
        Outlook::Ignored { reason } => format!("is not planned for: {reason}."),
        Outlook::Fits { node, in_flight: true } => format!("waits for {node}, which is on its way."),
        Outlook::Fits { node, in_flight: false } => format!("fits on {node}, and waits for kube-scheduler."),
        Outlook::NewNode { pool, server_type, location, hourly_cost, overlay } => {
            let ranked =
                overlay.as_ref().map(|name| format!(" NodeOverlay {name} set the price that it was chosen by."));
            format!(
                "gets a new {server_type} in {location} from NodePool {pool}, at {hourly_cost} an hour.{}",
                ranked.unwrap_or_default()
            )
        }
        Outlook::NoRoomOnNode { node, remedy } => format!("has no room on {node}: {remedy}."),
        Outlook::Unschedulable => "gets no node.".to_owned(),
    };
    let ruled_out: String = explanation.ruled_out.iter().map(|refusal| format!("\n  {refusal}")).collect();
    format!("{} {outlook}{ruled_out}", explanation.pod)
}
