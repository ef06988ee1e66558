//! What consolidation achieves, and how long it takes to decide.

use std::{sync::Arc, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::json;
use zimmerer::{
    api::span,
    model::{
        Pod, Snapshot,
        amounts::{CPU, MEMORY},
    },
    plan::{disruption, provisioning},
    simulate::{virtual_cluster::VirtualCluster, world::World},
};

use crate::{
    cases::{Case, Offering, Pods},
    mean, print_table,
    speed::{constrained, measure},
};

const NODES: usize = 1000;
const PODS_PER_NODE: usize = 20;
const WATCHED_FOR: Duration = Duration::from_secs(24 * 3600);

fn provisioned(mut world: World) -> World {
    world.carry_out(provisioning::plan(&world.snapshot).claims);
    world.wait(Duration::from_secs(600));
    world
}

/// What consolidation made of a fleet that lost half its pods. Costs are relative to a fresh plan for the other half.
struct Consolidated {
    cost_before: f64,
    cost_after: f64,
    evictions: usize,
    last_change: Duration,
}

fn halve(case: &Case, budget: &str) -> Consolidated {
    let mut world = provisioned(case.world());
    let mut fresh = case.world();
    world.set_pool("default", json!({"disruption": {"budgets": [{"nodes": budget}]}}));
    let mut pods: Vec<String> = world.snapshot.pods.keys().cloned().collect();
    pods.shuffle(&mut StdRng::seed_from_u64(1));
    for pod in &pods[..pods.len() / 2] {
        world.snapshot.pods.remove(pod);
        fresh.snapshot.pods.remove(pod);
    }
    let fresh = provisioned(fresh).hourly_cost();
    let before = world.hourly_cost();
    let started = world.snapshot.now;
    let mut model = VirtualCluster::new(world);
    let mut settled = Duration::ZERO;
    while let elapsed = span::between(started, model.world.snapshot.now)
        && elapsed < WATCHED_FOR
    {
        // Nothing happens between two decisions, so a quiet fleet is looked at less often.
        if model.tick(Duration::from_secs(10).max((elapsed - settled) / 4)) {
            settled = elapsed;
        }
    }
    assert!(model.world.snapshot.pods.values().all(|pod| pod.node.is_some()), "{} has pods without a node", case.name);
    Consolidated {
        cost_before: before / fresh,
        cost_after: model.world.hourly_cost() / fresh,
        evictions: model.evictions,
        last_change: settled,
    }
}

pub fn run(cases: &[Case]) {
    let cases: Vec<&Case> = cases.iter().filter(|case| case.size() >= 50).collect();
    let results: Vec<_> = cases.iter().map(|case| ["10%", "100%"].map(|budget| halve(case, budget))).collect();
    let show = |it: &Consolidated| {
        format!("{:.3}, {} evictions, {} min", it.cost_after, it.evictions, it.last_change.as_secs() / 60)
    };
    let rows = cases
        .iter()
        .zip(&results)
        .map(|(case, [paced, free])| [case.name.clone(), format!("{:.3}", paced.cost_before), show(paced), show(free)]);
    let costs: Vec<_> =
        results.iter().map(|[paced, free]| [paced.cost_before, paced.cost_after, free.cost_after]).collect();
    let columns = || [0, 1, 2].map(|column| costs.iter().map(move |row| row[column]));
    let summary = [("mean", columns().map(mean)), ("worst", columns().map(|column| column.fold(0.0, f64::max)))];
    let summary = summary.map(|(name, [before, paced, free])| {
        [name.to_owned(), format!("{before:.3}"), format!("{paced:.3}"), format!("{free:.3}")]
    });
    print_table(
        "Cost over a fresh plan, once half the pods are gone",
        ["Case", "Before", "Budget 10%", "Budget 100%"],
        rows.chain(summary),
    );
}

/// 1,000 nodes of the type with the cheapest cores, each filled with one pod of each of 20 workloads.
fn full_fleet(case: &Case) -> World {
    let per_core = |it: &&Offering| (it.hourly * 1e9) as i64 / it.cpu_milli;
    let offering = case.offerings.iter().min_by_key(per_core).unwrap();
    let filler = Pods { cpu_milli: offering.cpu_milli, memory_mib: 1, count: NODES };
    let mut world = provisioned(Case { pods: vec![filler], ..case.clone() }.world());
    world.snapshot.pods.clear();
    let apps: Vec<Pod> = (0..NODES).map(|app| world.read_pod(constrained(app % 5, &format!("app-{app}")))).collect();
    let nodes = world.snapshot.nodes.clone();
    let mut random = StdRng::seed_from_u64(1);
    for (index, node) in nodes.keys().enumerate() {
        let weights = [(); PODS_PER_NODE].map(|()| random.random_range(1..=14));
        for (slot, weight) in weights.iter().enumerate() {
            let mut pod = Pod {
                name: format!("{node}-{slot}"),
                node: Some(node.clone()),
                ..apps[(index + slot * 7) % NODES].clone()
            };
            pod.requests[CPU] = offering.cpu_milli * weight / weights.iter().sum::<i64>();
            pod.requests[MEMORY] = random.random_range(1..=5) << 28;
            world.put_pod(pod);
        }
    }
    world
}

pub fn decision(case: &Case) {
    let mut world = full_fleet(case);
    let full = world.snapshot.clone();
    // Where any saving counts, no bound on the price spares a search.
    Arc::make_mut(&mut world.snapshot.classes["default"]).spec.scale_down.min_savings_percent = 0;
    let halve = |pod: &Pod| Arc::new(Pod { requests: pod.requests.with(CPU, pod.requests[CPU] / 2), ..pod.clone() });
    let halved =
        Snapshot { pods: full.pods.iter().map(|(key, pod)| (key.clone(), halve(pod))).collect(), ..full.clone() };
    let fleets = [
        ("Half empty", halved),
        ("Full, so that every node is tried in vain", full),
        ("Full, with minSavingsPercent 0", world.snapshot),
    ];
    let rows = fleets.map(|(name, snapshot)| {
        let (time, _) = measure(|| disruption::plan(&snapshot));
        let commands = disruption::plan(&snapshot).commands.into_iter();
        let disrupted: usize = commands
            .map(|command| if let disruption::Command::Begin { targets, .. } = command { targets.len() } else { 0 })
            .sum();
        [
            name.to_owned(),
            snapshot.nodes.len().to_string(),
            snapshot.pods.len().to_string(),
            format!("{} ms", time.as_millis()),
            disrupted.to_string(),
        ]
    });
    print_table("One consolidation decision", ["Fleet", "Nodes", "Pods", "Time", "Nodes disrupted"], rows);
}
