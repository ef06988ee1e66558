//! Writes Prometheus's text format directly. A registry would hold every series in memory several times over.

use std::{fmt::Write, iter::once};

use crate::model::amounts::{CPU, NAMES};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Each piece is some whole lines.
pub type Pieces = Box<dyn Iterator<Item = String> + Send>;

/// Samples of one metric.
pub struct Lines<'a> {
    name: &'a str,
    pub text: String,
}

impl<'a> Lines<'a> {
    pub fn new(name: &'a str) -> Self {
        Self { name, text: String::new() }
    }

    /// Leaves out empty labels, which to Prometheus are the same as absent ones.
    pub fn add<'l>(&mut self, labels: impl IntoIterator<Item = &'l (&'l str, &'l str)>, value: f64) {
        let text = &mut self.text;
        text.push_str(self.name);
        let mut separator = '{';
        for (key, value) in labels.into_iter().filter(|(_, value)| !value.is_empty()) {
            _ = write!(text, "{separator}{key}=\"");
            value.chars().for_each(|character| match character {
                '\n' => text.push_str("\\n"),
                '"' | '\\' => text.extend(['\\', character]),
                _ => text.push(character),
            });
            text.push('"');
            separator = ',';
        }
        _ = writeln!(text, "{} {value}", if separator == ',' { "}" } else { "" });
    }
}

pub fn header(name: &str, kind: &str, help: &str) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
}

/// The header, then a piece for each item.
pub fn gauge<I: IntoIterator>(
    name: &'static str,
    help: &'static str,
    items: I,
    write: impl Fn(&mut Lines, I::Item),
) -> impl Iterator<Item = String> {
    once(header(name, "gauge", help)).chain(items.into_iter().map(move |item| {
        let mut lines = Lines::new(name);
        write(&mut lines, item);
        lines.text
    }))
}

/// A gauge without labels.
pub fn single(name: &'static str, help: &'static str, value: f64) -> String {
    gauge(name, help, [value], |lines, value| lines.add(&[], value)).collect()
}

pub fn flag(is_so: bool) -> &'static str {
    if is_so { "true" } else { "false" }
}

/// Cores instead of millicores.
pub fn in_base_units(resource: &str, amount: i64) -> f64 {
    amount as f64 / if resource == NAMES[CPU] { 1000.0 } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use super::Lines;

    #[test]
    fn label_values_stay_text_and_empty_ones_are_left_out() {
        let mut lines = Lines::new("up");
        lines.add(&[("none", ""), ("odd", "a\"} 1\nb\\ü"), ("plain", "c")], 0.5);
        lines.add(&[("none", "")], 2.0);
        assert_eq!(lines.text, "up{odd=\"a\\\"} 1\\nb\\\\ü\",plain=\"c\"} 0.5\nup 2\n");
    }
}
