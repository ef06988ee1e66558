//! The API server's commonest reasons to refuse a workload that fits its schema.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::core::v1::{Container, PodTemplateSpec},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use crate::{
    api::{quantity, validate},
    cluster::pod,
};

pub fn check(kind: &str, template: &PodTemplateSpec, selector: Option<&LabelSelector>) -> Result<(), String> {
    let path = if kind == "Pod" { "spec" } else { "spec.template.spec" };
    let Some(spec) = template.spec.as_ref().filter(|spec| !spec.containers.is_empty()) else {
        return Err(format!("{path}.containers is missing; add one"));
    };
    let labels = template.metadata.as_ref().and_then(|metadata| metadata.labels.clone()).unwrap_or_default();
    validate::labels("spec.template.metadata.labels", &labels, |_| false)?;
    if let Some(required) = selector.cloned().map(pod::selector)
        && (required.is_empty() || !required.iter().all(|requirement| requirement.matches(&labels)))
    {
        return Err("spec.selector must match the labels of the template; give both the same".to_owned());
    }
    let policies: &[&str] = match kind {
        "Pod" => &["Always", "OnFailure", "Never"],
        "Job" => &["OnFailure", "Never"],
        _ => &["Always"],
    };
    if !policies.contains(&spec.restart_policy.as_deref().unwrap_or("Always")) {
        return Err(format!("{path}.restartPolicy does not suit a {kind}; write {}", policies.join(" or ")));
    }
    let mut names = BTreeSet::new();
    for (field, containers) in
        [("containers", &spec.containers[..]), ("initContainers", spec.init_containers.as_deref().unwrap_or_default())]
    {
        for (index, container) in containers.iter().enumerate() {
            let path = format!("{path}.{field}[{index}]");
            let name = &container.name;
            let is_valid =
                validate::is_label_value(name) && !name.contains(|c: char| c.is_uppercase() || "._".contains(c));
            if name.is_empty() || !is_valid || !names.insert(name) {
                return Err(format!("{path}.name must be unique, of lower-case letters, digits and -; correct it"));
            }
            check_container(&path, container)?;
        }
    }
    Ok(())
}

fn check_container(path: &str, container: &Container) -> Result<(), String> {
    if container.image.as_ref().is_none_or(String::is_empty) {
        return Err(format!("{path}.image is missing; add it"));
    }
    let resources = container.resources.clone().unwrap_or_default();
    let (requests, limits) = (resources.requests.unwrap_or_default(), resources.limits.unwrap_or_default());
    for (field, amounts) in [("requests", &requests), ("limits", &limits)] {
        if let Some((name, amount)) = amounts.iter().find(|(_, amount)| quantity::parse(&amount.0, 0).is_none()) {
            return Err(format!(
                "{path}.resources.{field}.{name}: {} is not an amount; write it like 500m or 2Gi",
                amount.0
            ));
        }
    }
    let exceeds =
        |name: &String| Some(quantity::parse(&requests[name].0, 3)? > quantity::parse(&limits.get(name)?.0, 3)?);
    match requests.keys().find(|name| exceeds(name) == Some(true)) {
        Some(name) => Err(format!("{path}.resources.requests.{name} is above its limit; lower it, or raise the limit")),
        None => Ok(()),
    }
}
