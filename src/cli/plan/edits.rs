//! The manifests that `plan` understands, and the snapshot that applying them would give.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::bail;

use super::workload::{self, WorkloadManifest};
use crate::{
    api::{
        CapacityBuffer, HCloudNodeClass, Meta, NodeOverlay, NodePool,
        capacity_buffer::ACTIVE_CAPACITY,
        condition::{State, USER_DATA_READY},
        names::{CLASS_GROUP, CLASS_KIND},
        node_class::ClassStatus,
        spelling, validate,
    },
    cli::manifest::{self, Manifest},
    controller,
    model::{Snapshot, fleet::Fleet, snapshot::Unwatched},
    operator::Connection,
    plan::{
        capacity::{overlay::Overlays, readiness},
        disruption::budget,
        findings,
    },
};

/// Each kind with its API version.
const OWN_KINDS: [(&str, &str); 4] = [
    (CLASS_KIND, "karpenter.hetzner.cloud/v1"),
    ("NodePool", "karpenter.sh/v1"),
    ("NodeOverlay", "karpenter.sh/v1alpha1"),
    ("CapacityBuffer", "autoscaling.x-k8s.io/v1beta1"),
];

#[derive(Default)]
pub struct Edits {
    /// By name. As with `kubectl apply`, the last of several manifests of one object wins.
    classes: BTreeMap<String, (Manifest, HCloudNodeClass)>,
    pools: BTreeMap<String, (Manifest, NodePool)>,
    overlays: BTreeMap<String, (Manifest, NodeOverlay)>,
    buffers: Vec<(Manifest, CapacityBuffer)>,
    workloads: Vec<WorkloadManifest>,
    /// About manifests that were skipped or overridden.
    warnings: Vec<String>,
}

impl Edits {
    pub fn read(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let mut edits = Self::default();
        for manifest in manifest::read_all(paths)? {
            edits.add(manifest)?;
        }
        if edits.classes.is_empty()
            && edits.pools.is_empty()
            && edits.overlays.is_empty()
            && edits.buffers.is_empty()
            && edits.workloads.is_empty()
        {
            let cause = edits.warnings.first().map_or("check the paths", String::as_str);
            bail!("the files hold no HCloudNodeClass, NodePool or workload; {cause}");
        }
        Ok(edits)
    }

    fn add(&mut self, manifest: Manifest) -> anyhow::Result<()> {
        let name = manifest.name().to_owned();
        let mut overridden = None;
        if let Some(class) = manifest.parse_custom::<HCloudNodeClass>()? {
            validate::class(&class.spec).map_err(|problem| manifest.error(problem))?;
            overridden = self.classes.insert(name, (manifest, class)).map(|(earlier, _)| earlier);
        } else if let Some(pool) = manifest.parse_custom::<NodePool>()? {
            let class = &pool.spec.template.spec.node_class_ref;
            if class.is_ours() {
                validate::pool(&pool).map_err(|problem| manifest.error(problem))?;
                if let Some(problem) = budget::problem(&pool) {
                    return Err(manifest.error(problem));
                }
                overridden = self.pools.insert(name, (manifest, pool)).map(|(earlier, _)| earlier);
            } else {
                let of_another = || {
                    format!(
                        "spec.template.spec.nodeClassRef names another provider's class, so it is skipped; zimmerer's \
                         have the group {CLASS_GROUP} and the kind {CLASS_KIND}"
                    )
                };
                self.warnings.push(manifest.locate(&class.misspelling().unwrap_or_else(of_another)));
            }
        } else if let Some(overlay) = manifest.parse_custom::<NodeOverlay>()? {
            overlay.spec.validate().map_err(|problem| manifest.error(problem))?;
            overridden = self.overlays.insert(name, (manifest, overlay)).map(|(earlier, _)| earlier);
        } else if let Some(buffer) = manifest.parse_custom::<CapacityBuffer>()? {
            buffer.schedule().map_err(|problem| manifest.error(format!("metadata.annotations: {problem}")))?;
            if buffer.spec.provisioning_strategy == ACTIVE_CAPACITY {
                self.buffers.push((manifest, buffer));
            } else {
                let warning =
                    format!("spec.provisioningStrategy is not {ACTIVE_CAPACITY}, so it is left to another controller");
                self.warnings.push(manifest.locate(&warning));
            }
        } else if let Some(workload) = WorkloadManifest::read(&manifest)? {
            self.workloads.push(workload);
        } else if let Some(warning) = misspelt_kind(&manifest) {
            self.warnings.push(manifest.locate(&warning));
        } else {
            eprintln!("{}: skipped, as it has no bearing on the plan", manifest.origin());
        }
        self.warnings
            .extend(overridden.map(|it| it.locate("a later manifest of the same name overrides it; keep one")));
        Ok(())
    }

