//! What a class's IDs and selector terms select among the project's networks, firewalls and SSH keys.

use std::collections::BTreeSet;

use crate::{
    api::{
        condition::Cause,
        node_class::ClassSpec,
        selector::{ANY_VALUE, ResourceKind, SelectedResource, SelectorTerm},
        spelling,
    },
    model::cloud::ProjectResource,
};

const MOST_LISTED: usize = 20;

/// Every term must match: a server that lacked one of its firewalls would be open without anyone being told.
pub fn select(spec: &ClassSpec, kind: ResourceKind, all: &[ProjectResource]) -> Result<Vec<SelectedResource>, Cause> {
    let of_id = |id: &i64| SelectorTerm { id: Some(*id), ..SelectorTerm::default() };
    let terms = match spec.terms(kind) {
        [] => spec.ids(kind).iter().map(of_id).collect(),
        terms => terms.to_vec(),
    };
    let (field, noun) = (spec.field_of(kind), kind.noun());
    let mut selected = BTreeSet::new();
    for term in &terms {
        let mut found = all.iter().filter(|resource| matches(term, resource)).peekable();
        if found.peek().is_none() {
            let message = format!("spec.{field}: the token's project has no {noun} {term}; {}", choices(term, all));
            return Err(Cause::new(format!("{}NotFound", reason_prefix(kind)), message));
        }
        selected.extend(found.map(|it| SelectedResource { id: it.id, name: it.name.clone() }));
    }
    if selected.len() > kind.most() {
        let names: Vec<&str> = selected.iter().take(MOST_LISTED).map(|it| &*it.name).collect();
        let (names, most) = (names.join(", "), kind.most());
        let message = format!("spec.{field}: they select {names}, and a server takes at most {most}; narrow them");
        return Err(Cause::new(format!("TooMany{}s", reason_prefix(kind)), message));
    }
    Ok(selected.into_iter().collect())
}

fn reason_prefix(kind: ResourceKind) -> &'static str {
    match kind {
        ResourceKind::Network => "Network",
        ResourceKind::Firewall => "Firewall",
        ResourceKind::SshKey => "SSHKey",
    }
}

fn matches(term: &SelectorTerm, resource: &ProjectResource) -> bool {
    let has_label = |(key, wanted): (&String, &String)| {
        resource.labels.get(key).is_some_and(|value| wanted == ANY_VALUE || value == wanted)
    };
    match (term.id, &term.name) {
        (Some(id), _) => resource.id == id,
        (_, Some(name)) => resource.name == *name,
        _ => !term.labels.is_empty() && term.labels.iter().all(has_label),
    }
}

/// What the project has instead.
pub fn choices(term: &SelectorTerm, all: &[ProjectResource]) -> String {
    let describe = |resource: &ProjectResource| {
        let labels = resource.labels.iter().filter(|_| !term.labels.is_empty());
        let labels: String = labels.map(|(key, value)| format!(", {key}={value}")).collect();
        format!("{} ({}{labels})", resource.name, resource.id)
    };
    let listed: Vec<String> = all.iter().take(MOST_LISTED).map(describe).collect();
    let meant = term.name.as_ref().and_then(|name| spelling::nearest(name, all.iter().map(|it| &*it.name)));
    let question = meant.map(|name| format!("; did you mean {name}?")).unwrap_or_default();
    match all.len() {
        0 => "it has none at all, so create one, or check the token".to_owned(),
        1..=MOST_LISTED => format!("it has {}{question}", listed.join(", ")),
        count => format!("it has {} and {} more{question}", listed.join(", "), count - MOST_LISTED),
    }
}
