//! `NodeOverlay`, with Karpenter's schema.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Conditions, Operator, Price, Requirement, node_claim::Quantities, quantity};

/// A million an hour outranks any real price, and sums of it still fit a number.
const HIGHEST_PRICE: Price = Price(1_000_000_000_000);
const STANDARD_RESOURCES: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pods"];

/// What the planner is to assume of some server types.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "karpenter.sh", version = "v1alpha1", kind = "NodeOverlay", shortname = "overlays")]
#[kube(category = "karpenter", status = "OverlayStatus")]
#[kube(doc = "A NodeOverlay changes the price or the capacity that nodes are planned with. It changes no server.")]
#[kube(
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Weight", type_ = "integer", priority = "1", json_path = ".spec.weight")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.price) || !has(self.priceAdjustment)", "message": "set either price or priceAdjustment"},
    {
        "rule": "self.requirements.all(it, it.operator != 'NotIn' || (has(it.values) && size(it.values) > 0))",
        "message": "operator NotIn needs at least one value",
    },
    {
        "rule": "!has(self.capacity) || ['cpu', 'memory', 'ephemeral-storage', 'pods'].all(it, !(it in self.capacity))",
        "message": "capacity cannot set cpu, memory, ephemeral-storage or pods; use the class's kubelet settings",
    },
]))]
pub struct OverlaySpec {
    /// All must hold for the labels of a server type in a location, together with those of a pool.
    #[schemars(length(max = 100))]
    pub requirements: Vec<Requirement>,
    /// The hourly price to plan with, such as "0.02".
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^[0-9]+(\.[0-9]+)?$"))]
    pub price: Option<String>,
    /// A change to the hourly price, with its sign, such as "+0.01" or "-15%".
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^([+-][0-9]*\.?[0-9]+|\+[0-9]*\.?[0-9]+%|-([0-9]{1,2}(\.[0-9]+)?|100)%)$"))]
    pub price_adjustment: Option<String>,
    /// The extended resources and huge pages that such nodes will have.
    #[serde(default, skip_serializing_if = "Quantities::is_empty")]
    pub capacity: Quantities,
    /// Where several overlays match, the one with the highest weight counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10000))]
    pub weight: Option<i32>,
}

/// Whether the overlay is in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OverlayStatus {
    /// ValidationSucceeded makes up Ready.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl OverlaySpec {
    pub fn sets_price(&self) -> bool {
        self.price.is_some() || self.price_adjustment.is_some()
    }

    /// `None` if it sets no price, or a malformed one.
    pub fn price_for(&self, real: Price) -> Option<Price> {
        let price = match (&self.price, &self.price_adjustment) {
            (Some(price), None) => Price::parse(price)?,
            (None, Some(adjustment)) => {
                let (sign, amount) = adjustment.split_at_checked(1)?;
                let change = match amount.strip_suffix('%') {
                    Some(percent) => real.times(Price::parse(percent)?.as_f64() / 100.0),
                    None => Price::parse(amount)?,
                };
                match sign {
                    "+" => real + change,
                    "-" => real - change,
                    _ => return None,
                }
            }
            _ => return None,
        };
        // Of servers that count as free, fewer are still better.
        Some(price.clamp(Price(1), HIGHEST_PRICE))
    }

    /// Another controller's CRD may have let through what ours refuses.
    pub fn validate(&self) -> Result<(), String> {
        if self.sets_price() && self.price_for(Price(1)).is_none() {
            return Err("set either spec.price, like \"0.02\", or spec.priceAdjustment, like \"-15%\"".to_owned());
        }
        let needs_values = |it: &Requirement| [Operator::In, Operator::NotIn].contains(&it.operator);
        if let Some(position) = self.requirements.iter().position(|it| needs_values(it) && it.values.is_empty()) {
            return Err(format!("spec.requirements[{position}] has no values; add one"));
        }
        for (name, amount) in &self.capacity {
            if STANDARD_RESOURCES.contains(&name.as_str()) || quantity::parse(&amount.0, 0).is_none() {
                return Err(format!("spec.capacity: {name} must be an extended resource, with an amount such as 4"));
            }
        }
        Ok(())
    }
}
