//! `zimmerer explain`

mod node;

use anyhow::Context as _;
use clap::Args;

use super::{output::Output, view};
use crate::{
    plan::scheduling::UnschedulableReason,
    preview::explain::{self, Explanation, Outlook},
    runtime::Access,
};

/// As kubectl takes and prints them.
const NODE_KINDS: [&str; 6] = ["node", "nodes", "no", "nodeclaim", "nodeclaims", "nodeclaim.karpenter.sh"];

#[derive(Args)]
pub struct ExplainArguments {
    /// A pod as NAME or NAMESPACE/NAME, or a node as node/NAME or nodeclaim/NAME, even one that is gone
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

fn as_text(explanation: &Explanation) -> String {
    let outlook = match &explanation.outlook {
        Outlook::Bound { node } => format!("is bound to {node}."),
        Outlook::Ignored { reason } => format!("is not planned for: {reason}."),
        Outlook::Fits { node, in_flight: true } => format!("waits for {node}, which is on its way."),
        Outlook::Fits { node, in_flight: false } => format!("fits on {node}, and waits for kube-scheduler."),
        Outlook::NewNode { pool, server_type, location, hourly_cost } => {
            format!("gets a new {server_type} in {location} from NodePool {pool}, at {hourly_cost} an hour.")
        }
        Outlook::Unschedulable => "gets no node.".to_owned(),
    };
    let ruled_out: String = explanation.ruled_out.iter().map(|refusal| format!("\n  {refusal}")).collect();
    format!("{} {outlook}{ruled_out}", explanation.pod)
}
