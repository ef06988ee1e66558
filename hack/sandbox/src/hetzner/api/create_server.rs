//! `POST /servers`: resolve the request, check that there is room, then schedule its actions.

use serde::Deserialize;
use serde_json::json;

use super::{Reply, wire};
use crate::hetzner::actions::{Action, Change};
use crate::hetzner::catalogue::{Offering, ServerType, SoldOut};
use crate::hetzner::error::{ApiError, Result};
use crate::hetzner::labels::{self, Labels};
use crate::hetzner::observation::Record;
use crate::hetzner::project::{Project, random_text};
use crate::hetzner::server::{FIREWALLS_PER_SERVER, Server, Status, public_ipv4};

const MAX_USER_DATA_BYTES: usize = 32 * 1024;
const SERVERS_PER_GROUP: usize = 10;

#[derive(Deserialize)]
pub struct CreateRequest {
    name: String,
    server_type: Reference,
    image: Reference,
    location: Option<Reference>,
    labels: Option<Labels>,
    user_data: Option<String>,
    ssh_keys: Option<Vec<Reference>>,
    networks: Option<Vec<i64>>,
    firewalls: Option<Vec<FirewallReference>>,
    placement_group: Option<i64>,
    public_net: Option<PublicNet>,
    start_after_create: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Reference {
    Id(i64),
    Text(String),
}

#[derive(Deserialize)]
struct FirewallReference {
    firewall: i64,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct PublicNet {
    enable_ipv4: Option<bool>,
    enable_ipv6: Option<bool>,
}

impl Reference {
    fn is_id(&self, id: i64) -> bool {
        match self {
            Self::Id(wanted) => *wanted == id,
            Self::Text(text) => text.parse() == Ok(id),
        }
    }

