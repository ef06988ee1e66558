//! Checks the virtual clock: the same jobs run once on it, and once in real time with the real kube-scheduler.

use std::time::Duration;

use jiff::Timestamp;
use sandbox::{Object, Sandbox, hetzner::Record, manifests::*};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use zimmerer::{api::span, simulate::virtual_cluster::BOOT};

use super::{
    TICK, TICKS_AN_HOUR, Totals, bill,
    planner::{self, Settings},
    workloads::{self, End, Workload},
};
use crate::{cases::Case, live, print_table};

/// The end of the CI cluster's working day, so that both growing and shrinking are seen.
const STARTS_AT: u32 = 17 * TICKS_AN_HOUR + TICKS_AN_HOUR / 4;

pub async fn run(case: &Case, duration: Duration) -> anyhow::Result<()> {
    let ticks = (duration.div_duration_f64(TICK) as u32).clamp(1, 24 * TICKS_AN_HOUR);
    let workload = workloads::continuous_integration(1).excerpt(STARTS_AT, ticks);
    let on_virtual_clock = planner::run(case, &workload, &Settings::default());
    let in_real_time = in_sandbox(case, &workload).await?;
    let rows = [("Virtual clock", on_virtual_clock), ("Sandbox", in_real_time)].map(|(name, totals)| {
        let pending = format!("{:.0} s", totals.pending_seconds_per_pod(&workload));
        [name.to_owned(), format!("{:.3}", totals.billed), totals.evictions.to_string(), pending]
    });
    let title = format!("{} jobs of the CI cluster in {} minutes", workload.work.len(), duration.as_secs() / 60);
    print_table(&title, ["Run", "Billed", "Evictions", "Pending, per pod"], rows);
    Ok(())
}

async fn in_sandbox(case: &Case, workload: &Workload) -> anyhow::Result<Totals> {
    let sandbox = Sandbox::builder().binary(live::binary()?).start().await?;
    case.size_nodes_of(&sandbox);
    sandbox.kubelets.configure(|kubelet| kubelet.boot_delay = BOOT);
    sandbox.apply(class("default")).await;
    sandbox.apply(case.pool()).await;
    let controller = sandbox.controller().start().await;
    let mut pending = 0;
    let start = Instant::now();
    let replay = async {
        for tick in 0..workload.ticks {
            for (index, work) in workload.arriving_at(tick) {
                let (cpu, memory) = (format!("{}m", work.cpu_milli), format!("{}Mi", work.memory_mib));
                sandbox.create(job(&format!("job-{index}"), &cpu, &memory)).await;
            }
            // Halfway through the tick, a pod that has room at once has been bound.
            sleep_until(start + TICK * tick + TICK / 2).await;
            pending += sandbox.list("Pod").await.iter().filter(|pod| pod["spec"]["nodeName"].is_null()).count();
            sleep_until(start + TICK * (tick + 1)).await;
            for pod in sandbox.list("Pod").await.iter().filter(|pod| has_done_its_work(workload, pod)) {
                let ends = json!({"metadata": {"annotations": {"sandbox/phase": "Succeeded"}}});
                // It may have been evicted just now.
                _ = sandbox.try_patch("Pod", pod.name(), ends).await;
            }
        }
        Ok(())
    };
    live::while_running(&controller, replay).await?;

    let deleted = sandbox.hetzner.deleted();
    let bill_of = |created: &Record| {
        let end = deleted.iter().find(|it| it.server.id == created.server.id).map_or_else(Timestamp::now, |it| it.time);
        bill(created.server.hourly, 0, span::between(created.time, end).div_duration_f64(TICK).ceil() as u32)
    };
    let evictions = sandbox.events("Evicted").await.len();
    Ok(Totals { billed: sandbox.hetzner.created().iter().map(bill_of).sum(), evictions, pending })
}

fn has_done_its_work(workload: &Workload, pod: &Value) -> bool {
    let index = pod["metadata"]["labels"]["app"].as_str().and_then(|app| app.strip_prefix("job-")?.parse().ok());
    let started = pod["status"]["startTime"].as_str().and_then(|time| time.parse().ok());
    if let Some(End::After(ticks)) = index.map(|index: usize| workload.work[index].end)
        && let Some(started) = started
    {
        pod["status"]["phase"] == "Running" && span::between(started, Timestamp::now()) + TICK / 2 >= TICK * ticks
    } else {
        false
    }
}
