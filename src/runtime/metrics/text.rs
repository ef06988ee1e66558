//! Feeds the `prometheus` crate's encoder, which writes all of the exposition text.
//!
//! A registry gathers every series before it encodes any, and with a series per pod that would set the peak of memory.
//! So a gauge about objects is encoded one object at a time.

use std::iter::once;

use prometheus::{
    TextEncoder,
    proto::{Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

use crate::model::amounts::{CPU, NAMES};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Each piece is some whole lines.
pub type Pieces = Box<dyn Iterator<Item = String> + Send>;

/// Some samples of one gauge.
#[derive(Default)]
pub struct Samples(Vec<Metric>);

impl Samples {
    pub fn add<'a>(&mut self, labels: impl IntoIterator<Item = &'a (&'a str, &'a str)>, value: f64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        let mut sample = labelled(labels);
        sample.set_gauge(gauge);
        self.0.push(sample);
    }
}

/// A sample that has no value yet. Empty labels are left out, since to Prometheus they are the same as absent ones.
pub(super) fn labelled<'a>(labels: impl IntoIterator<Item = &'a (&'a str, &'a str)>) -> Metric {
    let mut pairs = Vec::new();
    for (name, value) in labels.into_iter().filter(|(_, value)| !value.is_empty()) {
        let mut pair = LabelPair::default();
        pair.set_name((*name).to_owned());
        pair.set_value((*value).to_owned());
        pairs.push(pair);
    }
    Metric::from_label(pairs)
}

/// The encoder refuses only a family without a name or without samples, and then there is nothing to write.
pub(super) fn encode(families: &[MetricFamily]) -> String {
    TextEncoder::new().encode_to_string(families).unwrap_or_default()
}

/// The encoder starts each call with the family's header, so this returns the header and the samples apart.
fn encode_apart(name: &str, kind: MetricType, help: &str, samples: Vec<Metric>) -> (String, String) {
    let mut family = MetricFamily::default();
    family.set_name(name.to_owned());
    family.set_field_type(kind);
    family.set_help(help.to_owned());
    family.set_metric(samples);
    encode(&[family]).split_inclusive('\n').partition(|line| line.starts_with('#'))
}

pub(super) fn header(name: &str, kind: MetricType, help: &str) -> String {
    let (header, _) = encode_apart(name, kind, help, vec![Metric::default()]);
    header
}

pub(super) fn sample_lines(name: &str, kind: MetricType, samples: Vec<Metric>) -> String {
    let (_, lines) = encode_apart(name, kind, "", samples);
    lines
}

/// The header, then a piece for each item.
pub fn gauge<I: IntoIterator>(
    name: &'static str,
    help: &'static str,
    items: I,
    sample: impl Fn(&mut Samples, I::Item),
) -> impl Iterator<Item = String> {
    once(header(name, MetricType::GAUGE, help)).chain(items.into_iter().map(move |item| {
        let mut samples = Samples::default();
        sample(&mut samples, item);
        sample_lines(name, MetricType::GAUGE, samples.0)
    }))
}

/// A gauge with one sample.
pub fn single(name: &'static str, help: &'static str, labels: &[(&str, &str)], value: f64) -> String {
    gauge(name, help, [value], |samples, value| samples.add(labels, value)).collect()
}

pub fn flag(is_so: bool) -> &'static str {
    if is_so { "true" } else { "false" }
}

/// Turns millicores into cores, and leaves other amounts as they are.
pub fn in_base_units(resource: &str, amount: i64) -> f64 {
    amount as f64 / if resource == NAMES[CPU] { 1000.0 } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use super::{gauge, single};

    #[test]
    fn label_values_stay_text_and_empty_ones_are_left_out() {
        let odd = single("up", "Up.", &[("none", ""), ("odd", "a\"} 1\n#b\\ü"), ("plain", "c")], 0.5);
        assert!(odd.ends_with("gauge\nup{odd=\"a\\\"} 1\\n#b\\\\ü\",plain=\"c\"} 0.5\n"), "{odd}");
        assert!(single("up", "Up.", &[("none", "")], 2.0).ends_with("gauge\nup 2\n"));
    }

    #[test]
    fn a_gauge_has_one_header_however_many_items_it_has() {
        let text = |pods: &[&str]| -> String {
            gauge("up", "Up.", pods, |samples, pod| samples.add(&[("pod", *pod)], 1.0)).collect()
        };
        let header = "# HELP up Up.\n# TYPE up gauge\n";
        assert_eq!(text(&[]), header);
        assert_eq!(text(&["a", "b"]), format!("{header}up{{pod=\"a\"}} 1\nup{{pod=\"b\"}} 1\n"));
    }
}
