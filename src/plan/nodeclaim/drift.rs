//! Whether a claim still matches its class and pool. Only a proven mismatch is drift.

use std::time::Duration;

use ipnet::Ipv4Net;

use crate::{
    api::{
        HCloudNodeClass, Labels, Meta, NodeClaim, NodePool,
        condition::{self, Cause},
        hash::{
            self,
            stamp::{Scheme, Verdict},
        },
        names::{annotation, label},
    },
    model::{Snapshot, cloud::Server, zone},
    plan::capacity::offering,
};

const LIVE_REASONS: [&str; 6] =
    ["LocationDrift", "NetworkDrift", "ServerTypeDrift", "ImageDrift", "FirewallDrift", "LabelsDrift"];

const RECURRENCE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    pub reason: &'static str,
    /// The fields at odds. Never their values, which may be secret.
    pub fields: Vec<String>,
    message: String,
}

impl Mismatch {
    fn new(reason: &'static str, field: &str, message: String) -> Self {
        Self { reason, fields: vec![field.to_owned()], message }
    }

    /// Whether `rollout.inPlace` can put it right on the running server.
    pub fn can_update_in_place(&self) -> bool {
        matches!(self.reason, "FirewallDrift" | "LabelsDrift")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Drift {
    pub mismatches: Vec<Mismatch>,
    in_place: bool,
    /// The class or the server could not be read, so that the absence of a mismatch proves nothing.
    incomplete: bool,
}

impl Drift {
    pub fn needs_replacement(&self) -> bool {
        self.mismatches.iter().any(|mismatch| !(self.in_place && mismatch.can_update_in_place()))
    }

    pub fn needs_update_in_place(&self) -> bool {
        !self.mismatches.is_empty() && !self.needs_replacement()
    }

    pub fn fields(&self) -> Vec<String> {
        self.mismatches.iter().flat_map(|mismatch| mismatch.fields.clone()).collect()
    }

    /// What the `Drifted` condition should say. What cannot be checked stays as it was.
    pub fn condition(&self, claim: &NodeClaim) -> Option<Cause> {
        let Some(first) = self.mismatches.first() else {
            let present = claim.conditions().if_true(condition::DRIFTED).filter(|_| self.incomplete)?;
            return LIVE_REASONS.contains(&&*present.reason).then(|| Cause::new(&present.reason, &present.message));
        };
        let messages: Vec<&str> = self.mismatches.iter().map(|mismatch| &*mismatch.message).collect();
        Some(Cause::new(first.reason, messages.join("; ")))
    }
}

pub fn of(snapshot: &Snapshot, claim: &NodeClaim) -> Drift {
    let class = snapshot.class(claim.class_name());
    let mut mismatches = Vec::new();
    if let Some(pool) = snapshot.pool_of(claim) {
        mismatches.extend(by_hash(&hash::POOL, claim, &pool.spec, "NodePool", pool.name()));
        mismatches.extend(by_requirements(claim, pool));
    }
    let server = settled_server(snapshot, claim);
    if let Some(class) = class {
        mismatches.extend(by_hash(&hash::CLASS, claim, &class.spec, "HCloudNodeClass", class.name()));
        mismatches.extend(server.into_iter().flat_map(|server| by_server(snapshot, claim, class, server)));
    }
    if claim.annotation(annotation::REPLACE).is_some() {
        let message = "an operator asked for this node to be replaced".to_owned();
        mismatches.push(Mismatch::new("ReplacementRequested", annotation::REPLACE, message));
    }
    let in_place = class.is_some_and(|class| class.spec.rollout.in_place);
    Drift { mismatches, in_place, incomplete: class.is_none() || server.is_none() }
}

/// The annotation for the claim's replacement, if the claim's server has drifted and not its specs.
pub fn replaced_drift_reason(snapshot: &Snapshot, claim: &NodeClaim) -> Option<(String, String)> {
    let drifted = claim.conditions().if_true(condition::DRIFTED).filter(|it| LIVE_REASONS.contains(&&*it.reason))?;
    let class = snapshot
        .class(claim.class_name())
        .filter(|class| !class.spec.rollout.follow_image || drifted.reason != "ImageDrift")?;
    Some((annotation::REPLACED_DRIFT_REASON.to_owned(), format!("{}@{}", drifted.reason, class.generation())))
}

/// Whether a new replacement has drifted just as its predecessor had. Something then keeps changing the servers, and
/// replacing them at once would never end.
pub fn has_recurred(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    !snapshot.has_passed(claim.created(), RECURRENCE)
        && replaced_drift_reason(snapshot, claim)
            .is_some_and(|(key, replaced_drift_reason)| claim.annotation(&key) == Some(&replaced_drift_reason))
}

/// The annotations that bring a claim's stamps up to date without replacing it.
pub fn restamp(snapshot: &Snapshot, claim: &NodeClaim) -> Labels {
    let class = snapshot.class(claim.class_name()).map(|class| hash::CLASS.judge(claim, &class.spec));
    let pool = snapshot.pool_of(claim).map(|pool| hash::POOL.judge(claim, &pool.spec));
    let mut annotations = Labels::new();
    for verdict in class.into_iter().chain(pool) {
        match verdict {
            Verdict::Restamp(stamp) => annotations.extend(stamp),
            Verdict::Adopt(stamp) => {
                annotations.extend(stamp);
                annotations.insert(annotation::ADOPTED.to_owned(), format!("{:.0}", snapshot.now));
            }
            Verdict::Matches | Verdict::Differs(_) => {}
        }
    }
    annotations
}

fn by_hash<Spec>(scheme: &Scheme<Spec>, claim: &NodeClaim, spec: &Spec, kind: &str, name: &str) -> Option<Mismatch> {
    let fields = match scheme.judge(claim, spec) {
        Verdict::Differs(fields) => fields,
        Verdict::Adopt(stamp) if stamp.get(scheme.hash_key) != Some(&scheme.hash(spec)) => Vec::new(),
        Verdict::Matches | Verdict::Restamp(_) | Verdict::Adopt(_) => return None,
    };
    let message = match fields.as_slice() {
        [] => format!("{kind} {name} changed in a field that the claim's stamp does not record"),
        fields => format!("{kind} {name} changed: {}", fields.join(", ")),
    };
    Some(Mismatch { reason: scheme.drift_reason, fields, message })
}

fn by_requirements(claim: &NodeClaim, pool: &NodePool) -> Option<Mismatch> {
    // Other providers put fewer labels on a claim. One that is merely missing proves nothing.
    let mut labels = claim.metadata.labels.clone().unwrap_or_default();
    if let Some(location) = zone::location_of(claim) {
        for key in [label::REGION, label::ZONE, label::CSI_LOCATION] {
            labels.entry(key.to_owned()).or_insert_with(|| location.to_owned());
        }
    }
    let is_known = |key: &str| !offering::is_offering_label(key) || labels.contains_key(label::canonical(key));
    let unmet = pool
        .spec
        .template
        .spec
        .requirements
        .iter()
        .filter(|requirement| is_known(&requirement.key) && !offering::meets(requirement, &labels));
    let keys: Vec<&str> = unmet.map(|requirement| &*requirement.key).collect();
    let message =
        format!("the requirements of NodePool {} no longer allow this node's {}", pool.name(), keys.join(", "));
    (!keys.is_empty()).then(|| Mismatch::new("RequirementsDrifted", "requirements", message))
}

/// The claim's server, if it was read after the launch had finished attaching things to it.
pub fn settled_server<'a>(snapshot: &'a Snapshot, claim: &NodeClaim) -> Option<&'a Server> {
    // Condition times are cut to the second.
    let launched = crate::api::span::after(claim.conditions().true_since(condition::LAUNCHED)?, Duration::from_secs(1));
    let server = snapshot.server_of(claim).filter(|server| server.seen >= launched)?;
    (server.claim(&snapshot.policy.cluster_name) == Some(claim.name())).then_some(server)
}

