//! Turns a workload's manifest into the pods that it would have.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment, StatefulSet},
        batch::v1::Job,
        core::v1::{self as core, PersistentVolumeClaim, PodTemplateSpec},
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference},
};

use super::{daemon_set, workload_check};
use crate::{
    api::Meta,
    cli::manifest::Manifest,
    cluster::pod::{self, Profiles},
    model::{
        Amounts, Pod, Snapshot,
        pod::{Constraints, Owner, PodSelector},
        volume::VolumeClaim,
        workload::PodSource,
    },
};

/// Each kind with its API version.
pub const KINDS: [(&str, &str); 6] = [
    ("Deployment", "apps/v1"),
    ("StatefulSet", "apps/v1"),
    ("DaemonSet", "apps/v1"),
    ("Job", "batch/v1"),
    ("Pod", "v1"),
    ("PodTemplate", "v1"),
];
const MOST_REPLICAS: i32 = 100_000;

#[derive(Default)]
pub struct WorkloadManifest {
    kind: String,
    metadata: ObjectMeta,
    template: PodTemplateSpec,
    /// `None` leaves the number as it is, as for a workload that an autoscaler sizes.
    replicas: Option<i32>,
    /// Picks the pods of the workload's present version, whose room the new ones take over.
    selector: Option<LabelSelector>,
    claim_templates: Vec<PersistentVolumeClaim>,
}

impl WorkloadManifest {
    pub fn read(manifest: &Manifest) -> anyhow::Result<Option<Self>> {
        let kind = manifest.kind();
        let of = |metadata, template, replicas, selector| Self {
            kind: kind.to_owned(),
            metadata,
            template,
            replicas,
            selector,
            claim_templates: Vec::new(),
        };
        let workload = if let Some(Deployment { metadata, spec, .. }) = manifest.parse_built_in()? {
            of(metadata, spec.template, spec.replicas, Some(spec.selector))
        } else if let Some(StatefulSet { metadata, spec, .. }) = manifest.parse_built_in()? {
            let claim_templates = spec.volume_claim_templates.unwrap_or_default();
            Self { claim_templates, ..of(metadata, spec.template, spec.replicas, Some(spec.selector)) }
        } else if let Some(Job { metadata, spec, .. }) = manifest.parse_built_in()? {
            let spec = spec.unwrap_or_default();
            let at_once = spec.parallelism.unwrap_or(1).min(spec.completions.unwrap_or(i32::MAX));
            of(metadata, spec.template, Some(at_once), None)
        } else if let Some(DaemonSet { metadata, spec, .. }) = manifest.parse_built_in()? {
            of(metadata, spec.template, None, Some(spec.selector))
        } else if let Some(core::Pod { metadata, spec, .. }) = manifest.parse_built_in()? {
            of(metadata.clone(), PodTemplateSpec { metadata: Some(metadata), spec }, Some(1), None)
        } else if let Some(core::PodTemplate { metadata, template }) = manifest.parse_built_in()? {
            return Ok(Some(of(metadata, template.unwrap_or_default(), Some(0), None)));
        } else {
            return Ok(None);
        };
        if let Some(replicas) = workload.replicas.filter(|replicas| !(0..=MOST_REPLICAS).contains(replicas)) {
            return Err(
                manifest.error(format!("spec.replicas: cannot plan {replicas} pods; give 0 to {MOST_REPLICAS}"))
            );
        }
        workload_check::check(kind, &workload.template, workload.selector.as_ref()).map_err(|it| manifest.error(it))?;
        Ok(Some(workload))
    }

    pub fn apply(&self, snapshot: &mut Snapshot, default_namespace: &str) {
        let namespace = self.metadata.namespace.as_deref().unwrap_or(default_namespace);
        let mut template = self.pod(namespace, &mut Profiles::new(&snapshot.policy));
        if self.kind == "DaemonSet" {
            return daemon_set::apply(snapshot, template);
        }
        let as_written = template.clone();
        let present = self.present_pods(snapshot, &template);
        let deployment = snapshot.deployments.get(&template.key()).filter(|_| self.kind == "Deployment");
        // What admission adds to its pods, such as a sidecar, it will add to the new ones too.
        if let (Some(deployment), Some(pod)) = (deployment, present.last()) {
            template.requests = template.requests + pod.requests.less(deployment.template.pod.requests);
        }
        let unchanged = deployment.map_or(present.len().max(1), |deployment| deployment.template.replicas);
        let replicas = self.replicas.map_or(unchanged, |replicas| replicas as usize);
        self.store_source(snapshot, as_written, replicas);
        for pod in &present {
            snapshot.pods.remove(&pod.key());
        }

        let mut used: HashMap<String, Amounts> = HashMap::new();
        for (node, requests) in snapshot.pods.values().filter_map(|pod| Some((pod.node.clone()?, pod.requests))) {
            used.entry(node).and_modify(|used| *used = *used + requests).or_insert(requests);
        }
        for ordinal in 0..replicas {
            let predecessor = present.get(ordinal).filter(|pod| has_same_rules(pod, &template));
            let staying = predecessor.filter(|pod| {
                let Some(node) = pod.node.as_ref().and_then(|name| snapshot.nodes.get(name)) else { return false };
                let used = used.entry(node.name.clone()).or_default();
                let fits =
                    template.requests.fits_in(&pod.requests) || (*used + template.requests).fits_in(&node.allocatable);
                *used = *used + template.requests * fits.into();
                fits
            });
            let pod = match staying {
                Some(pod) => Pod { requests: template.requests, ..Pod::clone(pod) },
                None => self.new_pod(snapshot, &template, ordinal),
            };
            snapshot.pods.insert(pod.key(), Arc::new(pod));
        }
    }

