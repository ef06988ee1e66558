//! The baseline: a model of cluster-autoscaler's defaults with one node group, not a run of it.
//!
//! It adds the nodes that pending pods need. It removes a node that has been under half full for ten minutes and whose
//! pods fit elsewhere, but not within ten minutes of adding one.

use zimmerer::{
    model::Amounts,
    simulate::virtual_cluster::{BOOT, score},
};

use super::{
    TICK, Totals, bill,
    workloads::{Work, Workload},
};
use crate::cases::Offering;

const TEN_MINUTES: u32 = 40;

struct Node<'a> {
    created: u32,
    /// Each with the tick at which it started here.
    pods: Vec<(&'a Work, u32)>,
    last_busy: u32,
}

fn requests(work: &Work) -> Amounts {
    Amounts([work.cpu_milli, work.memory_mib, 0, 1, 0])
}

impl Node<'_> {
    fn used(&self) -> Amounts {
        self.pods.iter().map(|(work, _)| requests(work)).sum()
    }

    fn is_ready(&self, tick: u32) -> bool {
        TICK * (tick - self.created) >= BOOT
    }
}

/// First fit. Returns whether the pod had room.
fn reserve(used: &mut [Amounts], work: &Work, room: Amounts) -> bool {
    let Some(used) = used.iter_mut().find(|used| (**used + requests(work)).fits_in(&room)) else { return false };
    *used = *used + requests(work);
    true
}

pub fn run(offering: &Offering, workload: &Workload) -> Totals {
    let room = Amounts([offering.cpu_milli, offering.memory_mib, 0, offering.pods, 0]);
    let mut nodes = Vec::<Node>::new();
    let mut pending = Vec::<&Work>::new();
    let mut totals = Totals::default();
    let mut last_added = 0;
    for tick in 0..workload.ticks {
        pending.extend(workload.arriving_at(tick).map(|(_, work)| work));
        for node in &mut nodes {
            node.pods.retain(|(work, since)| !work.is_over(tick, Some(*since)));
        }

        for node in nodes.iter_mut().filter(|node| !(node.used() * 2).fits_in(&room) || !node.is_ready(tick)) {
            node.last_busy = tick;
        }
        while let Some(index) = (0..nodes.len()).find(|index| {
            let mut others: Vec<_> =
                nodes.iter().enumerate().filter(|(other, _)| other != index).map(|(_, it)| it.used()).collect();
            tick >= last_added.max(nodes[*index].last_busy) + TEN_MINUTES
                && pending
                    .iter()
                    .chain(nodes[*index].pods.iter().map(|(work, _)| work))
                    .all(|work| reserve(&mut others, work, room))
        }) {
            let node = nodes.remove(index);
            totals.billed += bill(offering.hourly, node.created, tick);
            totals.evictions += node.pods.len();
            pending.extend(node.pods.iter().map(|(work, _)| *work));
        }

        pending.sort_by_key(|work| std::cmp::Reverse(requests(work)));
        pending.retain(|work| !work.is_over(tick, None));
        pending.retain(|work| {
            let fitting =
                nodes.iter_mut().filter(|node| node.is_ready(tick) && (node.used() + requests(work)).fits_in(&room));
            let Some(best) = fitting.max_by_key(|node| score(node.used() + requests(work), room)) else { return true };
            best.pods.push((work, tick));
            false
        });
        let mut used: Vec<Amounts> = nodes.iter().map(Node::used).collect();
        for work in &pending {
            if !reserve(&mut used, work, room) {
                used.push(requests(work));
                nodes.push(Node { created: tick, pods: Vec::new(), last_busy: tick });
                last_added = tick;
            }
        }
        totals.pending += pending.len();
    }
    totals.billed += nodes.iter().map(|node| bill(offering.hourly, node.created, workload.ticks)).sum::<f64>();
    totals
}
