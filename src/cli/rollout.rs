//! `zimmerer rollout pause` and `zimmerer rollout resume`

use std::collections::BTreeSet;

use anyhow::Context as _;
use clap::{ArgGroup, Args, Subcommand};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};

use super::{output::say, view};
use crate::{
    api::{
        HCloudNodeClass, Meta, NodePool, WorkloadName,
        names::{SYSTEM_NAMESPACE, annotation},
        rollout_records::RolloutRecord,
    },
    cluster::{Cached, Cluster},
    model::Snapshot,
    operator,
    plan::{capacity::launch_backoff, nodeclaim::rollout_state},
    runtime::{Access, LeaderFence},
};

#[derive(Subcommand)]
pub enum RolloutCommand {
    /// Replace no further drifted or expired node of the pools' classes, or with --all stop all voluntary disruption
    Pause(RolloutArguments),
    /// Go on with the pools' paused or halted rollouts, or with --all undo `pause --all`
    Resume(RolloutArguments),
}

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct RolloutArguments {
    /// NodePools, by name
    #[arg(group = "which", value_name = "POOL")]
    pools: Vec<String>,
    /// The switch for the whole cluster, which holds everything but the repair of dead nodes
    #[arg(long, group = "which")]
    all: bool,
    #[command(flatten)]
    access: Access,
}

pub async fn run(command: RolloutCommand) -> anyhow::Result<()> {
    let (RolloutCommand::Pause(arguments) | RolloutCommand::Resume(arguments)) = &command;
    let pauses = matches!(command, RolloutCommand::Pause(_));
    let (cluster, _) = operator::kubernetes(&arguments.access, LeaderFence::open()).await?;
    if arguments.all {
        let switch = json!({"metadata": {"annotations": {annotation::DISRUPTION_PAUSED: pauses.then_some("true")}}});
        patch::<Namespace>(&cluster, SYSTEM_NAMESPACE, switch).await?;
        return say(if pauses {
            "All voluntary disruption is paused, until `zimmerer rollout resume --all`."
        } else {
            "Disruption is no longer paused for the whole cluster."
        });
    }

    view::follow(&cluster).await?;
    let snapshot = cluster.store.snapshot();
    let find = |name: &String| {
        let pool = snapshot.pools.get(name).map(|pool| &**pool);
        pool.with_context(|| format!("no NodePool of zimmerer's is named {name}; `kubectl get nodepools` lists them"))
    };
    let pools: Vec<&NodePool> = arguments.pools.iter().map(find).collect::<Result<_, _>>()?;
    for name in BTreeSet::from_iter(pools.iter().map(|pool| pool.class_name())) {
        let class =
            snapshot.class(name).with_context(|| format!("HCloudNodeClass {name} does not exist; create it"))?;
        if class.spec.rollout.paused != pauses {
            patch::<HCloudNodeClass>(&cluster, name, json!({"spec": {"rollout": {"paused": pauses}}})).await?;
        }
        if pauses {
            say(&format!("The rollout is paused in every pool of HCloudNodeClass {name}."))?;
        } else if class.spec.rollout.paused {
            say(&format!("HCloudNodeClass {name} is no longer paused."))?;
        }
    }
    if !pauses {
        for pool in pools {
            lift_halt(&cluster, &snapshot, pool).await?;
        }
        if snapshot.is_disruption_paused() {
            say("All disruption is still paused; `zimmerer rollout resume --all` ends that.")?;
        }
    }
    Ok(())
}

async fn lift_halt(cluster: &Cluster, snapshot: &Snapshot, pool: &NodePool) -> anyhow::Result<()> {
    let name = pool.name();
    let record = rollout_state::of(snapshot, pool);
    let class = snapshot.class(pool.class_name());
    let are_launches_failing = class.is_some_and(|class| launch_backoff::rollout_halt(pool, class).is_some());
    if record.halt.is_none() && !are_launches_failing {
        return say(&format!("The rollout of NodePool {name} is not halted."));
    }
    // The specs have to prove themselves again, with one node.
    let resumed = RolloutRecord { halt: None, proven: false, resumed: Some(snapshot.now), spec: record.spec };
    let annotations = json!({
        annotation::ROLLOUT: serde_json::to_string(&resumed)?,
        annotation::LAUNCH_FAILURES: null,
        annotation::UNSCHEDULED_PODS: null,
    });
    patch::<NodePool>(cluster, name, json!({"metadata": {"annotations": annotations}})).await?;
    say(&format!("The rollout of NodePool {name} goes on, with one node first."))?;
    let Some(halt) = record.halt else { return Ok(()) };
    let workloads = WorkloadName::list(halt.workloads.iter().map(|moved| &moved.name));
    say(&format!(
        "It still keeps the last Ready pod of {workloads}, unless you annotate that with {}=false.",
        annotation::WAIT_FOR_READY
    ))
}

async fn patch<K: Cached>(cluster: &Cluster, name: &str, patch: Value) -> anyhow::Result<()> {
    let api = Api::<K>::all(cluster.client());
    let written = cluster.write(api.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await;
    written.with_context(|| format!("cannot change {} {name}; running the command again is safe", K::KIND))?;
    Ok(())
}
