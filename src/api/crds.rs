//! The CustomResourceDefinitions, generated from the Rust types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSON};
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{
    CapacityBuffer, HCloudNodeClass, Meta, NodeClaim, NodeOverlay, NodePool, labels, names::annotation, records::OWNER,
};

/// Deleting a CRD deletes all of its objects, so Flux and Argo CD must never prune one.
const PRUNE_GUARDS: [(&str, &str); 2] = [
    ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

/// Those that the controller cannot run without.
pub fn required() -> [CustomResourceDefinition; 3] {
    [awaiting_status(HCloudNodeClass::crd()), NodeClaim::crd(), awaiting_status(NodePool::crd())].map(guarded)
}

/// Without one of these, only its feature is off. Another controller may have installed its own copy.
pub fn optional() -> [CustomResourceDefinition; 2] {
    [CapacityBuffer::crd(), NodeOverlay::crd()].map(guarded).map(|mut crd| {
        // Argo CD cannot tell the chart whose an installed CRD is, so there the chart leaves it out from then on.
        let own = [(annotation::INSTALLED_BY, OWNER), ("argocd.argoproj.io/compare-options", "IgnoreExtraneous")];
        crd.metadata.annotations.get_or_insert_default().extend(labels(own));
        crd
    })
}

pub fn all() -> impl Iterator<Item = CustomResourceDefinition> {
    required().into_iter().chain(optional())
}

/// For an installed copy of an optional CRD.
pub fn is_another_controllers(installed: &impl Meta) -> bool {
    installed.annotation(annotation::INSTALLED_BY) != Some(OWNER)
}

fn guarded(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    crd.metadata.annotations = Some(labels(PRUNE_GUARDS));
    crd
}

/// kstatus, by which Flux and Helm wait, takes an object without a status for a healthy one.
fn awaiting_status(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let schemas = crd.spec.versions.iter_mut().filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut());
    for status in schemas.filter_map(|schema| schema.properties.as_mut()?.get_mut("status")) {
        status.default = Some(JSON(json!({"observedGeneration": -1})));
    }
    crd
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
