//! Which nodes to order for the pods that have none.

use std::{collections::HashMap, sync::Arc};

use super::{
    Snapshot,
    baseline::{self, Baseline},
    fleet::Fleet,
    order::Order,
    pod::PodRef,
    schedule::{Refusal, Scheduler},
};

#[derive(Default)]
pub struct Provision {
    pub orders: Vec<Order>,
    pub refused: Vec<(PodRef, Arc<[Refusal]>)>,
}

pub fn plan(snapshot: &Snapshot) -> Provision {
    let fleet = Fleet::new(snapshot);
    let pods = baseline::unsettled(&fleet);
    if pods.is_empty() {
        return Provision::default();
    }
    let scheduler = Scheduler::new(&fleet, &pods);
    let Baseline { trial, outcome, .. } = Baseline::new(&scheduler);
    let mut explained = HashMap::new();
    let refused = outcome.unplaced.iter().map(|pod| {
        let refusals = explained.entry(pod.shape()).or_insert_with(|| Arc::from(trial.explain(pod)));
        (pod.reference(), Arc::clone(refusals))
    });
    Provision { orders: outcome.new_nodes.iter().map(Order::new).collect(), refused: refused.collect() }
}
