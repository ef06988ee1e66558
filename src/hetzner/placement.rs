//! Hands out places in spread groups. A group holds ten servers, so a pool overflows into numbered ones.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use hcloud::models::{CreatePlacementgroupRequest, create_placementgroup_request::Type};
use reqwest::Method;
use tokio::{sync::Mutex, time::Instant};

use super::{Hetzner, HetznerError, Priority, Remedy, project::selector, wire};
use crate::model::cloud::Server;

const GROUP_SIZE: usize = 10;
const FRESH_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
struct SpreadGroup {
    id: i64,
    servers: BTreeSet<i64>,
    /// Hetzner refused a server for it, whatever its listing says.
    refused: bool,
    /// Each launch in flight holds a clone.
    reservations: Arc<()>,
}

#[derive(Default)]
struct SpreadGroups {
    by_name: BTreeMap<String, SpreadGroup>,
    listed: Option<Instant>,
    /// When a server last joined each group, by ID. A listing that began earlier may lack that server.
    joined: BTreeMap<i64, Instant>,
}

/// A place in a group, held until it is dropped.
pub struct GroupReservation {
    pub group: i64,
    _held: Arc<()>,
}

/// The lock is held across requests, so that launches do not race to create the same group.
#[derive(Default)]
pub struct Placement(Mutex<SpreadGroups>);

impl SpreadGroups {
    async fn list(&mut self, hetzner: &Hetzner) -> Result<(), HetznerError> {
        let listed: Vec<wire::PlacementGroupJson> = hetzner.list("placement_groups", &[], Priority::Change).await?;
        let mut known = std::mem::take(&mut self.by_name);
        for wire::PlacementGroupJson { id, name, servers, .. } in listed {
            let reservations = known.remove(&name).map(|group| group.reservations).unwrap_or_default();
            self.by_name
                .insert(name, SpreadGroup { id, servers: servers.into_iter().collect(), refused: false, reservations });
        }
        self.listed = Some(Instant::now());
        Ok(())
    }

    fn with_id(&mut self, id: i64) -> Option<&mut SpreadGroup> {
        self.by_name.values_mut().find(|group| group.id == id)
    }
}

impl Placement {
    /// `None` if the project may have no more groups.
    pub async fn reserve(
        &self,
        hetzner: &Hetzner,
        cluster: &str,
        pool: &str,
    ) -> Result<Option<GroupReservation>, HetznerError> {
        let mut groups = self.0.lock().await;
        if groups.listed.is_none_or(|listed| listed.elapsed() > FRESH_FOR) {
            groups.list(hetzner).await?;
        }
        // The first name is the one that the Go providers use. No pool's name has an underscore.
        let name = |number| {
            format!("karpenter-{cluster}-{pool}{}", if number > 1 { format!("_{number}") } else { String::new() })
        };
        let has_room = |group: &SpreadGroup| {
            !group.refused && group.servers.len() + Arc::strong_count(&group.reservations) <= GROUP_SIZE
        };
        let name = (1..).map(name).find(|name| groups.by_name.get(name).is_none_or(has_room)).unwrap_or_default();
        if !groups.by_name.contains_key(&name) {
            let labels = Some(Server::cluster_labels(cluster).into_iter().collect());
            let request =
                CreatePlacementgroupRequest { labels, ..CreatePlacementgroupRequest::new(name.clone(), Type::Spread) };
            let reply = hetzner.change(Method::POST, "placement_groups", Some(&request)).await;
            match reply.and_then(|mut reply| hetzner.field::<wire::IdJson>(&mut reply, "placement_group")) {
                Ok(created) => {
                    drop(groups.by_name.insert(name.clone(), SpreadGroup { id: created.id, ..SpreadGroup::default() }))
                }
                Err(error) if matches!(error.remedy(), Remedy::RaiseQuota(_)) => return Ok(None),
                Err(error) => {
                    groups.listed = None;
                    return Err(error);
                }
            }
        }
        Ok(groups
            .by_name
            .get(&name)
            .map(|group| GroupReservation { group: group.id, _held: group.reservations.clone() }))
    }

    pub async fn joined(&self, reservation: GroupReservation, server: i64) {
        let mut groups = self.0.lock().await;
        if let Some(group) = groups.with_id(reservation.group) {
            group.servers.insert(server);
        }
        groups.joined.insert(reservation.group, Instant::now());
        drop(reservation);
    }

    pub async fn left(&self, server: i64) {
        for group in self.0.lock().await.by_name.values_mut() {
            group.servers.remove(&server);
        }
    }

    pub async fn refused(&self, id: i64) {
        if let Some(group) = self.0.lock().await.with_id(id) {
            group.refused = true;
        }
    }

    /// Asks Hetzner whether the group is full, which an ambiguous refusal leaves open.
    pub async fn is_full(&self, hetzner: &Hetzner, id: i64) -> Result<bool, HetznerError> {
        let mut groups = self.0.lock().await;
        groups.list(hetzner).await?;
        Ok(groups.with_id(id).is_some_and(|group| group.servers.len() >= GROUP_SIZE))
    }

    /// Has the groups listed again, after a launch failed for a reason that may be a stale group.
    pub async fn forget(&self) {
        self.0.lock().await.listed = None;
    }

    /// Deletes the groups that we created and that nothing is in or headed for. One failure does not stop the others.
    pub async fn remove_empty(&self, hetzner: &Hetzner, cluster: &str) -> Result<(), HetznerError> {
        let ours = Server::cluster_labels(cluster);
        let asked = Instant::now();
        let listed: Vec<wire::PlacementGroupJson> =
            hetzner.list("placement_groups", &[selector(&ours)], Priority::Refresh).await?;
        let is_ours =
            |group: &wire::PlacementGroupJson| ours.iter().all(|(key, value)| group.labels.get(key) == Some(value));
        let mut outcome = Ok(());
        for empty in listed.iter().filter(|group| group.servers.is_empty() && is_ours(group)) {
            let mut groups = self.0.lock().await;
            let is_awaited =
                groups.by_name.get(&empty.name).is_some_and(|group| Arc::strong_count(&group.reservations) > 1);
            if !is_awaited && groups.joined.get(&empty.id).is_none_or(|at| *at < asked) {
                groups.joined.remove(&empty.id);
                groups.by_name.remove(&empty.name);
                let path = format!("placement_groups/{}", empty.id);
                if let Err(error) = hetzner.change(Method::DELETE, &path, None::<&()>).await {
                    outcome = Err(error);
                }
            }
        }
        outcome
    }
}
