//! The join of k0s.

use base64::prelude::*;
use serde_json::json;

use super::{
    Failure,
    cloud_init::{BootStep, Join},
    control_plane::{self, ControlPlane},
    size,
    token::JoinToken,
};

/// k0s tells a worker's token from a controller's by this name.
const USER: &str = "kubelet-bootstrap";

pub fn join(version: &str, control_plane: &ControlPlane, token: &JoinToken) -> Result<Join, Failure> {
    Ok(Join {
        step: BootStep::generated(include_str!("scripts/k0s.sh")),
        token: worker_token(control_plane, token),
        variables: vec![("RELEASE", control_plane.release("k0sVersion", Some(version), "+k0s")?)],
    })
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