    /// With `prune`, the pools that the manifests lack are deleted.
    pub async fn apply(&self, connection: &Connection, before: &Snapshot, prune: bool) -> anyhow::Result<Snapshot> {
        let mut after = before.clone();
        for (name, (manifest, edited)) in &self.classes {
            let mut class = before.class(name).unwrap_or(edited).clone();
            let stored = std::mem::replace(&mut class.spec, edited.spec.clone());
            class = class.resolved();
            class.metadata.generation = Some(class.generation() + i64::from(class.spec != stored));
            let mut status: ClassStatus = class.status.take().unwrap_or_default();
            // A Secret may come with the same apply, or be closed to whoever runs this, so it is taken on trust.
            status.conditions.set(USER_DATA_READY, State::True, class.generation(), before.now);
            let reads_secrets = class.spec.user_data_secret_ref.is_some() || class.spec.bootstrap.is_some();
            let wanted = |check: &str| check != USER_DATA_READY || !reads_secrets;
            controller::check_class(&connection.cluster, &connection.hetzner, before, &class, &mut status, wanted)
                .await;
            let class = class.with_status(status);
            if let State::False(cause) | State::Unknown(cause) = class.readiness() {
                return Err(manifest.error(cause.message));
            }
            after.classes.insert(name.clone(), Arc::new(class));
        }
        let specs: Vec<_> = after.classes.values().map(|class| &class.spec).collect();
        after.surroundings = controller::learn_surroundings(&connection.cluster, &connection.hetzner, &specs).await;
        for (name, (manifest, edited)) in &self.pools {
            let mut pool = before.pools.get(name).map_or(edited, |pool| pool).clone();
            manifest.check_edit(&pool, edited)?;
            pool.metadata.generation = Some(pool.generation() + i64::from(pool.spec != edited.spec));
            pool.metadata
                .annotations
                .get_or_insert_default()
                .extend(edited.metadata.annotations.clone().into_iter().flatten());
            pool.spec = edited.spec.clone();
            if after.class(pool.class_name()).is_none()
                && let Err(cause) = readiness::ready_class(&after, pool.class_name())
            {
                let skipped: String = self.warnings.iter().map(|warning| format!(" ({warning})")).collect();
                return Err(manifest.error(format!("spec.template.spec.nodeClassRef.name: {}{skipped}", cause.message)));
            }
            after.pools.insert(name.clone(), Arc::new(pool));
        }
        for (name, pool) in before.pools.iter().filter(|(name, _)| prune && !self.pools.contains_key(*name)) {
            after.pools.remove(name);
            after.deleted_pools.insert(name.clone(), pool.clone());
        }
        let namespace = connection.cluster.client().default_namespace().to_owned();
        for workload in &self.workloads {
            workload.apply(&mut after, &namespace);
        }
        after.overlays.extend(self.overlays.iter().map(|(name, (_, it))| (name.clone(), Arc::new(it.clone()))));
        for (_, buffer) in &self.buffers {
            let mut buffer = buffer.clone();
            buffer.metadata.namespace.get_or_insert_with(|| namespace.clone());
            after.buffers.insert(buffer.key(), Arc::new(buffer));
        }
        Ok(after)
    }

    /// All findings about the classes and pools, with the file and the line where the manifests have the object.
    pub fn warnings(&self, after: &Snapshot) -> Vec<String> {
        let fleet = Fleet::new(after);
        let mut warnings = self.warnings.clone();
        let mut warn = |object: String, manifest: Option<&Manifest>, message: String| {
            warnings.push(manifest.map_or_else(|| format!("{object}: {message}"), |it| it.locate(&message)));
        };
        for (name, class) in &after.classes {
            for finding in findings::of_class(after, class) {
                warn(format!("{CLASS_KIND} {name}"), self.classes.get(name).map(|it| &it.0), finding.message);
            }
        }
        for (name, pool) in &after.pools {
            for finding in findings::of_pool(&fleet, pool) {
                warn(format!("NodePool {name}"), self.pools.get(name).map(|it| &it.0), finding.message);
            }
        }
        for (name, message) in Overlays::new(after).warnings() {
            warn(format!("NodeOverlay {name}"), self.overlays.get(name).map(|it| &it.0), message);
        }
        let manifests = self.overlays.values().map(|it| &it.0).chain(self.buffers.iter().map(|it| &it.0));
        for manifest in manifests.filter(|it| after.unwatched.get(it.kind()) == Some(&Unwatched::NoCrd)) {
            warn(
                String::new(),
                Some(manifest),
                "the cluster lacks its CRD; `zimmerer check` says how to install it".to_owned(),
            );
        }
        warnings
    }
}

/// Says so if the manifest is nearly of a kind that `plan` understands.
fn misspelt_kind(manifest: &Manifest) -> Option<String> {
    let known = || OWN_KINDS.into_iter().chain(workload::KINDS);
    let meant = spelling::nearest(manifest.kind(), known().map(|(kind, _)| kind))?;
    let (kind, version) = known().find(|(kind, _)| *kind == meant)?;
    let group = version.split_once('/').map_or("", |(group, _)| group);
    // Other projects have kinds of the same names, in groups of their own.
    let is_ours = |group: &str| group.starts_with("karpenter") || !group.contains('.');
    if !is_ours(manifest.group()) && spelling::nearest(manifest.group(), [group]).is_none() {
        None
    } else if manifest.kind() == kind {
        Some(format!("apiVersion has the wrong group, so it is skipped; did you mean {version}?"))
    } else {
        Some(format!("kind {} does not exist, so it is skipped; did you mean {kind}?", manifest.kind()))
    }
}
