//! `zimmerer replace`

use anyhow::{Context as _, bail};
use clap::{ArgGroup, Args};
use kube::api::{Api, Patch, PatchParams};
use serde_json::json;

use super::{
    output::{count, say},
    view,
};
use crate::{
    api::{Meta, NodeClaim, names::annotation},
    model::Snapshot,
    operator,
    runtime::{Access, LeaderFence},
};

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).multiple(true))]
pub struct ReplaceArguments {
    /// Nodes or NodeClaims, by name
    #[arg(group = "which", value_name = "NODE")]
    nodes: Vec<String>,
    /// Only the nodes of this pool
    #[arg(long, group = "which")]
    pool: Option<String>,
    /// Only adopted nodes, whose servers were never verified against their class
    #[arg(long, group = "which")]
    adopted: bool,
    /// Withdraw the request, for the nodes that are not being drained yet
    #[arg(long)]
    cancel: bool,
    /// List the nodes and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    access: Access,
}

fn is_named(claim: &NodeClaim, name: &str) -> bool {
    claim.name() == name || claim.status.as_ref().is_some_and(|status| status.node_name.as_deref() == Some(name))
}

impl ReplaceArguments {
    fn select<'a>(&self, snapshot: &'a Snapshot) -> anyhow::Result<Vec<&'a NodeClaim>> {
        let claims = || snapshot.claims.values().map(|claim| &**claim);
        if let Some(unknown) = self.nodes.iter().find(|name| !claims().any(|claim| is_named(claim, name))) {
            bail!("no NodeClaim or Node of zimmerer's is named {unknown}; `kubectl get nodeclaims` lists them");
        }
        if let Some(unknown) = self.pool.as_ref().filter(|pool| !snapshot.pools.contains_key(*pool)) {
            bail!("no NodePool of zimmerer's is named {unknown}; `kubectl get nodepools` lists them");
        }
        let selected = claims().filter(|claim| {
            (self.nodes.is_empty() || self.nodes.iter().any(|name| is_named(claim, name)))
                && self.pool.as_deref().is_none_or(|pool| claim.pool_name() == Some(pool))
                && (!self.adopted || claim.is_adopted())
                && (!self.cancel || claim.annotation(annotation::REPLACE).is_some())
                && claim.deleted().is_none()
        });
        let selected: Vec<_> = selected.collect();
        match selected.iter().find(|claim| !self.cancel && snapshot.pool_of(claim).is_none()) {
            Some(claim) => {
                bail!("{} has no NodePool to take a replacement from; delete the NodeClaim instead", claim.name())
            }
            None => Ok(selected),
        }
    }
}

pub async fn run(arguments: ReplaceArguments) -> anyhow::Result<()> {
    let (cluster, _) = operator::kubernetes(&arguments.access, LeaderFence::open()).await?;
    view::follow(&cluster).await?;
    let snapshot = cluster.store.snapshot();
    let selected = arguments.select(&snapshot)?;
    let request = if arguments.cancel { None } else { Some(format!("{:.0}", snapshot.now)) };
    let api = Api::<NodeClaim>::all(cluster.client());
    for claim in &selected {
        if !arguments.dry_run {
            let patch = Patch::Merge(
                json!({"metadata": {"uid": claim.metadata.uid, "annotations": {annotation::REPLACE: request}}}),
            );
            let written = cluster.write(api.patch(claim.name(), &PatchParams::default(), &patch)).await;
            written.with_context(|| format!("cannot mark {}; running the command again is safe", claim.name()))?;
        }
        say(claim.name())?;
    }
    let nodes = count(selected.len(), "node");
    say(&if selected.is_empty() {
        "No node matches.".to_owned()
    } else if arguments.dry_run {
        format!("{nodes} selected; nothing was changed.")
    } else if arguments.cancel {
        format!("{nodes} no longer marked for replacement.")
    } else {
        format!("{nodes} marked for replacement, within budgets. Follow it with `zimmerer status --watch`.")
    })
}
