//! `HCloudNodeClass`: how servers are built, and zimmerer's own settings.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    Conditions, Labels, Meta, SecretRef,
    bootstrap::Bootstrap,
    condition::{self, Cause, State},
    is_default,
    names::annotation,
    node_claim::Quantities,
    selector::{SelectedResource, SelectorTerm},
    span::Span,
};

/// How servers are built. Each field says whether editing it replaces nodes.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "karpenter.hetzner.cloud", version = "v1", kind = "HCloudNodeClass", plural = "hcloudnodeclasses")]
#[kube(category = "karpenter", shortname = "hcnc", status = "ClassStatus", derive = "PartialEq")]
#[expect(clippy::duplicated_attributes, reason = "printer columns share their types")]
#[kube(doc = "An HCloudNodeClass says how the Hetzner servers of a NodePool are built.")]
#[kube(
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Image", type_ = "string", json_path = ".spec.imageSelector.family"),
    printcolumn(name = "Locations", type_ = "string", json_path = ".spec.locations"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        priority = "1",
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.networkID) || has(self.networkSelectorTerms) || self.enablePublicIPv4 || self.enablePublicIPv6",
        "message": "a server needs an address: set networkID, networkSelectorTerms, enablePublicIPv4 or enablePublicIPv6",
    },
    {
        "rule": "has(self.networkID) || has(self.networkSelectorTerms) || !has(self.subnet)",
        "message": "subnet needs networkID or networkSelectorTerms",
    },
    {
        "rule": "!has(self.networkID) || !has(self.networkSelectorTerms)",
        "message": "set either networkID or networkSelectorTerms",
    },
    {
        "rule": "!has(self.firewallIDs) || size(self.firewallIDs) == 0 || !has(self.firewallSelectorTerms)",
        "message": "set either firewallIDs or firewallSelectorTerms",
    },
    {
        "rule": "!has(self.sshKeyIDs) || size(self.sshKeyIDs) == 0 || !has(self.sshKeySelectorTerms)",
        "message": "set either sshKeyIDs or sshKeySelectorTerms",
    },
    {
        "rule": "!has(self.bootstrap) || !(has(self.userDataSecretRef) || has(self.userData) && self.userData != '')",
        "message": "bootstrap makes the user data: remove userData and userDataSecretRef, or move them to beforeJoin",
    },
]))]
pub struct ClassSpec {
    /// The locations that servers may be in, such as fsn1. Removing one replaces the nodes there.
    #[schemars(length(min = 1, max = 32))]
    pub locations: Vec<String>,
    /// The image to boot. Editing it replaces every node.
    pub image_selector: ImageSelector,
    /// The private network to attach servers to. Nodes that are not in it are replaced.
    #[serde(rename = "networkID", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub network_id: Option<i64>,
    /// Selects the one network by ID, name or labels, in place of networkID.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 30))]
    pub network_selector_terms: Vec<SelectorTerm>,
    /// The range of the network's subnet to take addresses from, such as 10.0.1.0/24. Nodes outside it are replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^([0-9]{1,3}\.){3}[0-9]{1,3}/[0-9]{1,2}$"))]
    pub subnet: Option<String>,
    /// Firewalls for every server. Nodes that lack one are replaced; extra firewalls are tolerated.
    #[serde(rename = "firewallIDs", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 5))]
    pub firewall_ids: Vec<i64>,
    /// Selects firewalls by ID, name or labels, in place of firewallIDs. Each term must match.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 30))]
    pub firewall_selector_terms: Vec<SelectorTerm>,
    /// SSH keys for root. Editing the set replaces every node.
    #[serde(rename = "sshKeyIDs", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub ssh_key_ids: Vec<i64>,
    /// Selects SSH keys by ID, name or labels, in place of sshKeyIDs. Each term must match. Every node is replaced when
    /// the terms come to select other keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 30))]
    pub ssh_key_selector_terms: Vec<SelectorTerm>,
    /// spread puts a pool's servers on different hosts, ten to a placement group. Editing it replaces every node.
    #[serde(default)]
    pub placement_group_strategy: PlacementStrategy,
    /// Hetzner labels for every server. Nodes that lack one are replaced; extra labels are tolerated.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: Labels,
    /// How servers join the cluster, each with a token of its own. Editing it replaces every node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<Bootstrap>,
    /// Your own user data, in place of bootstrap. It is passed on untouched, and compressed if it is over 32 KiB.
    /// Editing it replaces every node. Put secrets in userDataSecretRef instead: every NodeClaim carries a hash of this
    /// text, against which a guess can be checked.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub user_data: String,
    /// Takes the user data from a Secret, in place of userData. Editing the reference replaces every node;
    /// editing the Secret replaces none, as its content is never hashed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data_secret_ref: Option<SecretRef>,
    /// Gives servers a public IPv4 address, which is billed. Editing it replaces every node.
    #[serde(rename = "enablePublicIPv4", default = "enabled")]
    pub enable_public_ipv4: bool,
    /// Gives servers a public IPv6 network. Editing it replaces every node.
    #[serde(rename = "enablePublicIPv6", default = "enabled")]
    pub enable_public_ipv6: bool,
    /// Free text. Change it to replace every node on purpose.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253))]
    pub revision: String,
    /// What the kubelet holds back from pods. It predicts what fits on a server, and the generated joins apply it.
    /// Editing it replaces nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubelet: Kubelet,
    /// How nodes that no longer match are replaced. Only turning on followImage can itself replace any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Rollout,
    /// When nodes are removed to save money. Editing it replaces nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scale_down: ScaleDown,
    /// What happens to nodes that fail. Editing it replaces nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repair: Repair,
}

