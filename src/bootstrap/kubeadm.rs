//! The join of kubeadm.

use super::{
    Failure,
    cloud_init::{BootStep, Join},
    control_plane::ControlPlane,
    token::JoinToken,
};
use crate::api::bootstrap::{Kubeadm, minor};

/// The first whose kubeadm reads the `v1beta4` configuration that the script writes.
const OLDEST_MINOR: u32 = 31;

pub fn join(kubeadm: &Kubeadm, control_plane: &ControlPlane, token: &JoinToken) -> Result<Join, Failure> {
    let release = control_plane.release("kubeadm.version", kubeadm.version.as_deref(), "")?;
    let version = release.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    if minor(version) < Some(OLDEST_MINOR) {
        let problem = format!("{release} is older than 1.{OLDEST_MINOR}; upgrade, or write your own join");
        return Err(Failure::fault("VersionUnusable", format!("spec.bootstrap.kubeadm.version: {problem}")));
    }
    Ok(Join {
        step: BootStep::generated(include_str!("scripts/kubeadm.sh")),
        token: token.expose(),
        variables: vec![("RELEASE", version.to_owned())],
    })
}
