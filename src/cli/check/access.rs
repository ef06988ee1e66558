//! Whether the token and the Kubernetes identity allow what the controller does.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};

use super::{CheckArguments, CheckResult, CheckStatus, failed, or_ok};
use crate::{
    api::Labels,
    cluster::{Cluster, ClusterError, permissions},
    hetzner::{Hetzner, HetznerError},
    model::cloud::Catalogue,
    operator::{self, OnOutage},
    runtime::{Access, LeaderFence},
};

const REVIEWS_AT_ONCE: usize = 8;
/// Hetzner's IDs start at one.
const NO_SERVER: i64 = 0;

pub async fn project(access: &Access) -> anyhow::Result<(Hetzner, Catalogue)> {
    let hetzner = operator::hetzner(access, LeaderFence::closed())?;
    let catalogue = operator::fetch(|| hetzner.catalogue(), OnOutage::Fail).await?;
    Ok((hetzner, catalogue))
}

/// No read tells a token's scope, so this asks to change a server that cannot exist, and looks at the refusal.
pub async fn may_write(access: &Access) -> CheckResult {
    let hetzner = match operator::hetzner(access, LeaderFence::open()) {
        Ok(hetzner) => hetzner,
        Err(error) => return failed(&error),
    };
    match hetzner.relabel(NO_SERVER, Labels::new()).await {
        Err(HetznerError::Refused { status: Some(401 | 403), .. }) => {
            (CheckStatus::Failed, "it is read-only; create a Read & Write API token in the Hetzner Console".to_owned())
        }
        Ok(()) | Err(HetznerError::Refused { status: Some(400 | 404 | 422), .. }) => {
            (CheckStatus::Ok, "Hetzner accepts it, and does not refuse it as read-only".to_owned())
        }
        Err(error) => (CheckStatus::Warning, format!("it can read, but whether it can write is unknown: {error}")),
    }
}

pub async fn permissions(cluster: &Cluster, arguments: &CheckArguments) -> Vec<CheckResult> {
    let account = arguments.service_account.as_ref();
    let leadership = &arguments.leadership;
    let snapshot = cluster.store.snapshot();
    let client = cluster.client();
    let home = account.map_or(client.default_namespace(), |account| &account.namespace);
    let lease = (leadership.namespace().unwrap_or(home), &*leadership.leader_election_name);
    let classes = snapshot.classes.values().map(|class| &class.spec);
    let lease = if leadership.disable_leader_election { None } else { Some(lease) };
    let needed = permissions::needed(classes, lease);
    let reviews = stream::iter(&needed).map(|it| it.is_granted(cluster, account)).buffered(REVIEWS_AT_ONCE);
    let granted: Result<Vec<bool>, ClusterError> = reviews.try_collect().await;
    let granted = match granted {
        Ok(granted) => granted,
        Err(error) => return vec![(CheckStatus::Failed, format!("cannot ask: {error}; run this as an administrator"))],
    };
    let mut missing: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for (permission, _) in needed.iter().zip(granted).filter(|(_, is_granted)| !is_granted) {
        missing.entry(&permission.target).or_default().push(permission.verb);
    }
    let (who, fix) = match account {
        Some(it) => (format!("ServiceAccount {}/{}", it.namespace, it.name), "grant it, or upgrade the chart"),
        None => ("you".to_owned(), "grant it, or check the controller's account with --service-account"),
    };
    let problems = missing
        .into_iter()
        .map(|(target, verbs)| (CheckStatus::Failed, format!("{who} may not {} {target}; {fix}", verbs.join(", "))));
    let mut problems: Vec<CheckResult> = problems.collect();
    if permissions::may_restart(cluster, account).await.is_ok_and(|is_granted| !is_granted) {
        let effect = "so single replicas are evicted and have a gap; set rbac.restartDeployments in the chart";
        problems
            .push((CheckStatus::Warning, format!("{who} may not list, watch and patch deployments.apps, {effect}")));
    }
    if permissions::may_keep_history(cluster, account).await.is_ok_and(|is_granted| !is_granted) {
        problems.push((CheckStatus::Warning, format!("{who} {}", permissions::NO_HISTORY)));
    }
    for lack in permissions::lacking_optional(cluster, account).await.unwrap_or_default() {
        problems.push((CheckStatus::Warning, format!("{who} {lack}; {fix}")));
    }
    or_ok(problems, format!("{who} may do all that the controller does"))
}
