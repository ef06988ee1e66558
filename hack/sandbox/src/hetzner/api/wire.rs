//! The JSON shapes of December 2026, which have neither `deprecated` nor `datacenter`.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::hetzner::actions::Action;
use crate::hetzner::catalogue::{self, IPV4_HOURLY, IPV4_MONTHLY, LOCATIONS, LONG_AGO, Location, ServerType};
use crate::hetzner::images::Image;
use crate::hetzner::networks::Network;
use crate::hetzner::project::{Named, PlacementGroup, Project};
use crate::hetzner::server::{PrivateNet, Server};

const VAT_PERCENT: f64 = 19.0;
const INCLUDED_TRAFFIC_BYTES: u64 = 20 << 40;
const DEPRECATION_NOTICE: SignedDuration = SignedDuration::from_hours(90 * 24);

pub fn server(project: &Project, server: &Server) -> Value {
    let group = server.placement_group.and_then(|id| project.placement_groups.get(&id));
    json!({
        "id": server.id,
        "name": server.name,
        "status": server.status,
        "created": time(server.created),
        "labels": server.labels,
        "server_type": project.server_type(&server.server_type).ok().map(server_type),
        "location": catalogue::location(&server.location).map(location),
        "image": server.image_id.and_then(|id| project.images.get(&id)).map(image),
        "placement_group": group.map(placement_group),
        "public_net": public_net(server),
        "private_net": server.networks.iter().map(private_net).collect::<Value>(),
        "primary_disk_size": server.disk_gb,
        "protection": {"delete": server.protected, "rebuild": server.protected},
        "locked": project.running_action(server.id).is_some(),
        "iso": null,
        "rescue_enabled": false,
        "backup_window": null,
        "outgoing_traffic": 0,
        "ingoing_traffic": 0,
        "included_traffic": INCLUDED_TRAFFIC_BYTES,
        "volumes": [],
        "load_balancers": [],
    })
}

fn public_net(server: &Server) -> Value {
    let ipv4 = |ip| json!({"id": server.id * 2, "ip": ip, "blocked": false, "dns_ptr": format!("static.{ip}.invalid")});
    let ipv6 = || {
        let range = format!("2001:db8:{:x}:{:x}::/64", (server.id >> 16) & 0xffff, server.id & 0xffff);
        json!({"id": server.id * 2 + 1, "ip": range, "blocked": false, "dns_ptr": []})
    };
    json!({
        "ipv4": server.ipv4.map(ipv4),
        "ipv6": server.ipv6.then(ipv6),
        "floating_ips": [],
        "firewalls": server.firewalls.iter().map(|id| json!({"id": id, "status": "applied"})).collect::<Value>(),
    })
}

fn private_net(attachment: &PrivateNet) -> Value {
    let mac_address = format!("86:00:{}", hex_pairs(&attachment.ip.octets()));
    json!({"network": attachment.network, "ip": attachment.ip, "alias_ips": [], "mac_address": mac_address})
}

pub fn server_type(server_type: &ServerType) -> Value {
    let locations = server_type.offerings.iter().map(|offering| {
        json!({
            "id": offering.location.id,
            "name": offering.location.name,
            "available": offering.available,
            "recommended": offering.available && offering.unavailable_after.is_none(),
            "deprecation": offering.unavailable_after.map(deprecation),
        })
    });
    json!({
        "id": server_type.id,
        "name": server_type.name,
        "description": server_type.name.to_uppercase(),
        "cores": server_type.cores,
        "memory": server_type.memory_gb,
        "disk": server_type.disk_gb,
        "storage_type": "local",
        "cpu_type": if server_type.dedicated { "dedicated" } else { "shared" },
        "architecture": catalogue::architecture(server_type.arm),
        "category": server_type.category,
        "deprecation": null,
        "prices": prices(server_type),
        "locations": locations.collect::<Value>(),
    })
}

fn prices(server_type: &ServerType) -> Value {
    let prices = server_type.offerings.iter().map(|offering| {
        json!({
            "location": offering.location.name,
            "price_hourly": price(offering.hourly),
            "price_monthly": price(offering.monthly),
            "included_traffic": INCLUDED_TRAFFIC_BYTES,
            "price_per_tb_traffic": price(1.0),
        })
    });
    prices.collect()
}

/// What the simulator does not sell is free.
pub fn pricing(project: &Project) -> Value {
    let primary_ip = |kind: &str, hourly, monthly| {
        let hourly = price(hourly);
        let monthly = price(monthly);
        let prices =
            LOCATIONS.iter().map(|at| json!({"location": at.name, "price_hourly": hourly, "price_monthly": monthly}));
        json!({"type": kind, "prices": prices.collect::<Value>()})
    };
    let server_types = (project.server_types.iter())
        .filter(|server_type| !server_type.removed)
        .map(|server_type| json!({"id": server_type.id, "name": server_type.name, "prices": prices(server_type)}));
    json!({"pricing": {
        "currency": "EUR",
        "vat_rate": format!("{VAT_PERCENT:.2}"),
        "server_types": server_types.collect::<Value>(),
        "primary_ips": [primary_ip("ipv4", IPV4_HOURLY, IPV4_MONTHLY), primary_ip("ipv6", 0.0, 0.0)],
        "floating_ips": [],
        "floating_ip": {"price_monthly": price(0.0)},
        "load_balancer_types": [],
        "image": {"price_per_gb_month": price(0.0)},
        "volume": {"price_per_gb_month": price(0.0)},
        "server_backup": {"percentage": "0.00"},
    }})
}

