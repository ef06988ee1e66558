//! What must hold for every random workload. `SEEDS=0..5000` tries more of them, or `SEEDS=7..8` one.

use std::{ops::Range, thread};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{generator::workload, scene::Scene};

fn seeds() -> Range<u64> {
    let range = std::env::var("SEEDS").unwrap_or("0..50".to_owned());
    let (first, end) = range.split_once("..").expect("SEEDS is written like 0..5000");
    first.parse().unwrap()..end.parse().unwrap()
}

/// For every other seed.
fn with_buffer(seed: u64, objects: Vec<Value>, buffer: [Value; 2]) -> impl Iterator<Item = Value> {
    objects.into_iter().chain(buffer.into_iter().filter(move |_| seed % 2 == 1))
}

fn for_every_seed(property: impl Fn(u64) -> Result<(), String> + Sync) {
    let remaining = Mutex::new(seeds());
    let next_seed = || remaining.lock().next();
    let failures = Mutex::new(Vec::new());
    // These are the slowest tests that need no control plane, so every core takes a share of the seeds.
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    if let Err(problem) = property(seed) {
                        failures.lock().push(format!("seed {seed}: {problem}"));
                    }
                }
            });
        }
    });
    let failures = failures.into_inner();
    assert!(failures.is_empty(), "{} seeds fail:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn the_checker_accepts_every_plan() {
    let pods = Mutex::new(0);
    let placed = Mutex::new(0);
    for_every_seed(|seed| {
        let workload = workload(seed);
        let mut scene = Scene::new(with_buffer(seed, workload.objects, workload.buffer));
        for (number, wave) in workload.waves.into_iter().enumerate() {
            *pods.lock() += wave.len();
            scene.apply(wave);
            let plan = scene.store_plan();
            *placed.lock() += plan.placements.len();
            scene.check(&plan).map_err(|problem| format!("wave {number}: {problem}"))?;
            scene.carry_out(&plan);
        }
        Ok(())
    });
    let pods = pods.into_inner();
    let placed = placed.into_inner();
    assert!(placed * 2 > pods, "refusing pods is always valid, and only {placed} of {pods} have a node");
}

#[test]
fn planning_again_launches_nothing() {
    let launches_nothing = |scene: &Scene, when: String| match scene.plan().claims.first() {
        Some(claim) => Err(format!("{when}, a node is launched for {:?}", claim.pods.first())),
        None => Ok(()),
    };
    for_every_seed(|seed| {
        let workload = workload(seed);
        let mut scene = Scene::new(with_buffer(seed, workload.objects, workload.buffer));
        for (number, wave) in workload.waves.into_iter().enumerate() {
            scene.apply(wave);
            let plan = scene.store_plan();
            launches_nothing(&scene, format!("with wave {number} in flight"))?;
            scene.carry_out(&plan);
            launches_nothing(&scene, format!("with wave {number} running"))?;
        }
        Ok(())
    });
}

#[test]
fn equal_clusters_get_equal_plans() {
    let outcome = |seed| {
        let workload = workload(seed);
        let plan =
            Scene::new(with_buffer(seed, workload.objects, workload.buffer).chain(workload.waves.concat())).plan();
        let claims = plan.claims.into_iter().map(|planned| (planned.pods.clone(), json!(planned.into_claim("00001"))));
        (plan.refused, Vec::from_iter(claims))
    };
    for_every_seed(|seed| if outcome(seed) == outcome(seed) { Ok(()) } else { Err("the plans differ".to_owned()) });
}
