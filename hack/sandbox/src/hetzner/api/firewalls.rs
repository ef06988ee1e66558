//! Applying firewalls to servers and removing them. A label selector as a target is only listed.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;

use super::{Reply, wire};
use crate::hetzner::error::{ApiError, Result};
use crate::hetzner::project::Project;
use crate::hetzner::server::{FIREWALLS_PER_SERVER, Server};

#[derive(Deserialize)]
pub struct Application {
    apply_to: Vec<Target>,
}

#[derive(Deserialize)]
pub struct Removal {
    remove_from: Vec<Target>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Target {
    Server { server: ServerReference },
}

#[derive(Deserialize)]
struct ServerReference {
    id: i64,
}

pub fn apply(project: &mut Project, firewall: i64, application: Application) -> Result<Reply> {
    let mut servers = targets(project, firewall, &application.apply_to)?;
    for server in &mut servers {
        if !server.is_public() {
            return Err(ApiError::new(422, "private_net_only_server", "the server has no public interface"));
        }
        if server.firewalls.contains(&firewall) {
            return Err(ApiError::new(422, "firewall_already_applied", "the server has this firewall already"));
        }
        if server.firewalls.len() >= FIREWALLS_PER_SERVER {
            return Err(ApiError::limit_exceeded("firewalls_per_server_limit"));
        }
        server.firewalls.push(firewall);
    }
    Ok(store(project, "apply_firewall", servers))
}

pub fn remove(project: &mut Project, firewall: i64, removal: Removal) -> Result<Reply> {
    let mut servers = targets(project, firewall, &removal.remove_from)?;
    for server in &mut servers {
        if !server.firewalls.contains(&firewall) {
            return Err(ApiError::new(404, "firewall_resource_not_found", "the server does not have this firewall"));
        }
        server.firewalls.retain(|applied| *applied != firewall);
    }
    Ok(store(project, "remove_firewall", servers))
}

/// Copies, so that a refusal halfway through changes nothing.
fn targets(project: &Project, firewall: i64, targets: &[Target]) -> Result<Vec<Server>> {
    if !project.firewalls.contains_key(&firewall) {
        return Err(ApiError::not_found("firewall"));
    }
    let ids: BTreeSet<_> = targets.iter().map(|Target::Server { server }| server.id).collect();
    let servers: Option<_> = ids.iter().map(|id| project.servers.get(id).cloned()).collect();
    servers.ok_or_else(|| ApiError::new(404, "firewall_resource_not_found", "server not found"))
}

fn store(project: &mut Project, command: &'static str, servers: Vec<Server>) -> Reply {
    let mut actions = Vec::new();
    for server in servers {
        let action = project.schedule(command, server.id, project.now, project.durations.attach, None);
        if action.failure.is_none() {
            project.servers.insert(server.id, server);
        }
        actions.push(action);
    }
    Reply::Created(json!({"actions": wire::actions(project, &actions)}))
}
