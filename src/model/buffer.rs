//! Turns a CapacityBuffer into virtual pods, which the planner finds room for as it does for pending ones.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Pod, Snapshot,
    amounts::{self, Dimension},
    pod::{Owner, Profile},
    snapshot::Unwatched,
    workload::{self, PodSource, Workloads},
};
use crate::api::{CapacityBuffer, Meta, WorkloadName, capacity_buffer::BufferSpec, condition::Cause, span};

/// A larger buffer is taken for a mistake.
const MOST_PODS: usize = 10_000;
const SCALABLE_KINDS: [&str; 3] = ["Deployment", "StatefulSet", "ReplicaSet"];
const RESOLUTION_FAILED: &str = "ResolutionFailed";

pub struct ResolvedBuffer {
    pub object: Arc<CapacityBuffer>,
    /// Empty outside its schedule, and if it has a problem.
    pub pods: Vec<Pod>,
    pub problem: Option<Cause>,
    pub template_generation: Option<i64>,
    /// When its schedule next has it begin or cease to keep room.
    pub changes_at: Option<Timestamp>,
}

impl ResolvedBuffer {
    pub fn new(snapshot: &Snapshot, object: &Arc<CapacityBuffer>) -> Self {
        let mut buffer = Self {
            object: object.clone(),
            pods: Vec::new(),
            problem: None,
            template_generation: None,
            changes_at: None,
        };
        buffer.problem = buffer.resolve(snapshot).err();
        buffer
    }

    fn resolve(&mut self, snapshot: &Snapshot) -> Result<(), Cause> {
        let buffer = &self.object;
        let schedule = buffer.schedule().map_err(|problem| Cause::new(RESOLUTION_FAILED, problem))?;
        let (name, source) = source_of(snapshot, buffer)?;
        self.template_generation = buffer.spec.pod_template_ref.as_ref().map(|_| source.generation);
        let pod = virtual_pod(snapshot, buffer, &name, source);
        let count = count(&buffer.spec, source, &pod);
        if count > MOST_PODS {
            let problem = format!("it asks for room for {count} pods, and the most is {MOST_PODS}; make it smaller");
            return Err(Cause::new(RESOLUTION_FAILED, problem));
        }
        if let Some(schedule) = schedule {
            // Servers take time to boot, and the room is to be there when the period begins.
            let lead_time = snapshot.policy.buffer_lead_time;
            let opens = schedule.next_opening(snapshot.now);
            let imminent = opens.filter(|opens| *opens <= span::after(snapshot.now, lead_time));
            self.changes_at = schedule.active_until(imminent.unwrap_or(snapshot.now));
            if self.changes_at.is_none() {
                self.changes_at = opens;
                return Ok(());
            }
        }
        self.pods = (0..count).map(|index| Pod { name: format!("{}-{index}", buffer.name()), ..pod.clone() }).collect();
        Ok(())
    }

    pub fn owns(&self, pod: &Pod) -> bool {
        self.pods.first().is_some_and(|own| own.profile_key() == pod.profile_key())
    }
}

fn source_of<'a>(snapshot: &'a Snapshot, buffer: &CapacityBuffer) -> Result<(WorkloadName, &'a PodSource), Cause> {
    let (kind, name, reason) = match (&buffer.spec.pod_template_ref, &buffer.spec.scalable_ref) {
        (Some(template), None) => ("PodTemplate", &template.name, "PodTemplateNotFound"),
        (None, Some(scalable)) => {
            let group = scalable.api_group.as_deref().unwrap_or_default();
            if !["", "apps"].contains(&group) || !SCALABLE_KINDS.contains(&&*scalable.kind) {
                let problem =
                    "spec.scalableRef must name a Deployment, a StatefulSet or a ReplicaSet, in the group apps";
                return Err(Cause::new(RESOLUTION_FAILED, problem));
            }
            (&*scalable.kind, &scalable.name, "ScalableRefNotFound")
        }
        _ => return Err(Cause::new(RESOLUTION_FAILED, "set either spec.podTemplateRef or spec.scalableRef")),
    };
    let name = WorkloadName::new(kind, buffer.namespace(), name);
    match workload::source(snapshot, &name) {
        Some(source) => Ok((name, source)),
        None if snapshot.unwatched.get(kind) == Some(&Unwatched::Forbidden) => Err(Cause::new(
            RESOLUTION_FAILED,
            format!("zimmerer may not list and watch {kind}s; upgrade its ClusterRole"),
        )),
        None => Err(Cause::new(reason, format!("{name} does not exist; create it, or correct the name"))),
    }
}

fn virtual_pod(snapshot: &Snapshot, buffer: &CapacityBuffer, name: &WorkloadName, source: &PodSource) -> Pod {
    let template = &source.pod;
    // What admission has added to the workload's newest pod, such as a sidecar, it will add to the next.
    let newest = Workloads::named(snapshot, [name]).pods(name).filter(|it| !it.is_resized).max_by_key(|it| it.created);
    let profile = Profile {
        namespace: buffer.namespace().to_owned(),
        labels: template.profile.labels.clone(),
        owner: Owner::CapacityBuffer,
        workload: Some(WorkloadName::new("CapacityBuffer", buffer.namespace(), buffer.name())),
        priority: i32::MIN,
        extended: template.profile.extended.clone(),
        constraints: template.profile.constraints.clone(),
        has_resource_claims: template.profile.has_resource_claims,
        // No real pod is to be taken for one of these.
        digest: !template.profile.digest,
        ..Profile::default()
    };
    Pod {
        created: buffer.created(),
        unschedulable: true,
        requests: newest.map_or(template.requests, |live| live.requests.zip(template.requests, i64::max)),
        profile: Arc::new(profile),
        ..Pod::default()
    }
}

fn count(spec: &BufferSpec, source: &PodSource, pod: &Pod) -> usize {
    let whole = |number: i32| usize::try_from(number).unwrap_or_default();
    let by_percentage = spec.percentage.map(|percent| source.replicas.saturating_mul(whole(percent)).div_ceil(100));
    let wanted = spec.replicas.map(whole).max(by_percentage);
    let fitting = spec.limits.iter().filter_map(|(name, limit)| {
        let of_pod = Dimension::named(name).map(|it| pod.requests[it]).or(pod.profile.extended.get(name).copied())?;
        usize::try_from(amounts::parse(name, &limit.0).checked_div(of_pod)?).ok()
    });
    wanted.into_iter().chain(fitting).min().unwrap_or_default()
}