fn by_server(snapshot: &Snapshot, claim: &NodeClaim, class: &HCloudNodeClass, server: &Server) -> Vec<Mismatch> {
    let spec = &class.spec;
    let mut found = Vec::new();
    let mut mismatch = |reason, field: &str, problem: String| {
        found.push(Mismatch::new(reason, field, format!("{field}: the server {problem}")));
    };
    if !spec.locations.contains(&server.location) {
        mismatch("LocationDrift", "locations", format!("is in {}", server.location));
    }
    if let Some(wanted) = spec.network_id {
        let subnet = spec.subnet.as_ref().and_then(|subnet| subnet.parse::<Ipv4Net>().ok());
        match (server.networks.iter().find(|(network, _)| *network == wanted), subnet) {
            (None, _) => mismatch("NetworkDrift", "networkID", format!("is not in network {wanted}")),
            (Some((_, Some(address))), Some(subnet)) if !subnet.contains(address) => {
                mismatch("NetworkDrift", "subnet", format!("has the address {address}"));
            }
            _ => {}
        }
    }
    if claim.label(label::INSTANCE_TYPE).is_some_and(|ordered| ordered != server.server_type) {
        mismatch("ServerTypeDrift", "serverType", format!("was rescaled to {}", server.server_type));
    }
    let image = server.image.map(|(id, _)| id);
    // Until a claim is adopted, its image is another provider's note and proves nothing.
    if let (Some(ordered), Some(image)) = (claim.image_id(), image)
        && ordered != image
        && !restamp(snapshot, claim).contains_key(annotation::ADOPTED)
    {
        mismatch("ImageDrift", "image", format!("was rebuilt from image {image}"));
    }
    let server_type = snapshot.catalogue.server_type(&server.server_type).filter(|_| spec.rollout.follow_image);
    if let Some(latest) = server_type.and_then(|server_type| class.image_for(&server_type.architecture)) {
        let built_from = server.image.map_or(server.created, |(_, created)| created);
        if image != Some(latest.image_id) && latest.created.as_ref().is_some_and(|created| created.0 > built_from) {
            mismatch("ImageDrift", "imageSelector", format!("predates image {}", latest.image_id));
        }
    }
    let firewalls: Vec<String> = missing_firewalls(class, server).map(|id| id.to_string()).collect();
    if !firewalls.is_empty() {
        mismatch("FirewallDrift", "firewallIDs", format!("lacks firewall {}", firewalls.join(", ")));
    }
    let labels: Vec<&str> = missing_labels(class, server).collect();
    if !labels.is_empty() {
        mismatch("LabelsDrift", "labels", format!("differs in {}", labels.join(", ")));
    }
    found
}

pub fn missing_firewalls(class: &HCloudNodeClass, server: &Server) -> impl Iterator<Item = i64> {
    let wanted: std::collections::BTreeSet<i64> = class.spec.firewall_ids.iter().copied().collect();
    wanted.into_iter().filter(|id| !server.firewalls.contains(id))
}

pub fn missing_labels<'a>(class: &'a HCloudNodeClass, server: &Server) -> impl Iterator<Item = &'a str> {
    class.spec.labels.iter().filter(|(key, value)| server.labels.get(*key) != Some(value)).map(|(key, _)| key.as_str())
}
