//! Labels in a pool that look like those of a server, and select none.

use std::collections::BTreeSet;

use crate::{
    api::{NodePool, Operator, Requirement, condition::Cause, names::label, node_class::ZoneStyle, spelling},
    model::{Snapshot, cloud::ServerType},
    plan::capacity::offering,
};

/// The ends of the domains that other clouds' labels have.
const OTHER_CLOUDS: [&str; 8] = [
    ".k8s.aws",
    ".aws.com",
    ".amazonaws.com",
    ".azure.com",
    "cloud.google.com",
    ".gke.io",
    ".k8s.gcp",
    ".k8s.alibabacloud",
];
/// A label in one of these domains is not the user's own.
const WELL_KNOWN_DOMAINS: [&str; 4] = ["kubernetes.io", "k8s.io", "karpenter.sh", "hetzner.cloud"];
/// A requirement can list any number of values, and its first faults are enough to show the mistake.
const MOST_PER_REQUIREMENT: usize = 5;

pub fn of_pool(snapshot: &Snapshot, pool: &NodePool) -> Vec<Cause> {
    let template = &pool.spec.template;
    let mut findings = Vec::new();
    for (index, requirement) in template.spec.requirements.iter().enumerate() {
        let field = format!("spec.template.spec.requirements[{index}]");
        findings.extend(of_key(&field, &requirement.key));
        if matches!(requirement.operator, Operator::In | Operator::NotIn) {
            let of_values = requirement.values.iter().enumerate().filter_map(|(index, value)| {
                of_value(snapshot, pool, &format!("{field}.values[{index}]"), &requirement.key, value)
            });
            findings.extend(of_values.take(MOST_PER_REQUIREMENT));
        }
    }
    for (key, value) in &template.metadata.labels {
        let field = format!("spec.template.metadata.labels.{key}");
        findings.extend(of_key(&field, key).or_else(|| of_value(snapshot, pool, &field, key, value)));
    }
    findings
}

fn of_key(field: &str, key: &str) -> Option<Cause> {
    if offering::is_offering_label(key) {
        return None;
    }
    let (domain, name) = key.split_once('/').unwrap_or(("", key));
    let (reason, problem, meant) = if OTHER_CLOUDS.iter().any(|end| domain.ends_with(end)) {
        ("LabelOfAnotherCloud", "is another cloud's label", counterpart(name))
    } else {
        ("LabelMisspelt", "is taken for a label of your own", near_miss(key, domain, name)?)
    };
    Some(Cause::new(reason, format!("{field}: {key} {problem}, and selects no server; did you mean {meant}?")))
}

fn counterpart(name: &str) -> &'static str {
    let by_word = [
        ("family", label::FAMILY),
        ("category", label::FAMILY),
        ("generation", label::FAMILY),
        ("zone", label::ZONE),
        ("capacity", label::CAPACITY_TYPE),
    ];
    by_word.into_iter().find(|(word, _)| name.contains(word)).map_or(label::INSTANCE_TYPE, |(_, key)| key)
}

fn near_miss(key: &str, domain: &str, name: &str) -> Option<&'static str> {
    let name_of = |key: &'static str| key.split_once('/').map_or(key, |(_, name)| name);
    // Plain words such as "region" are common as labels of one's own.
    let is_not_own = |known: &&str| {
        WELL_KNOWN_DOMAINS.iter().any(|end| domain.ends_with(end)) || (domain.is_empty() && known.contains('-'))
    };
    let under_another_domain = || {
        let meant = spelling::nearest(name, label::OF_OFFERING.map(name_of).into_iter().filter(is_not_own))?;
        let is_alike = meant.contains('-') || meant.eq_ignore_ascii_case(name);
        label::OF_OFFERING.into_iter().find(|key| is_alike && name_of(key) == meant)
    };
    spelling::nearest(key, label::OF_OFFERING).or_else(under_another_domain)
}

fn of_value(snapshot: &Snapshot, pool: &NodePool, field: &str, key: &str, value: &str) -> Option<Cause> {
    let catalogue = &snapshot.catalogue;
    let key = label::canonical(key);
    // Manifests for Karpenter commonly allow spot beside on-demand.
    if !offering::is_offering_label(key) || key == label::CAPACITY_TYPE || catalogue.server_types.is_empty() {
        return None;
    }
    if key == label::INSTANCE_TYPE {
        return of_server_type(snapshot, pool, field, value);
    }
    let listings = catalogue.server_types.iter().flat_map(|it| it.locations.keys().map(move |location| (it, location)));
    let all_labels: Vec<_> =
        listings.map(|(it, location)| offering::labels_of(it, location, ZoneStyle::Location)).collect();
    if all_labels.iter().any(|labels| offering::meets(&Requirement::equals(key, value), labels)) {
        return None;
    }
    let known: BTreeSet<&str> = all_labels.iter().filter_map(|labels| labels.get(key)).map(String::as_str).collect();
    let hint = spelling::hint(value, known);
    Some(Cause::new("LabelValueUnknown", format!("{field}: no server has {key}={value}; {hint}")))
}

fn of_server_type(snapshot: &Snapshot, pool: &NodePool, field: &str, name: &str) -> Option<Cause> {
    let class = snapshot.class(pool.class_name());
    let retirements = |server_type: &ServerType| {
        let listings = server_type.locations.iter();
        let usable = listings.filter(|(location, _)| class.is_none_or(|class| class.spec.locations.contains(location)));
        usable.map(|(_, listing)| listing.retires).collect::<Vec<_>>()
    };
    let lasting = snapshot.catalogue.server_types.iter().filter(|it| retirements(it).contains(&None));
    let hint = || spelling::hint(name, lasting.map(|it| it.name.as_str()));
    let Some(server_type) = snapshot.catalogue.server_type(name) else {
        return Some(Cause::new(
            "ServerTypeUnknown",
            format!("{field}: Hetzner has no server type {name}; {}", hint()),
        ));
    };
    let last_day = retirements(server_type).into_iter().collect::<Option<Vec<_>>>()?.into_iter().max()?;
    let when = if last_day <= snapshot.now { String::new() } else { format!(" from {}", last_day.strftime("%F")) };
    Some(Cause::new("ServerTypeRetired", format!("{field}: the server type {name} is retired{when}; {}", hint())))
}