    /// For the buffers that refer to it.
    fn store_source(&self, snapshot: &mut Snapshot, pod: Pod, replicas: usize) {
        let key = pod.key();
        let selector = self.selector.clone().map(pod::selector).unwrap_or_default();
        let template = PodSource { pod, replicas, selector, generation: 0 };
        match &*self.kind {
            "Deployment" => Arc::make_mut(snapshot.deployments.entry(key).or_default()).template = template,
            "StatefulSet" => drop(snapshot.stateful_sets.insert(key, Arc::new(template))),
            "PodTemplate" => drop(snapshot.pod_templates.insert(key, Arc::new(template))),
            _ => {}
        }
    }

    /// Named like the workload.
    fn pod(&self, namespace: &str, profiles: &mut Profiles) -> Pod {
        let name = self.metadata.name.as_deref().unwrap_or_default();
        let mut template = self.template.clone();
        if !["Pod", "DaemonSet", "PodTemplate"].contains(&&*self.kind) {
            let (kind, name) = (self.kind.clone(), name.to_owned());
            let owner = OwnerReference { kind, name, controller: Some(true), ..OwnerReference::default() };
            template.metadata.get_or_insert_default().owner_references = Some(vec![owner]);
        }
        pod::of_template(template, namespace, name, profiles)
    }

    /// In the order in which a smaller workload keeps them.
    fn present_pods(&self, snapshot: &Snapshot, template: &Pod) -> Vec<Arc<Pod>> {
        let namespace = &template.profile.namespace;
        let labels = self.selector.clone().map(pod::selector);
        let selector = PodSelector { namespaces: vec![namespace.clone()], namespace_labels: None, labels };
        let is_its = |pod: &&Arc<Pod>| match &*self.kind {
            "Pod" => pod.key() == template.key(),
            "Job" => pod.known_as() == crate::api::WorkloadName::new("Job", namespace, &template.name),
            // Selectors may overlap, and each workload still keeps its own pods.
            _ => {
                let is_anothers = pod.profile.workload.as_ref().is_some_and(|it| it.name != template.name);
                selector.selects(&pod.profile, None) && !is_anothers && !pod.belongs_to_node()
            }
        };
        let mut pods: Vec<Arc<Pod>> = snapshot.pods.values().filter(is_its).cloned().collect();
        if template.profile.owner == Owner::StatefulSet {
            pods.sort_by_key(|pod| (pod.name.len(), pod.name.clone()));
        } else {
            pods.sort_by_key(|pod| (!pod.is_serving(), pod.created));
        }
        pods
    }

    fn new_pod(&self, snapshot: &mut Snapshot, template: &Pod, ordinal: usize) -> Pod {
        let (namespace, name) = template.namespace_and_name();
        let mut pod = Pod { name: format!("{name}-{ordinal}"), unschedulable: true, node: None, ..template.clone() };
        let volumes = self.template.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let ephemeral: Vec<_> = volumes
            .filter_map(|it| Some((&it.name, &it.ephemeral.as_ref()?.volume_claim_template.as_ref()?.spec)))
            .collect();
        let default_class =
            snapshot.storage_classes.iter().find(|(_, class)| class.is_default).map(|(name, _)| name.clone());
        pod.volume_claims.retain(|claim| !ephemeral.iter().any(|(volume, _)| *claim == format!("{name}-{volume}")));
        let of_pod = ephemeral.iter().map(|(volume, spec)| (format!("{}-{volume}", pod.name), Some(*spec)));
        let of_set = self.claim_templates.iter().map(|it| (format!("{}-{}", it.name(), pod.name), it.spec.as_ref()));
        for (claim, spec) in of_pod.chain(of_set).collect::<Vec<_>>() {
            let storage_class = spec.and_then(|spec| spec.storage_class_name.clone()).or(default_class.clone());
            let unbound = || Arc::new(VolumeClaim { storage_class, ..VolumeClaim::default() });
            snapshot.volume_claims.entry(format!("{namespace}/{claim}")).or_insert_with(unbound);
            pod.volume_claims.push(claim);
        }
        // Workloads of different kinds may share a name.
        while snapshot.pods.contains_key(&pod.key()) {
            pod.name += &format!("-{}", self.kind.to_lowercase());
        }
        pod
    }
}

/// Whether a pod of the template could run where this one does, but for its size. Admission adds tolerations for
/// Kubernetes' own taints, and selectors may have the hash of the pod's template.
fn has_same_rules(pod: &Pod, template: &Pod) -> bool {
    let outline = |pod: &Pod| {
        let mut rules: Constraints = pod.profile.constraints.clone();
        rules.tolerations.retain(|toleration| !toleration.key.starts_with("node.kubernetes.io/"));
        let terms = rules.affinity.iter_mut().chain(&mut rules.anti_affinity).map(|term| &mut term.pods);
        for selector in terms.chain(rules.spread.iter_mut().map(|spread| &mut spread.pods)) {
            selector.labels.iter_mut().for_each(|all| all.retain(|requirement| !requirement.key.ends_with("-hash")));
        }
        rules
    };
    outline(pod) == outline(template) && pod.profile.extended == template.profile.extended
}
