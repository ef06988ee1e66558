//! Frees a node of its pods, and waits for its volumes to detach.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::Run;
use crate::{
    api::{
        Meta,
        condition::{self, Cause, State},
        labels,
        names::annotation,
    },
    cluster::Eviction,
    model::{Node, pod::Protection},
    plan::nodeclaim::drain::{self, Drain},
    runtime::METRICS,
};

/// How often deadlines are looked at and refused evictions are tried again.
pub const POLL: Duration = Duration::from_secs(1);
/// So that one node's slow evictions cannot take every turn at the API server.
const EVICTIONS_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct Progress {
    fenced: Option<Instant>,
    evicted: Option<Instant>,
}

impl Run<'_> {
    /// Takes one step, and returns whether the node is free of pods and volumes.
    pub(super) async fn vacate(&self, node: &Node, progress: &mut Progress) -> anyhow::Result<bool> {
        let Run { context, snapshot, claim } = *self;
        let deadline = drain::deadline(claim);
        let annotations =
            deadline.map(|deadline| labels([(annotation::TERMINATION_DEADLINE, &format!("{deadline:.0}"))]));
        if context.cluster.annotate(claim, &annotations.unwrap_or_default()).await? {
            return Ok(false);
        }
        context.cluster.edit_node(node, drain::taint_for_drain(node)).await?;
        // Pods may still be bound for a moment after the taint is set.
        let has_settled = progress.fenced.get_or_insert_with(Instant::now).elapsed() >= snapshot.policy.min_drain;
        let is_overdue = deadline.is_some_and(|deadline| snapshot.now >= deadline);
        let drain = drain::next(snapshot, node, deadline);
        self.remove_pods(&drain, progress).await?;
        if !is_overdue && (drain.remaining > 0 || !has_settled) {
            self.save_condition(condition::DRAINED, State::Unknown(Cause::new("Draining", "pods are being evicted")))
                .await?;
            return Ok(false);
        }
        let Some(drained) = claim.conditions().true_since(condition::DRAINED) else {
            // The cache may not have seen a pod that was bound just before the taint.
            let has_pods = !is_overdue
                && context.cluster.read_pods_on(&node.name).await?.iter().any(|pod| drain::is_drainable(snapshot, pod));
            return if has_pods {
                Ok(false)
            } else {
                self.save_condition(condition::DRAINED, State::True).await.map(|_| false)
            };
        };
        let volumes = drain::attached_volumes(snapshot, node).join(", ");
        let still_attached = |reason| Cause::new(reason, format!("still attached: {volumes}"));
        let state = match () {
            () if volumes.is_empty() => State::True,
            () if is_overdue => State::False(still_attached("TerminationGracePeriodElapsed")),
            () if snapshot.has_passed(drained, snapshot.policy.volume_detach_timeout) => {
                State::False(still_attached("VolumeDetachTimeout"))
            }
            () => {
                context.events.note(claim, "AwaitingVolumeDetachment", format!("Waiting for {volumes} to detach"));
                State::Unknown(still_attached("AwaitingVolumeDetachment"))
            }
        };
        let is_waiting = matches!(state, State::Unknown(_));
        Ok(!self.save_condition(condition::VOLUMES_DETACHED, state).await? && !is_waiting)
    }

    async fn remove_pods(&self, drain: &Drain, progress: &mut Progress) -> anyhow::Result<()> {
        let Run { context, claim, .. } = *self;
        for pod in &drain.protected {
            let note = format!("pod {} has the annotation {}", pod.key(), annotation::DO_NOT_DISRUPT);
            context.events.warn(claim, "FailedDraining", note);
        }
        for (pod, grace) in &drain.delete {
            context.cluster.delete_pod(pod, *grace).await?;
            context.events.note(
                &pod.reference(),
                "Disrupted",
                "Deleted, as the node's terminationGracePeriod is running out",
            );
        }
        if drain.evict.is_empty() || progress.evicted.is_some_and(|at| at.elapsed() < POLL) {
            return Ok(());
        }
        progress.evicted = Some(Instant::now());
        let evictions: Vec<_> = drain.evict.iter().map(|pod| context.cluster.evict(pod)).collect();
        let evictions: Vec<_> = stream::iter(evictions).buffered(EVICTIONS_AT_ONCE).try_collect().await?;
        for (pod, eviction) in drain.evict.iter().zip(evictions) {
            if pod.profile.protection == Protection::Invalid {
                let note =
                    format!("{} is ignored; write \"true\" or a duration such as 2h", annotation::DO_NOT_DISRUPT);
                context.events.warn(&pod.reference(), "InvalidDoNotDisruptAnnotation", note);
            }
            METRICS
                .evictions
                .with_label_values(&[if matches!(eviction, Eviction::Accepted) { "200" } else { "429" }])
                .inc();
            match eviction {
                Eviction::Accepted => {
                    context.events.note(&pod.reference(), "Evicted", format!("Evicted from {}", claim.name()))
                }
                Eviction::Refused(cause) => {
                    context.events.warn(claim, "FailedDraining", format!("pod {}: {cause}", pod.key()))
                }
            }
        }
        Ok(())
    }
}
