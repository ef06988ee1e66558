//! Reading the Prometheus text format.

/// The sum of the series called `name` that carry all of `labels`; zero if there are none.
pub(crate) fn sum(exposition: &str, name: &str, labels: &[(&str, &str)]) -> f64 {
    let wanted: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value:?}")).collect();
    let carries =
        |series: &str, pair: &String| series.contains(&format!("{{{pair}")) || series.contains(&format!(",{pair}"));
    exposition
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '))
        .filter(|(series, _)| series.is_empty() || series.starts_with('{'))
        .filter(|(series, _)| wanted.iter().all(|pair| carries(series, pair)))
        .fold(0.0, |total, (_, value)| total + value.parse::<f64>().expect("a sample is a number"))
}

#[cfg(test)]
mod tests {
    use super::sum;

    #[test]
    fn sums_only_series_whose_name_and_labels_match_in_full() {
        let text = "# HELP up 9\nup 1\nups{pool=\"a\",why=\"x y\"} 2\nups{pool=\"ab\"} 4\nups{nodepool=\"a\"} 8\n";
        assert_eq!(sum(text, "up", &[]), 1.0);
        assert_eq!(sum(text, "ups", &[]), 14.0);
        assert_eq!(sum(text, "ups", &[("pool", "a")]), 2.0);
        assert_eq!(sum(text, "ups", &[("why", "x y"), ("pool", "a")]), 2.0);
        assert_eq!(sum(text, "downs", &[]), 0.0);
    }
}
