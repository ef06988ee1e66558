//! What to launch for a claim that has no server yet.

use crate::{
    api::{
        HCloudNodeClass, Labels, Meta, NodeClaim,
        condition::Cause,
        hash::{self, stamp::Verdict},
        names::label,
        node_class::ZoneStyle,
    },
    model::{
        Amounts, Snapshot,
        cloud::{Server, ServerType},
        fleet::Fleet,
        zone,
    },
    plan::{
        capacity::{
            allocatable::{self, Size},
            cap::Cap,
            offering::{self, Offering},
            overlay::Overlays,
            readiness,
            usage::Usage,
        },
        provisioning::planned_claim,
    },
};

#[derive(Debug, PartialEq)]
pub struct Launch {
    /// The very class that the annotations were computed from.
    pub class: HCloudNodeClass,
    pub server_type: ServerType,
    pub location: String,
    pub image: i64,
    /// To be written on the claim before the server is created.
    pub labels: Labels,
    pub annotations: Labels,
}

pub enum NoLaunch {
    Wait(Cause),
    /// The claim can never be launched as it is. Its pods are planned for afresh once it is gone.
    Abandon(Cause),
}

pub fn choose(snapshot: &Snapshot, claim: &NodeClaim) -> Result<Launch, NoLaunch> {
    // Restamping instead could mislabel a server whose earlier request is still on its way.
    let is_stale = |class: &HCloudNodeClass| {
        !class.has_unresolved_terms() && matches!(hash::CLASS.judge(claim, &class.spec), Verdict::Differs(_))
    };
    if snapshot.class(claim.class_name()).is_some_and(is_stale) {
        return Err(NoLaunch::Abandon(Cause::new("NodeClassChanged", "its class was edited before the launch")));
    }
    let class = readiness::ready_class(snapshot, claim.class_name()).map_err(NoLaunch::Wait)?;
    let fleet = Fleet::new(snapshot);
    let pool = snapshot.pool_of(claim);
    let caps = Cap::on_launch_of(&fleet, claim.name());
    let requests = Amounts::of_quantities(&claim.spec.resources.requests);
    let pool_requirements = || pool.into_iter().flat_map(|pool| &pool.spec.template.spec.requirements);
    let mut suitable = match pool {
        Some(pool) => offering::of_pool(&fleet, pool, class, &Overlays::new(snapshot)),
        None => offering::of_class(&fleet, class),
    };
    suitable.retain(|it| it.meets_all(claim.spec.node.requirements.iter().chain(pool_requirements())));
    suitable.retain(|it| requests.fits_in(&it.size.allocatable));
    let is_planned = |it: &Offering| {
        claim.label(label::INSTANCE_TYPE) == Some(&it.server_type.name)
            && claim.label(label::REGION) == Some(it.location)
    };
    // A failing location is not ruled out: all of them fail while Hetzner's API is down, or the user data is wrong.
    let failing_until = |it: &Offering| snapshot.failing_locations.get(it.location).filter(|end| snapshot.now < **end);
    suitable.sort_by_key(|it| (failing_until(it), !is_planned(it)));
    let exceeded = |it: &Offering| caps.iter().find(|cap| !cap.has_room_for(&Usage::of_offering(pool, it)));
    let Some(chosen) = suitable.iter().find(|it| !it.sold_out && exceeded(it).is_none()) else {
        let problem = match suitable.iter().filter(|it| !it.sold_out).find_map(exceeded) {
            Some(cap) => cap.message(),
            None if suitable.is_empty() => "no server type meets its requirements and requests".to_owned(),
            None => "every server type that would do is sold out".to_owned(),
        };
        return Err(NoLaunch::Abandon(Cause::new("InsufficientCapacityError", problem)));
    };
    let mut labels = chosen.labels.clone();
    labels.insert(label::CLASS.to_owned(), class.name().to_owned());
    let mut annotations = planned_claim::offering_annotations(chosen);
    if let Some(pool) = pool.filter(|_| claim.annotation(hash::POOL.hash_key).is_none()) {
        annotations.extend(hash::POOL.stamp(&pool.spec));
    }
    Ok(Launch {
        class: class.clone(),
        server_type: chosen.server_type.clone(),
        location: chosen.location.to_owned(),
        image: class.image_for(&chosen.server_type.architecture).map(|image| image.image_id).unwrap_or_default(),
        labels,
        annotations,
    })
}

/// The labels to put right where the server is not what the claim last chose, because an earlier request arrived late.
pub fn corrections(snapshot: &Snapshot, claim: &NodeClaim, server: &Server) -> Labels {
    let is_as_chosen = claim.label(label::INSTANCE_TYPE) == Some(&server.server_type)
        && zone::location_of(claim) == Some(&server.location);
    let server_type = snapshot.catalogue.server_type(&server.server_type).filter(|_| !is_as_chosen);
    server_type.map(|it| offering::labels_of(it, &server.location, ZoneStyle::Location)).unwrap_or_default()
}

pub fn predicted_size(snapshot: &Snapshot, claim: &NodeClaim, server: &Server) -> Option<Size> {
    let class = &snapshot.class(claim.class_name())?.spec;
    Some(allocatable::predict(snapshot.catalogue.server_type(&server.server_type)?, class))
}
