//! Time and memory of one plan, on the mix of constraints that Karpenter's benchmark has.

use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use zimmerer::{
    api::names::label::{HOSTNAME, ZONE},
    model::{
        Pod,
        amounts::{CPU, MEMORY},
    },
    plan::provisioning,
    simulate::world::{World, server_type},
};

use crate::{HEAP, cases::manifest, first_fit, print_table};

const SERVER_TYPES: i64 = 400;
/// Each fifth of the pods is split among this many workloads, but for the last, whose pods all repel each other.
const WORKLOADS: usize = 7;
const RUNS: usize = 5;

pub fn constrained(fifth: usize, app: &str) -> Value {
    let selector = json!({"matchLabels": {"app": app}});
    let spread = |key| json!([{"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]);
    let term = |key| json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": key, "labelSelector": selector}]});
    let mut pod = manifest(app, 0, 0);
    match fifth {
        1 => pod["spec"]["topologySpreadConstraints"] = spread(ZONE),
        2 => pod["spec"]["topologySpreadConstraints"] = spread(HOSTNAME),
        3 => pod["spec"]["affinity"]["podAffinity"] = term(ZONE),
        4 => pod["spec"]["affinity"]["podAntiAffinity"] = term(HOSTNAME),
        _ => {}
    }
    pod
}

#[derive(Clone, Copy)]
enum PodSizes {
    Thirty,
    AllDistinct,
}

fn world(pods: usize, sizes: PodSizes) -> World {
    let sized = |cores| server_type(&format!("t{cores}"), cores, cores as f64 * 2.0, 0.0008 + cores as f64 * 0.004);
    let mut world = World::new((1..=SERVER_TYPES).map(sized).collect());
    world.set_pool("default", json!({}));
    let apps = (0..5).flat_map(|fifth| {
        (0..WORKLOADS).map(move |app| (fifth, format!("app-{fifth}-{}", if fifth == 4 { 0 } else { app })))
    });
    let templates: Vec<Pod> = apps.map(|(fifth, app)| world.read_pod(constrained(fifth, &app))).collect();
    let mut random = StdRng::seed_from_u64(1);
    for index in 0..pods {
        let mut pod = Pod {
            name: format!("pod-{index}"),
            ..templates[index % 5 * WORKLOADS + random.random_range(..WORKLOADS)].clone()
        };
        match sizes {
            PodSizes::AllDistinct => {
                pod.requests[CPU] = random.random_range(100..=1500);
                pod.requests[MEMORY] = (random.random_range(100..4096) << 20) + index as i64;
            }
            PodSizes::Thirty => {
                let cpu = [100, 250, 500, 1000, 1500];
                let memory = [100, 256, 512, 1024, 2048, 4096];
                pod.requests[CPU] = cpu[random.random_range(..cpu.len())];
                pod.requests[MEMORY] = memory[random.random_range(..memory.len())] << 20;
            }
        }
        world.put_pod(pod);
    }
    world
}

/// The median time, and the most heap that a run added, in MiB.
pub fn measure<T>(mut run: impl FnMut() -> T) -> (Duration, f64) {
    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    let mut times = [(); RUNS].map(|()| {
        let started = Instant::now();
        std::hint::black_box(run());
        started.elapsed()
    });
    times.sort();
    (times[RUNS / 2], (HEAP.peak_usage() - before) as f64 / f64::from(1 << 20))
}

pub fn run() {
    let mut rows = Vec::new();
    for (requests, sizes) in [("30 sizes", PodSizes::Thirty), ("all distinct", PodSizes::AllDistinct)] {
        let measured = [2_000, 20_000].map(|pods| {
            let mut world = world(pods, sizes);
            let ours = measure(|| provisioning::plan(&world.snapshot));
            let baseline = measure(|| first_fit::plan(&world.snapshot).len());
            let baseline_cost = first_fit::hourly_cost(&first_fit::plan(&world.snapshot));
            let planned = provisioning::plan(&world.snapshot);
            assert!(planned.refused.is_empty(), "some pods have no node");
            world.carry_out(planned.claims);
            let show = |(time, heap): (Duration, f64), cost: f64| {
                format!("{} ms, {heap:.1} MiB, {cost:.2} an hour", time.as_millis())
            };
            rows.push([
                requests.to_owned(),
                pods.to_string(),
                show(ours, world.hourly_cost()),
                show(baseline, baseline_cost),
            ]);
            [ours, baseline]
        });
        let [ours, baseline] = [0, 1].map(|it| {
            let small = measured[0][it];
            let large = measured[1][it];
            format!("{:.1} x time, {:.1} x memory", large.0.div_duration_f64(small.0), large.1 / small.1)
        });
        rows.push([requests.to_owned(), "10 x".to_owned(), ours, baseline]);
    }
    print_table("One plan on 400 server types in 3 locations", ["Requests", "Pods", "zimmerer", "First fit"], rows);
}
