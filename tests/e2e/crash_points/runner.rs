//! Runs a scenario once undisturbed, and then once for each chosen write, with a kill after that write.

use std::env;

use anyhow::{Result, ensure};
use futures::FutureExt;
use sandbox::*;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    checker::{Checker, Projection, Totals},
    tripwire::{Point, Tripwire},
};
use crate::{rollout::steps::settle, support::*};

const SETTINGS: &[(&str, &str)] = &[
    // Only ever written into user data.
    ("API_SERVER_URL", "https://api.example.com:6443"),
    // A server that is mistaken for an orphan goes at once.
    ("ORPHAN_GRACE_PERIOD", "0s"),
    ("BATCH_MAX_DURATION", "500ms"),
];

pub struct Scenario<Change> {
    pub name: &'static str,
    /// Applied and brought to `before` ahead of each run.
    pub manifests: Vec<Value>,
    pub before: Totals,
    /// Made while no controller runs, so that every write that follows from it is seen.
    pub change: Change,
    pub after: Totals,
}

struct Run {
    writes: Vec<Point>,
    has_crashed: bool,
    end: Projection,
}

/// The number of points to try, and the seed.
fn sample() -> (usize, String) {
    let count = match env::var("CRASH_POINTS").as_deref() {
        Ok("all") => usize::MAX,
        Ok(count) => count.parse().expect("CRASH_POINTS is a number or `all`"),
        Err(_) => 3,
    };
    (count, env::var("CRASH_POINTS_SEED").unwrap_or_else(|_| "1".to_owned()))
}

/// The kinds of write take turns, or a sample would hold little but updates of a status.
fn shuffle(mut points: Vec<Point>, seed: &str) -> Vec<Point> {
    let lot = |text: &str| Sha256::digest(format!("{seed} {text}")).to_vec();
    points.sort_by_cached_key(|point| lot(&point.to_string()));
    let drawn = points.clone();
    points.sort_by_cached_key(|point| {
        (drawn.iter().filter(|other| other.kind == point.kind).position(|other| other == point), lot(&point.kind))
    });
    points
}

async fn new_sandbox() -> Sandbox {
    let sandbox = Sandbox::start(BINARY).await;
    sandbox.hetzner.set_rate_limit(1_000_000, 1000.0);
    sandbox.hetzner.set_rate_remaining(1_000_000);
    sandbox
}

/// Leaves the sandbox as it was at first.
async fn clear(sandbox: &Sandbox) {
    let kinds = ["NodePool", "Deployment", "Pod", "NodeClaim", "HCloudNodeClass"];
    for kind in kinds {
        for object in sandbox.list(kind).await {
            sandbox.delete(kind, object.name()).await;
        }
    }
    let is_empty = async || {
        for kind in kinds.into_iter().chain(["ReplicaSet", "Node"]) {
            if !sandbox.list(kind).await.is_empty() {
                return false;
            }
        }
        sandbox.hetzner.servers().is_empty() && sandbox.hetzner.placement_groups().is_empty()
    };
    sandbox.wait_for("the sandbox to be empty again", is_empty).await;
}

impl<Change: AsyncFn(&Sandbox)> Scenario<Change> {
    pub async fn survives_crashes(self) {
        let name = self.name;
        let (wanted, seed) = sample();
        let mut sandbox = new_sandbox().await;
        let clean = self.run(&sandbox, None).await.unwrap_or_else(|error| panic!("without a crash: {error:#}"));
        let points = shuffle(clean.writes, &format!("{seed} {name}"));
        let mut survived = 0;
        let mut failures = Vec::new();
        for point in &points {
            if survived + failures.len() == wanted {
                break;
            }
            let run = self.run(&sandbox, Some(point)).await.and_then(|run| {
                ensure!(run.end == clean.end, "it came to {:#?}\nand a clean run to {:#?}", run.end, clean.end);
                Ok(run)
            });
            match run {
                Ok(Run { has_crashed: true, .. }) => {
                    println!("{name}: converged after a kill at {point}");
                    survived += 1;
                }
                // Two updates of a status may be merged into one.
                Ok(_) => println!("{name}: {point} did not occur this time"),
                Err(error) => {
                    println!("{name}: FAILED after a kill at {point}: {error:#}");
                    failures.push(point.to_string());
                    sandbox = new_sandbox().await;
                }
            }
        }
        println!("{name}: {} points, {survived} survived, {} failed, seed {seed}", points.len(), failures.len());
        assert!(failures.is_empty(), "{name} does not survive a kill at {failures:?}");
        assert!(survived > 0, "{name} was never interrupted");
    }

    async fn run(&self, sandbox: &Sandbox, fatal: Option<&Point>) -> Result<Run> {
        let start = |proxy| sandbox.controller().envs(BRISK).envs(SETTINGS).proxy(proxy).spawn();
        let earlier_proxy = sandbox.proxy().await;
        let proxy = sandbox.proxy().await;
        if !self.manifests.is_empty() {
            let checker = Checker::new(sandbox);
            for manifest in &self.manifests {
                sandbox.apply(manifest.clone()).await;
            }
            let _controller = start(&earlier_proxy).await;
            checker.reaches(&self.before).await?;
        }
        (self.change)(sandbox).await;

        let checker = Checker::new(sandbox);
        let availability = Availability::watch(sandbox).await;
        let tripwire = Tripwire::set(&sandbox.hetzner, &proxy, fatal);
        let (watch_drain, came_first) = checker.replacement_comes_first(&proxy).remote_handle();
        let mut controller = start(&proxy).await;
        let run = tokio::select! {
            run = self.follow(sandbox, &checker, &mut controller, tripwire) => run?,
            never = watch_drain.then(|()| std::future::pending()) => never,
        };
        if self.after.created > 0 && self.after.deleted > 0 {
            ensure!(came_first.now_or_never() == Some(true), "the drain began before a replacement was Ready");
        }
        if self.after.running_pods > 0 {
            ensure!(availability.gaps().is_empty(), "a workload lost its last Ready pod: {:?}", availability.gaps());
        }
        clear(sandbox).await;
        Ok(run)
    }

    async fn follow(
        &self,
        sandbox: &Sandbox,
        checker: &Checker<'_>,
        controller: &mut Controller,
        tripwire: Tripwire,
    ) -> Result<Run> {
        let undisturbed = async {
            controller.ready().await;
            checker.comes_to_rest(controller, &self.after).await
        };
        tokio::select! {
            biased;
            () = tripwire.tripped() => controller.kill(),
            end = undisturbed => return Ok(Run { writes: tripwire.writes(), has_crashed: false, end: end? }),
        }
        let writes = tripwire.writes();
        drop(tripwire);
        // A simulated server boots as fast as the controller does, which would hide a drain that does not wait.
        sandbox.kubelets.set_join(|_| Join::NeverReady);
        controller.restart().await;
        settle(sandbox, controller).await;
        sandbox.kubelets.set_join(|_| Join::Joins);
        Ok(Run { writes, has_crashed: true, end: checker.comes_to_rest(controller, &self.after).await? })
    }
}
