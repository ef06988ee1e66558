//! The fields of the CRDs and the values of the chart, read from their JSON schemas.

use std::fs;
use std::path::Path;

use sandbox::Object;
use serde_json::Value;

use super::Items;
use crate::items;

/// The names, served versions, subresources and fields of the CRDs in this YAML stream.
pub fn crd_fields(yaml: &str) -> Items {
    let mut found = Items::new();
    for crd in serde_saphyr::from_multiple::<Value>(yaml).expect("the CRDs are YAML") {
        let names = &crd["spec"]["names"];
        let kind = text(&names["kind"]);
        found.insert(format!("{kind} name {}", crd.name()));
        for name in items(&names["shortNames"]).iter().chain(items(&names["categories"])) {
            found.insert(format!("{kind} name {}", text(name)));
        }
        for version in items(&crd["spec"]["versions"]).iter().filter(|version| version["served"] == true) {
            let subject = format!("{kind} {}", text(&version["name"]));
            for (subresource, _) in fields(&version["subresources"]) {
                found.insert(format!("{subject} subresource {subresource}"));
            }
            let schema = &version["schema"]["openAPIV3Schema"];
            for (name, field) in fields(&schema["properties"]) {
                add_field(&mut found, &format!("{subject} .{name}"), field, schema);
            }
            found.insert(subject);
        }
    }
    found
}

/// The values that the chart in this folder accepts. Its schema refuses all others.
pub fn chart_values(chart: impl AsRef<Path>) -> Items {
    let path = chart.as_ref().join("values.schema.json");
    let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
    let schema: Value = serde_json::from_str(&text).expect("the chart's schema is JSON");
    let mut found = Items::new();
    for (name, field) in fields(&schema["properties"]) {
        add_field(&mut found, name, field, &schema);
    }
    found
}

/// Adds a line for each type and each enum value of the field, and then the same for the fields within it.
fn add_field(found: &mut Items, path: &str, field: &Value, root: &Value) {
    if let Some(reference) = field["$ref"].as_str() {
        let definition = root.pointer(reference.trim_start_matches('#')).expect("the schema defines what it refers to");
        return add_field(found, path, definition, root);
    }
    let types = match &field["type"] {
        Value::Array(types) => types.iter().map(text).collect(),
        Value::String(only) => vec![only.as_str()],
        _ => vec!["untyped"],
    };
    for name in types {
        found.insert(format!("{path} {name}"));
    }
    for value in items(&field["enum"]) {
        found.insert(format!("{path} = {value}"));
    }
    for (name, inner) in fields(&field["properties"]) {
        add_field(found, &format!("{path}.{name}"), inner, root);
    }
    for (keyword, suffix) in [("items", "[]"), ("additionalProperties", ".*")] {
        if field[keyword].is_object() {
            add_field(found, &format!("{path}{suffix}"), &field[keyword], root);
        }
    }
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
