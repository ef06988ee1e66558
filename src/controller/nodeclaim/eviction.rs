//! Frees a node of its pods, and waits for its volumes to detach.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::Run;
use crate::{
    api::{
        Labels, Meta,
        condition::{self, Cause, State},
        names::annotation,
        rollout_records::DrainRecord,
    },
    cluster::PodRemoval,
    model::{Node, Pod, pod::Protection, server_use},
    plan::nodeclaim::{
        drain::{self, Drain},
        removal, successors,
    },
    runtime::{METRICS, NotLeading},
};

/// How often deadlines are looked at and refused evictions are tried again.
pub const POLL: Duration = Duration::from_secs(1);
/// This is small, so that one node's slow evictions cannot use up all the calls that may be under way at once.
const EVICTIONS_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct DrainProgress {
    /// When the node was tainted, or taken out of the load balancers.
    edited_at: Option<Instant>,
    evicted_at: Option<Instant>,
    deletion_failed_at: Option<Instant>,
    restart_failed_at: Option<Instant>,
}

impl Run<'_> {
    /// Takes one step, and returns whether the node is free of pods and volumes.
    pub(super) async fn drain(&self, node: &Node, progress: &mut DrainProgress) -> anyhow::Result<bool> {
        let Run { context, snapshot, claim } = *self;
        let deadline = drain::deadline(claim);
        let record = DrainRecord::of(claim).unwrap_or_else(|| successors::record_for(snapshot, claim, node));
        let mut annotations = Labels::new();
        if DrainRecord::of(claim).is_none() && record != DrainRecord::default() {
            annotations.insert(annotation::DRAIN.to_owned(), serde_json::to_string(&record)?);
        }
        if claim.annotation(annotation::REMOVAL).is_none() && claim.conditions().get(condition::DRAINED).is_none() {
            let disruption = node.disruption_record().filter(|_| record.reason.is_some());
            let removal = removal::of(snapshot, claim, disruption.as_ref(), context.history.noted_removal(claim));
            annotations.insert(annotation::REMOVAL.to_owned(), serde_json::to_string(&removal)?);
        }
        if let Some(deadline) = deadline {
            annotations.insert(annotation::TERMINATION_DEADLINE.to_owned(), format!("{deadline:.0}"));
        }
        if context.cluster.annotate(claim, &annotations).await? {
            return Ok(false);
        }
        let drain = drain::next(snapshot, claim, node, &record);
        let edit = drain::node_edit(node, &drain);
        if !edit.is_empty() {
            context.cluster.edit_node(node, edit).await?;
            progress.edited_at = None;
        }
        // Pods may still be bound for a moment after the taint is set, and load balancers take a moment too.
        let has_settled = progress.edited_at.get_or_insert_with(Instant::now).elapsed() >= snapshot.policy.min_drain;
        let is_overdue = deadline.is_some_and(|deadline| snapshot.now >= deadline);
        for pod in &drain.protected {
            let note = format!("pod {} has the annotation {}", pod.key(), annotation::DO_NOT_DISRUPT);
            context.events.warn(claim, "FailedDraining", note);
        }
        let waits: Vec<String> = drain.waiting.iter().map(|(pod, wait)| format!("pod {}: {wait}", pod.key())).collect();
        for wait in &waits {
            context.events.note(claim, "AwaitingPods", wait);
        }
        self.delete_pods(&drain, progress).await?;
        if !drain.evict.is_empty() {
            self.evict_pods(node, &record, progress).await?;
        }
        if self.restart_deployments(&drain.restart, record, &mut progress.restart_failed_at).await? {
            return Ok(false);
        }
        if !is_overdue && (drain.remaining > 0 || !has_settled) {
            let message = waits.first().map_or("pods are being evicted", String::as_str);
            self.save_condition(condition::DRAINED, State::Unknown(Cause::new("Draining", message))).await?;
            return Ok(false);
        }
        let Some(drained) = claim.conditions().true_since(condition::DRAINED) else {
            // The cache may not have seen a pod that was bound just before the taint.
            let is_drainable = |pod: &Pod| drain::is_drainable(snapshot, claim, node, pod);
            let has_pods = !is_overdue && context.cluster.read_pods_on(&node.name).await?.iter().any(is_drainable);
            if !has_pods {
                self.save_condition(condition::DRAINED, State::True).await?;
            }
            return Ok(false);
        };
        // A StatefulSet makes the pod that will wait for a local volume only once the old one has gone.
        let awaits_successor = !snapshot.has_passed(drained, snapshot.policy.min_drain + POLL)
            && server_use::holds_local_volumes(snapshot, node);
        if !is_overdue && (drain.ending > 0 || awaits_successor) {
            return Ok(false);
        }
        let volumes = drain::attached_volumes(snapshot, claim, node).join(", ");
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
    async fn evict_pods(&self, node: &Node, record: &DrainRecord, progress: &mut DrainProgress) -> anyhow::Result<()> {
        if progress.evicted_at.is_some_and(|at| at.elapsed() < POLL) {
            return Ok(());
        }
        progress.evicted_at = Some(Instant::now());
        let pods = self.reserve_evictions(node, record);
        let evictions: Vec<_> = pods.iter().map(|pod| self.evict(pod)).collect();
        let mut evictions = stream::iter(evictions).buffer_unordered(EVICTIONS_AT_ONCE);
        while let Some(sent) = evictions.next().await {
            sent?;
        }
        Ok(())
    }

    /// Chooses the pods again, with the latest evictions of all other drains in view.
    fn reserve_evictions(&self, node: &Node, record: &DrainRecord) -> Vec<Arc<Pod>> {
        let context = self.context;
        let _choosing = context.eviction_lock.lock();
        let pods = drain::next(&context.snapshot(), self.claim, node, record).evict;
        context.cluster.store.update(|snapshot| {
            let known = pods.iter().filter(|pod| snapshot.pods.get(&pod.key()).is_some_and(|it| it.uid == pod.uid));
            let uids: Vec<String> = known.map(|pod| pod.uid.clone()).collect();
            snapshot.evictions.extend(uids);
        });
        pods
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
                // Without an answer, the pod may be on its way out all the same.
                if code.is_some() {
                    context.cluster.store.update(|snapshot| drop(snapshot.evictions.remove(&pod.uid)));
                }
                code
            }
        };
        let code = code.map_or("no_answer".to_owned(), |code| code.to_string());
        METRICS.evictions.with_label_values(&[&code]).inc();
        Ok(())
    }
}
