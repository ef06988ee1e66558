//! The checks that a CRD schema cannot make, or that a file has not been through yet. Each error names the field and
//! the fix.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{
    Labels, Meta, NodePool, Operator,
    bootstrap::{Bootstrap, JoinMethod},
    names::{ON_DEMAND, label},
    node_class::{ClassSpec, ImageFamily},
    quantity,
    selector::{ANY_VALUE, ResourceKind},
};

pub const QUALIFIED_NAME: &str = r"^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$";
pub const LABEL_VALUE: &str = r"^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$";
pub const LABEL_RULE: &str = "use at most 63 letters, digits and -_. with a letter or digit at both ends";

/// Kubernetes and Hetzner share these rules.
pub fn is_label_value(text: &str) -> bool {
    let inner = |c: char| "-_.".contains(c);
    text.len() <= 63
        && text.chars().all(|c| c.is_ascii_alphanumeric() || inner(c))
        && !text.starts_with(inner)
        && !text.ends_with(inner)
}

fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    let is_dns_part = |part: &str| {
        !part.is_empty() && is_label_value(part) && !part.contains(|c: char| c == '_' || c.is_ascii_uppercase())
    };
    !name.is_empty()
        && is_label_value(name)
        && prefix.is_none_or(|prefix| prefix.len() <= 253 && prefix.split('.').all(is_dns_part))
}

/// What the API server asks of every object.
pub fn metadata(metadata: &ObjectMeta) -> Result<(), String> {
    let name = metadata.name.as_deref().unwrap_or_default();
    let is_part = |part: &str| {
        !part.is_empty()
            && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
            && part.trim_matches('-') == part
    };
    if name.len() > 253 || !name.split('.').all(is_part) {
        let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let valid: String = Vec::from_iter(words).join("-").to_lowercase().chars().take(63).collect();
        let example = Some(valid.trim_end_matches('-')).filter(|valid| !valid.is_empty()).unwrap_or("web");
        return Err(format!(
            "metadata.name must be at most 253 lower-case letters, digits, - and .; write it like {example}"
        ));
    }
    if metadata.namespace.as_ref().is_some_and(|it| !it.is_empty() && (it.len() > 63 || !is_part(it))) {
        return Err("metadata.namespace must be at most 63 lower-case letters, digits and -; correct it".to_owned());
    }
    if let Some(key) =
        metadata.annotations.iter().flatten().map(|(key, _)| key).find(|it| !is_label_key(&it.to_lowercase()))
    {
        return Err(format!("metadata.annotations: {key:?} is not a valid key; {LABEL_RULE}"));
    }
    metadata.labels.iter().try_for_each(|all| labels("metadata.labels", all, |_| false))
}

pub fn labels(field: &str, labels: &Labels, reserved: impl Fn(&str) -> bool) -> Result<(), String> {
    for (key, value) in labels {
        if !is_label_key(key) || !is_label_value(value) {
            return Err(format!("{field}: {key:?}={value:?} is not a valid label; {LABEL_RULE}"));
        }
        if reserved(key) {
            return Err(format!("{field}: {key} is reserved; remove it"));
        }
    }
    Ok(())
}

fn is_reserved_on_nodes(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    key == label::HOSTNAME || (domain.ends_with("karpenter.sh") && key != label::CAPACITY_TYPE)
}

pub fn pool(pool: &NodePool) -> Result<(), String> {
    let template = &pool.spec.template;
    if !is_label_value(pool.name()) {
        return Err(format!("metadata.name becomes a label value: {LABEL_RULE}"));
    }
    labels("spec.template.metadata.labels", &template.metadata.labels, is_reserved_on_nodes)?;
    if let Some(key) = template.metadata.annotations.keys().find(|key| !is_label_key(&key.to_lowercase())) {
        return Err(format!("spec.template.metadata.annotations: {key:?} is not a valid key; {LABEL_RULE}"));
    }
    for requirement in &template.spec.requirements {
        let field = format!("spec.template.spec.requirements: {requirement}");
        if !is_label_key(&requirement.key) || !requirement.values.iter().all(|value| is_label_value(value)) {
            return Err(format!("{field} is not a valid label; {LABEL_RULE}"));
        }
        if is_reserved_on_nodes(&requirement.key) {
            return Err(format!("{field} names a reserved label; remove it"));
        }
        if requirement.key == label::CAPACITY_TYPE && !requirement.accepts(Some(ON_DEMAND)) {
            return Err(format!("{field} allows no server, as Hetzner sells only {ON_DEMAND}; allow that"));
        }
        if requirement.operator == Operator::In && requirement.values.is_empty() {
            return Err(format!("{field} has no values; add one"));
        }
    }
    let mut slots = BTreeSet::new();
    for taint in template.spec.taints.iter().chain(&template.spec.startup_taints) {
        if !is_label_key(&taint.key) || !is_label_value(&taint.value) {
            return Err(format!("spec.template.spec.taints: {taint} is not a valid taint; {LABEL_RULE}"));
        }
        if !slots.insert((&taint.key, taint.effect)) {
            return Err(format!("spec.template.spec.taints: {taint} repeats a key and effect; keep one"));
        }
    }
    let spans = [
        ("template.spec.expireAfter", Some(&template.spec.expire_after)),
        ("template.spec.terminationGracePeriod", template.spec.termination_grace_period.as_ref()),
        ("disruption.consolidateAfter", Some(&pool.spec.disruption.consolidate_after)),
    ];
    if let Some((field, _)) = spans.iter().find(|(_, span)| span.is_some_and(|span| !span.is_valid())) {
        return Err(format!("spec.{field} is not a usable duration; write it like 30s or 720h"));
    }
    match pool.spec.limits.iter().find(|(_, limit)| limit.units().is_none()) {
        Some((name, limit)) => Err(format!("spec.limits.{name}: {limit} is not an amount; write it like 100 or 64Gi")),
        None => Ok(()),
    }
}

