//! Takes the cluster's name and the token from the installed controller, for users who have only a kubeconfig.

use std::path::Path;

use anyhow::{Context as _, ensure};
use k8s_openapi::api::core::v1::Container;

use super::deployment::DeployedPod;
use crate::{
    api::{Price, scheduler_config::SchedulerConfig},
    cluster::Cluster,
    operator,
    runtime::{Access, LeaderFence, settings},
};

const NAMESPACE: &str = "kube-system";
const NAME: &str = "zimmerer";

struct Installed<'a> {
    template: DeployedPod<'a>,
    container: Container,
}

impl<'a> Installed<'a> {
    async fn find(cluster: &'a Cluster) -> anyhow::Result<Option<Self>> {
        let Some(template) = DeployedPod::read(cluster, NAMESPACE, NAME).await? else { return Ok(None) };
        let names_a_cluster = |it: &Container| it.env.iter().flatten().any(|variable| variable.name == "CLUSTER_NAME");
        let likeliest = template.pod.containers.iter().min_by_key(|it| (it.name != NAME, !names_a_cluster(it)));
        Ok(likeliest.cloned().map(|container| Self { template, container }))
    }

    /// By its variable's name. As in the controller, the flag wins.
    async fn setting(&self, variable: &str) -> anyhow::Result<Option<String>> {
        let source = self.template.source(&self.container, &[variable]).await?;
        let flag = variable.to_lowercase().replace('_', "-");
        let flagged = source.flags().into_iter().rfind(|(name, _)| *name == flag).map(|(_, value)| value);
        Ok(flagged.or(source.variable(variable)).map(str::to_owned))
    }

    async fn token(&self) -> anyhow::Result<Option<String>> {
        match self.setting("HCLOUD_TOKEN_FILE").await? {
            Some(file) => self.template.mounted(&self.container, Path::new(&file)).await,
            None => self.setting("HCLOUD_TOKEN").await,
        }
    }
}

/// What the user has set always wins. Without a readable Deployment nothing is filled in, and the command says what
/// to set.
pub async fn complete(given: &Access) -> anyhow::Result<Access> {
    let mut access = given.clone();
    let has_token = given.has_token();
    if has_token && !access.cluster_name.is_empty() {
        return Ok(access);
    }
    let (cluster, _) = operator::kubernetes_unchecked(given, LeaderFence::closed()).await?;
    let Ok(Some(installed)) = Installed::find(&cluster).await else { return Ok(access) };
    let if_readable = async |variable| installed.setting(variable).await.ok().flatten();
    if access.cluster_name.is_empty() {
        access.cluster_name = if_readable("CLUSTER_NAME").await.unwrap_or_default();
    }
    if access.policy.api_server_url.is_none() {
        access.policy.api_server_url = if_readable("API_SERVER_URL").await.and_then(|it| settings::join_url(&it).ok());
    }
    let policy = &mut access.policy;
    if policy.max_monthly_cost.is_none() {
        policy.max_monthly_cost = if_readable("MAX_MONTHLY_COST").await.and_then(|it| Price::parse(&it));
    }
    if policy.max_nodes_total.is_none() {
        policy.max_nodes_total = if_readable("MAX_NODES_TOTAL").await.and_then(|it| it.parse().ok());
    }
    if policy.expendable_pods_priority_cutoff.is_none() {
        let cutoff = if_readable("EXPENDABLE_PODS_PRIORITY_CUTOFF").await;
        policy.expendable_pods_priority_cutoff = cutoff.and_then(|it| it.parse().ok());
    }
    if policy.scheduler_config.is_none() {
        policy.scheduler_config = if_readable("SCHEDULER_CONFIG").await.and_then(|it| SchedulerConfig::parse(&it).ok());
    }
    if has_token {
        return Ok(access);
    }
    let unknown = |variable| format!("set {variable}, as that of Deployment {NAMESPACE}/{NAME} cannot be read");
    access.hcloud_token = installed.token().await.with_context(|| unknown("HCLOUD_TOKEN"))?.map(Into::into);
    // Only the Deployment's own token follows the Deployment's endpoint.
    if access.hcloud_token.is_some() && access.hcloud_endpoint.is_none() {
        let endpoint = installed.setting("HCLOUD_ENDPOINT").await;
        let endpoint = endpoint.and_then(|text| Ok(text.map(|text| text.parse()).transpose()?));
        access.hcloud_endpoint = endpoint.with_context(|| unknown("HCLOUD_ENDPOINT"))?;
    }
    Ok(access)
}

/// Fails if a controller is installed under another name, or if that cannot be told.
pub async fn ensure_name(cluster: &Cluster, name: &str) -> anyhow::Result<()> {
    let unknown = || format!("cannot compare CLUSTER_NAME with that of Deployment {NAMESPACE}/{NAME}");
    let Some(installed) = Installed::find(cluster).await.with_context(unknown)? else { return Ok(()) };
    let Some(own) = installed.setting("CLUSTER_NAME").await.with_context(unknown)? else { return Ok(()) };
    ensure!(
        own == name,
        "CLUSTER_NAME is {name} here, but {own} in Deployment {NAMESPACE}/{NAME}; unset it, or check the kubeconfig's \
         context"
    );
    Ok(())
}
