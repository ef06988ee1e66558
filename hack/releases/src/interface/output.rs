//! The keys of a command's JSON output, and the metrics of a scrape.

use serde_json::Value;

use super::Items;

/// The keys whose values come from a fixed set, which scripts compare against.
const ENUMS: [&str; 5] = [".action", ".check", ".outlook", ".state", ".status"];

/// Adds the path and the type of everything in `value`. `null` counts as a type, so that leaving a key out is noticed.
pub fn add_json_keys(found: &mut Items, path: &str, value: &Value) {
    let description = match value {
        Value::Null => "null".to_owned(),
        Value::Bool(_) => "boolean".to_owned(),
        Value::Number(_) => "number".to_owned(),
        Value::String(_) if ENUMS.iter().any(|key| path.ends_with(key)) => format!("= {value}"),
        Value::String(_) => "string".to_owned(),
        Value::Array(items) => {
            for item in items {
                add_json_keys(found, &format!("{path}[]"), item);
            }
            "array".to_owned()
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                add_json_keys(found, &format!("{path}.{key}"), field);
            }
            "object".to_owned()
        }
    };
    found.insert(format!("{} {description}", path.trim_end()));
}

/// The type of each metric, and the name and the label names of each series.
pub fn metrics(scrape: &str) -> Items {
    let mut found = Items::new();
    for line in scrape.lines() {
        if let Some((name, kind)) = line.strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' ')) {
            found.insert(format!("{name} type {kind}"));
        } else if !line.is_empty() && !line.starts_with('#') {
            let (name, rest) = line.split_once(['{', ' ']).expect("a sample has a value");
            found.insert(name.to_owned());
            for label in label_names(rest) {
                found.insert(format!("{name} label {label}"));
            }
        }
    }
    found
}

/// No label value in the sandbox holds a quote.
fn label_names(labels: &str) -> impl Iterator<Item = &str> {
    let between_values = labels.split('"').step_by(2);
    between_values.filter_map(|text| text.trim_start_matches(',').strip_suffix('='))
}
