//! Takes the cluster's name and the token from the installed controller, for users who have only a kubeconfig.

use std::path::Path;

use anyhow::Context as _;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Container, EnvVar, PodSpec},
};
use kube::Api;

use crate::{
    api::node_class::SecretRef,
    operator::{self, Access, Fence, settings},
};

const NAMESPACE: &str = "kube-system";
const NAME: &str = "zimmerer";

fn variable<'a>(container: &'a Container, name: &str) -> Option<&'a EnvVar> {
    container.env.iter().flatten().rfind(|variable| variable.name == name)
}

fn value<'a>(container: &'a Container, name: &str) -> Option<&'a str> {
    variable(container, name)?.value.as_deref()
}

fn token_secret(pod: &PodSpec, container: &Container) -> Option<SecretRef> {
    let reference =
        |name: &str, key: &str| SecretRef { namespace: NAMESPACE.into(), name: name.into(), key: key.into() };
    let Some(file) = value(container, "HCLOUD_TOKEN_FILE") else {
        let source = variable(container, "HCLOUD_TOKEN")?.value_from.as_ref()?.secret_key_ref.as_ref()?;
        return Some(reference(&source.name, &source.key));
    };
    container.volume_mounts.iter().flatten().find_map(|mount| {
        let path = Path::new(file).strip_prefix(&mount.mount_path).ok()?.to_str()?;
        let secret = pod.volumes.iter().flatten().find(|volume| volume.name == mount.name)?.secret.as_ref()?;
        let renamed = secret.items.iter().flatten().find(|item| item.path == path);
        Some(reference(secret.secret_name.as_ref()?, renamed.map_or(path, |item| &item.key)))
    })
}

/// What the user has set always wins. Without a readable Deployment nothing is filled in, and the command says what
/// to set.
pub async fn complete(given: &Access) -> anyhow::Result<Access> {
    let (mut access, has_token) = (given.clone(), given.has_token());
    if has_token && !access.cluster_name.is_empty() {
        return Ok(access);
    }
    let (cluster, _) = operator::kubernetes_unchecked(given, Fence::closed()).await?;
    let deployment = cluster.call(Api::<Deployment>::namespaced(cluster.client(), NAMESPACE).get(NAME)).await;
    let pod = deployment.ok().and_then(|it| it.spec?.template.spec).unwrap_or_default();
    let Some(container) = pod.containers.iter().find(|it| variable(it, "CLUSTER_NAME").is_some()) else {
        return Ok(access);
    };
    if access.cluster_name.is_empty() {
        access.cluster_name = value(container, "CLUSTER_NAME").unwrap_or_default().to_owned();
    }
    if access.policy.api_server_url.is_none() {
        access.policy.api_server_url = value(container, "API_SERVER_URL").and_then(|url| settings::join_url(url).ok());
    }
    if let Some(secret) = token_secret(&pod, container).filter(|_| !has_token) {
        let problem =
            || format!("cannot read the token from Secret {NAMESPACE}/{}; set HCLOUD_TOKEN instead", secret.name);
        let token = cluster.read_secret(&secret).await.with_context(problem)?.with_context(problem)?;
        access.hcloud_token = Some(String::from_utf8_lossy(&token).into_owned().into());
        // Only the Deployment's own token follows the Deployment's endpoint.
        if access.hcloud_endpoint.is_none() && variable(container, "HCLOUD_ENDPOINT").is_some() {
            let endpoint = value(container, "HCLOUD_ENDPOINT").and_then(|text| text.parse().ok());
            let problem = format!("cannot tell the HCLOUD_ENDPOINT of Deployment {NAMESPACE}/{NAME}; set it here too");
            access.hcloud_endpoint = Some(endpoint.context(problem)?);
        }
    }
    Ok(access)
}
