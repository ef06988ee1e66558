//! Finds room for the buffers' virtual pods together with the real ones, and says how much of it each buffer has.

use super::{baseline::Baseline, gangs};
use crate::{
    api::{
        Meta, NodePool,
        capacity_buffer::{ACTIVE_CAPACITY, BufferStatus},
        condition::{self, Cause, State},
        span,
    },
    model::{
        Pod,
        buffer::ResolvedBuffer,
        fleet::{Fleet, NodeIndex},
    },
    plan::scheduling::{Outcome, Simulation},
};

const FITS: &str = "FitsExistingCapacity";

/// Returns the outcome for the real pods, which has all new nodes, and that for the virtual ones.
pub fn place_with<'a>(
    simulation: &mut Simulation<'a>,
    fleet: &'a Fleet,
    real: Vec<&'a Pod>,
) -> (Outcome<'a>, Outcome<'a>) {
    if fleet.virtual_pods().next().is_none() {
        return (gangs::place(simulation, real), Outcome::default());
    }
    let before = simulation.clone();
    let mut outcome = gangs::place(simulation, real.iter().copied().chain(fleet.virtual_pods()).collect());
    let unplaced = outcome.unplaced.iter().filter(|pod| !pod.is_virtual()).count();
    let is_in_the_way = |pool: &&NodePool| {
        let mut without = before.clone();
        let spare = spare_nodes(fleet, pool);
        spare.iter().for_each(|index| without.refund(*index));
        !spare.is_empty() && gangs::place(&mut without, real.clone()).unplaced.len() < unplaced
    };
    let pools = fleet.snapshot.pools.values().map(|pool| &**pool).filter(|_| unplaced > 0);
    let yielding: Vec<&NodePool> = pools.filter(is_in_the_way).collect();
    if !yielding.is_empty() {
        // Their empty nodes use up a limit that keeps real pods pending. Without virtual pods, those nodes are removed.
        *simulation = before;
        outcome = gangs::place(simulation, real);
        let spare: Vec<NodeIndex> = yielding.iter().flat_map(|pool| spare_nodes(fleet, pool)).collect();
        simulation.exclude_nodes(|index, _| spare.contains(&index));
        simulation.launch_only(|_| false);
        simulation.place(fleet.virtual_pods().collect(), &mut outcome);
        simulation.launch_only(|option| !option.pool.is_static());
    }
    let buffered = Outcome {
        on_existing_nodes: outcome.on_existing_nodes.extract_if(.., |(pod, _)| pod.is_virtual()).collect(),
        unplaced: outcome.unplaced.extract_if(.., |pod| pod.is_virtual()).collect(),
        new_nodes: Vec::new(),
    };
    (outcome, buffered)
}

fn spare_nodes(fleet: &Fleet, pool: &NodePool) -> Vec<NodeIndex> {
    let shrinks = !pool.is_static() && pool.spec.disruption.consolidate_after.duration().is_some();
    fleet.indexes_where(|it| it.is_in(pool) && shrinks && it.is_empty() && !it.is_deleting())
}

/// How much of its room one buffer has.
pub struct BufferRoom<'a> {
    pub buffer: &'a ResolvedBuffer,
    /// The node of each virtual pod that has room on a Ready one.
    pub ready: Vec<NodeIndex>,
    pub unplaced: usize,
    /// Why those get no node.
    pub reasons: Vec<String>,
}

impl<'a> BufferRoom<'a> {
    pub fn all(fleet: &'a Fleet, baseline: &Baseline<'a>) -> Vec<Self> {
        let of_buffer = |buffer: &'a ResolvedBuffer| {
            let placed = baseline.buffered.on_existing_nodes.iter().filter(|(pod, _)| buffer.owns(pod));
            let unplaced: Vec<&Pod> =
                baseline.buffered.unplaced.iter().copied().filter(|pod| buffer.owns(pod)).collect();
            let reasons = unplaced.first().map(|pod| baseline.simulation.explain(pod)).unwrap_or_default();
            Self {
                buffer,
                ready: placed.map(|(_, index)| *index).filter(|index| fleet[*index].is_serving()).collect(),
                unplaced: unplaced.len(),
                reasons: reasons.iter().map(ToString::to_string).collect(),
            }
        };
        fleet.buffers().iter().map(of_buffer).collect()
    }

    /// What the condition `Provisioning` says, with Karpenter's reasons.
    pub fn state(&self) -> Cause {
        let ResolvedBuffer { pods, problem, changes_at, .. } = self.buffer;
        let (wanted, ready) = (pods.len(), self.ready.len());
        let until = changes_at.map(|time| format!(" until {}", span::show_time(time))).unwrap_or_default();
        if let Some(problem) = problem {
            Cause::new("NotReadyForProvisioning", &problem.message)
        } else if wanted == 0 {
            let why = if changes_at.is_some() { "by its schedule, " } else { "" };
            Cause::new("BufferEmpty", format!("{why}it asks for no room{until}"))
        } else if ready == wanted {
            Cause::new(FITS, format!("there is room for {ready} of {wanted} pods{until}"))
        } else {
            let rest = match self.unplaced {
                0 => "the rest is on its way".to_owned(),
                unplaced => format!("no node can be launched for {unplaced}: {}", self.reasons.join("; ")),
            };
            Cause::new("RequiresNewCapacity", format!("there is room for {ready} of {wanted} pods, and {rest}"))
        }
    }

    pub fn status(&self, fleet: &Fleet) -> BufferStatus {
        let ResolvedBuffer { object, pods, problem, template_generation, .. } = self.buffer;
        let mut conditions = object.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
        let mut set = |kind, state| conditions.set(kind, state, object.generation(), fleet.snapshot.now);
        let resolved = || State::Because(Cause::new("Resolved", "its pods and their number are known"));
        set(condition::READY_FOR_PROVISIONING, problem.clone().map_or_else(resolved, State::False));
        let state = self.state();
        set(condition::PROVISIONING, if state.reason == FITS { State::Because(state) } else { State::False(state) });
        BufferStatus {
            replicas: i32::try_from(pods.len()).ok(),
            pod_template_ref: object.spec.pod_template_ref.clone(),
            pod_template_generation: *template_generation,
            provisioning_strategy: Some(ACTIVE_CAPACITY.to_owned()),
            conditions,
        }
    }
}
