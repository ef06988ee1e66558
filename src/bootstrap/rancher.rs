//! The joins of k3s and RKE2, whose agents are configured alike.

use ipnet::IpNet;

use super::{
    Failure,
    cloud_init::{BootStep, Join},
    control_plane::{self, ControlPlane},
    token::JoinToken,
};
use crate::{
    api::bootstrap::{Agent, parse_url},
    model::Snapshot,
};

const AGENT: &str = include_str!("scripts/agent.sh");

pub struct Flavor {
    name: &'static str,
    /// Where agents register, if not on the API server's own port.
    port: Option<u16>,
    script: &'static str,
}

pub const K3S: Flavor = Flavor { name: "k3s", port: None, script: include_str!("scripts/k3s.sh") };
pub const RKE2: Flavor = Flavor { name: "rke2", port: Some(9345), script: include_str!("scripts/rke2.sh") };

/// An agent exits unless its node IP has every family of the pods' range.
pub fn ip_families(snapshot: &Snapshot) -> &'static str {
    match snapshot.dual_stack_ranges() {
        Some([IpNet::V6(_), ..]) => "IPv6,IPv4",
        Some(_) => "IPv4,IPv6",
        None => "IPv4",
    }
}

pub fn join(
    flavor: &Flavor,
    agent: &Agent,
    ip_families: &str,
    control_plane: &ControlPlane,
    token: &JoinToken,
) -> Result<Join, Failure> {
    let name = flavor.name;
    let release = control_plane.release(&format!("{name}.version"), agent.version.as_deref(), &format!("+{name}"))?;
    let server = match &agent.server {
        Some(server) => parse_url(server).ok_or_else(|| {
            Failure::fault("InvalidSpec", format!("spec.bootstrap.{name}.server: write it like https://10.0.0.2:6443"))
        })?,
        None => {
            let mut url = control_plane.url.clone();
            let _ = url.set_port(flavor.port.or(url.port()));
            url
        }
    };
    Ok(Join {
        step: BootStep::generated(&[AGENT, flavor.script].concat()),
        // With the digest of the CA in front, the agent checks the server before it shows the token.
        token: format!("K10{}::{}", control_plane.authority.bundle_digest, token.expose()),
        variables: vec![
            ("RELEASE", release),
            ("SERVER_URL", control_plane::origin(&server)),
            ("IP_FAMILIES", ip_families.to_owned()),
        ],
    })
}