impl ClassSpec {
    pub fn has_public_address(&self) -> bool {
        self.enable_public_ipv4 || self.enable_public_ipv6
    }

    /// Hetzner's firewalls filter public traffic only, and cannot be applied to a server that has none.
    pub fn effective_firewalls(&self) -> &[i64] {
        if self.has_public_address() { &self.firewall_ids } else { &[] }
    }
}

fn enabled() -> bool {
    true
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.family != 'snapshot' || has(self.selector) || has(self.ids)",
    "message": "family snapshot needs selector or ids",
}]))]
pub struct ImageSelector {
    /// ubuntu and debian are Hetzner's images; talos and snapshot are your own snapshots, as is any family with a
    /// selector. Without a selector, a talos snapshot must have "talos" in its description.
    pub family: ImageFamily,
    /// The release, such as "24.04" or "13". For snapshots, text that the description contains. Unset means the newest.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// Labels that the snapshot must carry. The newest match per architecture is used.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub selector: Labels,
    /// Exact image IDs, at most one per architecture. They take precedence over version and selector.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub ids: Vec<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ImageFamily {
    Ubuntu,
    Debian,
    Talos,
    Snapshot,
}

impl ImageSelector {
    /// Whether the selector is about the project's own snapshots, and not about Hetzner's images.
    pub fn selects_snapshots(&self) -> bool {
        matches!(self.family, ImageFamily::Talos | ImageFamily::Snapshot) || !self.selector.is_empty()
    }
}