fn bootstrap(spec: &ClassSpec, bootstrap: &Bootstrap) -> Result<(), String> {
    let is_talos = matches!(bootstrap.method()?, JoinMethod::Talos);
    let image = &spec.image_selector;
    let is_stock = matches!(image.family, ImageFamily::Ubuntu | ImageFamily::Debian);
    let unclear = bootstrap.parts().find(|(_, part)| part.inline.is_some() == part.secret_ref.is_some());
    Err(if let Some((field, _)) = unclear {
        format!("spec.bootstrap.{field}: set either inline or secretRef")
    } else if !spec.user_data.is_empty() || spec.user_data_secret_ref.is_some() {
        "spec.bootstrap makes the user data; remove userData and userDataSecretRef".to_owned()
    } else if is_talos && bootstrap.parts().count() > 1 {
        "spec.bootstrap.talos runs no scripts; remove beforeJoin and afterJoin".to_owned()
    } else if is_talos && is_stock && image.selector.is_empty() && image.ids.is_empty() {
        "spec.bootstrap.talos needs a Talos snapshot; set imageSelector.family to talos".to_owned()
    } else if !is_talos && image.family == ImageFamily::Talos {
        "spec.bootstrap: a Talos image has no cloud-init; use bootstrap.talos".to_owned()
    } else {
        return Ok(());
    })
}

pub fn class(spec: &ClassSpec) -> Result<(), String> {
    let ours =
        [label::SERVER_MANAGED_BY, label::SERVER_CLUSTER, label::SERVER_CLUSTER_ID, label::SERVER_CLAIM, label::POOL];
    labels("spec.labels", &spec.labels, |key| ours.contains(&key) || key.starts_with("hetzner.cloud/"))?;
    labels("spec.imageSelector.selector", &spec.image_selector.selector, |_| false)?;
    if spec.locations.is_empty() {
        return Err("spec.locations is empty; name at least one, such as fsn1".to_owned());
    }
    if !spec.asks_for(ResourceKind::Network) && (spec.subnet.is_some() || !spec.has_public_address()) {
        let problem = "a subnet needs it or networkSelectorTerms, and so does a server with no public address";
        return Err(format!("spec.networkID is missing; {problem}"));
    }
    for kind in ResourceKind::ALL {
        for term in spec.terms(kind) {
            let valid = |value: &str| if value == ANY_VALUE { String::new() } else { value.to_owned() };
            let wanted = term.labels.iter().map(|(key, value)| (key.clone(), valid(value))).collect();
            labels(&format!("spec.{}", kind.terms_field()), &wanted, |_| false)?;
        }
    }
    if let Some(given) = &spec.bootstrap {
        bootstrap(spec, given)?;
    }
    if !spec.repair.after.is_valid() {
        return Err("spec.repair.after is not a usable duration; write it like 10m, or Never".to_owned());
    }
    let kubelet = &spec.kubelet;
    for (field, reserved) in [("systemReserved", &kubelet.system_reserved), ("kubeReserved", &kubelet.kube_reserved)] {
        for (name, amount) in reserved {
            if !["cpu", "memory", "ephemeral-storage", "pid"].contains(&name.as_str()) || amount.units().is_none() {
                return Err(format!(
                    "spec.kubelet.{field}: cannot reserve {name}={amount}; give an amount of cpu, memory, \
                     ephemeral-storage or pid"
                ));
            }
        }
    }
    for (signal, threshold) in &kubelet.eviction_hard {
        let known = signal.split_once('.').is_some_and(|(resource, measure)| match resource {
            "memory" | "allocatableMemory" | "pid" => measure == "available",
            "nodefs" | "imagefs" | "containerfs" => measure == "available" || measure == "inodesFree",
            _ => false,
        });
        if !known || quantity::parse(threshold.strip_suffix('%').unwrap_or(threshold), 0).is_none() {
            return Err(format!(
                "spec.kubelet.evictionHard: {signal}={threshold} is not a threshold; write it like \
                 memory.available: 500Mi or nodefs.available: 10%"
            ));
        }
    }
    Ok(())
}
