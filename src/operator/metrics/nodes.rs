//! What each Node offers, and what its pods ask for.

use std::sync::Arc;

use crate::{
    api::names::label,
    model::{
        Amounts, Node,
        amounts::{Dimension, NAMES},
        fleet::Fleet,
        pod::Owner,
    },
    runtime::metrics::text::{Pieces, flag, gauge, in_base_units},
};

/// Karpenter writes an underscore here.
const RESOURCE_TYPES: [&str; NAMES.len()] = ["cpu", "memory", "ephemeral_storage", "pods"];

#[derive(Clone)]
struct Load {
    node: Arc<Node>,
    is_managed: bool,
    /// DaemonSets' pods included.
    pods: Amounts,
    daemons: Amounts,
}

/// The labels that the series of a node and of its pods share.
pub fn placement(node: Option<&Node>) -> [(&'static str, &str); 5] {
    [
        ("nodepool", label::POOL),
        ("zone", label::ZONE),
        ("arch", label::ARCH),
        ("capacity_type", label::CAPACITY_TYPE),
        ("instance_type", label::INSTANCE_TYPE),
    ]
    .map(|(name, key)| (name, node.map_or("", |node| label_of(node, key))))
}

fn label_of<'a>(node: &'a Node, key: &str) -> &'a str {
    node.labels.get(key).map_or("", String::as_str)
}

fn per_resource(name: &'static str, help: &'static str, loads: &[Load], amounts: fn(&Load) -> Amounts) -> Pieces {
    Box::new(gauge(name, help, Vec::from(loads), move |samples, load| {
        let node = &*load.node;
        let own = [
            ("node_name", &*node.name),
            ("managed", flag(load.is_managed)),
            ("os", label_of(node, label::OS)),
            ("region", label_of(node, label::REGION)),
        ];
        let placement = placement(Some(node));
        for (resource, amount) in RESOURCE_TYPES.into_iter().zip(amounts(&load).0) {
            let resource_type = [("resource_type", resource)];
            samples.add(own.iter().chain(&placement).chain(&resource_type), in_base_units(resource, amount));
        }
    }))
}

pub fn describe(fleet: &Fleet) -> Pieces {
    let loads = fleet.state_nodes.iter().chain(&fleet.kept).filter_map(|state_node| {
        let daemons = state_node.pods.iter().filter(|pod| matches!(pod.profile.owner, Owner::DaemonSet(_)));
        Some(Load {
            node: fleet.snapshot.nodes.get(&state_node.node?.name)?.clone(),
            is_managed: state_node.claim.is_some(),
            pods: state_node.pods.iter().map(|pod| pod.requests).sum(),
            daemons: daemons.map(|pod| pod.requests).sum(),
        })
    });
    let loads: Vec<Load> = loads.collect();
    let requested: Amounts = loads.iter().map(|load| load.pods).sum();
    let allocatable: Amounts = loads.iter().map(|load| load.node.allocatable).sum();
    let name = "karpenter_cluster_utilization_percent";
    let help = "Pods' requests, of all that nodes can allocate.";
    let utilization =
        gauge(name, help, Dimension::NAMED.into_iter().zip(RESOURCE_TYPES), move |samples, (index, resource)| {
            if allocatable[index] > 0 {
                samples
                    .add(&[("resource_type", resource)], 100.0 * requested[index] as f64 / allocatable[index] as f64);
            }
        });
    let of_nodes = [
        per_resource("karpenter_nodes_allocatable", "What pods can use.", &loads, |load| load.node.allocatable),
        per_resource("karpenter_nodes_system_overhead", "Capacity that pods cannot use.", &loads, |load| {
            load.node.capacity.less(load.node.allocatable)
        }),
        per_resource("karpenter_nodes_total_pod_requests", "The requests of all pods.", &loads, |load| load.pods),
        per_resource("karpenter_nodes_total_daemon_requests", "DaemonSets' requests.", &loads, |load| load.daemons),
    ];
    Box::new(utilization.chain(of_nodes.into_iter().flatten()))
}
