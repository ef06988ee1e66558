//! The versioned hash of a class and of a pool.
//!
//! A canonical form is one line per hashed field, `name=<JSON>`, sorted by name. Sets are sorted, and a field at its
//! default has no line, so a new optional field changes no existing hash. Any other change to a form needs a new
//! version, with the old function kept in `earlier`.

pub mod stamp;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use self::stamp::{Scheme, Version};
use super::{
    DriftReason, Meta, NodeClaim, SecretRef, Taint,
    bootstrap::{self, Agent, Bootstrap, Kubeadm, Part},
    names::annotation,
    node_claim::{ClassRef, NodeSpec},
    node_class::{ClassSpec, ImageSelector, PlacementStrategy},
    node_pool::{PoolSpec, Template, TemplateMetadata},
    span::Span,
};

/// The Go providers write `v1` and `v3` under the same keys with another algorithm, so those names are taken.
const CURRENT: &str = "sha256-1";

pub const CLASS: Scheme<ClassSpec> = Scheme {
    hash_key: annotation::CLASS_HASH,
    version_key: annotation::CLASS_HASH_VERSION,
    fields_key: annotation::CLASS_FIELD_HASHES,
    drift_reason: DriftReason::NodeClass,
    current: Version { name: CURRENT, form: class_form },
    earlier: &[
        #[cfg(test)]
        tests::EARLIER_CLASS,
    ],
};

pub const POOL: Scheme<PoolSpec> = Scheme {
    hash_key: annotation::POOL_HASH,
    version_key: annotation::POOL_HASH_VERSION,
    fields_key: annotation::POOL_FIELD_HASHES,
    drift_reason: DriftReason::NodePool,
    current: Version { name: CURRENT, form: pool_form },
    earlier: &[
        #[cfg(test)]
        tests::EARLIER_POOL,
    ],
};

#[derive(Debug, Default)]
pub struct Form(BTreeMap<String, String>);

impl Form {
    /// `value` must hold no JSON object, whose key order would depend on how serde_json was built.
    fn put(&mut self, field: &str, value: Value, default: Value) {
        if value != default {
            self.0.insert(field.to_owned(), value.to_string());
        }
    }

    pub fn hash(&self) -> String {
        sha256(self.0.iter().map(|(field, value)| format!("{field}={value}\n")).collect::<String>())
    }

