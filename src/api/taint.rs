//! Taints, as pools declare them and Nodes carry them.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::taint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Effect {
    pub fn parse(text: &str) -> Option<Self> {
        [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute].into_iter().find(|effect| effect.name() == text)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

/// Keeps pods that do not tolerate it off a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    /// The key that a toleration names.
    #[schemars(length(min = 1, max = 316), regex(pattern = super::validate::QUALIFIED_NAME))]
    pub key: String,
    /// The value that a toleration names.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63), regex(pattern = super::validate::LABEL_VALUE))]
    pub value: String,
    /// What happens to pods that do not tolerate the taint.
    pub effect: Effect,
    /// When a NoExecute taint was added. Kubernetes sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

impl Taint {
    pub fn new(key: &str, effect: Effect) -> Self {
        Self { key: key.to_owned(), value: String::new(), effect, time_added: None }
    }

    pub fn disrupted() -> Self {
        Self::new(taint::DISRUPTED, Effect::NoSchedule)
    }

    pub fn steering() -> Self {
        Self::new(taint::STEERING, Effect::NoSchedule)
    }

    /// Its value is in seconds since 1970, as on the taints of cluster-autoscaler.
    pub fn unneeded(since: Timestamp) -> Self {
        Self { value: since.as_second().to_string(), ..Self::new(taint::UNNEEDED, Effect::PreferNoSchedule) }
    }

    /// A Node holds at most one taint per key and effect.
    pub fn same_slot(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }

    /// Whether the node was cordoned or marked for disruption on purpose.
    pub fn is_deliberate(&self) -> bool {
        [taint::UNSCHEDULABLE, taint::DISRUPTED].contains(&&*self.key)
    }

    /// Whether every new node carries this taint for a while and loses it unasked.
    pub fn is_ephemeral(&self) -> bool {
        [taint::NOT_READY, taint::UNREACHABLE, taint::CLOUD_UNINITIALIZED, taint::UNREGISTERED, taint::STEERING]
            .contains(&&*self.key)
            || self.key.starts_with("readiness.k8s.io/")
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(formatter, "{}{equals}{}:{}", self.key, self.value, self.effect.name())
    }
}
