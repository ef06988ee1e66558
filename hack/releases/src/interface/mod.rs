//! The names that users' scripts, manifests and dashboards rely on, as lists with one item per line.

mod help;
mod output;
mod schema;
mod tour;

use std::collections::BTreeSet;

pub use self::help::Program;
pub use self::schema::{chart_values, crd_fields};
pub use self::tour::{Outputs, tour};
use crate::Release;

pub const COMMAND_LINE: &str = "command-line.txt";
pub const CRD_FIELDS: &str = "crd-fields.txt";
pub const CHART_VALUES: &str = "chart-values.txt";
pub const JSON_KEYS: &str = "json-keys.txt";
pub const METRICS: &str = "metrics.txt";

pub type Items = BTreeSet<String>;

/// Each item that a release has in this file and that `today` lacks, as a line that names the release.
pub fn missing(file: &str, today: &Items) -> String {
    let mut report = String::new();
    for release in Release::all_with(file) {
        let recorded = release.read(file);
        assert!(!recorded.is_empty(), "{file} of {} is empty", release.version);
        for item in recorded.lines() {
            if !today.contains(item) {
                report += &format!("gone since {}: {item}\n", release.version);
            }
        }
    }
    report
}
