//! The user data that joins a server to the cluster, and the token that it joins with.
//!
//! This file reads what the class refers to. The rendering itself is pure, with a file per distribution.

mod cloud_init;
mod control_plane;
mod k0s;
mod kubeadm;
mod rancher;
mod registration;
mod size;
mod talos;
#[cfg(test)]
mod tests;
mod token;
mod yaml;

use std::collections::BTreeMap;

use secrecy::SecretString;
pub use token::revoke;

use self::{
    cloud_init::{BootStep, Document, Join},
    control_plane::ControlPlane,
    registration::Registration,
    token::JoinToken,
};
use crate::{
    api::{
        HCloudNodeClass, Meta, NodeClaim, SecretRef,
        bootstrap::{self, Bootstrap, JoinMethod, Part},
        condition::Cause,
        node_class::{ClassSpec, ClassStatus},
    },
    cluster::{Cluster, ClusterError},
    model::Snapshot,
};

#[derive(Debug)]
pub enum Failure {
    /// Something that the operator must put right.
    Fault(Cause),
    /// A call that failed, which says nothing about the class.
    Call(ClusterError),
}

impl Failure {
    fn fault(reason: &str, message: impl Into<String>) -> Self {
        Self::Fault(Cause::new(reason, message))
    }

    /// Sets a fault apart from a failed call, so that `?` passes on only the call.
    pub fn split<T>(result: Result<T, Self>) -> Result<Result<T, Cause>, ClusterError> {
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(Self::Fault(cause)) => Ok(Err(cause)),
            Err(Self::Call(error)) => Err(error),
        }
    }
}

impl From<ClusterError> for Failure {
    fn from(error: ClusterError) -> Self {
        Self::Call(error)
    }
}

/// The user data of the claim's server. For a class with `bootstrap`, this issues the claim's token.
pub async fn user_data(
    cluster: &Cluster,
    snapshot: &Snapshot,
    class: &HCloudNodeClass,
    claim: &NodeClaim,
) -> Result<SecretString, Failure> {
    let Some(bootstrap) = &class.spec.bootstrap else { return plain(cluster, &class.spec).await };
    let sources = Sources::read(cluster, snapshot, &class.spec, class.status.as_ref(), bootstrap).await?;
    let token = token::issue(cluster, claim, sources.method, &snapshot.policy).await?;
    sources.render(&Registration::of(claim), &token)
}

/// Whether user data can be made for each pool of the class. Writes nothing.
pub async fn check(cluster: &Cluster, snapshot: &Snapshot, class: &HCloudNodeClass) -> Result<(), Failure> {
    let Some(bootstrap) = &class.spec.bootstrap else { return plain(cluster, &class.spec).await.map(drop) };
    let sources = Sources::read(cluster, snapshot, &class.spec, class.status.as_ref(), bootstrap).await?;
    token::check_access(cluster).await?;
    for pool in snapshot.pools.values().filter(|pool| pool.class_name() == class.name()) {
        sources.render(&Registration::sample(Some(pool)), &JoinToken::sample())?;
    }
    sources.render(&Registration::sample(None), &JoinToken::sample()).map(drop)
}

/// Where generated joins reach the API server.
pub async fn api_server_url(cluster: &Cluster, snapshot: &Snapshot) -> Result<reqwest::Url, Failure> {
    Ok(ControlPlane::discover(cluster, snapshot.policy.api_server_url.as_deref()).await?.url)
}

async fn plain(cluster: &Cluster, spec: &ClassSpec) -> Result<SecretString, Failure> {
    const REFERENCE: &str = "spec.userDataSecretRef";
    match &spec.user_data_secret_ref {
        Some(reference) => size::fit(REFERENCE, read_secret(cluster, REFERENCE, reference).await?),
        None => size::fit("spec.userData", spec.user_data.clone()),
    }
}

/// Makes the step that joins a server with this token.
type MakeJoin<'a> = Box<dyn Fn(&ControlPlane, &JoinToken) -> Result<Join, Failure> + Send + Sync + 'a>;

enum Renderer<'a> {
    /// Talos has the control plane's address in its own configuration.
    Talos,
    CloudInit {
        control_plane: ControlPlane,
        make_join: MakeJoin<'a>,
    },
}

