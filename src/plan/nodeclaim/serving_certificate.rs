//! Whether a kubelet may have the serving certificate that it asks for.
//!
//! A kubelet writes its own Node, so only what Hetzner says of the server counts.

use std::net::IpAddr;

use crate::{
    api::NodeClaim,
    model::{Snapshot, certificate::CertificateRequest, cloud::Server},
};

const USAGES: [&str; 3] = ["digital signature", "key encipherment", "server auth"];

/// The claim whose server has asked, and what speaks against the request. `None` if it is not from a server of ours.
pub fn judge<'a>(snapshot: &'a Snapshot, request: &CertificateRequest) -> Option<(&'a NodeClaim, Result<(), String>)> {
    let name = request.node()?;
    let claim = snapshot.claims.get(name)?;
    let server = snapshot.server_of(claim).filter(|server| server.name == name && snapshot.owns(claim, server))?;
    Some((claim, check(request, server)))
}

fn check(request: &CertificateRequest, server: &Server) -> Result<(), String> {
    let wanted = request.wanted.as_ref().ok_or("it cannot be read, or asks for more than names and addresses")?;
    if wanted.common_names != [&*request.username] || wanted.organizations != ["system:nodes"] {
        Err("its subject is not the kubelet's own".to_owned())
    } else if !request.usages.iter().all(|usage| USAGES.contains(&&**usage)) {
        Err("it asks for other usages than those of a server".to_owned())
    } else if let Some(name) = wanted.dns_names.iter().find(|name| **name != server.name) {
        Err(format!("{name:.80?} is not the server's name"))
    } else if let Some(address) = wanted.addresses.iter().find(|address| !has_address(server, address)) {
        Err(format!("Hetzner does not list {address} among the server's addresses"))
    } else {
        Ok(())
    }
}

fn has_address(server: &Server, address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            server.ipv4 == Some(address.to_string()) || server.networks.iter().any(|(_, own)| *own == Some(*address))
        }
        IpAddr::V6(address) => server.ipv6_range.is_some_and(|range| range.contains(address)),
    }
}
