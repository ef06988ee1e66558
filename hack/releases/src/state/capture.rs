//! Reads the state of a sandbox whose controller has been stopped.

use jiff::Timestamp;
use sandbox::hetzner::{self, Status};
use sandbox::{Object, Sandbox};
use serde_json::json;

use super::{Phase, PlacementGroup, Server, State, Work, join_token};

/// Each kind with its API version, which the items of a list may lack.
const KINDS: [(&str, &str); 8] = [
    ("HCloudNodeClass", "karpenter.hetzner.cloud/v1"),
    ("NodePool", "karpenter.sh/v1"),
    ("NodeClaim", "karpenter.sh/v1"),
    ("Node", "v1"),
    ("Secret", "v1"),
    ("Pod", "v1"),
    ("ReplicaSet", "apps/v1"),
    ("Deployment", "apps/v1"),
];

impl State {
    pub async fn capture(sandbox: &Sandbox, mut remaining: Work) -> Self {
        let mut objects = Vec::new();
        for (kind, api_version) in KINDS {
            for mut object in sandbox.list(kind).await {
                object["kind"] = kind.into();
                object["apiVersion"] = api_version.into();
                object["metadata"] =
                    object["metadata"].take().with(json!({"managedFields": null, "resourceVersion": null}));
                // The status of Kubernetes' own kinds is not the release's, and is written again after a restore.
                if !api_version.starts_with("karpenter") {
                    object = object.with(json!({"status": null}));
                }
                objects.push(if kind == "Secret" { join_token::without_secret(object) } else { object });
            }
        }
        let groups = sandbox.hetzner.placement_groups();
        let servers = sandbox.hetzner.servers().into_iter().map(|server| describe(server, &groups)).collect();
        let placement_groups =
            groups.into_iter().map(|group| PlacementGroup { name: group.name, labels: group.labels }).collect();
        remaining.launch.sort();
        remaining.delete.sort();
        Self { recorded_at: Timestamp::now(), remaining, placement_groups, servers, objects }
    }
}

/// The user data is left out, because it may hold a join token and the API never returns it.
fn describe(server: hetzner::Server, groups: &[hetzner::PlacementGroup]) -> Server {
    let phase = match server.status {
        Status::Initializing | Status::Starting => Phase::Creating,
        Status::Off => Phase::Off,
        Status::Running => Phase::Running,
        other => panic!("{} is {other:?}, which cannot be restored", server.name),
    };
    let group = groups.iter().find(|group| Some(group.id) == server.placement_group);
    Server {
        name: server.name,
        phase,
        created: server.created,
        labels: server.labels,
        server_type: server.server_type,
        location: server.location,
        image: server.image_id,
        ssh_keys: server.ssh_keys,
        firewalls: server.firewalls,
        networks: server.networks.iter().map(|attachment| attachment.network).collect(),
        ipv4: server.ipv4.is_some(),
        ipv6: server.ipv6,
        placement_group: group.map(|group| group.name.clone()),
    }
}
