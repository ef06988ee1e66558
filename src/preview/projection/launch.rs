//! What a launch that succeeds adds to a snapshot.

use std::{collections::BTreeMap, sync::Arc};

use ipnet::Ipv4Net;

use crate::{
    api::{
        HCloudNodeClass, Meta, NodeClaim,
        condition::{self, State},
        names::{self, label},
    },
    model::{
        Node, Snapshot,
        cloud::{Power, Server, ServerType},
        fleet::Fleet,
        zone,
    },
    plan::capacity::{allocatable::Sizes, extended::ExtendedResources, overlay::Overlays},
};

/// Gives each claim a server, unless it has one, and a Ready Node of the predicted size. A claim stays as it is if its
/// class or its server type no longer exists.
pub fn initialize<'a>(snapshot: &mut Snapshot, claims: impl IntoIterator<Item = &'a str>) {
    let before = snapshot.clone();
    let claims: Vec<&NodeClaim> =
        claims.into_iter().filter_map(|name| before.claims.get(name)).map(Arc::as_ref).collect();
    if claims.is_empty() {
        return;
    }
    let fleet = Fleet::new(&before);
    let overlays = Overlays::new(&before);
    let mut supplies_by_pool = BTreeMap::new();
    let mut sizes_by_class = BTreeMap::new();
    let ids = before.nodes.values().filter_map(|node| node.server_id);
    let ids = ids.chain(before.claims.values().filter_map(|claim| claim.server_id()));
    let mut last_id = ids.chain(before.servers.keys().copied()).max().unwrap_or_default();
    for claim in claims {
        let Some(class) = before.class(claim.class_name()) else { continue };
        let server_type = claim.label(label::INSTANCE_TYPE).and_then(|name| before.catalogue.server_type(name));
        let Some(server_type) = server_type else { continue };
        let size = sizes_by_class.entry(class.name()).or_insert_with(|| Sizes::new(&fleet, class)).of(server_type);
        let supply = before.pool_of(claim).map(|pool| {
            &*supplies_by_pool.entry(pool.name()).or_insert_with(|| ExtendedResources::new(&fleet, pool, &overlays))
        });
        let size = supply.map_or(size, |supply| supply.less_huge_pages(&server_type.name, size));
        let server = before.server_of(claim).cloned().unwrap_or_else(|| {
            last_id = last_id.saturating_add(1);
            server_for(&before, claim, class, server_type, last_id)
        });
        let name = before.node_of(claim).map_or(claim.name(), |node| &node.name).to_owned();
        let mut labels = claim.metadata.labels.clone().unwrap_or_default();
        labels.extend(crate::api::labels([
            (label::HOSTNAME, &name),
            (label::REGISTERED, "true"),
            (label::INITIALIZED, "true"),
        ]));
        let node = Node {
            name: name.clone(),
            uid: name.clone(),
            created: before.now,
            server_id: Some(server.id),
            labels,
            taints: claim.spec.node.taints.clone(),
            ready: true,
            capacity: size.capacity,
            allocatable: size.allocatable,
            extended: supply.map(|supply| supply.of(&server_type.name)).unwrap_or_default(),
            ..Node::default()
        };
        let mut claim = claim.clone();
        let status = claim.status.get_or_insert_default();
        status.image_id = server.image.map(|(id, _)| id.to_string());
        status.provider_id = Some(names::provider_id(server.id));
        status.node_name = Some(name.clone());
        for step in [condition::LAUNCHED, condition::REGISTERED, condition::INITIALIZED] {
            status.conditions.set(step, State::True, 0, before.now);
        }
        snapshot.servers.insert(server.id, Arc::new(server));
        snapshot.nodes.insert(name, Arc::new(node));
        snapshot.claims.insert(claim.name().to_owned(), Arc::new(claim));
    }
}

fn server_for(
    snapshot: &Snapshot,
    claim: &NodeClaim,
    class: &HCloudNodeClass,
    server_type: &ServerType,
    id: i64,
) -> Server {
    let spec = &class.spec;
    let mut labels = spec.labels.clone();
    labels.extend(snapshot.ownership_labels(claim.pool_name().unwrap_or_default(), claim.name()));
    let subnet = spec.subnet.as_ref().and_then(|subnet| subnet.parse::<Ipv4Net>().ok());
    let address = subnet.and_then(|subnet| subnet.hosts().next());
    Server {
        id,
        name: claim.name().to_owned(),
        power: Power::Running,
        created: claim.created(),
        labels,
        server_type: server_type.name.clone(),
        location: zone::location_of(claim).unwrap_or_default().to_owned(),
        image: class.image_for(&server_type.architecture).map(|image| (image.image_id, snapshot.now)),
        networks: spec.network_id.map(|network| (network, address)).into_iter().collect(),
        firewalls: spec.effective_firewalls().to_vec(),
        type_price: None,
        // Only whether it has one matters.
        ipv4: spec.enable_public_ipv4.then(String::new),
        has_ipv6: spec.enable_public_ipv6,
        ipv6_range: None,
        placement_group: None,
        protected: false,
        seen: snapshot.now,
    }
}
