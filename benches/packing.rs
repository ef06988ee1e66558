//! Planned cost over the best known.

use std::time::Instant;
use zimmerer::{
    model::{
        Amounts,
        amounts::{CPU, MEMORY, PODS},
        fleet::Fleet,
    },
    plan::provisioning,
    simulate::world::World,
};

use crate::{cases::Case, first_fit, mean, print_table};

/// A cost counts only if every pod is on a node that, by the case's own figures, holds it.
fn check_fit(case: &Case, world: &World) {
    let fleet = Fleet::new(&world.snapshot);
    for node in &fleet.state_nodes {
        let offering = case.offerings.iter().find(|offering| node.server_type() == Some(&offering.name)).unwrap();
        let used: Amounts = node.pods.iter().map(|pod| pod.requests).sum();
        assert!(
            used[CPU] <= offering.cpu_milli && used[MEMORY] <= offering.memory_mib << 20 && used[PODS] <= offering.pods
        );
    }
    assert_eq!(fleet.state_nodes.iter().map(|node| node.pods.len()).sum::<usize>(), case.size());
}

pub fn run(cases: &[Case]) {
    let measure = |case: &Case| {
        let mut world = case.world();
        let baseline = first_fit::hourly_cost(&first_fit::plan(&world.snapshot));
        let started = Instant::now();
        let planned = provisioning::plan(&world.snapshot);
        let elapsed = started.elapsed();
        world.carry_out(planned.claims);
        check_fit(case, &world);
        (world.hourly_cost() / case.best_known_hourly, baseline / case.best_known_hourly, elapsed)
    };
    let results: Vec<_> = cases.iter().map(measure).collect();
    let rows = cases.iter().zip(&results).map(|(case, (ours, baseline, elapsed))| {
        [case.name.clone(), format!("{ours:.4}"), format!("{baseline:.3}"), format!("{} ms", elapsed.as_millis())]
    });
    let ours = || results.iter().map(|it| it.0);
    let baseline = || results.iter().map(|it| it.1);
    let summary = [
        ("mean", mean(ours()), mean(baseline())),
        ("worst", ours().fold(0.0, f64::max), baseline().fold(0.0, f64::max)),
    ];
    let summary = summary
        .map(|(name, ours, baseline)| [name.to_owned(), format!("{ours:.4}"), format!("{baseline:.3}"), String::new()]);
    print_table("Planned cost over the best known", ["Case", "zimmerer", "First fit", "Time"], rows.chain(summary));
}
