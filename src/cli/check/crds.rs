//! Whether the installed CRDs keep everything that this release stores.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::Api;
use serde_json::{Value, json};

use super::{CheckResult, CheckStatus, or_ok};
use crate::{
    api::{Meta, crds},
    cluster::Cluster,
};

const INSTALL: &str =
    "install or upgrade the chart, or run: zimmerer crds | kubectl apply --server-side --force-conflicts -f -";
const MOST_NAMED: usize = 5;

pub async fn check(cluster: &Cluster) -> Vec<CheckResult> {
    let mut problems = Vec::new();
    for ours in crds::required() {
        let name = ours.name();
        problems.extend(match cluster.call(Api::<Crd>::all(cluster.client()).get_opt(name)).await {
            Ok(Some(installed)) => problem(&ours, &installed).map(|it| (CheckStatus::Failed, format!("{name} {it}"))),
            Ok(None) => Some((CheckStatus::Failed, format!("{name} is not installed; {INSTALL}"))),
            Err(error) => Some((CheckStatus::Warning, format!("cannot compare {name} with this release's: {error}"))),
        });
    }
    for ours in crds::optional() {
        let (name, kind) = (ours.name(), &ours.spec.names.kind);
        let warning = match cluster.call(Api::<Crd>::all(cluster.client()).get_opt(name)).await {
            Ok(Some(installed)) if !crds::is_another_controllers(&installed) => problem(&ours, &installed),
            Ok(Some(installed))
                if !installed.spec.versions.iter().any(|it| it.served && it.name == ours.spec.versions[0].name) =>
            {
                Some(format!(
                    "is another controller's and does not serve {}, so {kind}s are off; upgrade that controller",
                    ours.spec.versions[0].name
                ))
            }
            Ok(None) => Some(format!("is not installed, so {kind}s are off; {INSTALL}")),
            Ok(Some(_)) | Err(_) => None,
        };
        problems.extend(warning.map(|warning| (CheckStatus::Warning, format!("{name} {warning}"))));
    }
    or_ok(problems, "all are installed, with every field of this release")
}

fn problem(ours: &Crd, installed: &Crd) -> Option<String> {
    if installed.deleted().is_some() {
        return Some(format!("is being deleted; once it is gone, {INSTALL}"));
    }
    let wanted = ours.spec.versions.first()?;
    let Some(served) = installed.spec.versions.iter().find(|version| version.name == wanted.name && version.served)
    else {
        return Some(format!("does not serve {}; {INSTALL}", wanted.name));
    };
    let [wanted, served] = [wanted, served].map(|version| json!(version.schema)["openAPIV3Schema"].take());
    let lost = lacking(&wanted, &served, "");
    if lost.is_empty() {
        return None;
    }
    let more = if lost.len() > MOST_NAMED { format!(" and {} more", lost.len() - MOST_NAMED) } else { String::new() };
    let named = lost[..lost.len().min(MOST_NAMED)].join(", ");
    Some(format!("is older or another provider's, and lacks {named}{more}; {INSTALL}"))
}

/// The fields that the installed schema would prune, and the values that it would refuse.
fn lacking(wanted: &Value, installed: &Value, path: &str) -> Vec<String> {
    if installed.is_null() {
        return vec![path.to_owned()];
    }
    let mut lost = Vec::new();
    if let (Some(values), Some(allowed)) = (wanted["enum"].as_array(), installed["enum"].as_array()) {
        let refused = values.iter().filter(|value| !value.is_null() && !allowed.contains(value));
        lost.extend(refused.map(|value| format!("{path}={value}")));
    }
    let keeps_unknown = installed["x-kubernetes-preserve-unknown-fields"] == true;
    for (name, field) in wanted["properties"].as_object().into_iter().flatten() {
        let theirs = &installed["properties"][name];
        if !(theirs.is_null() && keeps_unknown) {
            lost.extend(lacking(field, theirs, format!("{path}.{name}").trim_start_matches('.')));
        }
    }
    for inner in ["items", "additionalProperties"] {
        if wanted[inner].is_object() && !keeps_unknown {
            lost.extend(lacking(&wanted[inner], &installed[inner], &format!("{path}[]")));
        }
    }
    lost
}