impl<'a> Renderer<'a> {
    async fn of(
        cluster: &Cluster,
        snapshot: &Snapshot,
        method: JoinMethod<'a>,
        parts: &Parts,
    ) -> Result<Self, Failure> {
        let families = rancher::ip_families(snapshot);
        let make_join: MakeJoin<'a> = match method {
            JoinMethod::Talos => return Ok(Self::Talos),
            JoinMethod::Kubeadm(kubeadm) => Box::new(move |plane, token| kubeadm::join(kubeadm, plane, token)),
            JoinMethod::K3s(agent) => {
                Box::new(move |plane, token| rancher::join(&rancher::K3S, agent, families, plane, token))
            }
            JoinMethod::Rke2(agent) => {
                Box::new(move |plane, token| rancher::join(&rancher::RKE2, agent, families, plane, token))
            }
            JoinMethod::K0s(version) => Box::new(move |plane, token| k0s::join(version, plane, token)),
            JoinMethod::Custom => {
                let text = parts.get("join").cloned().unwrap_or_default();
                Box::new(move |plane, token| custom_join(&text, plane, token))
            }
        };
        let control_plane = ControlPlane::discover(cluster, snapshot.policy.api_server_url.as_deref()).await?;
        if let JoinMethod::K0s(version) = method {
            k0s::check_worker_config(cluster, version, &control_plane).await?;
        }
        Ok(Self::CloudInit { control_plane, make_join })
    }
}

/// The custom joins that were written for mikluko's provider expect a k0s token.
fn custom_join(text: &str, control_plane: &ControlPlane, token: &JoinToken) -> Result<Join, Failure> {
    let step = BootStep::parse("spec.bootstrap.join", text)?;
    Ok(Join { step, token: k0s::worker_token(control_plane, token), variables: Vec::new() })
}

/// The text of each part, by the name of its field.
type Parts = BTreeMap<&'static str, String>;

/// Everything that a join is rendered from, apart from the node and its token.
struct Sources<'a> {
    class: &'a ClassSpec,
    method: JoinMethod<'a>,
    gateway: Option<&'a str>,
    renderer: Renderer<'a>,
    parts: Parts,
}

impl<'a> Sources<'a> {
    async fn read(
        cluster: &Cluster,
        snapshot: &Snapshot,
        class: &'a ClassSpec,
        status: Option<&'a ClassStatus>,
        bootstrap: &'a Bootstrap,
    ) -> Result<Self, Failure> {
        let method = bootstrap.method().map_err(|problem| Failure::fault("InvalidSpec", problem))?;
        let mut parts = Parts::new();
        for (field, Part { inline, secret_ref }) in bootstrap.parts().collect::<Vec<_>>() {
            let text = match secret_ref {
                Some(reference) => read_secret(cluster, &format!("spec.bootstrap.{field}"), reference).await?,
                None => inline.clone().unwrap_or_default(),
            };
            parts.insert(field, bootstrap::clean(&text));
        }
        let renderer = Renderer::of(cluster, snapshot, method, &parts).await?;
        let gateway = status.and_then(|status| status.network_gateway.as_deref());
        Ok(Self { class, method, gateway, renderer, parts })
    }

    fn render(&self, node: &Registration, token: &JoinToken) -> Result<SecretString, Failure> {
        let text = match &self.renderer {
            Renderer::Talos => {
                let worker = self.parts.get("talos").map_or("", String::as_str);
                talos::patch(worker, self.class, self.gateway, node, token)?
            }
            Renderer::CloudInit { control_plane, make_join } => {
                self.for_cloud_init(control_plane, make_join(control_plane, token)?, node, token)?
            }
        };
        size::fit("spec.bootstrap", text)
    }

    /// `None` if the part is absent or blank.
    fn optional_step(&self, field: &str) -> Result<Option<BootStep>, Failure> {
        match self.parts.get(field) {
            Some(text) if !text.trim().is_empty() => {
                BootStep::parse(&format!("spec.bootstrap.{field}"), text).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn for_cloud_init(
        &self,
        control_plane: &ControlPlane,
        join: Join,
        node: &Registration,
        token: &JoinToken,
    ) -> Result<String, Failure> {
        let before = self.optional_step("beforeJoin")?;
        let after = self.optional_step("afterJoin")?;
        if join.step.runs_last() && after.as_ref().is_some_and(|after| !after.runs_last()) {
            let problem = "a script from a template would run after afterJoin; make it a #cloud-config with runcmd";
            return Err(Failure::fault("PartInvalid", format!("spec.bootstrap.join: {problem}")));
        }
        Ok(Document { class: self.class, control_plane, node, token, before, join, after }.render())
    }
}

async fn read_secret(cluster: &Cluster, field: &str, reference: &SecretRef) -> Result<String, Failure> {
    let SecretRef { namespace, name, key } = reference;
    let fault = |reason, problem: &str| {
        Failure::fault(reason, format!("{field}: key {key} of Secret {namespace}/{name} {problem}"))
    };
    match cluster.read_secret(reference).await {
        Ok(Some(bytes)) => {
            String::from_utf8(bytes).map_err(|_| fault("SecretNotText", "is not UTF-8 text; base64-encode it"))
        }
        Ok(None) => Err(fault("SecretNotFound", "does not exist; create it")),
        Err(ClusterError::Refused { code: 403, .. }) => {
            Err(fault("SecretForbidden", "may not be read; grant zimmerer get on it"))
        }
        Err(error) => Err(error.into()),
    }
}