    /// A digest per field, so that drift can name the field that was edited.
    ///
    /// Neither these nor the hash hide anything: they are unsalted, so whoever can read a NodeClaim can confirm a guess
    /// at a field's text. Secrets belong in a Secret, of which only the reference enters a form.
    pub fn field_digests(&self) -> BTreeMap<&str, String> {
        self.0.iter().map(|(field, value)| (field.as_str(), sha256(value)[..8].to_owned())).collect()
    }
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn set<T: Ord + serde::Serialize>(items: impl IntoIterator<Item = T>) -> Value {
    json!(items.into_iter().collect::<BTreeSet<_>>())
}

fn class_form(spec: &ClassSpec) -> Form {
    let ClassSpec {
        image_selector: ImageSelector { family, version, selector, ids },
        ssh_key_ids,
        placement_group_strategy,
        bootstrap,
        user_data,
        user_data_secret_ref,
        enable_public_ipv4,
        enable_public_ipv6,
        revision,
        // Their results stand in the ID fields.
        network_selector_terms: _,
        firewall_selector_terms: _,
        ssh_key_selector_terms: _,
        // Compared with the live server.
        locations: _,
        network_id: _,
        subnet: _,
        firewall_ids: _,
        labels: _,
        // Never a reason to replace a node.
        kubelet: _,
        rollout: _,
        scale_down: _,
        repair: _,
    } = spec;
    let mut form = Form::default();
    form.put("imageSelector.family", json!(family.name()), Value::Null);
    form.put("imageSelector.version", json!(version), json!(""));
    form.put("imageSelector.selector", set(selector), json!([]));
    form.put("imageSelector.ids", set(ids), json!([]));
    form.put("sshKeyIDs", set(ssh_key_ids), json!([]));
    let strategy = match placement_group_strategy {
        PlacementStrategy::Spread => "spread",
        PlacementStrategy::None => "none",
    };
    form.put("placementGroupStrategy", json!(strategy), json!("spread"));
    if let Some(bootstrap) = bootstrap {
        put_bootstrap(&mut form, bootstrap);
    }
    match user_data_secret_ref {
        // The reference takes precedence, so the inline text reaches no server.
        Some(SecretRef { namespace, name, key }) => {
            form.put("userDataSecretRef", json!([namespace, name, key]), Value::Null);
        }
        None => form.put("userData", json!(user_data), json!("")),
    }
    form.put("enablePublicIPv4", json!(enable_public_ipv4), json!(true));
    form.put("enablePublicIPv6", json!(enable_public_ipv6), json!(true));
    form.put("revision", json!(revision), json!(""));
    form
}

fn put_bootstrap(form: &mut Form, bootstrap: &Bootstrap) {
    let Bootstrap { kubeadm, k3s, rke2, k0s_version, talos, join, before_join, after_join } = bootstrap;
    let mut put = |field: &str, value: Value| form.put(&format!("bootstrap.{field}"), value, Value::Null);
    if let Some(Kubeadm { version }) = kubeadm {
        put("kubeadm", json!(true));
        put("kubeadm.version", json!(version.as_ref().map(|version| version.trim_start_matches('v'))));
    }
    for (field, agent) in [("k3s", k3s), ("rke2", rke2)] {
        let Some(Agent { version, server }) = agent else { continue };
        put(field, json!(true));
        put(&format!("{field}.version"), json!(version));
        put(&format!("{field}.server"), json!(server));
    }
    put("k0sVersion", json!(k0s_version));
    for (field, part) in [("talos", talos), ("join", join), ("beforeJoin", before_join), ("afterJoin", after_join)] {
        let Some(Part { inline, secret_ref }) = part else { continue };
        let reference = secret_ref.as_ref().map(|SecretRef { namespace, name, key }| [namespace, name, key]);
        put(&format!("{field}.inline"), json!(inline.as_deref().map(bootstrap::clean)));
        put(&format!("{field}.secretRef"), json!(reference));
    }
}

/// Whether the claim's server was launched from a class with `bootstrap`, whatever the class says now.
pub fn has_bootstrap(claim: &NodeClaim) -> bool {
    let fields = claim.annotation(CLASS.fields_key).unwrap_or_default();
    fields.split(',').any(|field| field.starts_with("bootstrap."))
}

fn pool_form(spec: &PoolSpec) -> Form {
    let PoolSpec { template: Template { metadata, spec }, disruption: _, limits: _, weight: _, replicas: _ } = spec;
    let TemplateMetadata { labels, annotations } = metadata;
    let NodeSpec {
        // The group and kind are immutable.
        node_class_ref: ClassRef { name, group: _, kind: _ },
        // Compared with the claim's labels.
        requirements: _,
        taints,
        startup_taints,
        expire_after,
        termination_grace_period,
    } = spec;
    let taint_set = |taints: &[Taint]| {
        set(taints.iter().map(|Taint { key, value, effect, time_added: _ }| (key, value, effect.name())))
    };
    let seconds = |span: &Span| json!(span.duration().map(|duration| duration.as_secs()));
    let mut form = Form::default();
    form.put("labels", set(labels), json!([]));
    form.put("annotations", set(annotations), json!([]));
    form.put("nodeClassRef", json!(name), Value::Null);
    form.put("taints", taint_set(taints), json!([]));
    form.put("startupTaints", taint_set(startup_taints), json!([]));
    form.put("expireAfter", seconds(expire_after), json!(720 * 3600));
    form.put("terminationGracePeriod", termination_grace_period.as_ref().map_or(Value::Null, seconds), Value::Null);
    form
}

/// Identifies everything that decides how much of a server pods can use.
pub fn sizing(spec: &ClassSpec) -> String {
    sha256(format!("{}{}", CLASS.hash(spec), json!(spec.kubelet)))[..12].to_owned()
}

#[cfg(test)]
pub mod tests;
