//! Whether a claim still matches its class and pool. Only a proven mismatch is drift.

use std::{collections::BTreeSet, time::Duration};

use ipnet::Ipv4Net;

use crate::{
    api::{
        DriftReason, HCloudNodeClass, Labels, Meta, NodeClaim, NodePool,
        condition::{self, Cause},
        hash::{
            self,
            stamp::{Scheme, Verdict},
        },
        names::{annotation, label},
        selector::ResourceKind,
        span,
    },
    model::{Snapshot, cloud::Server},
    plan::provisioning::takeover,
};

/// How long a replacement that has drifted like its predecessor is left alone.
const RECURRENCE_WAIT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    pub reason: DriftReason,
    /// The fields that differ. Never their values, which may be secret.
    pub fields: Vec<String>,
    message: String,
}

impl Mismatch {
    fn new(reason: DriftReason, field: &str, message: String) -> Self {
        Self { reason, fields: vec![field.to_owned()], message }
    }

    fn of_server(reason: DriftReason, field: &str, problem: String) -> Self {
        Self::new(reason, field, format!("{field}: the server {problem}"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Drift {
    pub mismatches: Vec<Mismatch>,
    may_update_in_place: bool,
    /// The class or the server could not be read, so the absence of a mismatch proves nothing.
    is_incomplete: bool,
}

impl Drift {
    pub fn needs_replacement(&self) -> bool {
        let is_updated_in_place = |it: &Mismatch| self.may_update_in_place && it.reason.can_be_updated_in_place();
        !self.mismatches.iter().all(is_updated_in_place)
    }

    pub fn needs_update_in_place(&self) -> bool {
        !self.mismatches.is_empty() && !self.needs_replacement()
    }

    pub fn fields(&self) -> Vec<String> {
        self.mismatches.iter().flat_map(|mismatch| mismatch.fields.clone()).collect()
    }

    /// Whether the claim's condition says that its server has drifted, and that can be neither confirmed nor denied
    /// now.
    pub fn is_unconfirmed(&self, claim: &NodeClaim) -> bool {
        self.mismatches.is_empty()
            && self.is_incomplete
            && DriftReason::stored_on(claim).is_some_and(DriftReason::is_of_server)
    }

    /// What the `Drifted` condition should say. What cannot be checked stays as it was.
    pub fn condition(&self, claim: &NodeClaim) -> Option<Cause> {
        if self.is_unconfirmed(claim) {
            let stored = claim.conditions().get(condition::DRIFTED)?;
            return Some(Cause::new(&stored.reason, &stored.message));
        }
        let messages: Vec<&str> = self.mismatches.iter().map(|mismatch| &*mismatch.message).collect();
        Some(Cause::new(self.mismatches.first()?.reason.name(), messages.join("; ")))
    }
}

pub fn of(snapshot: &Snapshot, claim: &NodeClaim) -> Drift {
    let class = snapshot.class(claim.class_name());
    let server = settled_server(snapshot, claim);
    let mut mismatches = Vec::new();
    if let Some(pool) = snapshot.pool_of(claim) {
        mismatches.extend(by_hash(&hash::POOL, claim, &pool.spec, "NodePool", pool.name()));
        mismatches.extend(by_requirements(claim, pool));
    }
    if let Some(class) = class {
        mismatches.extend(by_class_hash(claim, class));
        if let Some(server) = server.filter(|_| !class.has_unresolved_terms()) {
            mismatches.extend(by_server(snapshot, claim, class, server));
        }
    }
    if claim.annotation(annotation::REPLACE).is_some() {
        let message = "an operator asked for this node to be replaced".to_owned();
        mismatches.push(Mismatch::new(DriftReason::ReplacementRequested, annotation::REPLACE, message));
    }
    Drift {
        mismatches,
        may_update_in_place: class.is_some_and(|class| class.spec.rollout.in_place),
        is_incomplete: class.is_none_or(HCloudNodeClass::has_unresolved_terms) || server.is_none(),
    }
}

/// If the claim's server has drifted, and not its specs: the annotation that tells its replacement how.
pub fn annotation_for_replacement(snapshot: &Snapshot, claim: &NodeClaim) -> Option<(String, String)> {
    let reason = DriftReason::stored_on(claim).filter(|reason| reason.is_of_server())?;
    let class = snapshot.class(claim.class_name())?;
    // A class that follows its image is meant to drift with every new one.
    if reason == DriftReason::Image && class.spec.rollout.follow_image {
        return None;
    }
    Some((annotation::REPLACED_DRIFT_REASON.to_owned(), format!("{}@{}", reason.name(), class.generation())))
}

/// Whether a new replacement has drifted just as its predecessor had. Something then keeps changing the servers, and
/// replacing them at once would never end.
pub fn has_recurred(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    !snapshot.has_passed(claim.created(), RECURRENCE_WAIT)
        && annotation_for_replacement(snapshot, claim).is_some_and(|(key, own)| claim.annotation(&key) == Some(&own))
}

/// The annotations that bring a claim's stamps up to date without replacing it.
pub fn restamp(snapshot: &Snapshot, claim: &NodeClaim) -> Labels {
    let class = snapshot.class(claim.class_name()).filter(|class| !class.has_unresolved_terms());
    let of_class = class.map(|class| hash::CLASS.judge(claim, &class.spec));
    let of_pool = snapshot.pool_of(claim).map(|pool| hash::POOL.judge(claim, &pool.spec));
    let mut annotations = Labels::new();
    for verdict in [of_class, of_pool].into_iter().flatten() {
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

/// The claim's server, if it was read after the launch had finished attaching things to it.
pub fn settled_server<'a>(snapshot: &'a Snapshot, claim: &NodeClaim) -> Option<&'a Server> {
    // Condition times are cut to the second.
    let launched = span::after(claim.conditions().true_since(condition::LAUNCHED)?, Duration::from_secs(1));
    let server = snapshot.server_of(claim)?;
    (snapshot.owns(claim, server) && server.seen >= launched).then_some(server)
}

/// While terms are unresolved, the SSH keys are unknown, so only a difference in another field is proven.
fn by_class_hash(claim: &NodeClaim, class: &HCloudNodeClass) -> Option<Mismatch> {
    let mismatch = by_hash(&hash::CLASS, claim, &class.spec, "HCloudNodeClass", class.name())?;
    let is_proven = class.spec.ssh_key_selector_terms.is_empty()
        || !class.spec.ssh_key_ids.is_empty()
        || mismatch.fields.iter().any(|field| field != ResourceKind::SshKey.id_field());
    is_proven.then_some(mismatch)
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
    let keys = takeover::unmet_requirements(claim, pool);
    if keys.is_empty() {
        return None;
    }
    let message =
        format!("the requirements of NodePool {} no longer allow this node's {}", pool.name(), keys.join(", "));
    Some(Mismatch::new(DriftReason::Requirements, "requirements", message))
}

fn by_server(snapshot: &Snapshot, claim: &NodeClaim, class: &HCloudNodeClass, server: &Server) -> Vec<Mismatch> {
    let mut found = Vec::new();
    if !class.spec.locations.contains(&server.location) {
        found.push(Mismatch::of_server(DriftReason::Location, "locations", format!("is in {}", server.location)));
    }
    found.extend(by_network(class, server));
    if claim.label(label::INSTANCE_TYPE).is_some_and(|launched_as| launched_as != server.server_type) {
        let problem = format!("was rescaled to {}", server.server_type);
        found.push(Mismatch::of_server(DriftReason::ServerType, "serverType", problem));
    }
    found.extend(by_rebuild(snapshot, claim, server));
    found.extend(by_newer_image(snapshot, class, server));
    let firewalls: Vec<String> = missing_firewalls(class, server).map(|id| id.to_string()).collect();
    if !firewalls.is_empty() {
        let problem = format!("lacks firewall {}", firewalls.join(", "));
        found.push(Mismatch::of_server(DriftReason::Firewall, class.spec.field_of(ResourceKind::Firewall), problem));
    }
    let labels: Vec<&str> = missing_labels(class, server).collect();
    if !labels.is_empty() {
        found.push(Mismatch::of_server(DriftReason::Labels, "labels", format!("differs in {}", labels.join(", "))));
    }
    found
}

fn by_network(class: &HCloudNodeClass, server: &Server) -> Option<Mismatch> {
    let wanted = class.spec.network_id?;
    let Some((_, address)) = server.networks.iter().find(|(network, _)| *network == wanted) else {
        let field = class.spec.field_of(ResourceKind::Network);
        return Some(Mismatch::of_server(DriftReason::Network, field, format!("is not in network {wanted}")));
    };
    let address = address.as_ref()?;
    let subnet: Ipv4Net = class.spec.subnet.as_ref()?.parse().ok()?;
    if subnet.contains(address) {
        return None;
    }
    Some(Mismatch::of_server(DriftReason::Network, "subnet", format!("has the address {address}")))
}

fn by_rebuild(snapshot: &Snapshot, claim: &NodeClaim, server: &Server) -> Option<Mismatch> {
    let (image, _) = server.image?;
    // Until a claim is adopted, its image is another provider's note and proves nothing.
    if claim.image_id()? == image || restamp(snapshot, claim).contains_key(annotation::ADOPTED) {
        return None;
    }
    Some(Mismatch::of_server(DriftReason::Image, "image", format!("was rebuilt from image {image}")))
}

fn by_newer_image(snapshot: &Snapshot, class: &HCloudNodeClass, server: &Server) -> Option<Mismatch> {
    if !class.spec.rollout.follow_image {
        return None;
    }
    let server_type = snapshot.catalogue.server_type(&server.server_type)?;
    let latest = class.image_for(&server_type.architecture)?;
    let has_latest = server.image.is_some_and(|(id, _)| id == latest.image_id);
    let own_image_created = server.image.map_or(server.created, |(_, created)| created);
    if has_latest || latest.created.as_ref()?.0 <= own_image_created {
        return None;
    }
    Some(Mismatch::of_server(DriftReason::Image, "imageSelector", format!("predates image {}", latest.image_id)))
}

pub fn missing_firewalls(class: &HCloudNodeClass, server: &Server) -> impl Iterator<Item = i64> {
    let wanted: BTreeSet<i64> = class.spec.effective_firewalls().iter().copied().collect();
    let is_public = server.ipv4.is_some() || server.has_ipv6;
    wanted.into_iter().filter(move |id| is_public && !server.firewalls.contains(id))
}

pub fn missing_labels<'a>(class: &'a HCloudNodeClass, server: &Server) -> impl Iterator<Item = &'a str> {
    class.spec.labels.iter().filter(|(key, value)| server.labels.get(*key) != Some(value)).map(|(key, _)| key.as_str())
}
