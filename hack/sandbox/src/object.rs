//! Reading and editing Kubernetes objects as JSON.

use serde_json::Value;

/// The status condition of this type, or `null`: `condition(&claim, "Drifted")["reason"]`.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub trait Object {
    /// Applies a JSON merge patch: maps merge, `null` removes, and everything else, lists too, is replaced.
    #[must_use]
    fn with(self, patch: Value) -> Value;
    fn name(&self) -> &str;
    fn uid(&self) -> &str;
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    /// Whether the condition of this type is `True`.
    fn is(&self, condition: &str) -> bool;
    fn is_deleting(&self) -> bool;
    fn has_taint(&self, key: &str) -> bool;
}

impl Object for Value {
    fn with(self, patch: Value) -> Value {
        let Value::Object(patch) = patch else { return patch };
        let mut merged = if let Value::Object(fields) = self { fields } else { Default::default() };
        for (key, change) in patch {
            let current = merged.remove(&key).unwrap_or_default();
            if !change.is_null() {
                merged.insert(key, current.with(change));
            }
        }
        Value::Object(merged)
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].as_str().unwrap_or_default()
    }

    fn uid(&self) -> &str {
        self["metadata"]["uid"].as_str().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    fn is(&self, kind: &str) -> bool {
        condition(self, kind)["status"] == "True"
    }

    fn is_deleting(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    fn has_taint(&self, key: &str) -> bool {
        self["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == key)
    }
}
