//! The watched kinds that only some features need, and what is kept of them.

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, ReplicaSet, StatefulSet},
        core::v1::{PodTemplate, PodTemplateSpec, Service},
        storage::v1::CSINode,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use kube::core::DeserializeGuard;

use super::{
    Cached, Change, deployment,
    kinds::{built_in, custom},
    pod::{self, Profiles},
    store::unguard,
};
use crate::{
    api::{CapacityBuffer, Labels, Meta, NodeOverlay, capacity_buffer::ACTIVE_CAPACITY, names::CSI_DRIVER},
    model::{
        Snapshot,
        snapshot::{Objects, Policy},
        workload::{DeploymentState, PodSource},
    },
};

impl Cached for NodeOverlay {
    custom!("NodeOverlay" => overlays, keep |overlay: Self| overlay.deleted().is_none().then_some(overlay));
    const IS_OPTIONAL: bool = true;

    fn change(_: &mut Snapshot, _: &str, old: Option<&Self>, new: Option<&Self>) -> Option<Change> {
        (old.map(|it| &it.spec) != new.map(|it| &it.spec)).then_some(Change::Other)
    }
}

impl Cached for CapacityBuffer {
    custom!("CapacityBuffer" => buffers, keep |buffer: Self| {
        (buffer.spec.provisioning_strategy == ACTIVE_CAPACITY && buffer.deleted().is_none()).then_some(buffer)
    });
    const IS_OPTIONAL: bool = true;

    /// A change of status wakes nobody, or two controllers that both write it would never rest.
    fn change(_: &mut Snapshot, _: &str, old: Option<&Self>, new: Option<&Self>) -> Option<Change> {
        let [old, new] = [old, new].map(|buffer| buffer.map(|it| (&it.spec, &it.metadata.annotations)));
        (old != new).then_some(Change::Other)
    }
}

pub(super) fn pod_source(
    metadata: &ObjectMeta,
    template: PodTemplateSpec,
    replicas: Option<i32>,
    selector: LabelSelector,
    profiles: &mut Profiles,
) -> Option<PodSource> {
    Some(PodSource {
        pod: pod::of_template(template, metadata.namespace.as_ref()?, metadata.name.as_ref()?, profiles),
        replicas: replicas.unwrap_or(1).try_into().unwrap_or_default(),
        selector: pod::selector(selector),
        generation: metadata.generation.unwrap_or_default(),
    })
}

/// Only a buffer has to follow a workload at once. Whoever else needs one looks again by itself.
fn change_for_buffers(snapshot: &Snapshot, old: Option<&PodSource>, new: Option<&PodSource>) -> Option<Change> {
    (!snapshot.buffers.is_empty() && old != new).then_some(Change::Other)
}

macro_rules! source_of_pods {
    ($kind:literal => $table:ident) => {
        built_in!($kind => $table: PodSource);
        const IS_OPTIONAL: bool = true;

        fn change(snapshot: &mut Snapshot, _: &str, old: Option<&PodSource>, new: Option<&PodSource>) -> Option<Change> {
            change_for_buffers(snapshot, old, new)
        }
    };
}

impl Cached for Deployment {
    built_in!("Deployment" => deployments: DeploymentState);
    const IS_OPTIONAL: bool = true;

    fn trim(self, profiles: &mut Profiles) -> Option<DeploymentState> {
        deployment::trim(self, profiles)
    }

    fn change(
        snapshot: &mut Snapshot,
        _: &str,
        old: Option<&Self::Entry>,
        new: Option<&Self::Entry>,
    ) -> Option<Change> {
        change_for_buffers(snapshot, old.map(|it| &it.template), new.map(|it| &it.template))
    }
}

impl Cached for StatefulSet {
    source_of_pods!("StatefulSet" => stateful_sets);

    fn trim(self, profiles: &mut Profiles) -> Option<PodSource> {
        pod_source(&self.metadata, self.spec.template, self.spec.replicas, self.spec.selector, profiles)
    }
}

impl Cached for ReplicaSet {
    source_of_pods!("ReplicaSet" => replica_sets);

    fn trim(self, profiles: &mut Profiles) -> Option<PodSource> {
        let is_old_revision = |replicas| replicas == Some(0) && self.metadata.owner_references.is_some();
        let spec = Some(self.spec).filter(|spec| !is_old_revision(spec.replicas))?;
        pod_source(&self.metadata, spec.template?, spec.replicas, spec.selector, profiles)
    }
}

impl Cached for PodTemplate {
    source_of_pods!("PodTemplate" => pod_templates);

    fn trim(self, profiles: &mut Profiles) -> Option<PodSource> {
        pod_source(&self.metadata, self.template?, Some(0), LabelSelector::default(), profiles)
    }
}

impl Cached for Service {
    built_in!("Service" => services: Labels);
    const IS_OPTIONAL: bool = true;

    fn is_needed(policy: &Policy) -> bool {
        !policy.scheduler_config.default_constraints().is_empty()
    }

    fn trim(self, _: &mut Profiles) -> Option<Labels> {
        self.spec?.selector
    }
}

impl Cached for CSINode {
    built_in!("CSINode" => volume_limits: i64);
    const IS_OPTIONAL: bool = true;

    fn trim(self, _: &mut Profiles) -> Option<i64> {
        let driver = self.spec.drivers.into_iter().find(|driver| driver.name == CSI_DRIVER)?;
        driver.allocatable?.count.map(i64::from)
    }
}
