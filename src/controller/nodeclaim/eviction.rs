//! Frees a node of its pods, and waits for its volumes to detach.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::Run;
use crate::{
    api::{
        Meta,
        condition::{self, Cause, State},
        labels,
        names::annotation,
    },
    cluster::PodRemoval,
    model::{Node, Pod, pod::Protection},
    plan::nodeclaim::drain::{self, Drain},
    runtime::{METRICS, NotLeading},
};

/// How often deadlines are looked at and refused evictions are tried again.
pub const POLL: Duration = Duration::from_secs(1);
/// This is small, so that one node's slow evictions cannot use up all the calls that may be under way at once.
const EVICTIONS_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct DrainProgress {
    tainted_at: Option<Instant>,
    evicted_at: Option<Instant>,
    deletion_failed_at: Option<Instant>,
}

impl Run<'_> {
    /// Takes one step, and returns whether the node is free of pods and volumes.
    pub(super) async fn drain(&self, node: &Node, progress: &mut DrainProgress) -> anyhow::Result<bool> {
        let Run { context, snapshot, claim } = *self;
        let deadline = drain::deadline(claim);
        if let Some(deadline) = deadline {
            let annotations = labels([(annotation::TERMINATION_DEADLINE, &format!("{deadline:.0}"))]);
            if context.cluster.annotate(claim, &annotations).await? {
                return Ok(false);
            }
        }
        context.cluster.edit_node(node, drain::taint_for_drain(node)).await?;
        // Pods may still be bound for a moment after the taint is set.
        let has_settled = progress.tainted_at.get_or_insert_with(Instant::now).elapsed() >= snapshot.policy.min_drain;
        let is_overdue = deadline.is_some_and(|deadline| snapshot.now >= deadline);
        let drain = drain::next(snapshot, node, deadline);
        for pod in &drain.protected {
            let note = format!("pod {} has the annotation {}", pod.key(), annotation::DO_NOT_DISRUPT);
            context.events.warn(claim, "FailedDraining", note);
        }
        self.delete_pods(&drain, progress).await?;
        self.evict_pods(&drain, progress).await?;
        if !is_overdue && (drain.remaining > 0 || !has_settled) {
            self.save_condition(condition::DRAINED, State::Unknown(Cause::new("Draining", "pods are being evicted")))
                .await?;
            return Ok(false);
        }
        let Some(drained) = claim.conditions().true_since(condition::DRAINED) else {
            // The cache may not have seen a pod that was bound just before the taint.
            let has_pods = !is_overdue
                && context.cluster.read_pods_on(&node.name).await?.iter().any(|pod| drain::is_drainable(snapshot, pod));
            if !has_pods {
                self.save_condition(condition::DRAINED, State::True).await?;
            }
            return Ok(false);
        };
        let volumes = drain::attached_volumes(snapshot, node).join(", ");
        let still_attached = |reason| Cause::new(reason, format!("still attached: {volumes}"));
        let state = if volumes.is_empty() {
            State::True
        } else if is_overdue {
            State::False(still_attached("TerminationGracePeriodElapsed"))
        } else if snapshot.has_passed(drained, snapshot.policy.volume_detach_timeout) {
            State::False(still_attached("VolumeDetachTimeout"))
        } else {
            context.events.note(claim, "AwaitingVolumeDetachment", format!("Waiting for {volumes} to detach"));
            State::Unknown(still_attached("AwaitingVolumeDetachment"))
        };
        let is_waiting = matches!(state, State::Unknown(_));
        Ok(!self.save_condition(condition::VOLUMES_DETACHED, state).await? && !is_waiting)
    }

    /// Deletes the pods whose time is up. One that cannot be deleted holds up neither the others nor the deadline.
    async fn delete_pods(&self, drain: &Drain, progress: &mut DrainProgress) -> anyhow::Result<()> {
        let Run { context, claim, .. } = *self;
        if progress.deletion_failed_at.is_some_and(|at| at.elapsed() < POLL) {
            return Ok(());
        }
        for (pod, grace) in &drain.delete {
            match context.cluster.delete_pod(pod, *grace).await? {
                PodRemoval::Accepted => {
                    let note = "Deleted, as the node's terminationGracePeriod is running out";
                    context.events.note(&pod.reference(), "Disrupted", note);
                }
                PodRemoval::AlreadyGone { .. } => {}
                PodRemoval::Failed { cause, .. } => {
                    progress.deletion_failed_at = Some(Instant::now());
                    context.events.warn(claim, "FailedDraining", format!("cannot delete pod {}: {cause}", pod.key()));
                }
            }
        }
        Ok(())
    }

    /// Tries to evict each pod that is due, whatever becomes of the others.
    async fn evict_pods(&self, drain: &Drain, progress: &mut DrainProgress) -> anyhow::Result<()> {
        if drain.evict.is_empty() || progress.evicted_at.is_some_and(|at| at.elapsed() < POLL) {
            return Ok(());
        }
        progress.evicted_at = Some(Instant::now());
        let evictions: Vec<_> = drain.evict.iter().map(|pod| self.evict(pod)).collect();
        let mut evictions = stream::iter(evictions).buffer_unordered(EVICTIONS_AT_ONCE);
        while let Some(sent) = evictions.next().await {
            sent?;
        }
        Ok(())
    }

    /// Fails only if this process has stopped leading.
    async fn evict(&self, pod: &Pod) -> Result<(), NotLeading> {
        let Run { context, claim, .. } = *self;
        if pod.profile.protection == Protection::Invalid {
            let note = format!("{} is ignored; write \"true\" or a duration such as 2h", annotation::DO_NOT_DISRUPT);
            context.events.warn(&pod.reference(), "InvalidDoNotDisruptAnnotation", note);
        }
        let code = match context.cluster.evict(pod).await? {
            PodRemoval::Accepted => {
                context.events.note(&pod.reference(), "Evicted", format!("Evicted from {}", claim.name()));
                Some(200)
            }
            PodRemoval::AlreadyGone { code } => Some(code),
            PodRemoval::Failed { code, cause } => {
                context.events.warn(claim, "FailedDraining", format!("pod {}: {cause}", pod.key()));
                code
            }
        };
        let code = code.map_or("no_answer".to_owned(), |code| code.to_string());
        METRICS.evictions.with_label_values(&[&code]).inc();
        Ok(())
    }
}
