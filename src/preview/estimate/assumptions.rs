//! What an estimate rests on, in words.

use std::collections::BTreeSet;

use super::{FleetReport, NodeRole};
use crate::{
    api::names::{annotation, label},
    model::{Snapshot, billing::PRICE_RISE, fleet::Fleet, volume},
    plan::capacity::offering,
    preview::projection::Projection,
};

/// `start` is the cluster with the workers adopted.
pub fn of(cluster: &Snapshot, start: &Snapshot, before: &FleetReport, end: &Projection) -> Vec<String> {
    let mut all = vec![
        "Pods keep the requests and the replicas that they have now. zimmerer manages every worker, and consolidates \
         with its default settings."
            .to_owned(),
        "Prices are for a whole month, before VAT, with each server's IPv4 address. Volumes, load balancers, backups \
         and traffic are left out, as they do not change."
            .to_owned(),
    ];
    all.extend(scope(start));
    let fleet = Fleet::new(start);
    let old = fleet.state_nodes.iter().filter(|node| node.claim.is_some() && node.known_price(start).is_none()).count();
    let rise = PRICE_RISE.strftime("%F");
    all.push(if old == 0 {
        format!("Servers cost today's list price, or the one that is noted on them. No worker is left that may pay a price from before {rise}.")
    } else {
        format!(
            "Old servers ({old}) were created before {rise} and may pay less than today's list price, which is assumed. \
             zimmerer removes one only if its pods fit elsewhere, until its Node has the annotation {}.",
            annotation::HOURLY_PRICE
        )
    });
    let sold_out = Vec::from_iter(sold_out(start)).join(", ");
    all.push(if sold_out.is_empty() {
        "Every server type is taken to be in stock, as Hetzner lists none of them as sold out now.".to_owned()
    } else {
        format!(
            "Hetzner lists {sold_out} as sold out, so they are not counted on. The others are taken to be in stock."
        )
    });

    let nodes = |matches: &dyn Fn(&super::EstimatedNode) -> bool| before.nodes.iter().filter(|it| matches(it)).count();
    let not_in_project = start.servers.keys().filter(|id| !cluster.servers.contains_key(*id)).count();
    let counted = [
        ("Control-plane nodes", nodes(&|it| it.role == NodeRole::ControlPlane), "stay as they are"),
        ("Dedicated and other machines", nodes(&|it| it.role == NodeRole::NotCloud), "stay as they are"),
        (
            "Servers that are not Ready or have no price",
            nodes(&|it| it.role == NodeRole::Unmanaged),
            "stay as they are",
        ),
        ("Nodes of unknown price", nodes(&|it| it.cost.is_none()), "are in neither total"),
        ("Servers that the token's project lacks", not_in_project, "are priced by their Nodes' labels"),
        ("Pending pods", cluster.pods.len() - start.pods.len(), "are left out"),
        (
            "Pods whose volumes cannot be found",
            start.pods.values().filter(|pod| volume::of_pod(start, pod).is_err()).count(),
            "stay on their nodes",
        ),
    ];
    all.extend(
        counted.into_iter().filter(|it| it.1 > 0).map(|(what, count, fate)| format!("{what} ({count}) {fate}.")),
    );
    if !end.has_ended {
        all.push("The cluster is too large to follow to the end, so zimmerer would save somewhat more.".to_owned());
    }
    all
}

fn scope(start: &Snapshot) -> Option<String> {
    let allowed = |key: &str| {
        let requirements = start.pools.values().flat_map(|pool| &pool.spec.template.spec.requirements);
        listed(requirements.filter(|it| it.key == key).flat_map(|it| &it.values))
    };
    let locations = listed(start.classes.values().flat_map(|class| &class.spec.locations));
    (!start.pools.is_empty()).then(|| {
        format!(
            "Each group of workers with the same taints and selected labels keeps to the architectures ({}), CPU kinds \
             ({}) and locations ({locations}) that it has now.",
            allowed(label::ARCH),
            allowed(label::CPU_TYPE)
        )
    })
}

fn listed<'a>(values: impl Iterator<Item = &'a String>) -> String {
    Vec::from_iter(BTreeSet::from_iter(values.map(String::as_str))).join(", ")
}

/// The offerings that some pool could use if they were in stock.
pub fn sold_out(snapshot: &Snapshot) -> BTreeSet<String> {
    let fleet = Fleet::new(snapshot);
    let mut names = BTreeSet::new();
    for pool in snapshot.pools.values() {
        let offerings = snapshot.class(pool.class_name()).into_iter().flat_map(|it| offering::of_class(&fleet, it));
        let scarce = offerings.filter(|it| it.is_scarce && it.meets_all(&pool.spec.template.spec.requirements));
        names.extend(scarce.map(|it| format!("{} in {}", it.server_type.name, it.location)));
    }
    names
}
