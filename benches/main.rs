//! Measures what `docs/performance.md` reports. Run it through `hack/bench`.

mod cases;
mod consolidation;
mod day;
mod estimate;
mod first_fit;
mod live;
mod packing;
mod scheduled;
mod speed;

use std::{path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum};
use comfy_table::{Table, presets::ASCII_MARKDOWN};
use zimmerer::api::span;

#[global_allocator]
static HEAP: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    /// Planned cost on the packing cases
    Packing,
    /// Time and memory of one plan
    Speed,
    /// Cost once the real kube-scheduler runs every pod of the 100-pod cases
    Scheduled,
    /// Cost after consolidating, once half the pods are gone
    Consolidation,
    /// Time of one consolidation decision on a large cluster
    Decision,
    /// Time of `zimmerer estimate` on the dump of a large cluster
    Estimate,
    /// Billed cost, evictions and pending time over simulated days and months, beside a node group
    Day,
    /// The same jobs on the virtual clock and with the real kube-scheduler
    Replay,
    /// From an unschedulable pod to the create request
    Latency,
    /// The wait of a pod that fits a CapacityBuffer
    Buffer,
    /// Hetzner requests per server in a burst
    Burst,
    /// Requests and writes at rest
    Rest,
    /// Peak memory when idle and with 1,000 pods
    Memory,
    /// Peak memory with 10,000 pods on 500 nodes, and the time to adopt those
    Scale,
    /// Time until a standby takes over
    Failover,
    /// Time without a Ready pod through an image roll, a consolidation and a bad image
    Availability,
}

#[derive(Parser)]
#[command(name = "hack/bench")]
struct Arguments {
    /// By default, all of them
    benchmarks: Vec<Benchmark>,
    /// The packing cases
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/packing-cases.json"))]
    cases: PathBuf,
    /// Real job arrivals for `day`, in the format of openb_pod_list_default.csv from Alibaba's cluster-trace-gpu-v2023
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// How long `replay` runs
    #[arg(long, default_value = "75m", value_parser = span::parse)]
    replay_for: Duration,
    #[command(flatten)]
    subject: live::Subject,
}

fn print_table<const N: usize>(title: &str, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    println!("{title}\n\n{}\n", Table::new().load_style(ASCII_MARKDOWN).set_header(header).add_rows(rows));
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len();
    values.sum::<f64>() / count as f64
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let cases = cases::read(&arguments.cases)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let subject = &arguments.subject;
    for benchmark in Benchmark::value_variants() {
        if !arguments.benchmarks.is_empty() && !arguments.benchmarks.contains(benchmark) {
            continue;
        }
        match benchmark {
            Benchmark::Packing => packing::run(&cases),
            Benchmark::Speed => speed::run(),
            Benchmark::Scheduled => runtime.block_on(scheduled::run(&cases))?,
            Benchmark::Consolidation => consolidation::run(&cases),
            Benchmark::Decision => consolidation::decision(&cases[0]),
            Benchmark::Estimate => runtime.block_on(estimate::run())?,
            Benchmark::Day => day::run(&cases[0], arguments.trace.as_deref())?,
            Benchmark::Replay => runtime.block_on(day::replay::run(&cases[0], arguments.replay_for))?,
            Benchmark::Latency => runtime.block_on(live::latency(subject))?,
            Benchmark::Buffer => runtime.block_on(live::buffer_wait(subject))?,
            Benchmark::Burst => runtime.block_on(live::burst(subject))?,
            Benchmark::Rest => runtime.block_on(live::rest(subject))?,
            Benchmark::Memory => runtime.block_on(live::memory(subject))?,
            Benchmark::Scale => runtime.block_on(live::scale(subject))?,
            Benchmark::Availability => runtime.block_on(live::availability(subject))?,
            Benchmark::Failover => runtime.block_on(live::failover(subject))?,
        }
    }
    Ok(())
}
