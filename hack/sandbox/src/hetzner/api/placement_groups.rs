//! Creating and deleting spread groups.

use serde::Deserialize;
use serde_json::json;

use super::{Reply, wire};
use crate::hetzner::error::{ApiError, Result};
use crate::hetzner::labels::{self, Labels};
use crate::hetzner::project::{PlacementGroup, Project};

const GROUPS_PER_PROJECT: usize = 50;

#[derive(Deserialize)]
pub struct NewGroup {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    labels: Option<Labels>,
}

pub fn create(project: &mut Project, new: NewGroup) -> Result<Reply> {
    let labels = new.labels.unwrap_or_default();
    labels::validate(&labels)?;
    if new.kind != "spread" {
        return Err(ApiError::invalid("type", "the type must be spread"));
    }
    if new.name.trim().is_empty() {
        return Err(ApiError::invalid("name", "the name must not be blank"));
    }
    if project.placement_groups.values().any(|group| group.name == new.name) {
        return Err(ApiError::name_taken(&new.name));
    }
    if project.placement_groups.len() >= GROUPS_PER_PROJECT {
        return Err(ApiError::limit_exceeded("placement_group_limit"));
    }
    let id = project.new_id();
    let group = PlacementGroup { id, name: new.name, labels, created: project.now, servers: Vec::new() };
    let body = json!({"placement_group": wire::placement_group(&group), "action": null});
    project.placement_groups.insert(id, group);
    Ok(Reply::Created(body))
}

pub fn delete(project: &mut Project, id: i64) -> Result<Reply> {
    let group = project.placement_groups.get(&id).ok_or_else(|| ApiError::not_found("placement group"))?;
    if !group.servers.is_empty() {
        return Err(ApiError::new(409, "resource_in_use", "the placement group still has servers"));
    }
    project.placement_groups.remove(&id);
    Ok(Reply::NoContent)
}
