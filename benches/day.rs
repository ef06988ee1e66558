//! A day of bursty jobs on top of a daily cycle: what is billed, how many pods are evicted, and how long they wait.

mod node_group;

use std::{f64::consts::TAU, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use zimmerer::{
    model::Pod,
    simulate::{virtual_cluster::VirtualCluster, world::LOCATIONS},
};

use crate::{
    cases::{Case, manifest},
    print_table,
};

const TICK: Duration = Duration::from_secs(15);
const TICKS: u32 = 24 * 240;

/// A pod to come.
#[derive(Clone)]
pub struct Work {
    pub arrives: u32,
    pub cpu_milli: i64,
    pub memory_mib: i64,
    pub end: End,
}

#[derive(Clone, Copy)]
pub enum End {
    /// A replica, which is scaled away at this tick.
    At(u32),
    /// A job, which must run this many ticks on one node, and starts over when it is evicted.
    After(u32),
}

#[derive(Default)]
pub struct Totals {
    pub billed: f64,
    pub evictions: usize,
    /// In ticks, summed over the pods.
    pub pending: usize,
}

/// Three services whose replicas rise and fall once a day, and about four bursts an hour of jobs of 3 to 10 minutes.
fn work() -> Vec<Work> {
    let mut work = Vec::new();
    let mut random = StdRng::seed_from_u64(1);
    for (cpu_milli, memory_mib, fewest, most) in [(250, 512, 20, 60), (500, 2048, 6, 24), (1000, 1024, 4, 16)] {
        for replica in 0..most {
            let is_wanted = |tick: &u32| {
                let height = (1.0 - (TAU * f64::from(tick / 20 * 20) / f64::from(TICKS)).cos()) / 2.0;
                f64::from(replica) < f64::from(fewest) + f64::from(most - fewest) * height
            };
            if let Some(first) = (0..TICKS).find(is_wanted)
                && let Some(last) = (0..TICKS).rfind(is_wanted)
            {
                work.push(Work { arrives: first, cpu_milli, memory_mib, end: End::At(last + 1) });
            }
        }
    }
    for arrives in 0..TICKS {
        if random.random_ratio(1, 60) {
            let cores = random.random_range(1..=3);
            let job = Work {
                arrives,
                cpu_milli: cores * 1000,
                memory_mib: cores * 1536,
                end: End::After(random.random_range(12..=40)),
            };
            work.extend(vec![job; random.random_range(2..=12)]);
        }
    }
    work
}

struct Settings {
    consolidate_after: &'static str,
    use_paid_hour: bool,
}

fn with_zimmerer(case: &Case, work: &[Work], settings: &Settings) -> Totals {
    let mut world = Case { pods: Vec::new(), ..case.clone() }.world();
    let class = std::sync::Arc::make_mut(world.snapshot.classes.get_mut("default").unwrap());
    class.spec.scale_down.use_paid_hour = settings.use_paid_hour;
    class.spec.locations = vec![LOCATIONS[0].to_owned()];
    world.set_pool("default", json!({"disruption": {"consolidateAfter": settings.consolidate_after}}));
    let mut model = VirtualCluster::new(world);
    let mut pending = 0;
    // For each pod that exists, its work, and its node and since when.
    let mut live: Vec<(String, &Work, Option<String>, u32)> = Vec::new();
    for tick in 0..TICKS {
        for (index, work) in work.iter().enumerate().filter(|(_, work)| work.arrives == tick) {
            let pod = Pod {
                name: format!("pod-{index}"),
                ..model.world.read_pod(manifest("app", work.cpu_milli, work.memory_mib))
            };
            live.push((pod.key(), work, None, tick));
            model.world.put_pod(pod);
        }
        let snapshot = &mut model.world.snapshot;
        live.retain_mut(|(key, work, node, since)| {
            if snapshot.pods[&*key].node != *node {
                *node = snapshot.pods[&*key].node.clone();
                *since = tick;
            }
            let is_over = work.is_over(tick, node.as_ref().map(|_| *since));
            if is_over {
                snapshot.pods.remove(&*key);
                if let Some(node) = node.take() {
                    snapshot.pod_activity.insert(node, snapshot.now);
                }
            }
            !is_over
        });
        model.tick(TICK);
        pending += model.world.snapshot.pods.values().filter(|pod| pod.is_waiting()).count();
    }
    Totals { billed: model.billed(), evictions: model.evictions, pending }
}

impl Work {
    pub fn is_over(&self, tick: u32, running_since: Option<u32>) -> bool {
        match self.end {
            End::At(end) => tick >= end,
            End::After(ticks) => running_since.is_some_and(|since| tick >= since + ticks),
        }
    }
}

pub fn run(case: &Case) {
    let work = work();
    let ours = [
        Settings { consolidate_after: "0s", use_paid_hour: false },
        Settings { consolidate_after: "10m", use_paid_hour: false },
        Settings { consolidate_after: "0s", use_paid_hour: true },
    ]
    .map(|settings| {
        let paid_hour = if settings.use_paid_hour { ", usePaidHour" } else { "" };
        let name = format!("zimmerer, consolidateAfter {}{paid_hour}", settings.consolidate_after);
        (name, with_zimmerer(case, &work, &settings))
    });
    let holds_all = |it: &&crate::cases::Offering| {
        work.iter().all(|pod| pod.cpu_milli <= it.cpu_milli && pod.memory_mib <= it.memory_mib)
    };
    let groups = case
        .offerings
        .iter()
        .filter(holds_all)
        .map(|it| (format!("A node group of {}", it.name), node_group::run(it, &work)));
    let mut groups: Vec<_> = groups.collect();
    groups.sort_by(|one, other| one.1.billed.total_cmp(&other.1.billed));
    let rows = ours.into_iter().chain(groups.into_iter().take(3)).map(|(name, totals)| {
        let waited = totals.pending as f64 * TICK.as_secs_f64() / work.len() as f64;
        [name, format!("{:.2}", totals.billed), totals.evictions.to_string(), format!("{waited:.0} s")]
    });
    print_table(
        &format!("A day with {} pods", work.len()),
        ["Autoscaler", "Billed", "Evictions", "Pending, per pod"],
        rows,
    );
}
