//! Days and months on a virtual clock: what is billed, how many pods are evicted, and how long they wait.

mod lower_bound;
mod node_group;
mod planner;
pub mod replay;
mod workloads;

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use serde_json::json;
use zimmerer::{
    api::{Price, span},
    model::billing::{Bill, Tariff},
    simulate::world::START,
};

use self::{planner::Settings, workloads::Workload};
use crate::{cases::Case, print_table};

const TICK: Duration = Duration::from_secs(15);
const TICKS_AN_HOUR: u32 = 240;
const TICKS_A_DAY: u32 = 24 * TICKS_AN_HOUR;

#[derive(Default)]
struct Totals {
    billed: f64,
    evictions: usize,
    /// In ticks, summed over the pods.
    pending: usize,
}

impl Totals {
    fn pending_seconds_per_pod(&self, workload: &Workload) -> f64 {
        self.pending as f64 * TICK.as_secs_f64() / workload.work.len() as f64
    }
}

fn time_of(tick: u32) -> Timestamp {
    span::after(START, TICK * tick)
}

/// What a server costs that runs from one tick to another.
fn bill(hourly: f64, created: u32, deleted: u32) -> f64 {
    let tariff = Tariff::of_hourly(Price(1_000_000).times(hourly));
    Bill { tariff, created: time_of(created) }.until(time_of(deleted)).as_f64()
}

/// The server type with which a node group has the lowest bill.
fn best_node_group<'a>(case: &'a Case, workload: &Workload) -> Option<(&'a str, Totals)> {
    let mut offerings = Vec::from_iter(&case.offerings);
    offerings
        .retain(|it| workload.work.iter().all(|pod| pod.cpu_milli <= it.cpu_milli && pod.memory_mib <= it.memory_mib));
    let groups = offerings.into_iter().map(|it| (&*it.name, node_group::run(it, workload)));
    groups.min_by(|one, other| one.1.billed.total_cmp(&other.1.billed))
}

const HEADER: [&str; 6] = ["Workload", "Group", "Billed", "Lower bound", "Evictions", "Pending, per pod, in s"];

/// Each cell has zimmerer's figure, the node group's, and their ratio.
fn compare(case: &Case, name: String, workload: &Workload, settings: &Settings) -> Option<[String; 6]> {
    let (group, theirs) = best_node_group(case, workload)?;
    let ours = planner::run(case, workload, settings);
    let ratio = |ours: f64, theirs: f64| if theirs > 0.0 { format!(" = {:.2}", ours / theirs) } else { String::new() };
    let cell = |digits: usize, figure: &dyn Fn(&Totals) -> f64| {
        format!("{:.digits$} / {:.digits$}{}", figure(&ours), figure(&theirs), ratio(figure(&ours), figure(&theirs)))
    };
    let bound = lower_bound::of(&case.offerings, workload);
    Some([
        name,
        group.to_owned(),
        cell(2, &|it| it.billed),
        format!("{bound:.2}{}", ratio(bound, theirs.billed)),
        cell(0, &|it| it.evictions as f64),
        cell(0, &|it| it.pending_seconds_per_pod(workload)),
    ])
}

pub fn run(case: &Case, trace: Option<&Path>) -> anyhow::Result<()> {
    let trace = trace.map(workloads::trace).transpose()?;
    let mut all: Vec<Workload> = (1..=5).map(workloads::day).collect();
    all.extend((1..=3).map(workloads::continuous_integration));
    all.extend([workloads::steady("Steady month", 31), workloads::steady("Steady quarter", 90)]);
    all.extend(trace);
    let rows = all.iter().filter_map(|it| compare(case, it.name.clone(), it, &Settings::default()));
    print_table("zimmerer with default settings / the best node group", HEADER, rows);

    let first = &all[0];
    let waits = Some(json!({"disruption": {"consolidateAfter": "10m"}}));
    let rows = [
        ("usePaidHour: true", Settings { use_paid_hour: Some(true), pool: None }),
        ("usePaidHour: false", Settings { use_paid_hour: Some(false), pool: None }),
        ("consolidateAfter: 10m", Settings { use_paid_hour: None, pool: waits }),
    ];
    let rows = rows.into_iter().filter_map(|(name, it)| compare(case, format!("{}, {name}", first.name), first, &it));
    print_table("With other settings", HEADER, rows);
    Ok(())
}
