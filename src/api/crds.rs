//! The CustomResourceDefinitions, generated from the Rust types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::Value;

use super::{HCloudNodeClass, NodeClaim, NodePool};

pub fn all() -> [CustomResourceDefinition; 3] {
    [HCloudNodeClass::crd(), NodeClaim::crd(), NodePool::crd()]
}

pub fn to_yaml(crd: &CustomResourceDefinition) -> anyhow::Result<String> {
    let mut document = serde_json::to_value(crd)?;
    tidy(&mut document);
    Ok(format!("---\n{}", serde_saphyr::to_string(&document)?))
}

/// Drops `nullable`, so that the API server reads `field: null` as an absent field, as it does with Karpenter's CRDs.
/// Also undoes the line breaks of doc comments, and writes whole numbers as such.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.remove("nullable");
            if let Some(Value::String(description)) = fields.get_mut("description") {
                *description = description.split_whitespace().collect::<Vec<_>>().join(" ");
            }
            for field in fields.values_mut() {
                tidy(field);
            }
        }
        Value::Array(items) => {
            for item in items {
                tidy(item);
            }
        }
        Value::Number(number) => {
            if let Some(whole) = number.as_f64().filter(|number| number.fract() == 0.0) {
                *number = (whole as i64).into();
            }
        }
        _ => {}
    }
}
