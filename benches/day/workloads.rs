//! The pods of each workload, and when they come and go.

use std::{f64::consts::TAU, path::Path};

use anyhow::{Context, ensure};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde::Deserialize;

use super::{TICK, TICKS_A_DAY, TICKS_AN_HOUR};

const TICKS_A_MINUTE: u32 = TICKS_AN_HOUR / 60;
/// Each with its millicores, its mebibytes, and its fewest and most replicas.
const SERVICES: [(i64, i64, u32, u32); 3] = [(250, 512, 20, 60), (500, 2048, 6, 24), (1000, 1024, 4, 16)];
/// What a cx53 holds. A larger job would compare server families, and not autoscalers.
const LARGEST_JOB: (i64, i64) = (15_900, 30_274);
const LONGEST_TRACE_IN_DAYS: u32 = 366;

pub struct Workload {
    pub name: String,
    pub ticks: u32,
    /// In order of arrival.
    pub work: Vec<Work>,
}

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

impl Work {
    pub fn is_over(&self, tick: u32, running_since: Option<u32>) -> bool {
        match self.end {
            End::At(end) => tick >= end,
            End::After(ticks) => running_since.is_some_and(|since| tick >= since.saturating_add(ticks)),
        }
    }
}

impl Workload {
    fn new(name: impl Into<String>, ticks: u32, mut work: Vec<Work>) -> Self {
        work.sort_by_key(|work| work.arrives);
        Self { name: name.into(), ticks, work }
    }

    pub fn arriving_at(&self, tick: u32) -> impl Iterator<Item = (usize, &Work)> {
        let first = self.work.partition_point(|work| work.arrives < tick);
        (first..).zip(&self.work[first..]).take_while(move |(_, work)| work.arrives == tick)
    }

    /// These ticks of it, with the pods that arrive in them.
    pub fn excerpt(mut self, start: u32, ticks: u32) -> Self {
        self.work.retain(|work| (start..start + ticks).contains(&work.arrives));
        for work in &mut self.work {
            work.arrives -= start;
        }
        Self { ticks, ..self }
    }
}

/// Three services whose replicas rise and fall once a day, and about four bursts an hour of jobs of 3 to 10 minutes.
pub fn day(seed: u64) -> Workload {
    let mut work = Vec::new();
    let mut random = StdRng::seed_from_u64(seed);
    for (cpu_milli, memory_mib, fewest, most) in SERVICES {
        for replica in 0..most {
            let is_wanted = |tick: &u32| {
                let height = (1.0 - (TAU * f64::from(tick / 20 * 20) / f64::from(TICKS_A_DAY)).cos()) / 2.0;
                f64::from(replica) < f64::from(fewest) + f64::from(most - fewest) * height
            };
            if let Some(first) = (0..TICKS_A_DAY).find(is_wanted)
                && let Some(last) = (0..TICKS_A_DAY).rfind(is_wanted)
            {
                work.push(Work { arrives: first, cpu_milli, memory_mib, end: End::At(last + 1) });
            }
        }
    }
    for arrives in 0..TICKS_A_DAY {
        if random.random_ratio(1, 60) {
            let cores = random.random_range(1..=3);
            let end = End::After(random.random_range(12..=40));
            let job = Work { arrives, cpu_milli: cores * 1000, memory_mib: cores * 1536, end };
            work.extend(vec![job; random.random_range(2..=12)]);
        }
    }
    Workload::new(format!("Day, seed {seed}"), TICKS_A_DAY, work)
}

/// The same three services, halfway between their fewest and most replicas, from the first of January.
pub fn steady(name: &str, days: u32) -> Workload {
    let ticks = days * TICKS_A_DAY;
    let replicas = SERVICES.into_iter().flat_map(|(cpu_milli, memory_mib, fewest, most)| {
        vec![Work { arrives: 0, cpu_milli, memory_mib, end: End::At(ticks) }; fewest.midpoint(most) as usize]
    });
    Workload::new(name, ticks, replicas.collect())
}

/// A day of pipelines of 1 to 8 jobs, of 1 to 4 cores and 1 to 15 minutes each. About twelve start in each hour from 8
/// to 18 o'clock, and one in each other hour.
pub fn continuous_integration(seed: u64) -> Workload {
    let mut work = Vec::new();
    let mut random = StdRng::seed_from_u64(seed);
    for arrives in 0..TICKS_A_DAY {
        let pipelines_an_hour = if (8..18).contains(&(arrives / TICKS_AN_HOUR)) { 12 } else { 1 };
        if random.random_ratio(pipelines_an_hour, TICKS_AN_HOUR) {
            for _ in 0..random.random_range(1..=8) {
                let cores = random.random_range(1..=4);
                let end = End::After(random.random_range(TICKS_A_MINUTE..=15 * TICKS_A_MINUTE));
                work.push(Work { arrives, cpu_milli: cores * 1000, memory_mib: cores * 1536, end });
            }
        }
    }
    Workload::new(format!("CI, seed {seed}"), TICKS_A_DAY, work)
}

/// The columns of Alibaba's `openb_pod_list_default.csv` that are used. Times are in seconds.
#[derive(Deserialize)]
struct Row {
    cpu_milli: u32,
    memory_mib: u32,
    creation_time: u32,
    deletion_time: u32,
    /// Empty for a pod that never ran.
    scheduled_time: Option<u32>,
}

/// Jobs with an eighth of the trace's CPU and a sixteenth of its memory, until the last one has arrived.
pub fn trace(path: &Path) -> anyhow::Result<Workload> {
    let problem = || {
        format!(
            "cannot read {} as a trace, with the columns cpu_milli, memory_mib, creation_time, deletion_time and \
             scheduled_time",
            path.display()
        )
    };
    let file = encoding_rs_io::DecodeReaderBytes::new(std::fs::File::open(path).with_context(problem)?);
    let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(file);
    let rows: Vec<Row> = reader.deserialize().collect::<Result<_, _>>().with_context(problem)?;
    let start = rows.iter().map(|row| row.creation_time).min().unwrap_or_default();
    let tick = TICK.as_secs() as u32;
    let job = |row: &Row| {
        let end = End::After(row.deletion_time.saturating_sub(row.scheduled_time?).div_ceil(tick).max(1));
        let (cpu_milli, memory_mib) = (i64::from(row.cpu_milli / 8), i64::from(row.memory_mib / 16));
        let work = Work { arrives: (row.creation_time - start) / tick, cpu_milli, memory_mib, end };
        (cpu_milli <= LARGEST_JOB.0 && memory_mib <= LARGEST_JOB.1).then_some(work)
    };
    let work: Vec<Work> = rows.iter().filter_map(job).collect();
    let last = work.iter().map(|work| work.arrives).max();
    let last =
        last.with_context(|| format!("{} has no pod with a scheduled_time that a cx53 holds", path.display()))?;
    ensure!(
        last < LONGEST_TRACE_IN_DAYS * TICKS_A_DAY,
        "{} spans more than {LONGEST_TRACE_IN_DAYS} days; its times must be in seconds",
        path.display()
    );
    Ok(Workload::new("Trace", last + TICKS_AN_HOUR, work))
}
