//! The manifests that `plan` understands, and the snapshot that applying them would give.

use std::{path::PathBuf, sync::Arc};

use anyhow::{anyhow, bail};

use super::workload::WorkloadManifest;
use crate::{
    api::{
        HCloudNodeClass, Meta, NodePool,
        condition::{State, USER_DATA_READY},
        node_class::ClassStatus,
        validate,
    },
    cli::manifest,
    controller,
    model::Snapshot,
    operator::Connection,
    plan::{capacity::readiness, disruption::budget},
};

/// Each object comes with its origin.
#[derive(Default)]
pub struct Edits {
    classes: Vec<(String, HCloudNodeClass)>,
    pools: Vec<(String, NodePool)>,
    workloads: Vec<WorkloadManifest>,
}

impl Edits {
    pub fn read(files: &[PathBuf]) -> anyhow::Result<Self> {
        let mut edits = Self::default();
        for file in files {
            for manifest in manifest::read(file)? {
                let origin = manifest.origin.clone();
                let invalid = |problem| anyhow!("{origin}: {problem}");
                if let Some(class) = manifest.parse::<HCloudNodeClass>()? {
                    validate::class(&class.spec).map_err(invalid)?;
                    edits.classes.push((origin, class));
                } else if let Some(pool) =
                    manifest.parse::<NodePool>()?.filter(|it| it.spec.template.spec.node_class_ref.is_ours())
                {
                    validate::pool(&pool).map_err(invalid)?;
                    if let Some(problem) = budget::problem(&pool) {
                        return Err(invalid(problem));
                    }
                    edits.pools.push((origin, pool));
                } else if let Some(workload) = WorkloadManifest::read(&manifest)? {
                    edits.workloads.push(workload);
                } else {
                    eprintln!("{origin}: skipped, as it has no bearing on the plan");
                }
            }
        }
        if edits.classes.is_empty() && edits.pools.is_empty() && edits.workloads.is_empty() {
            bail!("the files hold no HCloudNodeClass, NodePool or workload; check the paths");
        }
        Ok(edits)
    }

    pub async fn apply(self, connection: &Connection, before: &Snapshot) -> anyhow::Result<Snapshot> {
        let mut after = before.clone();
        for (origin, edited) in self.classes {
            let mut class = before.class(edited.name()).unwrap_or(&edited).clone();
            class.metadata.generation = Some(class.generation() + i64::from(class.spec != edited.spec));
            class.spec = edited.spec;
            let mut status: ClassStatus = class.status.take().unwrap_or_default();
            // A Secret may come with the same apply, or be closed to whoever runs this, so it is taken on trust.
            status.conditions.set(USER_DATA_READY, State::True, class.generation(), before.now);
            let reads_secrets = class.spec.user_data_secret_ref.is_some() || class.spec.bootstrap.is_some();
            let wanted = |check: &str| check != USER_DATA_READY || !reads_secrets;
            controller::check_class(&connection.cluster, &connection.hetzner, before, &class, &mut status, wanted)
                .await;
            class.status = Some(status);
            if let State::False(cause) | State::Unknown(cause) = class.readiness() {
                bail!("{origin}: {}", cause.message);
            }
            after.classes.insert(class.name().to_owned(), Arc::new(class));
        }
        for (origin, edited) in self.pools {
            let mut pool = before.pools.get(edited.name()).map_or(&edited, |pool| pool).clone();
            pool.metadata.generation = Some(pool.generation() + i64::from(pool.spec != edited.spec));
            pool.spec = edited.spec;
            if after.class(pool.class_name()).is_none() {
                readiness::ready_class(&after, pool.class_name())
                    .map_err(|cause| anyhow!("{origin}: {}", cause.message))?;
            }
            after.pools.insert(pool.name().to_owned(), Arc::new(pool));
        }
        let namespace = connection.cluster.client().default_namespace().to_owned();
        for workload in self.workloads {
            workload.apply(&mut after, &namespace);
        }
        Ok(after)
    }
}
