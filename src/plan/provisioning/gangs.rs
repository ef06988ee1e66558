//! Launches for all the pods of a scheduling group or for none, as kube-scheduler binds them that way.

use std::collections::HashSet;

use crate::{
    model::Pod,
    plan::scheduling::{Outcome, Simulation},
};

/// Each round plans all pods afresh.
const MOST_SINGLE_ROUNDS: usize = 5;

fn gang_of(pod: &Pod) -> Option<(&str, &str)> {
    Some((&pod.profile.namespace, pod.profile.gang.as_ref().filter(|_| pod.node.is_none())?))
}

pub fn place<'a>(simulation: &mut Simulation<'a>, mut pods: Vec<&'a Pod>) -> Outcome<'a> {
    let mut left_out = Vec::new();
    let mut rounds = 0;
    loop {
        let (mut attempt, mut outcome) = (simulation.clone(), Outcome::default());
        attempt.place(pods.clone(), &mut outcome);
        let launched_for: HashSet<_> =
            outcome.new_nodes.iter().flat_map(|it| &it.pods).filter_map(|it| gang_of(it)).collect();
        let incomplete =
            outcome.unplaced.iter().rev().filter_map(|pod| gang_of(pod)).find(|it| launched_for.contains(it));
        if incomplete.is_none() {
            *simulation = attempt;
            outcome.unplaced.extend(left_out);
            return outcome;
        }
        rounds += 1;
        // At first one group goes at a time, as its room may be just what another lacks.
        let mut going = HashSet::<_>::from_iter(incomplete);
        going.extend(outcome.unplaced.iter().filter(|_| rounds > MOST_SINGLE_ROUNDS).filter_map(|pod| gang_of(pod)));
        left_out.extend(pods.extract_if(.., |pod| gang_of(pod).is_some_and(|gang| going.contains(&gang))));
    }
}
