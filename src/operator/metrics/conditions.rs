//! The status conditions of classes, pools and claims, and how long each deleted claim has been going.

use std::sync::Arc;

use crate::{
    api::{Conditions, HCloudNodeClass, Meta, NodeClaim, NodePool, condition::*, span},
    model::{Snapshot, snapshot::Objects},
    runtime::metrics::text::{Pieces, gauge},
};

const OF_CLASSES: &[&str] = &[READY, IMAGES_READY, LOCATIONS_READY, NETWORK_READY, RESOURCES_READY, USER_DATA_READY];
const OF_POOLS: &[&str] =
    &[READY, VALIDATION_SUCCEEDED, NODE_CLASS_READY, REGISTRATION_HEALTHY, ROLLOUT_HALTED, QUOTA_REACHED];
const OF_CLAIMS: &[&str] = &[
    READY,
    LAUNCHED,
    REGISTERED,
    INITIALIZED,
    DRIFTED,
    DISRUPTION_REASON,
    DRAINED,
    VOLUMES_DETACHED,
    INSTANCE_TERMINATING,
];

fn count<K: Meta + Send + Sync + 'static>(
    name: &'static str,
    objects: &Objects<K>,
    kinds: &'static [&str],
    conditions: fn(&K) -> &Conditions,
) -> Pieces {
    let objects = Vec::from_iter(objects.values().map(Arc::clone));
    Box::new(gauge(name, "1 for each condition that an object has.", objects, move |samples, object| {
        for it in kinds.iter().filter_map(|kind| conditions(&object).get(kind)) {
            let name = Meta::name(&*object);
            samples.add(&[("name", name), ("type", &it.type_), ("status", &it.status), ("reason", &it.reason)], 1.0);
        }
    }))
}

fn of_pool(pool: &NodePool) -> &Conditions {
    pool.status.as_ref().map_or(Conditions::NONE, |status| &status.conditions)
}

pub fn describe(snapshot: &Snapshot) -> Pieces {
    let Snapshot { classes, pools, claims, now, .. } = snapshot;
    let deleted = claims.values().filter_map(|claim| Some((claim.clone(), span::between(claim.deleted()?, *now))));
    let name = "operator_nodeclaim_termination_current_time_seconds";
    let help = "Time since a claim was deleted.";
    let terminating = gauge(name, help, Vec::from_iter(deleted), |samples, (claim, time)| {
        samples.add(&[("name", claim.name()), ("nodepool", claim.pool_name().unwrap_or_default())], time.as_secs_f64());
    });
    let counts = [
        count("operator_hcloudnodeclass_status_condition_count", classes, OF_CLASSES, HCloudNodeClass::conditions),
        count("operator_nodepool_status_condition_count", pools, OF_POOLS, of_pool),
        count("operator_nodeclaim_status_condition_count", claims, OF_CLAIMS, NodeClaim::conditions),
    ];
    Box::new(terminating.chain(counts.into_iter().flatten()))
}
