//! What is kept of a Deployment, and the one write to it.

use k8s_openapi::{api::apps::v1::Deployment, apimachinery::pkg::util::intstr::IntOrString};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{
    Cluster, ClusterError,
    optional_kinds::pod_source,
    pod::{self, Profiles},
};
use crate::{
    api::{Meta, WorkloadName, names::annotation},
    model::workload::{DeploymentState, UpdateStrategy},
};

/// Flux undoes what kubectl has written, and leaves alone the fields of other managers.
const FIELD_MANAGER: &str = "zimmerer";

pub(super) fn trim(deployment: Deployment, profiles: &mut Profiles) -> Option<DeploymentState> {
    let opt_outs = pod::opt_outs(&deployment);
    let generation = deployment.generation();
    let spec = deployment.spec;
    let status = deployment.status.unwrap_or_default();
    let replicas = i64::from(spec.replicas.unwrap_or(1));
    let strategy = spec.strategy.unwrap_or_default();
    let rolling_update = strategy.rolling_update.unwrap_or_default();
    let strategy = if strategy.type_.as_deref() == Some("Recreate") {
        UpdateStrategy::Recreate
    } else if in_hundredths_of_a_pod(rolling_update.max_surge, replicas) > 0
        && in_hundredths_of_a_pod(rolling_update.max_unavailable, replicas) / 100 < replicas
    {
        UpdateStrategy::Surge
    } else {
        UpdateStrategy::RollingUpdateWithoutSurge
    };
    let annotations = spec.template.metadata.as_ref().and_then(|metadata| metadata.annotations.as_ref());
    let restarted_at = annotations.and_then(|all| all.get(annotation::RESTARTED_AT)).cloned();
    Some(DeploymentState {
        template: pod_source(&deployment.metadata, spec.template, spec.replicas, spec.selector, profiles)?,
        resource_version: deployment.metadata.resource_version.unwrap_or_default(),
        strategy,
        paused: spec.paused.unwrap_or_default(),
        is_rolling_out: status.observed_generation.unwrap_or_default() < generation
            || status.updated_replicas.unwrap_or_default() < status.replicas.unwrap_or_default(),
        restarted_at,
        opt_outs,
    })
}

/// Kubernetes rounds `maxSurge` up and `maxUnavailable` down. Both are 25% by default.
fn in_hundredths_of_a_pod(amount: Option<IntOrString>, replicas: i64) -> i64 {
    match amount {
        Some(IntOrString::Int(pods)) => i64::from(pods) * 100,
        Some(IntOrString::String(text)) => i64::from(text.trim_end_matches('%').parse::<i32>().unwrap_or(0)) * replicas,
        None => 25 * replicas,
    }
}

impl Cluster {
    /// Does what `kubectl rollout restart` does, unless the Deployment has changed since it was seen.
    pub async fn restart(&self, name: &WorkloadName, seen: &DeploymentState, at: &str) -> Result<(), ClusterError> {
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": seen.resource_version},
            "spec": {"template": {"metadata": {"annotations": {annotation::RESTARTED_AT: at}}}},
        }));
        let parameters = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        let api = Api::<Deployment>::namespaced(self.client(), &name.namespace);
        self.store.learn(self.write(api.patch(&name.name, &parameters, &patch)).await?);
        Ok(())
    }
}
