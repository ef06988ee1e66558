//! Each kind that the controller cannot run without watching, and what is kept of it.

use std::{fmt::Debug, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        core::v1 as core,
        policy::v1::PodDisruptionBudget,
        storage::v1::{StorageClass, VolumeAttachment},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{Resource, core::DeserializeGuard};
use serde::de::DeserializeOwned;

use super::{
    Change,
    pod::{self, Profiles},
    store::unguard,
};
use crate::{
    api::{
        HCloudNodeClass, Meta, NodeClaim, NodePool, Operator, Requirement, Taint,
        names::{self, CSI_DRIVER, annotation, label},
        taint::Effect,
    },
    model::{
        self, Snapshot,
        pod::{DisruptionBudget, NODE_NAME_FIELD, PodSelector},
        snapshot::{NamespaceState, Objects, Policy},
        volume::{self, Attachment, Volume, VolumeClaim},
    },
    runtime::METRICS,
};

pub trait Cached: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static {
    const KIND: &'static str;
    /// A field selector for the objects that matter.
    const FIELDS: Option<&'static str> = None;
    /// The controller also runs without the permission to list this kind, and without its CRD.
    const IS_OPTIONAL: bool = false;
    type Wire: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static;
    type Entry: Send + Sync;

    fn is_needed(_: &Policy) -> bool {
        true
    }

    fn from_wire(wire: Self::Wire) -> Result<Self, String>;
    fn table(snapshot: &mut Snapshot) -> &mut Objects<Self::Entry>;
    fn is_same(old: &Self::Entry, new: &Self::Entry) -> bool;
    /// `None` for an object that is of no concern.
    fn trim(self, profiles: &mut Profiles) -> Option<Self::Entry>;

    fn change(_: &mut Snapshot, _key: &str, _old: Option<&Self::Entry>, _new: Option<&Self::Entry>) -> Option<Change> {
        Some(Change::Other)
    }
}

macro_rules! built_in {
    ($kind:literal => $table:ident: $entry:ty) => {
        const KIND: &'static str = $kind;
        type Wire = Self;
        type Entry = $entry;

        fn from_wire(wire: Self) -> Result<Self, String> {
            Ok(wire)
        }

        fn table(snapshot: &mut Snapshot) -> &mut Objects<Self::Entry> {
            &mut snapshot.$table
        }

        fn is_same(old: &Self::Entry, new: &Self::Entry) -> bool {
            old == new
        }
    };
}

macro_rules! custom {
    ($kind:literal => $table:ident, keep $keep:expr $(, unless $fault:expr)?) => {
        const KIND: &'static str = $kind;
        type Wire = DeserializeGuard<Self>;
        type Entry = Self;

        fn from_wire(wire: Self::Wire) -> Result<Self, String> {
            unguard(wire)$(.and_then(|object| $fault(&object).map_or(Ok(object), Err)))?
        }

        fn table(snapshot: &mut Snapshot) -> &mut Objects<Self> {
            &mut snapshot.$table
        }

        fn is_same(old: &Self, new: &Self) -> bool {
            old.metadata.resource_version == new.metadata.resource_version
        }

        fn trim(mut self, _: &mut Profiles) -> Option<Self> {
            self.metadata.managed_fields = None;
            $keep(self)
        }
    };
}

pub(super) use {built_in, custom};

impl Cached for HCloudNodeClass {
    custom!("HCloudNodeClass" => classes, keep |class: Self| Some(class.resolved()));

    fn change(_: &mut Snapshot, key: &str, _: Option<&Self>, _: Option<&Self>) -> Option<Change> {
        Some(Change::Class(key.to_owned()))
    }
}

impl Cached for NodePool {
    custom!("NodePool" => pools, keep |pool: Self| pool.spec.template.spec.node_class_ref.is_ours().then_some(pool),
        unless |pool: &Self| pool.spec.template.spec.node_class_ref.misspelling());

    fn change(snapshot: &mut Snapshot, key: &str, old: Option<&Self>, new: Option<&Self>) -> Option<Change> {
        match new.filter(|pool| pool.deleted().is_some()).or(old.filter(|_| new.is_none())) {
            // A pool that is being deleted still shows whether its claims are to be orphaned.
            Some(deleted) => snapshot.deleted_pools.insert(key.to_owned(), Arc::new(deleted.clone())),
            None => snapshot.deleted_pools.remove(key),
        };
        let is_edited =
            old.map(|pool| (&pool.spec, &pool.metadata.uid)) != new.map(|pool| (&pool.spec, &pool.metadata.uid));
        Some(Change::Pool { name: key.to_owned(), is_edited })
    }
}

impl Cached for NodeClaim {
    custom!("NodeClaim" => claims, keep |claim: Self| claim.spec.node.node_class_ref.is_ours().then_some(claim));

    fn change(_: &mut Snapshot, key: &str, old: Option<&Self>, new: Option<&Self>) -> Option<Change> {
        let claim = new.or(old)?;
        Some(Change::Claim {
            name: key.to_owned(),
            pool: claim.pool_name().map(Into::into),
            class: claim.class_name().into(),
        })
    }
}

impl Cached for core::Node {
    built_in!("Node" => nodes: model::Node);

    fn trim(self, _: &mut Profiles) -> Option<model::Node> {
        let created = self.created();
        let deleted = self.deleted();
        let metadata = self.metadata;
        let spec = self.spec.unwrap_or_default();
        let status = self.status.unwrap_or_default();
        let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready");
        let taint = |taint: core::Taint| {
            let value = taint.value.unwrap_or_default();
            let time_added = taint.time_added.map(|time| format!("{:.0}", time.0));
            Some(Taint { effect: Effect::parse(&taint.effect)?, key: taint.key, value, time_added })
        };
        let is_relevant =
            |(key, _): &(String, String)| key.starts_with("karpenter.") || key.starts_with("cluster-autoscaler.");
        let mut marks = metadata.labels.iter().chain(&metadata.annotations).flatten();
        let announces_reboot = marks.any(|(key, value)| key.contains("reboot") || value == "rebooting");
        let addresses = status.addresses.unwrap_or_default();
        let address = |kind: &str| addresses.iter().find(|address| address.type_ == kind).map(|it| it.address.clone());
        let (allocatable, extended) = pod::split(pod::amounts(status.allocatable.as_ref()));
        let system = status.node_info.unwrap_or_default();
        Some(model::Node {
            kubelet_version: system.kubelet_version,
            runs_talos: system.os_image.starts_with("Talos"),
            pod_cidrs: spec.pod_cidrs.iter().flatten().filter_map(|range| range.parse().ok()).collect(),
            name: metadata.name?,
            uid: metadata.uid.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            created,
            deleted,
            finalizers: metadata.finalizers.unwrap_or_default(),
            owners: metadata.owner_references.unwrap_or_default(),
            server_id: spec.provider_id.as_deref().and_then(names::server_id),
            other_provider_id: spec.provider_id.filter(|id| !id.is_empty() && names::server_id(id).is_none()),
            labels: metadata.labels.unwrap_or_default(),
            annotations: metadata.annotations.into_iter().flatten().filter(is_relevant).collect(),
            taints: spec.taints.into_iter().flatten().filter_map(taint).collect(),
            cordoned: spec.unschedulable.unwrap_or_default(),
            announces_reboot,
            ready: ready.is_some_and(|ready| ready.status == "True"),
            ready_changed: ready.and_then(|ready| ready.last_transition_time.as_ref()).map_or(created, |time| time.0),
            address: address("ExternalIP").or_else(|| address("InternalIP")),
            capacity: pod::split(pod::amounts(status.capacity.as_ref())).0,
            allocatable,
            extended,
        })
    }

    fn change(
        snapshot: &mut Snapshot,
        key: &str,
        old: Option<&model::Node>,
        new: Option<&model::Node>,
    ) -> Option<Change> {
        if new.is_none() {
            snapshot.pod_activity.remove(key);
        } else if old.map(|node| node.cordoned).is_some_and(|was| Some(was) != new.map(|node| node.cordoned)) {
            // Pods are about to leave or to come back.
            snapshot.pod_activity.insert(key.to_owned(), Timestamp::now());
        }
        Some(Change::Node { server: new.and_then(|node| node.server_id).or(old.and_then(|node| node.server_id)) })
    }
}

impl Cached for core::Pod {
    built_in!("Pod" => pods: model::Pod);
    const FIELDS: Option<&'static str> = Some("status.phase!=Succeeded,status.phase!=Failed");

    fn trim(self, profiles: &mut Profiles) -> Option<model::Pod> {
        Some(pod::trim(self, profiles))
    }

    fn change(
        snapshot: &mut Snapshot,
        key: &str,
        old: Option<&model::Pod>,
        new: Option<&model::Pod>,
    ) -> Option<Change> {
        METRICS.pod_changed(old, new);
        if let Some(old) = old.filter(|old| new.is_none_or(|new| new.uid != old.uid)) {
            snapshot.evictions.remove(&old.uid);
        }
        let is_autoscaler = new.is_some_and(|pod| pod.profile.is_cluster_autoscaler);
        if is_autoscaler != snapshot.cluster_autoscaler_pods.contains(key) {
            let pods = &mut snapshot.cluster_autoscaler_pods;
            _ = if is_autoscaler { pods.insert(key.to_owned()) } else { pods.remove(key) };
            return Some(Change::OtherAutoscaler);
        }
        if new.is_some_and(model::Pod::is_waiting) {
            return (!old.is_some_and(model::Pod::is_waiting)).then_some(Change::PodWaiting);
        }
        if new.is_some_and(model::Pod::is_pending_daemon) {
            return Some(Change::DaemonPending);
        }
        let pod = new.filter(|pod| pod.node.is_some()).or(old)?;
        let node = pod.node.clone()?;
        let presence = |pod: Option<&model::Pod>| pod.filter(|pod| pod.node.is_some()).map(|pod| pod.deleted.is_some());
        if presence(old) != presence(new) && pod.may_get_a_server() && snapshot.nodes.contains_key(&node) {
            snapshot.pod_activity.insert(node.clone(), Timestamp::now());
        }
        // A pod that is bound at once may have taken a buffer's room.
        let may_have_taken_room = presence(old).is_none() && !snapshot.buffers.is_empty();
        Some(if may_have_taken_room || old.is_some_and(model::Pod::is_waiting) {
            Change::PodBound(node)
        } else {
            Change::OnNode(node)
        })
    }
}

impl Cached for DaemonSet {
    built_in!("DaemonSet" => daemons: model::Pod);

    fn trim(self, profiles: &mut Profiles) -> Option<model::Pod> {
        if self.deleted().is_some() {
            return None;
        }
        let created = self.created();
        let pod = pod::of_template(self.spec.template, &self.metadata.namespace?, &self.metadata.name?, profiles);
        Some(model::Pod { created, ..pod })
    }
}

impl Cached for PodDisruptionBudget {
    built_in!("PodDisruptionBudget" => disruption_budgets: DisruptionBudget);

    fn trim(self, _: &mut Profiles) -> Option<DisruptionBudget> {
        let namespace = self.metadata.namespace?;
        let spec = self.spec?;
        let status = self.status.unwrap_or_default();
        let is = |amount: Option<IntOrString>, spellings: &[&str]| match amount {
            Some(IntOrString::Int(number)) => spellings.contains(&&*number.to_string()),
            Some(IntOrString::String(text)) => spellings.contains(&&*text),
            None => false,
        };
        Some(DisruptionBudget {
            name: format!("{namespace}/{}", self.metadata.name?),
            pods: PodSelector {
                namespaces: vec![namespace],
                namespace_labels: None,
                labels: spec.selector.map(pod::selector),
            },
            allowed: status.disruptions_allowed.unwrap_or_default(),
            allows_unready: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow")
                || status.desired_healthy.is_some_and(|desired| desired > 0 && status.current_healthy >= Some(desired)),
            never_allows: is(spec.max_unavailable, &["0", "0%"]) || is(spec.min_available, &["100%"]),
        })
    }
}

impl Cached for core::Namespace {
    built_in!("Namespace" => namespaces: NamespaceState);

    fn trim(self, _: &mut Profiles) -> Option<NamespaceState> {
        Some(NamespaceState {
            created: self.created(),
            // Whoever writes "yes" or "on" to stop everything must not be ignored.
            pauses_disruption: self.annotation(annotation::DISRUPTION_PAUSED).is_some_and(|value| value != "false"),
            uid: self.metadata.uid.unwrap_or_default(),
            labels: self.metadata.labels.unwrap_or_default(),
        })
    }
}

impl Cached for core::PersistentVolumeClaim {
    built_in!("PersistentVolumeClaim" => volume_claims: VolumeClaim);

    fn trim(self, _: &mut Profiles) -> Option<VolumeClaim> {
        let on_node = |node| Some(vec![vec![Requirement::equals(NODE_NAME_FIELD, node)]]);
        let is_hetzner = self.annotation("volume.kubernetes.io/storage-provisioner") == Some(CSI_DRIVER);
        let promised = self
            .annotation("volume.kubernetes.io/selected-node")
            .map(|node| Volume { nodes: on_node(node), is_hetzner });
        let unusable = self.deleted().is_some() || self.status.is_some_and(|it| it.phase.as_deref() == Some("Lost"));
        let spec = self.spec?;
        Some(VolumeClaim {
            volume: spec.volume_name.filter(|name| !name.is_empty()),
            storage_class: spec.storage_class_name,
            promised,
            unusable,
            is_shareable: spec.access_modes.iter().flatten().any(|mode| mode.ends_with("Many")),
            is_for_one_pod: spec.access_modes.iter().flatten().any(|mode| mode == "ReadWriteOncePod"),
        })
    }
}

impl Cached for core::PersistentVolume {
    built_in!("PersistentVolume" => volumes: Volume);

    fn trim(self, _: &mut Profiles) -> Option<Volume> {
        let spec = self.spec?;
        let nodes = spec.node_affinity.and_then(|affinity| affinity.required).map(pod::node_terms);
        Some(Volume { nodes, is_hetzner: spec.csi.is_some_and(|csi| csi.driver == CSI_DRIVER) })
    }
}

impl Cached for StorageClass {
    built_in!("StorageClass" => storage_classes: volume::StorageClass);

    fn trim(self, _: &mut Profiles) -> Option<volume::StorageClass> {
        let is_default = self.annotation("storageclass.kubernetes.io/is-default-class") == Some("true");
        let term = |term: core::TopologySelectorTerm| {
            let expressions = term.match_label_expressions.into_iter().flatten();
            expressions.map(|it| Requirement::new(label::canonical(&it.key), Operator::In, it.values)).collect()
        };
        let nodes = self
            .allowed_topologies
            .filter(|terms| !terms.is_empty())
            .map(|terms| terms.into_iter().map(term).collect());
        let waits = self.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer");
        Some(volume::StorageClass {
            volume: Volume { nodes, is_hetzner: self.provisioner == CSI_DRIVER },
            is_default,
            provisions_on_demand: waits && self.provisioner != "kubernetes.io/no-provisioner",
        })
    }
}

impl Cached for VolumeAttachment {
    built_in!("VolumeAttachment" => attachments: Attachment);

    fn trim(self, _: &mut Profiles) -> Option<Attachment> {
        Some(Attachment { node: self.spec.node_name, volume: self.spec.source.persistent_volume_name })
    }

    fn change(_: &mut Snapshot, _: &str, old: Option<&Attachment>, new: Option<&Attachment>) -> Option<Change> {
        Some(Change::OnNode(old.or(new)?.node.clone()))
    }
}
