//! The join of k0s.

use base64::prelude::*;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::json;

use super::{
    Failure,
    cloud_init::{BootStep, Join},
    control_plane::{self, ControlPlane},
    size,
    token::JoinToken,
};
use crate::{
    api::{
        bootstrap::{AUTO, k0s_release, minor},
        names::SYSTEM_NAMESPACE,
    },
    cluster::{Cluster, ClusterError},
};

/// k0s tells a worker's token from a controller's by this name.
const USER: &str = "kubelet-bootstrap";

pub fn join(version: &str, control_plane: &ControlPlane, token: &JoinToken) -> Result<Join, Failure> {
    let release = control_plane.release("k0sVersion", Some(version).filter(|version| *version != AUTO), "+k0s")?;
    Ok(Join {
        step: BootStep::generated(include_str!("scripts/k0s.sh")),
        token: worker_token(control_plane, token),
        variables: vec![("RELEASE", k0s_release(&release))],
    })
}

/// A worker starts only with a ConfigMap that a controller of its own minor version has written at some time. Without
/// the permission to look, it is taken to be there.
pub async fn check_worker_config(
    cluster: &Cluster,
    version: &str,
    control_plane: &ControlPlane,
) -> Result<(), Failure> {
    let Some(older) = minor(version).filter(|own| Some(*own) < minor(&control_plane.version)) else { return Ok(()) };
    let name = format!("worker-config-default-1.{older}");
    match cluster.call(Api::<ConfigMap>::namespaced(cluster.client(), SYSTEM_NAMESPACE).get_metadata_opt(&name)).await {
        Ok(Some(_)) | Err(ClusterError::Refused { code: 403, .. }) => Ok(()),
        Ok(None) => {
            let problem = format!("a worker of {version} needs the ConfigMap {name}, which this cluster lacks");
            Err(Failure::fault("VersionUnusable", format!("spec.bootstrap.k0sVersion: {problem}; write {AUTO}")))
        }
        Err(error) => Err(error.into()),
    }
}

/// A kubeconfig, compressed and encoded.
pub fn worker_token(control_plane: &ControlPlane, token: &JoinToken) -> String {
    let cluster = json!({
        "server": control_plane::origin(&control_plane.url),
        "certificate-authority-data": BASE64_STANDARD.encode(&control_plane.authority.pem),
    });
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "k0s", "cluster": cluster}],
        "users": [{"name": USER, "user": {"token": token.expose()}}],
        "contexts": [{"name": "k0s", "context": {"cluster": "k0s", "user": USER}}],
        "current-context": "k0s",
    });
    size::gzip_base64(&kubeconfig.to_string())
}
