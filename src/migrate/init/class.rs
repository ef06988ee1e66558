//! The part of a first class that follows from the Hetzner project.

use std::collections::BTreeSet;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::{ClusterFacts, InitialSetup};
use crate::{
    api::{
        Labels,
        selector::{ResourceKind, SelectorTerm},
    },
    model::cloud::{ProjectResource, Server},
    plan::capacity::selection,
};

pub fn spec(facts: &ClusterFacts, server: &Server, is_talos: bool, cluster: &str, setup: &mut InitialSetup) -> Value {
    let zone_of = |location: &str| facts.snapshot.catalogue.locations.get(location);
    // A subnet lies in one network zone.
    let locations = facts.servers().map(|(_, server)| &*server.location);
    let locations: BTreeSet<&str> = locations.filter(|it| zone_of(it) == zone_of(&server.location)).collect();
    setup.find("locations", Vec::from_iter(locations.iter().copied()).join(", "), "the cluster's servers");
    let mut spec = json!({
        "locations": locations,
        "imageSelector": image(facts, server, is_talos, setup),
        "scaleDown": {"usePaidHour": true},
    });
    network(facts, server, &mut spec, setup);
    for (field, has_it) in [("enablePublicIPv4", server.ipv4.is_some()), ("enablePublicIPv6", server.has_ipv6)] {
        if !has_it {
            spec[field] = json!(false);
            setup.find(field, "false", like(server));
        }
    }
    if server.ipv4.is_some() || server.has_ipv6 {
        firewalls(facts, server, &mut spec, setup);
    }
    ssh_keys(facts, cluster, &mut spec, setup);
    spec
}

fn like(server: &Server) -> String {
    format!("server {}", server.name)
}

fn by_name(resources: &[&ProjectResource]) -> Value {
    resources.iter().map(|resource| json!({"name": resource.name})).collect()
}

fn names(resources: &[&ProjectResource]) -> String {
    Vec::from_iter(resources.iter().map(|resource| &*resource.name)).join(", ")
}

fn image(facts: &ClusterFacts, server: &Server, is_talos: bool, setup: &mut InitialSetup) -> Value {
    let family = if is_talos { "talos" } else { "snapshot" };
    let Some(image) = &facts.image else {
        setup.lack(format!("The image, as that of {} is deleted. Check imageSelector.", like(server)));
        return if is_talos { json!({"family": family}) } else { json!({"family": "ubuntu", "version": "24.04"}) };
    };
    if !image.is_snapshot && is_talos {
        // Talos was written over another image, or booted from an ISO.
        setup.lack("The Talos snapshot. Make one with talos in its description, or set imageSelector.");
        return json!({"family": family});
    }
    if !image.is_snapshot && ["ubuntu", "debian"].contains(&&*image.flavor) {
        setup.find("image", format!("{} {}", image.flavor, image.version), like(server));
        json!({"family": image.flavor, "version": image.version})
    } else if image.is_snapshot && !image.labels.is_empty() {
        let term = SelectorTerm { labels: image.labels.clone(), ..SelectorTerm::default() };
        setup.find("image", format!("the newest snapshot {term}"), like(server));
        json!({"family": family, "selector": image.labels})
    } else {
        setup.find("image", format!("{} ({})", image.description, image.id), like(server));
        json!({"family": family, "ids": [image.id]})
    }
}

fn network(facts: &ClusterFacts, server: &Server, spec: &mut Value, setup: &mut InitialSetup) {
    let address_in = |network: &ProjectResource| Some(server.networks.iter().find(|(id, _)| *id == network.id)?.1);
    let of_secret = facts.token_secret.as_ref().and_then(|secret| secret.network.as_ref());
    let is_of_secret =
        |it: &&ProjectResource| of_secret.is_some_and(|own| *own == it.name || *own == it.id.to_string());
    let all = facts.all(ResourceKind::Network);
    let (network, source) = match (all.iter().find(is_of_secret), all.iter().find(|it| address_in(it).is_some())) {
        (Some(network), _) => (network, "the token Secret".to_owned()),
        (None, Some(network)) => (network, like(server)),
        (None, None) => return setup.find("network", "none", like(server)),
    };
    setup.find("network", &network.name, source);
    spec["networkSelectorTerms"] = by_name(&[network]);

    // Among several subnets, Hetzner would pick the newest.
    let subnets = facts.networks.get(&network.id).map_or(&[][..], |network| &network.subnets);
    let mut ranges = subnets.iter().filter_map(|(range, _)| range.parse::<Ipv4Net>().ok());
    if subnets.len() > 1
        && let Some(address) = address_in(network).flatten()
        && let Some(subnet) = ranges.find(|range| range.contains(&address))
    {
        setup.find("subnet", subnet.to_string(), like(server));
        spec["subnet"] = json!(subnet.to_string());
    }
}

/// A firewall that selects by label gets new servers in the same way, as Terraform would detach any others from it.
fn firewalls(facts: &ClusterFacts, server: &Server, spec: &mut Value, setup: &mut InitialSetup) {
    let mut labels = Labels::new();
    let mut attached = Vec::new();
    for firewall in facts.all(ResourceKind::Firewall) {
        let selector = firewall.server_selectors.iter().find(|selector| selector.matches(&server.labels));
        if let Some(selector) = selector {
            labels.extend(selector.relevant(&server.labels));
            setup.find("firewall", &firewall.name, format!("it selects {} by its labels", like(server)));
        } else if server.firewalls.contains(&firewall.id) {
            attached.push(firewall);
        }
    }
    // zimmerer sets its own labels.
    labels.retain(|key, _| !key.starts_with("karpenter."));
    if !attached.is_empty() {
        setup.find("firewall", names(&attached), like(server));
        spec["firewallSelectorTerms"] = by_name(&attached);
    } else if labels.is_empty() {
        setup.lack(format!("A firewall, as {} has none. Set firewallSelectorTerms if you want one.", like(server)));
    }
    if !labels.is_empty() {
        spec["labels"] = json!(labels);
    }
}

/// Hetzner does not tell which keys a server was given.
fn ssh_keys(facts: &ClusterFacts, cluster: &str, spec: &mut Value, setup: &mut InitialSetup) {
    let all = facts.all(ResourceKind::SshKey);
    let installers_names = [cluster.to_owned(), format!("kubeone-{cluster}"), format!("{cluster}-default")];
    let is_of_cluster = |key: &&ProjectResource| {
        installers_names.contains(&key.name) || key.labels.get("cluster").is_some_and(|name| name == cluster)
    };
    let (keys, source) = match (Vec::from_iter(all.iter().filter(is_of_cluster)), all) {
        (keys, _) if !keys.is_empty() => (keys, "named or labelled after the cluster"),
        (_, [only]) => (vec![only], "the project's only key"),
        _ => {
            let choices = selection::choices(&SelectorTerm::default(), all);
            return setup.lack(format!("The SSH key. Set sshKeySelectorTerms from the project's: {choices}."));
        }
    };
    setup.find("SSH key", names(&keys), source);
    spec["sshKeySelectorTerms"] = by_name(&keys);
}
