//! One condition on one label. Pools, node affinity and label selectors are all lists of these.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Labels;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Gte,
    Lte,
}

/// A condition on a node label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.operator != 'In' || (has(self.values) && size(self.values) > 0)",
        "message": "operator In needs at least one value",
    },
    {
        "rule": "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || \
                 (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))",
        "message": "operators Gt, Lt, Gte and Lte need exactly one whole number",
    },
    {
        "rule": "self.operator != 'In' || !has(self.minValues) || !has(self.values) || size(self.values) >= self.minValues",
        "message": "minValues cannot exceed the number of values",
    },
]))]
pub struct Requirement {
    /// The label, such as node.kubernetes.io/instance-type or karpenter.hetzner.cloud/server-family.
    #[schemars(length(max = 316), regex(pattern = super::validate::QUALIFIED_NAME))]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self != 'kubernetes.io/hostname'", "message": "kubernetes.io/hostname cannot be required"},
        {
            "rule": "!self.contains('karpenter.sh/') || self in ['karpenter.sh/capacity-type', 'karpenter.sh/nodepool']",
            "message": "the domain karpenter.sh is reserved, except for karpenter.sh/capacity-type",
        },
    ]))]
    pub key: String,
    /// How the label relates to the values.
    pub operator: Operator,
    /// The values to compare the label with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 63)))]
    pub values: Vec<String>,
    /// A NodeClaim must be able to choose among at least this many values of the label.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 50))]
    pub min_values: Option<i32>,
}

impl Requirement {
    pub fn new(key: &str, operator: Operator, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: key.to_owned(), operator, values: values.into_iter().map(Into::into).collect(), min_values: None }
    }

    pub fn equals(key: &str, value: &str) -> Self {
        Self::new(key, Operator::In, [value])
    }

    pub fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.bound()?));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
            Operator::Gte => order().is_some_and(|order| order.is_ge()),
            Operator::Lte => order().is_some_and(|order| order.is_le()),
        }
    }

    /// The number that Gt, Lt, Gte and Lte compare with.
    pub fn bound(&self) -> Option<i64> {
        self.values.first()?.parse().ok()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(&self.key).map(String::as_str))
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {:?}", self.key, self.operator)?;
        if !self.values.is_empty() {
            write!(formatter, " [{}]", self.values.join(", "))?;
        }
        Ok(())
    }
}
