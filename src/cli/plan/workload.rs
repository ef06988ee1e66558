//! Turns a workload's manifest into the pending pods that it would make.

use std::sync::Arc;

use anyhow::ensure;
use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment, StatefulSet},
        batch::v1::Job,
        core::v1::{self as core, PersistentVolumeClaim, PodTemplateSpec},
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};

use crate::{
    api::Meta,
    cli::manifest::Manifest,
    cluster::pod::{self, Profiles},
    model::{Pod, Snapshot, pod::PodSelector, volume::VolumeClaim},
};

const MOST_REPLICAS: i32 = 100_000;

#[derive(Default)]
pub struct WorkloadManifest {
    metadata: ObjectMeta,
    template: PodTemplateSpec,
    /// `None` for a DaemonSet.
    replicas: Option<i32>,
    /// Picks the pods of the workload's present version, whose room the new ones take over.
    selector: Option<LabelSelector>,
    claim_templates: Vec<PersistentVolumeClaim>,
}

impl WorkloadManifest {
    pub fn read(manifest: &Manifest) -> anyhow::Result<Option<Self>> {
        let of =
            |metadata, template, replicas, selector| Self { metadata, template, replicas, selector, ..Self::default() };
        let workload = if let Some(Deployment { metadata, spec, .. }) = manifest.parse()? {
            let spec = spec.unwrap_or_default();
            of(metadata, spec.template, spec.replicas.or(Some(1)), Some(spec.selector))
        } else if let Some(StatefulSet { metadata, spec, .. }) = manifest.parse()? {
            let spec = spec.unwrap_or_default();
            let claim_templates = spec.volume_claim_templates.unwrap_or_default();
            Self { claim_templates, ..of(metadata, spec.template, spec.replicas.or(Some(1)), Some(spec.selector)) }
        } else if let Some(Job { metadata, spec, .. }) = manifest.parse()? {
            let spec = spec.unwrap_or_default();
            of(
                metadata,
                spec.template,
                Some(spec.parallelism.unwrap_or(1).min(spec.completions.unwrap_or(i32::MAX))),
                None,
            )
        } else if let Some(DaemonSet { metadata, spec, .. }) = manifest.parse()? {
            of(metadata, spec.unwrap_or_default().template, None, None)
        } else if let Some(core::Pod { metadata, spec, .. }) = manifest.parse()? {
            of(metadata.clone(), PodTemplateSpec { metadata: Some(metadata), spec }, Some(1), None)
        } else {
            return Ok(None);
        };
        let origin = &manifest.origin;
        let replicas = workload.replicas.unwrap_or_default();
        ensure!(
            (0..=MOST_REPLICAS).contains(&replicas),
            "{origin}: cannot plan {replicas} pods; give 0 to {MOST_REPLICAS}"
        );
        let containers = workload
            .template
            .spec
            .iter()
            .flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()));
        let amounts =
            containers.flat_map(|it| &it.resources).flat_map(|it| it.requests.iter().chain(&it.limits)).flatten();
        for (name, amount) in amounts {
            let is_valid = crate::api::quantity::parse(&amount.0, 0).is_some();
            ensure!(is_valid, "{origin}: {name}: {} is not an amount; write it like 500m or 2Gi", amount.0);
        }
        ensure!(workload.template.spec.is_some(), "{origin}: the pod's spec is missing; add it");
        Ok(Some(workload))
    }

    pub fn apply(self, snapshot: &mut Snapshot, default_namespace: &str) {
        let namespace = self.metadata.namespace.as_deref().unwrap_or(default_namespace);
        let name = self.metadata.name.as_deref().unwrap_or_default();
        let mut profiles = Profiles::default();
        let template = pod::of_template(self.template.clone(), namespace, name, &mut profiles);
        let Some(replicas) = self.replicas else {
            snapshot.daemons.insert(template.key(), Arc::new(template));
            return;
        };
        let labels = self.selector.clone().map(pod::selector).filter(|requirements| !requirements.is_empty());
        let present = PodSelector { namespaces: vec![namespace.to_owned()], namespace_labels: None, labels };
        snapshot.pods =
            snapshot.pods.clone().into_iter().filter(|(_, pod)| !present.selects(&pod.profile, None)).collect();

        let volumes = self.template.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let ephemeral: Vec<_> = volumes
            .filter_map(|it| Some((&it.name, &it.ephemeral.as_ref()?.volume_claim_template.as_ref()?.spec)))
            .collect();
        let default_class =
            snapshot.storage_classes.iter().find(|(_, class)| class.is_default).map(|(name, _)| name.clone());
        for ordinal in 0..replicas {
            let mut pod =
                Pod { name: format!("{name}-{ordinal}"), unschedulable: true, node: None, ..template.clone() };
            pod.volume_claims.retain(|claim| !ephemeral.iter().any(|(volume, _)| *claim == format!("{name}-{volume}")));
            let of_pod = ephemeral.iter().map(|(volume, spec)| (format!("{}-{volume}", pod.name), Some(*spec)));
            let of_set = self
                .claim_templates
                .iter()
                .map(|claim| (format!("{}-{}", claim.name(), pod.name), claim.spec.as_ref()));
            for (claim, spec) in of_pod.chain(of_set).collect::<Vec<_>>() {
                let storage_class = spec.and_then(|spec| spec.storage_class_name.clone()).or(default_class.clone());
                let unbound = || Arc::new(VolumeClaim { storage_class, ..VolumeClaim::default() });
                snapshot.volume_claims.entry(format!("{namespace}/{claim}")).or_insert_with(unbound);
                pod.volume_claims.push(claim);
            }
            // Workloads of different kinds may share a name.
            snapshot.pods.insert(format!("{} {}", pod.key(), snapshot.pods.len()), Arc::new(pod));
        }
    }
}
