//! Changing and deleting a server that exists.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::Deserialize;
use serde_json::json;

use super::{Reply, wire};
use crate::hetzner::actions::{Action, Change};
use crate::hetzner::error::{ApiError, Result};
use crate::hetzner::labels::{self, Labels};
use crate::hetzner::observation::Record;
use crate::hetzner::project::Project;
use crate::hetzner::server::{Server, Status};

#[derive(Deserialize)]
pub struct Update {
    name: Option<String>,
    labels: Option<Labels>,
}

#[derive(Deserialize)]
pub struct Attachment {
    network: i64,
    ip: Option<Ipv4Addr>,
    ip_range: Option<String>,
}

pub fn update(project: &mut Project, id: i64, update: Update) -> Result<Reply> {
    let mut server = project.server(id)?.clone();
    if let Some(name) = update.name.filter(|name| *name != server.name) {
        project.check_server_name(&name)?;
        server.name = name;
    }
    if let Some(labels) = update.labels {
        labels::validate(&labels)?;
        server.labels = labels;
    }
    let body = json!({"server": wire::server(project, &server)});
    project.servers.insert(id, server);
    Ok(Reply::Ok(body))
}

pub fn delete(project: &mut Project, id: i64) -> Result<Reply> {
    let server = project.server(id)?.clone();
    if server.protected {
        return Err(ApiError::new(423, "protected", "the server is protected from deletion"));
    }
    if let Some(deletion) = project.running_action(id).filter(|_| server.status == Status::Deleting) {
        return Ok(Reply::Ok(json!({"action": wire::action(project, deletion)})));
    }
    project.cancel_actions(id);
    project.server_mut(id)?.status = Status::Deleting;
    let action = project.schedule("delete_server", id, project.now, project.durations.delete, None);
    if action.failure.is_some() {
        project.timeline.at(action.ends, id, Change::Status(Status::Off));
    } else {
        project.timeline.at(action.ends, id, Change::Vanish);
        project.history.deleted.push(Record { time: project.now, server });
    }
    Ok(Reply::Ok(json!({"action": wire::action(project, &action)})))
}

pub fn power_on(project: &mut Project, id: i64) -> Result<Reply> {
    let server = unlocked(project, id)?;
    if !server.is_public() && server.networks.is_empty() {
        return Err(ApiError::invalid("public_net", "a server cannot start without a public or private network"));
    }
    let action = if server.running() {
        project.schedule("start_server", id, project.now, project.durations.start, None)
    } else {
        project.schedule_start(id, project.now, None)
    };
    Ok(started(project, &action))
}

pub fn power_off(project: &mut Project, id: i64) -> Result<Reply> {
    let running = unlocked(project, id)?.running();
    let action = project.schedule("stop_server", id, project.now, project.durations.start, None);
    if running && action.failure.is_none() {
        project.server_mut(id)?.status = Status::Stopping;
        project.timeline.at(action.ends, id, Change::Status(Status::Off));
    }
    Ok(started(project, &action))
}

pub fn attach_to_network(project: &mut Project, id: i64, attachment: Attachment) -> Result<Reply> {
    let range = attachment.ip_range.map(|range| range.parse::<Ipv4Net>()).transpose();
    let range = range.map_err(|_| ApiError::invalid("ip_range", "ip_range must be in CIDR notation"))?;
    let wanted = attachment.ip.map(Ipv4Net::from).or(range);
    let address = project.free_address(unlocked(project, id)?, attachment.network, wanted)?;
    project.server_mut(id)?.networks.push(address);
    let action = project.schedule_attach(id, attachment.network, project.now, None);
    Ok(started(project, &action))
}

/// A server takes one action at a time.
fn unlocked(project: &Project, id: i64) -> Result<&Server> {
    match project.running_action(id) {
        Some(action) => Err(ApiError::new(423, "locked", format!("the server is busy with {}", action.command))),
        None => project.server(id),
    }
}

fn started(project: &Project, action: &Action) -> Reply {
    Reply::Created(json!({"action": wire::action(project, action)}))
}
