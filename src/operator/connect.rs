//! Reaches Kubernetes and Hetzner, and says in one line what to fix if that fails.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, anyhow, bail};
use backon::{ExponentialBuilder, Retryable};
use governor::Quota;
use jiff::Timestamp;
use kube::{
    Api, Client, Config,
    api::{ApiResource, DynamicObject, ListParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use tokio::sync::mpsc;

use crate::{
    api::{HCloudNodeClass, NodeClaim, NodePool, validate},
    cluster::{Change, Cluster, ClusterError, Store},
    hetzner::{ApiToken, Hetzner, HetznerConfig, HetznerError},
    runtime::{Access, LeaderFence},
};

const HETZNER_API: &str = "https://api.hetzner.cloud/v1";
/// The API server ends even a quiet watch within five minutes, so a connection that is silent for longer is dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(330);

type Changes = mpsc::UnboundedReceiver<Change>;

/// What to do when Hetzner cannot be read.
#[derive(Clone, Copy, PartialEq)]
pub enum OnOutage {
    Retry,
    Fail,
}

pub struct Connection {
    pub cluster: Cluster,
    pub hetzner: Hetzner,
    pub changes: Option<Changes>,
    cluster_name: String,
}

async fn kube_config(access: &Access) -> anyhow::Result<Config> {
    let options = KubeConfigOptions { context: access.context.clone(), ..KubeConfigOptions::default() };
    let Some(paths) = access.kubeconfig.as_ref().filter(|paths| !paths.is_empty()) else {
        return Ok(if options.context.is_some() {
            Config::from_kubeconfig(&options).await?
        } else {
            Config::infer().await?
        });
    };
    let mut merged = Kubeconfig::default();
    for path in std::env::split_paths(paths).filter(|path| !path.as_os_str().is_empty()) {
        // A parser's message would quote the file, credentials and all.
        let unusable = |_| anyhow!("{} is missing or is not a kubeconfig", path.display());
        merged = merged.merge(Kubeconfig::read_from(&path).map_err(unusable)?)?;
    }
    Ok(Config::from_custom_kubeconfig(merged, &options).await?)
}

/// Sends no request, so the CRDs may be missing and the API server down.
pub async fn kubernetes_unchecked(access: &Access, leader_fence: LeaderFence) -> anyhow::Result<(Cluster, Changes)> {
    client(access, leader_fence).await.map(|(cluster, changes, _)| (cluster, changes))
}

/// Also returns the API server's address, for messages.
async fn client(access: &Access, leader_fence: LeaderFence) -> anyhow::Result<(Cluster, Changes, String)> {
    let unconfigured = |error| anyhow!("no way to reach Kubernetes ({error}); set KUBECONFIG or run in a pod");
    let mut config = kube_config(access).await.map_err(unconfigured)?;
    // The built-in retries would hold a refused eviction or a lease renewal for minutes.
    config.default_retry = false;
    // The listings of the watches have no other deadline.
    config.read_timeout = Some(LONGEST_SILENCE.max(access.kube_api_timeout));
    if let Some(namespace) = &access.namespace {
        config.default_namespace.clone_from(namespace);
    }
    let url = config.cluster_url.to_string();
    let (store, changes) = Store::new(access.policy.policy(&access.cluster_name));
    let pace = Quota::per_second(access.kube_client_qps).allow_burst(access.kube_client_burst);
    let cluster = Cluster::new(Client::try_from(config)?, store, access.kube_api_timeout, pace, leader_fence);
    Ok((cluster, changes, url))
}

pub async fn kubernetes(access: &Access, leader_fence: LeaderFence) -> anyhow::Result<(Cluster, Changes)> {
    let (cluster, changes, url) = client(access, leader_fence).await?;
    for resource in [
        ApiResource::erase::<HCloudNodeClass>(&()),
        ApiResource::erase::<NodePool>(&()),
        ApiResource::erase::<NodeClaim>(&()),
    ] {
        let api = Api::<DynamicObject>::all_with(cluster.client(), &resource);
        let name = format!("{}.{}", resource.plural, resource.group);
        match cluster.call(api.list_metadata(&ListParams::default().limit(1))).await {
            Ok(_) => {}
            Err(ClusterError::Refused { code: 404, .. } | ClusterError::NotFound(_)) => {
                bail!("the CRD {name} is not installed; run: zimmerer crds | kubectl apply --server-side -f -")
            }
            Err(error) => bail!("cannot list {name} at {url}: {error}; check KUBECONFIG and the permissions"),
        }
    }
    Ok((cluster, changes))
}

pub fn hetzner(access: &Access, leader_fence: LeaderFence) -> anyhow::Result<Hetzner> {
    let token =
        ApiToken::new(access.hcloud_token.as_ref(), access.hcloud_token_file.clone()).map_err(|it| anyhow!(it))?;
    let endpoint = access.hcloud_endpoint.clone().map_or_else(|| HETZNER_API.parse(), Ok)?;
    let timeout = access.hcloud_api_timeout;
    let reserve = access.hcloud_reserve;
    Hetzner::new(HetznerConfig { endpoint, token, timeout, reserve, leader_fence })
}

pub fn cluster_name(access: &Access) -> anyhow::Result<String> {
    let name = access.cluster_name.clone();
    if name.is_empty() {
        bail!("no cluster name: set CLUSTER_NAME to a name that no other cluster in the Hetzner project has");
    } else if !validate::is_label_value(&name) {
        bail!("CLUSTER_NAME {name:?} cannot be a Hetzner label: {}", validate::LABEL_RULE);
    }
    Ok(name)
}

impl Connection {
    pub async fn open(access: &Access, leader_fence: LeaderFence) -> anyhow::Result<Self> {
        let hetzner = hetzner(access, leader_fence.clone())?;
        let cluster_name = cluster_name(access)?;
        let (cluster, changes) = kubernetes(access, leader_fence).await?;
        Ok(Self { cluster, hetzner, changes: Some(changes), cluster_name })
    }

    pub async fn load_catalogue(&self, on_outage: OnOutage) -> anyhow::Result<()> {
        let catalogue = fetch(|| self.hetzner.catalogue(), on_outage).await?;
        self.cluster.store.update(|snapshot| snapshot.catalogue = Arc::new(catalogue));
        Ok(())
    }

    pub async fn load_servers(&self, on_outage: OnOutage) -> anyhow::Result<()> {
        let asked = Timestamp::now();
        self.cluster.store.set_servers(fetch(|| self.hetzner.servers(&self.cluster_name), on_outage).await?, asked);
        Ok(())
    }
}

/// Reads from Hetzner. A bad token is never retried.
pub async fn fetch<T, F: Future<Output = Result<T, HetznerError>>>(
    read: impl FnMut() -> F,
    on_outage: OnOutage,
) -> anyhow::Result<T> {
    let backoff = ExponentialBuilder::new().with_max_delay(Duration::from_secs(15)).without_max_times();
    let retried = read.retry(backoff).when(|error| on_outage == OnOutage::Retry && !error.is_bad_token());
    match retried.notify(|error, _| tracing::warn!(%error, "cannot read from Hetzner yet")).await {
        Err(error) if error.is_bad_token() => {
            bail!("Hetzner rejects the token; set HCLOUD_TOKEN or HCLOUD_TOKEN_FILE to an API token of the project")
        }
        result => result.context("cannot read from Hetzner; check HCLOUD_ENDPOINT and the network"),
    }
}
