//! Reads what it takes to check a class, for the controller and for the commands.

use std::sync::Arc;

use crate::{
    api::{
        HCloudNodeClass, Meta,
        condition::{self, Cause, State},
        node_class::{ClassSpec, ClassStatus},
        selector::{ResourceKind, SelectedResource},
        validate,
    },
    bootstrap::{self, Failure},
    cluster::Cluster,
    hetzner::{Hetzner, HetznerError},
    model::{Snapshot, snapshot::Surroundings},
    plan::capacity::{class_check, selection},
};

const CHECKS: [&str; 6] = [
    condition::VALIDATION_SUCCEEDED,
    condition::LOCATIONS_READY,
    condition::IMAGES_READY,
    condition::NETWORK_READY,
    condition::RESOURCES_READY,
    condition::USER_DATA_READY,
];

/// Runs the wanted checks. One that cannot be made keeps its last result, and `false` is returned.
pub async fn check(
    cluster: &Cluster,
    hetzner: &Hetzner,
    snapshot: &Snapshot,
    class: &HCloudNodeClass,
    status: &mut ClassStatus,
    wanted: impl Fn(&str) -> bool,
) -> bool {
    let generation = class.generation();
    let mut all_answered = true;
    for kind in CHECKS.into_iter().filter(|kind| wanted(kind)) {
        let state = match check_one(kind, cluster, hetzner, snapshot, class, status).await {
            Ok(result) => result.into(),
            Err(error) => {
                tracing::warn!(
                    class = class.name(),
                    check = kind,
                    error = format!("{error:#}"),
                    "cannot check a class"
                );
                all_answered = false;
                if status.conditions.if_true(kind).is_some_and(|last| last.observed_generation == Some(generation)) {
                    continue;
                }
                State::Unknown(Cause::new("CheckFailed", format!("{error:#}")))
            }
        };
        status.conditions.set(kind, state, generation, snapshot.now);
    }
    status.conditions.summarize(&CHECKS, generation, snapshot.now);
    all_answered
}

async fn check_one(
    kind: &str,
    cluster: &Cluster,
    hetzner: &Hetzner,
    snapshot: &Snapshot,
    class: &HCloudNodeClass,
    status: &mut ClassStatus,
) -> anyhow::Result<Result<(), Cause>> {
    let spec = &class.spec;
    Ok(match kind {
        condition::VALIDATION_SUCCEEDED => validate::class(spec).map_err(|problem| Cause::new("InvalidSpec", problem)),
        condition::LOCATIONS_READY => class_check::locations(spec, &snapshot.catalogue),
        // An invalid label would change the meaning of the query.
        condition::IMAGES_READY if validate::class(spec).is_err() => {
            Err(Cause::new("InvalidSpec", "the spec is invalid"))
        }
        condition::IMAGES_READY => {
            let resolved =
                class_check::images(&spec.image_selector, &hetzner.images(&spec.image_selector).await?, snapshot.now);
            status.resolved_images = resolved.clone().unwrap_or_default();
            resolved.map(drop)
        }
        condition::NETWORK_READY => {
            match select(hetzner, spec, ResourceKind::Network, status).await?.map(|mut selected| selected.pop()) {
                Ok(Some(SelectedResource { id, .. })) => {
                    let network = hetzner.network(id).await?;
                    status.network_gateway = network.as_ref().and_then(|network| network.gateway.clone());
                    class_check::network(spec, id, network.as_ref(), &snapshot.catalogue)
                }
                other => other.map(drop),
            }
        }
        condition::RESOURCES_READY => {
            let firewalls = select(hetzner, spec, ResourceKind::Firewall, status).await?;
            firewalls.and(select(hetzner, spec, ResourceKind::SshKey, status).await?).map(drop)
        }
        condition::USER_DATA_READY => {
            Failure::split(bootstrap::check(cluster, snapshot, &class.with_status(status.clone())).await)?
        }
        _ => Ok(()),
    })
}

/// Looks up what the class names, and stores the result of its terms.
async fn select(
    hetzner: &Hetzner,
    spec: &ClassSpec,
    kind: ResourceKind,
    status: &mut ClassStatus,
) -> Result<Result<Vec<SelectedResource>, Cause>, HetznerError> {
    let all = if spec.asks_for(kind) { hetzner.resources(kind).await? } else { Vec::new() };
    let selected = selection::select(spec, kind, &all);
    let of_terms = selected.clone().ok().filter(|_| !spec.terms(kind).is_empty());
    status.select(spec, kind, of_terms.unwrap_or_default());
    Ok(selected)
}

/// Reads what the warnings about these classes depend on. What cannot be read stays as it was.
pub async fn learn_surroundings(cluster: &Cluster, hetzner: &Hetzner, classes: &[&ClassSpec]) -> Arc<Surroundings> {
    let snapshot = cluster.store.snapshot();
    let version = cluster.call(cluster.client().apiserver_version()).await.ok().map(|it| it.git_version);
    let mut host = None;
    if classes.iter().any(|spec| spec.bootstrap.is_some() && !spec.asks_for(ResourceKind::Network)) {
        let url = bootstrap::api_server_url(cluster, &snapshot).await.ok();
        host = url.and_then(|url| url.host_str().map(str::to_owned));
    }
    let mut firewalls = None;
    if classes.iter().any(|spec| spec.has_public_address() && !spec.asks_for(ResourceKind::Firewall)) {
        firewalls = hetzner.resources(ResourceKind::Firewall).await.ok();
    }
    cluster.store.update(|snapshot| {
        let known = Arc::make_mut(&mut snapshot.surroundings);
        known.api_server_version = version.or(known.api_server_version.take());
        known.api_server_host = host.or(known.api_server_host.take());
        known.firewalls = firewalls.or(known.firewalls.take());
    });
    cluster.store.snapshot().surroundings
}
