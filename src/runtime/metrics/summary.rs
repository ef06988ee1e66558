//! Quantiles of recent durations. Karpenter's dashboards read summaries, and the `prometheus` crate can encode them but
//! keeps none.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus::proto::{self, MetricType, Quantile};

use super::text::{header, labelled, sample_lines};

const QUANTILES: [f64; 6] = [0.0, 0.5, 0.9, 0.95, 0.99, 1.0];
const WINDOW: Duration = Duration::from_secs(600);
const MOST_KEPT: usize = 1024;

pub struct Summary {
    name: &'static str,
    help: &'static str,
    /// By pool. The empty name is for what belongs to none.
    series: Mutex<BTreeMap<String, Series>>,
}

#[derive(Default)]
struct Series {
    count: u64,
    sum: f64,
    latest: VecDeque<(Instant, f64)>,
}

impl Summary {
    pub fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help, series: Mutex::default() }
    }

    pub fn observe(&self, pool: &str, duration: Duration) {
        let mut all = self.series.lock();
        let series = all.entry(pool.to_owned()).or_default();
        series.count += 1;
        series.sum += duration.as_secs_f64();
        if series.latest.len() == MOST_KEPT {
            series.latest.pop_front();
        }
        series.latest.push_back((Instant::now(), duration.as_secs_f64()));
    }

    pub fn render(&self, now: Instant) -> String {
        let mut samples = Vec::new();
        for (pool, series) in &*self.series.lock() {
            let recent = series.latest.iter().filter(|(at, _)| now.duration_since(*at) < WINDOW);
            let mut recent: Vec<f64> = recent.map(|(_, seconds)| *seconds).collect();
            recent.sort_by(f64::total_cmp);
            let mut quantiles = Vec::new();
            for share in QUANTILES {
                let rank = (share * recent.len() as f64).ceil() as usize;
                let mut quantile = Quantile::default();
                quantile.set_quantile(share);
                quantile.set_value(recent.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN));
                quantiles.push(quantile);
            }
            let mut summary = proto::Summary::default();
            summary.set_quantile(quantiles);
            summary.set_sample_sum(series.sum);
            summary.set_sample_count(series.count);
            let mut sample = labelled(&[("nodepool", pool.as_str())]);
            sample.set_summary(summary);
            samples.push(sample);
        }
        let header = header(self.name, MetricType::SUMMARY, self.help);
        header + &sample_lines(self.name, MetricType::SUMMARY, samples)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_of_the_window_and_totals_of_all_time() {
        let summary = Summary::new("wait", "Waits.");
        let start = Instant::now();
        for seconds in (1..=10).rev() {
            summary.observe("", Duration::from_secs(seconds));
        }
        let soon = summary.render(start);
        let later = summary.render(Instant::now() + WINDOW);
        for (quantile, seconds) in [("0", 1), ("0.5", 5), ("0.9", 9), ("0.99", 10), ("1", 10)] {
            assert!(soon.contains(&format!("wait{{quantile=\"{quantile}\"}} {seconds}\n")), "{soon}");
        }
        assert!(later.ends_with("wait{quantile=\"1\"} NaN\nwait_sum 55\nwait_count 10\n"), "{later}");
    }
}
