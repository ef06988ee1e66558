//! Hands out places in spread groups. A group holds ten servers, so a pool overflows into numbered ones.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use hcloud::models::{CreatePlacementgroupRequest, create_placementgroup_request::Type};
use reqwest::Method;
use tokio::{sync::Mutex, time::Instant};

use super::{Hetzner, Priority, Remedy, Result, project::selector, wire};
use crate::model::cloud::Server;

const GROUP_SIZE: usize = 10;
const FRESH_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Group {
    id: i64,
    servers: BTreeSet<i64>,
    /// Hetzner refused a server for it, whatever its listing says.
    refused: bool,
    /// Each launch in flight holds a clone.
    seats: Arc<()>,
}

#[derive(Default)]
struct Groups {
    by_name: BTreeMap<String, Group>,
    listed: Option<Instant>,
    /// When a server last joined each group, by ID. A listing that began earlier may lack that server.
    joined: BTreeMap<i64, Instant>,
}

/// A place in a group, held until it is dropped.
pub struct Seat {
    pub group: i64,
    _held: Arc<()>,
}

/// The lock is held across requests, so that launches do not race to create the same group.
#[derive(Default)]
pub struct Placement(Mutex<Groups>);

impl Groups {
    async fn list(&mut self, hetzner: &Hetzner) -> Result<()> {
        let listed: Vec<wire::PlacementGroup> = hetzner.list("placement_groups", &[], Priority::Change).await?;
        let mut known = std::mem::take(&mut self.by_name);
        for wire::PlacementGroup { id, name, servers, .. } in listed {
            let seats = known.remove(&name).map(|group| group.seats).unwrap_or_default();
            self.by_name.insert(name, Group { id, servers: servers.into_iter().collect(), refused: false, seats });
        }
        self.listed = Some(Instant::now());
        Ok(())
    }

    fn with_id(&mut self, id: i64) -> Option<&mut Group> {
        self.by_name.values_mut().find(|group| group.id == id)
    }
}

impl Placement {
    /// `None` if the project may have no more groups.
    pub async fn take_seat(&self, hetzner: &Hetzner, cluster: &str, pool: &str) -> Result<Option<Seat>> {
        let mut groups = self.0.lock().await;
        if groups.listed.is_none_or(|listed| listed.elapsed() > FRESH_FOR) {
            groups.list(hetzner).await?;
        }
        // The first name is the one that the Go providers use. No pool's name has an underscore.
        let name = |number| {
            format!("karpenter-{cluster}-{pool}{}", if number > 1 { format!("_{number}") } else { String::new() })
        };
        let has_room =
            |group: &Group| !group.refused && group.servers.len() + Arc::strong_count(&group.seats) <= GROUP_SIZE;
        let name = (1..).map(name).find(|name| groups.by_name.get(name).is_none_or(has_room)).unwrap_or_default();
        if !groups.by_name.contains_key(&name) {
            let labels = Some(Server::cluster_labels(cluster).into_iter().collect());
            let request =
                CreatePlacementgroupRequest { labels, ..CreatePlacementgroupRequest::new(name.clone(), Type::Spread) };
            let reply = hetzner.change(Method::POST, "placement_groups", Some(&request)).await;
            match reply.and_then(|mut reply| hetzner.field::<wire::Id>(&mut reply, "placement_group")) {
                Ok(created) => drop(groups.by_name.insert(name.clone(), Group { id: created.id, ..Group::default() })),
                Err(error) if matches!(error.remedy(), Remedy::RaiseQuota(_)) => return Ok(None),
                Err(error) => {
                    groups.listed = None;
                    return Err(error);
                }
            }
        }
        Ok(groups.by_name.get(&name).map(|group| Seat { group: group.id, _held: group.seats.clone() }))
    }

    pub async fn joined(&self, seat: Seat, server: i64) {
        let mut groups = self.0.lock().await;
        groups.with_id(seat.group).map(|group| group.servers.insert(server));
        groups.joined.insert(seat.group, Instant::now());
        drop(seat);
    }

    pub async fn left(&self, server: i64) {
        self.0.lock().await.by_name.values_mut().for_each(|group| _ = group.servers.remove(&server));
    }

    pub async fn refused(&self, id: i64) {
        if let Some(group) = self.0.lock().await.with_id(id) {
            group.refused = true;
        }
    }

    /// Asks Hetzner whether the group is full, which an ambiguous refusal leaves open.
    pub async fn is_full(&self, hetzner: &Hetzner, id: i64) -> Result<bool> {
        let mut groups = self.0.lock().await;
        groups.list(hetzner).await?;
        Ok(groups.with_id(id).is_some_and(|group| group.servers.len() >= GROUP_SIZE))
    }

    /// After an order failed for a reason that may be a stale group.
    pub async fn forget(&self) {
        self.0.lock().await.listed = None;
    }

    /// Deletes the groups that we created and that nothing is in or headed for.
    pub async fn remove_empty(&self, hetzner: &Hetzner, cluster: &str) -> Result<()> {
        let ours = Server::cluster_labels(cluster);
        let asked = Instant::now();
        let listed: Vec<wire::PlacementGroup> =
            hetzner.list("placement_groups", &[selector(&ours)], Priority::Refresh).await?;
        let is_ours =
            |group: &wire::PlacementGroup| ours.iter().all(|(key, value)| group.labels.get(key) == Some(value));
        for empty in listed.iter().filter(|group| group.servers.is_empty() && is_ours(group)) {
            let mut groups = self.0.lock().await;
            let is_awaited = groups.by_name.get(&empty.name).is_some_and(|group| Arc::strong_count(&group.seats) > 1);
            if !is_awaited && groups.joined.get(&empty.id).is_none_or(|at| *at < asked) {
                groups.joined.remove(&empty.id);
                groups.by_name.remove(&empty.name);
                hetzner.change(Method::DELETE, &format!("placement_groups/{}", empty.id), None::<&()>).await?;
            }
        }
        Ok(())
    }
}
