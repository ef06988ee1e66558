//! Selector terms: how a class names its network, firewalls and SSH keys, and what they resolve to.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    HCloudNodeClass, Labels, hash,
    node_class::{ClassSpec, ClassStatus},
};

/// As a label's value in a term, it matches every value.
pub const ANY_VALUE: &str = "*";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.id), has(self.name), has(self.labels)].exists_one(given, given)",
    "message": "set exactly one of id, name and labels",
}]))]
pub struct SelectorTerm {
    /// The Hetzner ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub id: Option<i64>,
    /// The whole name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub name: Option<String>,
    /// Hetzner labels that must all be there. The value * matches any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("minProperties" = 1, "maxProperties" = 20))]
    pub labels: Labels,
}

impl fmt::Display for SelectorTerm {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match (self.id, &self.name) {
            (Some(id), _) => write!(formatter, "{id}"),
            (_, Some(name)) => write!(formatter, "named {name:?}"),
            _ => {
                let labels: Vec<String> = self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
                write!(formatter, "labelled {}", labels.join(","))
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct SelectedResource {
    /// The Hetzner ID.
    pub id: i64,
    /// The name at Hetzner.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceKind {
    Network,
    Firewall,
    SshKey,
}

impl ResourceKind {
    pub const ALL: [Self; 3] = [Self::Network, Self::Firewall, Self::SshKey];

    pub fn noun(self) -> &'static str {
        match self {
            Self::Network => "network",
            Self::Firewall => "firewall",
            Self::SshKey => "SSH key",
        }
    }

    pub fn id_field(self) -> &'static str {
        match self {
            Self::Network => "networkID",
            Self::Firewall => "firewallIDs",
            Self::SshKey => "sshKeyIDs",
        }
    }

    pub fn terms_field(self) -> &'static str {
        match self {
            Self::Network => "networkSelectorTerms",
            Self::Firewall => "firewallSelectorTerms",
            Self::SshKey => "sshKeySelectorTerms",
        }
    }

    /// How many a server can have.
    pub fn most(self) -> usize {
        match self {
            Self::Network => 1,
            Self::Firewall => 5,
            Self::SshKey => 50,
        }
    }
}

impl ClassSpec {
    pub fn terms(&self, kind: ResourceKind) -> &[SelectorTerm] {
        match kind {
            ResourceKind::Network => &self.network_selector_terms,
            ResourceKind::Firewall => &self.firewall_selector_terms,
            ResourceKind::SshKey => &self.ssh_key_selector_terms,
        }
    }

    pub fn ids(&self, kind: ResourceKind) -> &[i64] {
        match kind {
            ResourceKind::Network => self.network_id.as_slice(),
            ResourceKind::Firewall => &self.firewall_ids,
            ResourceKind::SshKey => &self.ssh_key_ids,
        }
    }

    /// Whether the class names one, be it found or not.
    pub fn asks_for(&self, kind: ResourceKind) -> bool {
        !self.terms(kind).is_empty() || !self.ids(kind).is_empty()
    }

    /// The field in which the class names them.
    pub fn field_of(&self, kind: ResourceKind) -> &'static str {
        if self.terms(kind).is_empty() { kind.id_field() } else { kind.terms_field() }
    }
}

fn digest(terms: &[SelectorTerm]) -> String {
    hash::sha256(serde_json::json!(terms).to_string())[..12].to_owned()
}

impl ClassStatus {
    /// Stores what the spec's terms have selected, which is nothing if they failed or there are none.
    pub fn select(&mut self, spec: &ClassSpec, kind: ResourceKind, selected: Vec<SelectedResource>) {
        if selected.is_empty() {
            self.resolved_terms.remove(kind.terms_field());
        } else {
            self.resolved_terms.insert(kind.terms_field().to_owned(), digest(spec.terms(kind)));
        }
        match kind {
            ResourceKind::Network => self.networks = selected,
            ResourceKind::Firewall => self.firewalls = selected,
            ResourceKind::SshKey => self.ssh_keys = selected,
        }
    }

    /// Empty unless it is the result of these very terms.
    fn selected_by(&self, terms: &[SelectorTerm], kind: ResourceKind) -> &[SelectedResource] {
        match kind {
            _ if self.resolved_terms.get(kind.terms_field()) != Some(&digest(terms)) => &[],
            ResourceKind::Network => &self.networks,
            ResourceKind::Firewall => &self.firewalls,
            ResourceKind::SshKey => &self.ssh_keys,
        }
    }
}

impl HCloudNodeClass {
    /// Fills the ID fields in with what the terms have selected. Every class in a snapshot has been through this, so
    /// nothing else needs to know of terms, and a name hashes as its ID does.
    pub fn resolved(mut self) -> Self {
        for kind in ResourceKind::ALL {
            let terms = self.spec.terms(kind);
            if terms.is_empty() {
                continue;
            }
            let mut ids = self.status.iter().flat_map(|status| status.selected_by(terms, kind)).map(|it| it.id);
            match kind {
                ResourceKind::Network => self.spec.network_id = ids.next(),
                ResourceKind::Firewall => self.spec.firewall_ids = ids.collect(),
                ResourceKind::SshKey => self.spec.ssh_key_ids = ids.collect(),
            }
        }
        self
    }

    pub fn with_status(&self, status: ClassStatus) -> Self {
        Self { metadata: self.metadata.clone(), spec: self.spec.clone(), status: Some(status) }.resolved()
    }

    /// Whether some terms have selected nothing, or have not been looked up yet. The ID fields then prove nothing.
    pub fn has_unresolved_terms(&self) -> bool {
        ResourceKind::ALL.into_iter().any(|kind| self.spec.asks_for(kind) && self.spec.ids(kind).is_empty())
    }
}