impl ImageFamily {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ubuntu => "ubuntu",
            Self::Debian => "debian",
            Self::Talos => "talos",
            Self::Snapshot => "snapshot",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PlacementStrategy {
    #[default]
    Spread,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Kubelet {
    /// Reserved for the operating system: cpu, memory, ephemeral-storage and pid.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub system_reserved: Quantities,
    /// Reserved for the kubelet and the container runtime, with the same keys.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kube_reserved: Quantities,
    /// Hard eviction thresholds, as quantities or percentages. memory.available defaults to 100Mi and
    /// nodefs.available to 10%.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub eviction_hard: Labels,
    /// The most pods on a node. Unset means 110.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_pods: Option<i32>,
}

impl Kubelet {
    /// The kubelet's own.
    pub const EVICTION_DEFAULTS: [(&str, &str); 5] = [
        ("memory.available", "100Mi"),
        ("nodefs.available", "10%"),
        ("nodefs.inodesFree", "5%"),
        ("imagefs.available", "15%"),
        ("imagefs.inodesFree", "5%"),
    ];
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    /// Holds the rollout: drift is still reported, and no further node is replaced for it.
    pub paused: bool,
    /// With no room for a replacement, Wait keeps the old node. DeleteFirst removes one node at a time, where that
    /// gives the room back; its pods are down until the new node is ready.
    pub when_no_capacity: WhenNoCapacity,
    /// Adds missing labels and firewalls to running servers instead of replacing them.
    pub in_place: bool,
    /// Replaces nodes when imageSelector resolves to a newer image than theirs.
    pub follow_image: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenNoCapacity {
    #[default]
    Wait,
    DeleteFirst,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ScaleDown {
    /// Nodes are replaced with cheaper ones only if that saves this share of their price.
    #[schemars(range(min = 0, max = 100))]
    pub min_savings_percent: i32,
    /// Hetzner bills every started hour. true keeps an empty or underused node, as free spare capacity, until shortly
    /// before its paid hour ends. false removes it at once. If unset, a pool does the latter until it has paid twice
    /// for the same hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub use_paid_hour: Option<bool>,
}

impl Default for ScaleDown {
    fn default() -> Self {
        Self { min_savings_percent: 5, use_paid_hour: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Repair {
    /// How long a node may stay NotReady before it is replaced, or Never.
    #[schemars(regex(pattern = r"^(([0-9]+[smh])+|Never)$"))]
    pub after: Span,
    /// Keeps one server per pool that failed to join, for inspection. It is billed until you delete its NodeClaim.
    pub keep_failed_server: bool,
}

impl Default for Repair {
    fn default() -> Self {
        Self { after: Span("10m".to_owned()), keep_failed_server: false }
    }
}

/// What the class resolves to, and whether servers can be built from it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClassStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// What networkSelectorTerms select.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub networks: Vec<SelectedResource>,
    /// What firewallSelectorTerms select.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub firewalls: Vec<SelectedResource>,
    /// What sshKeySelectorTerms select.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ssh_keys: Vec<SelectedResource>,
    /// A digest of the terms that each of those lists is the result of.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resolved_terms: Labels,
    /// The image per architecture. An architecture without one is not offered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resolved_images: Vec<ResolvedImage>,
    /// The gateway of the private network, through which a Talos server without a public address is routed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_gateway: Option<String>,
    /// What registered Nodes of this class reported. It corrects the predictions for new ones.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "default_if_unreadable")]
    pub learned: Learned,
    /// Ready sums up the others, and its message names the field at fault.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResolvedImage {
    /// x86 or arm.
    pub architecture: String,
    /// The Hetzner ID of the image.
    #[serde(rename = "imageID")]
    pub image_id: i64,
    /// Server types with a smaller disk are not offered.
    #[serde(rename = "diskGB", default)]
    pub disk_gb: i64,
    /// When Hetzner created the image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Learned {
    /// Identifies the spec that the sizes were seen under. They are forgotten when it changes.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sizing: String,
    /// Node sizes by server type.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub server_types: BTreeMap<String, LearnedSize>,
    /// Whether Nodes get zone labels like fsn1-dc14 or like fsn1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone_style: Option<ZoneStyle>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LearnedSize {
    /// The capacity that the Node reported.
    pub capacity: Quantities,
    /// The allocatable resources that the Node reported.
    pub allocatable: Quantities,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ZoneStyle {
    Datacenter,
    Location,
}

impl HCloudNodeClass {
    pub fn conditions(&self) -> &Conditions {
        self.status.as_ref().map_or(Conditions::NONE, |status| &status.conditions)
    }

    /// `Ready`, unless that verdict is about an earlier generation of the spec.
    pub fn readiness(&self) -> State {
        if self.is_withdrawn() {
            State::False(Cause::new("NodeClassTerminating", "it is being deleted"))
        } else if self.awaits_check() {
            State::Unknown(Cause::new("NodeClassReadinessUnknown", "its latest spec has not been checked yet"))
        } else {
            self.conditions().state(condition::READY)
        }
    }

    /// Whether it is deleted and serves no more. A class that was deleted while in use goes on serving, because
    /// applying it again cannot undo the deletion, and leaves no trace that we could see.
    pub fn is_withdrawn(&self) -> bool {
        self.deleted().is_some() && self.annotation(annotation::DELETED_IN_USE).is_none()
    }

    /// Every edit leaves the class unchecked for a moment.
    pub fn awaits_check(&self) -> bool {
        let checked = self.conditions().get(condition::READY).and_then(|ready| ready.observed_generation);
        // An earlier release calls a class Ready without looking its terms up.
        let has_skipped_terms = self.conditions().is_true(condition::READY) && self.has_unresolved_terms();
        !self.is_withdrawn() && (checked != Some(self.generation()) || has_skipped_terms)
    }

    /// Only answers for a ready class, so that an image never belongs to an earlier selector.
    pub fn image_for(&self, architecture: &str) -> Option<&ResolvedImage> {
        if self.readiness() != State::True {
            return None;
        }
        let status = self.status.as_ref()?;
        status.resolved_images.iter().find(|image| image.architecture == architecture)
    }
}

/// What a later release has learned may be beyond this one. It is then learned again, and the class stays usable.
fn default_if_unreadable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Learned, D::Error> {
    Ok(serde_json::from_value(serde_json::Value::deserialize(deserializer)?).unwrap_or_default())
}