    fn is(&self, id: i64, name: &str) -> bool {
        self.is_id(id) || matches!(self, Self::Text(text) if text == name)
    }
}

pub fn create(project: &mut Project, request: CreateRequest) -> Result<Reply> {
    let id = project.new_id();
    let start = request.start_after_create.unwrap_or(true);
    let (server_type, offering) = resolve_offering(project, &request)?;
    let mut server = resolve_server(project, id, &request)?;
    server.run_on(server_type, offering);
    server.image_id = Some(resolve_image(project, &request.image, server_type)?);
    for &network in request.networks.iter().flatten() {
        if !project.networks.contains_key(&network) {
            return Err(ApiError::invalid("networks", format!("network {network} not found")));
        }
        server.networks.push(project.free_address(&server, network, None)?);
    }
    if start && !server.is_public() && server.networks.is_empty() {
        return Err(ApiError::invalid("public_net", "a server cannot start without a public or private network"));
    }
    if !server.is_public() && !server.firewalls.is_empty() {
        return Err(ApiError::new(422, "private_net_only_server", "the server has no public interface"));
    }
    check_room(project, &server, offering)?;

    let doom = offering.sold_out.map(|_| "resource_unavailable");
    project.add_server(server.clone());
    let (action, next_actions) = schedule_actions(project, &server, start, doom);
    let body = json!({
        "server": wire::server(project, &server),
        "action": wire::action(project, &action),
        "next_actions": wire::actions(project, &next_actions),
        "root_password": server.ssh_keys.is_empty().then(|| random_text(20)),
    });
    project.history.created.push(Record { time: project.now, server });
    Ok(Reply::Created(body))
}

fn resolve_offering<'a>(project: &'a Project, request: &CreateRequest) -> Result<(&'a ServerType, &'a Offering)> {
    let server_type = (project.server_types.iter())
        .find(|known| !known.removed && request.server_type.is(known.id, known.name))
        .ok_or_else(|| ApiError::invalid("server_type", "server type not found"))?;
    let offering = (server_type.offerings.iter())
        .filter(|offering| !offering.retired(project.now))
        .find(|Offering { location, .. }| request.location.as_ref().is_none_or(|it| it.is(location.id, location.name)))
        .ok_or_else(|| ApiError::invalid("location", "unsupported location for server type"))?;
    Ok((server_type, offering))
}

/// The parts of a server that do not depend on its type or location.
fn resolve_server(project: &Project, id: i64, request: &CreateRequest) -> Result<Server> {
    let labels = request.labels.clone().unwrap_or_default();
    labels::validate(&labels)?;
    if request.user_data.as_ref().is_some_and(|user_data| user_data.len() > MAX_USER_DATA_BYTES) {
        return Err(ApiError::invalid("user_data", format!("user_data is longer than {MAX_USER_DATA_BYTES} bytes")));
    }
    if request.placement_group.is_some_and(|group| !project.placement_groups.contains_key(&group)) {
        return Err(ApiError::invalid("placement_group", "placement group not found"));
    }
    let ssh_keys = request.ssh_keys.iter().flatten().map(|key| resolve_ssh_key(project, key)).collect::<Result<_>>()?;
    let firewalls = resolve_firewalls(project, request)?;
    project.check_server_name(&request.name)?;

    let public_net = request.public_net.unwrap_or_default();
    Ok(Server {
        id,
        name: request.name.clone(),
        created: project.now,
        labels,
        user_data: request.user_data.clone(),
        ssh_keys,
        firewalls,
        ipv4: public_net.enable_ipv4.unwrap_or(true).then(|| public_ipv4(id)),
        ipv6: public_net.enable_ipv6.unwrap_or(true),
        placement_group: request.placement_group,
        ..Server::default()
    })
}

/// Unlike elsewhere, a string is always a name here, even if it is made of digits.
fn resolve_ssh_key(project: &Project, reference: &Reference) -> Result<i64> {
    let key = match reference {
        Reference::Id(id) => project.ssh_keys.get(id),
        Reference::Text(name) => project.ssh_keys.values().find(|key| key.name == *name),
    };
    key.map(|key| key.id).ok_or_else(|| ApiError::invalid("ssh_keys", "SSH key not found"))
}

fn resolve_firewalls(project: &Project, request: &CreateRequest) -> Result<Vec<i64>> {
    let mut firewalls = Vec::new();
    for FirewallReference { firewall } in request.firewalls.iter().flatten() {
        if !project.firewalls.contains_key(firewall) {
            return Err(ApiError::invalid("firewalls", format!("firewall {firewall} not found")));
        }
        if !firewalls.contains(firewall) {
            firewalls.push(*firewall);
        }
    }
    if firewalls.len() > FIREWALLS_PER_SERVER {
        return Err(ApiError::invalid("firewalls", format!("a server takes at most {FIREWALLS_PER_SERVER} firewalls")));
    }
    Ok(firewalls)
}

fn resolve_image(project: &Project, reference: &Reference, server_type: &ServerType) -> Result<i64> {
    let by_name = match reference {
        Reference::Text(name) => project.image_named(name, server_type.arm),
        Reference::Id(_) => None,
    };
    let image = by_name
        .or_else(|| project.images.values().find(|image| reference.is_id(image.id)))
        .filter(|image| image.usable(project.now))
        .ok_or_else(|| ApiError::invalid("image", "image not found"))?;
    if image.arm != server_type.arm {
        return Err(ApiError::invalid("image", "the image is for another architecture than the server type"));
    }
    if image.disk_gb > server_type.disk_gb {
        return Err(ApiError::invalid("image", "the image is larger than the server type's disk"));
    }
    Ok(image.id)
}

fn check_room(project: &Project, server: &Server, offering: &Offering) -> Result<()> {
    for (quota, limit) in &project.quotas {
        let needed = quota.used_by(server);
        if needed > 0 && needed + project.servers.values().map(|other| quota.used_by(other)).sum::<u32>() > *limit {
            return Err(ApiError::limit_exceeded(quota.name()));
        }
    }
    let group = server.placement_group.and_then(|id| project.placement_groups.get(&id));
    if group.is_some_and(|group| group.servers.len() >= SERVERS_PER_GROUP) {
        return Err(ApiError::new(422, project.group_full.code(), "the server could not be placed"));
    }
    if project.disabled_locations.contains(offering.location.name) {
        return Err(ApiError::new(412, "resource_unavailable", "server location disabled"));
    }
    if offering.sold_out == Some(SoldOut::Refused) {
        return Err(ApiError::new(412, "resource_unavailable", "error during placement"));
    }
    Ok(())
}

/// Networks attach while the server is created, and it starts afterwards. Any failure leaves it off.
fn schedule_actions(project: &mut Project, server: &Server, start: bool, doom: Option<&str>) -> (Action, Vec<Action>) {
    let create = project.schedule("create_server", server.id, project.now, project.durations.create, doom);
    let doom_after = |action: &Action| action.failure.as_ref().map(|_| "canceled");
    let mut next: Vec<_> = (server.networks.iter())
        .map(|attachment| project.schedule_attach(server.id, attachment.network, project.now, None))
        .collect();
    project.timeline.at(create.ends, server.id, Change::Status(Status::Off));
    if start {
        let ready = next.iter().map(|attach| attach.ends).fold(create.ends, Ord::max);
        let doom = next.iter().chain([&create]).find_map(doom_after);
        // Hetzner lists the start first, although it comes last.
        next.insert(0, project.schedule_start(server.id, ready, doom));
    }
    (create, next)
}
