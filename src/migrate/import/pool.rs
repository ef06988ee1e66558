//! Builds the NodePool of one node group.

use serde_json::{Value, json};

use super::{
    Converter, ImportError, ServerConfig, UNKNOWN_KEY, check_count, manifest, object_name,
    source::{Fields, NodeGroup},
};
use crate::{
    api::{
        Labels, NodePool, Requirement, labels,
        names::{CLASS_GROUP, CLASS_KIND, annotation, label},
        validate,
    },
    migrate::takeover::GROUP,
    plan::capacity::offering,
};

impl Converter<'_> {
    pub(super) fn pool(&mut self, group: &NodeGroup, server: &mut ServerConfig) -> Result<Value, ImportError> {
        let name = object_name(&group.name);
        let subject = format!("group {}", group.name);
        let spec = json!({
            "template": {
                "metadata": {"labels": labels([(GROUP, &group.name)])},
                "spec": {
                    "nodeClassRef": {"group": CLASS_GROUP, "kind": CLASS_KIND, "name": name},
                    "requirements": [Requirement::equals(label::INSTANCE_TYPE, &group.server_type)],
                    "expireAfter": "Never",
                },
            },
            "limits": {"nodes": group.max.to_string()},
            "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": self.scale_down.unneeded},
        });
        let mut pool = manifest("karpenter.sh/v1", "NodePool", &name, spec);
        if group.min > 0 {
            pool["metadata"]["annotations"] = json!({annotation::MIN_NODES: group.min.to_string()});
        }
        let node_labels: Labels = server.config.take("labels", "an object of texts")?;
        let taints: Vec<Value> = server.config.take("taints", "a list")?;
        check_count(&subject, node_labels.len(), "labels")?;
        check_count(&subject, taints.len(), "taints")?;
        let joins_with = |words: &[&str]| words.iter().any(|word| server.join.mentions(word));
        if node_labels.is_empty() && joins_with(&["node-label", "nodeLabels"]) {
            self.note(&subject, "its cloud-init sets node labels; list them in the pool too, before adopting");
        }
        if taints.is_empty() && joins_with(&["node-taint", "register-with-taints", "registerWithTaints", "taints:"]) {
            self.note(&subject, "its cloud-init sets taints; list them in the pool too, before adopting");
        }
        for (key, value) in node_labels.into_iter().filter(|(key, value)| key != GROUP || *value != group.name) {
            let mut with_it = pool.clone();
            let subject = format!("{subject}, label {key:?}");
            with_it["spec"]["template"]["metadata"]["labels"][&key] = value.into();
            if offering::is_offering_label(&key) {
                self.note(subject, "it is set from the server itself");
            } else if key != GROUP && check_pool(&with_it).is_ok() {
                pool = with_it;
            } else {
                self.note(subject, "it is reserved or invalid; have pods select on another");
            }
        }
        let mut carried = Vec::new();
        for (index, taint) in taints.into_iter().enumerate() {
            let path = format!("{}[{index}]", server.config.path_to("taints"));
            let mut fields = Fields::new(path.clone(), taint)?;
            let mut taint = json!({"key": fields.text("key")?, "effect": fields.text("effect")?});
            if let Some(value) = fields.text("value")? {
                taint["value"] = value.into();
            }
            fields.text("timeAdded")?;
            fields.note_unread(&mut self.import.notes, UNKNOWN_KEY);
            let mut with_it = pool.clone();
            with_it["spec"]["template"]["spec"]["taints"] = carried.iter().chain([&taint]).cloned().collect();
            if check_pool(&with_it).is_ok() {
                pool = with_it;
                carried.push(taint);
            } else {
                self.note(path, "it is invalid or repeated; give the pool a taint with a key and a known effect");
            }
        }
        Ok(pool)
    }
}

pub fn check_pool(manifest: &Value) -> Result<(), String> {
    validate::pool(&serde_json::from_value::<NodePool>(manifest.clone()).map_err(|_| "its pool is malformed")?)
}
