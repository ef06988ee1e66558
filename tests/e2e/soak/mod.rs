//! A seeded soak: pod churn and class edits under every kind of fault, judged by a checker that stands apart.
//!
//! The seed decides what is dealt and in which order. How that interleaves with the controller is up to the machine.
//! `hack/soak` runs other seeds and longer runs, through `SOAK_SEED` and `SOAK_STEPS`.

mod bad_histories;
mod checker;
mod faults;
mod history;
mod recorder;
mod users;
mod world;

use std::{collections::BTreeMap, fmt::Write, path::Path, time::Duration};

use checker::{Rule, Violation};
use faults::{DECKS, Kind};
use history::{End, History};
use rand::{
    SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use serde_json::json;
use tokio::time::{Instant, sleep};
use world::*;

/// The longest wait for a fault to strike or for the cluster to come to rest. Only a failure reaches it.
const PATIENCE: Duration = Duration::from_secs(180);
/// Longer than every grace period and retry of the soak's settings.
const STAYS_FOR: Duration = Duration::from_secs(5);

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(0, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number: {text:?}")))
}

#[tokio::test]
async fn the_promises_hold_through_a_soak_of_every_fault() {
    let seed = setting("SOAK_SEED");
    let steps = setting("SOAK_STEPS") as usize;
    let mut dice = StdRng::seed_from_u64(seed);
    let [first, second, users] = [(); 3].map(|()| StdRng::from_rng(&mut dice));
    let world = World::start().await;

    let dealing = async { tokio::join!(deal(&world, DECKS[0], steps, first), deal(&world, DECKS[1], steps, second)) };
    let dealt = tokio::select! {
        (first, second) = dealing => [first, second].concat(),
        () = world.work(users) => unreachable!("the users never stop"),
    };
    let mut violations = Vec::from_iter(come_to_rest(&world).await.err().map(|unrest| (Rule::Convergence, unrest)));
    let missed = dealt.iter().filter(|(_, strikes)| strikes.is_none());
    violations.extend(missed.map(|(kind, _)| (Rule::Coverage, format!("{kind:?} never struck"))));
    let history = world.history().await;
    violations.extend(checker::check(&history));

    println!("{}", report(seed, world.recorder.now(), &dealt, &history, &violations));
    if !violations.is_empty() {
        let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("soak-{seed}.log"));
        std::fs::write(&file, evidence(&world, &history).await).unwrap();
        panic!("seed {seed}: {violations:#?}\nThe whole run is in {}", file.display());
    }
}

/// Deals each fault of the deck once, and more at random up to `steps`. Returns how often each struck.
async fn deal(world: &World, deck: &[Kind], steps: usize, mut dice: StdRng) -> Vec<(Kind, Option<usize>)> {
    let mut cards = deck.to_vec();
    cards.extend((deck.len()..steps).filter_map(|_| deck.choose(&mut dice)));
    cards.shuffle(&mut dice);
    let mut dealt = Vec::new();
    for kind in cards {
        world.note(format!("deals {kind:?}"));
        let strikes = world.deal(kind, &mut dice).await;
        dealt.push((kind, strikes));
        if strikes.is_none() {
            break;
        }
    }
    dealt
}

async fn come_to_rest(world: &World) -> Result<(), String> {
    let hetzner = &world.sandbox.hetzner;
    world.note("the faults end".to_owned());
    hetzner.clear_faults();
    world.scale(CHURN_AT_REST).await;
    // The search for savings backs off, so it could rightly stir the cluster at any later time.
    world.edit("NodePool", CHURN.name, json!({"disruption": {"consolidationPolicy": "WhenEmpty"}})).await;
    // The pool may have learned by now to keep its empty nodes for their paid hour.
    world.edit("HCloudNodeClass", CHURN.class, json!({"scaleDown": {"usePaidHour": false}})).await;
    let began = Instant::now();
    while let Some(unrest) = world.unrest().await {
        if began.elapsed() > PATIENCE {
            return Err(format!("no rest: {unrest}"));
        }
        sleep(Duration::from_millis(500)).await;
    }

    world.note("at rest".to_owned());
    let turnover = || (hetzner.created().len(), hetzner.deleted().len());
    let before = turnover();
    for class in [STEADY.class, CHURN.class] {
        world.respell(class).await;
    }
    tokio::join!(sleep(STAYS_FOR), crate::support::listings(&world.sandbox, 6));
    match world.unrest().await {
        Some(unrest) => Err(format!("the rest did not last: {unrest}")),
        None if turnover() != before => Err("servers came or went after the cluster was at rest".to_owned()),
        None => Ok(()),
    }
}

fn report(
    seed: u64,
    seconds: f64,
    dealt: &[(Kind, Option<usize>)],
    history: &History,
    violations: &[Violation],
) -> String {
    let mut by_kind = BTreeMap::<Kind, (usize, usize)>::new();
    for (kind, strikes) in dealt {
        let (deals, total) = by_kind.entry(*kind).or_default();
        *deals += 1;
        *total += strikes.unwrap_or_default();
    }
    let mut report = format!("seed {seed}: {} faults in {seconds:.0} s\n", dealt.len());
    for (kind, (deals, strikes)) in by_kind {
        _ = writeln!(report, "  {:<20} dealt {deals}, struck {strikes}", format!("{kind:?}"));
    }
    let ended = |how| history.servers.iter().filter(|server| server.ended(how)).count();
    let created = history.servers.len();
    let deleted = ended(End::Deleted) + ended(End::Stillborn);
    _ = writeln!(report, "  servers: {created} created, {deleted} deleted, {} deleted by hand", ended(End::ByHand));
    report + &format!("  violations: {}", violations.len())
}

async fn evidence(world: &World, history: &History) -> String {
    let mut lines = world.diary.borrow().clone();
    lines.extend(history.servers.iter().map(|server| format!("{server:?}")));
    lines.extend(history.writes.iter().map(|(time, write)| format!("{time:.2}s {write:?}")));
    lines.extend(history.changes.iter().map(|change| format!("{change:?}")));
    lines.extend([world.controller.logs(), world.sandbox.report().await]);
    lines.join("\n")
}