pub fn location(location: &Location) -> Value {
    json!({
        "id": location.id,
        "name": location.name,
        "description": location.city,
        "city": location.city,
        "country": location.country,
        "latitude": location.coordinates.0,
        "longitude": location.coordinates.1,
        "network_zone": location.zone,
    })
}

pub fn image(image: &Image) -> Value {
    json!({
        "id": image.id,
        "type": image.kind(),
        "status": "available",
        "name": image.name,
        "description": image.description,
        "architecture": catalogue::architecture(image.arm),
        "os_flavor": image.os_flavor,
        "os_version": image.os_version,
        "image_size": image.name.is_none().then_some(1.5),
        "disk_size": image.disk_gb,
        "labels": image.labels,
        "created": time(image.created),
        "created_from": null,
        "bound_to": null,
        "rapid_deploy": image.name.is_some(),
        "protection": {"delete": false},
        "deprecation": image.unavailable_after.map(deprecation),
        "deleted": null,
    })
}

pub fn network(project: &Project, network: &Network) -> Value {
    let subnets = network.subnets.iter().map(|subnet| {
        json!({
            "type": "cloud",
            "ip_range": subnet.ip_range.to_string(),
            "network_zone": subnet.zone,
            "gateway": network.gateway(),
            "vswitch_id": null,
        })
    });
    let servers = project.servers.values().filter(|server| server.address_in(network.id).is_some());
    json!({
        "id": network.id,
        "name": network.name,
        "ip_range": network.ip_range.to_string(),
        "subnets": subnets.collect::<Value>(),
        "servers": servers.map(|server| server.id).collect::<Value>(),
        "routes": [],
        "load_balancers": [],
        "expose_routes_to_vswitch": false,
        "protection": {"delete": false},
        "labels": network.labels,
        "created": time(LONG_AGO),
    })
}

pub fn firewall(project: &Project, firewall: &Named) -> Value {
    let applied_to = (project.servers.values())
        .filter(|server| server.firewalls.contains(&firewall.id))
        .map(|server| json!({"type": "server", "server": {"id": server.id}}));
    let by_label =
        firewall.selector.iter().map(|it| json!({"type": "label_selector", "label_selector": {"selector": it}}));
    json!({
        "id": firewall.id,
        "name": firewall.name,
        "rules": [],
        "applied_to": applied_to.chain(by_label).collect::<Value>(),
        "labels": firewall.labels,
        "created": time(LONG_AGO),
    })
}

pub fn ssh_key(key: &Named) -> Value {
    json!({
        "id": key.id,
        "name": key.name,
        "fingerprint": fingerprint(key),
        "public_key": format!("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{:A>43} {}", key.id, key.name),
        "labels": key.labels,
        "created": time(LONG_AGO),
    })
}

pub fn fingerprint(key: &Named) -> String {
    hex_pairs(&i128::from(key.id).to_le_bytes())
}

pub fn placement_group(group: &PlacementGroup) -> Value {
    json!({
        "id": group.id,
        "name": group.name,
        "type": "spread",
        "servers": group.servers,
        "labels": group.labels,
        "created": time(group.created),
    })
}

pub fn action(project: &Project, action: &Action) -> Value {
    let finished = action.ends <= project.now;
    let failure = action.failure.as_ref().filter(|_| finished);
    let (status, progress) = if finished {
        (if failure.is_some() { "error" } else { "success" }, 1.0)
    } else {
        let since_start = |time: Timestamp| time.duration_since(action.started);
        ("running", since_start(project.now).div_duration_f64(since_start(action.ends)))
    };
    json!({
        "id": action.id,
        "command": action.command,
        "status": status,
        "progress": (progress * 100.0) as u8,
        "started": time(action.started),
        "finished": finished.then(|| time(action.ends)),
        "resources": [{"id": action.server, "type": "server"}],
        "error": failure.map(|code| json!({"code": code, "message": code.replace('_', " ")})),
    })
}

pub fn actions<'a>(project: &Project, actions: impl IntoIterator<Item = &'a Action>) -> Value {
    actions.into_iter().map(|each| action(project, each)).collect()
}

fn deprecation(unavailable_after: Timestamp) -> Value {
    let announced = unavailable_after.checked_sub(DEPRECATION_NOTICE).unwrap_or(unavailable_after);
    json!({"announced": time(announced), "unavailable_after": time(unavailable_after)})
}

fn price(net: f64) -> Value {
    json!({"net": format!("{net:.10}"), "gross": format!("{:.10}", net * (1.0 + VAT_PERCENT / 100.0))})
}

fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

fn hex_pairs(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
}
