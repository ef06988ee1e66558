//! Listing collections and reading single items.

use serde_json::{Value, json};

use super::listing::{Keys, paginate};
use super::{Call, wire};
use crate::hetzner::catalogue::{self, LOCATIONS};
use crate::hetzner::error::{ApiError, Result};
use crate::hetzner::project::Project;

pub fn list(project: &Project, call: &Call, collection: &str) -> Result<Value> {
    match collection {
        "servers" => paginate(
            call,
            collection,
            project.servers.values().filter(|server| call.admits("status", json!(server.status).as_str())),
            |server| Keys { id: server.id, name: Some(&server.name), labels: &server.labels, created: server.created },
            |server| wire::server(project, server),
        ),
        "server_types" => paginate(
            call,
            collection,
            project.server_types.iter().filter(|server_type| !server_type.removed),
            |server_type| Keys::unlabelled(server_type.id, server_type.name),
            wire::server_type,
        ),
        "locations" => paginate(
            call,
            collection,
            LOCATIONS.iter(),
            |location| Keys::unlabelled(location.id, location.name),
            wire::location,
        ),
        "images" => images(project, call),
        "networks" => paginate(
            call,
            collection,
            project.networks.values(),
            |network| Keys { labels: &network.labels, ..Keys::unlabelled(network.id, &network.name) },
            |network| wire::network(project, network),
        ),
        "firewalls" => paginate(
            call,
            collection,
            project.firewalls.values(),
            |firewall| Keys { labels: &firewall.labels, ..Keys::unlabelled(firewall.id, &firewall.name) },
            |firewall| wire::firewall(project, firewall),
        ),
        "ssh_keys" => paginate(
            call,
            collection,
            project.ssh_keys.values().filter(|key| call.admits("fingerprint", Some(&wire::fingerprint(key)))),
            |key| Keys { labels: &key.labels, ..Keys::unlabelled(key.id, &key.name) },
            wire::ssh_key,
        ),
        "placement_groups" => paginate(
            call,
            collection,
            project.placement_groups.values().filter(|_| call.admits("type", Some("spread"))),
            |group| Keys { id: group.id, name: Some(&group.name), labels: &group.labels, created: group.created },
            wire::placement_group,
        ),
        _ => Err(ApiError::not_found("endpoint")),
    }
}

fn images(project: &Project, call: &Call) -> Result<Value> {
    let include_deprecated = call.request.param("include_deprecated").is_some_and(|on| on.eq_ignore_ascii_case("true"));
    let images = project.images.values().filter(|image| {
        !image.superseded
            && image.usable(project.now)
            && (include_deprecated || image.unavailable_after.is_none())
            && call.admits("type", Some(image.kind()))
            && call.admits("architecture", Some(catalogue::architecture(image.arm)))
            && call.admits("status", Some("available"))
            && call.admits("bound_to", None)
    });
    paginate(
        call,
        "images",
        images,
        |image| Keys { id: image.id, name: image.name.as_deref(), labels: &image.labels, created: image.created },
        wire::image,
    )
}

pub fn get(project: &Project, collection: &str, id: i64) -> Result<Value> {
    let item = match collection {
        "actions" => project.timeline.actions.get(&id).map(|action| wire::action(project, action)),
        "servers" => project.servers.get(&id).map(|server| wire::server(project, server)),
        "server_types" => {
            project.server_types.iter().find(|known| known.id == id && !known.removed).map(wire::server_type)
        }
        "locations" => LOCATIONS.iter().find(|location| location.id == id).map(wire::location),
        "images" => project.images.get(&id).map(wire::image),
        "networks" => project.networks.get(&id).map(|network| wire::network(project, network)),
        "firewalls" => project.firewalls.get(&id).map(|firewall| wire::firewall(project, firewall)),
        "ssh_keys" => project.ssh_keys.get(&id).map(wire::ssh_key),
        "placement_groups" => project.placement_groups.get(&id).map(wire::placement_group),
        _ => return Err(ApiError::not_found("endpoint")),
    };
    let singular = collection.trim_end_matches('s');
    item.map(|item| json!({singular: item})).ok_or_else(|| ApiError::not_found(singular))
}

/// Unknown IDs are left out of the reply.
pub fn actions(project: &Project, call: &Call) -> Result<Value> {
    let ids: Option<Vec<i64>> = call.params("id").map(|id| id.parse().ok()).collect();
    let ids = ids.filter(|ids| !ids.is_empty()).ok_or_else(|| ApiError::invalid("id", "action IDs are required"))?;
    let actions = ids.iter().filter_map(|id| project.timeline.actions.get(id));
    Ok(json!({"actions": wire::actions(project, actions)}))
}

pub fn server_actions(project: &Project, call: &Call, server: i64) -> Result<Value> {
    project.servers.get(&server).ok_or_else(|| ApiError::not_found("server"))?;
    paginate(
        call,
        "actions",
        project.timeline.actions.values().filter(|action| action.server == server),
        |action| Keys::unlabelled(action.id, action.command),
        |action| wire::action(project, action),
    )
}
