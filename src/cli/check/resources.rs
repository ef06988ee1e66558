//! Whether the classes, pools, servers and Nodes are as the controller needs them.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{CheckResult, CheckStatus, or_ok, skipped};
use crate::{
    api::{
        HCloudNodeClass, Meta,
        condition::{READY, State},
        node_class::ClassStatus,
    },
    cli::output::count,
    cluster::{Cluster, permissions},
    controller,
    hetzner::Hetzner,
    model::{Snapshot, cloud::Catalogue, fleet::Fleet, snapshot::Objects},
    plan::{
        capacity::{overlay::Overlays, readiness},
        disruption::budget,
        findings,
        nodeclaim::serving_certificate,
    },
    preview::{cluster_name, forecast},
};

const NEEDS_TOKEN: &str = "it needs a working token";

/// As much of the cluster as can be read.
pub struct ReadableCluster<'a> {
    pub cluster: &'a Cluster,
    pub hetzner: Option<Hetzner>,
    /// With the status that `classes_and_pools` has found.
    pub checked_classes: Objects<HCloudNodeClass>,
    /// Why each kind could not be listed.
    unlisted: BTreeMap<&'static str, String>,
}

impl<'a> ReadableCluster<'a> {
    pub async fn read(cluster: &'a Cluster, project: Option<(Hetzner, Catalogue)>) -> Self {
        let (hetzner, catalogue) = project.unzip();
        cluster.store.update(|snapshot| snapshot.catalogue = Arc::new(catalogue.unwrap_or_default()));
        Self {
            cluster,
            hetzner,
            checked_classes: Objects::new(),
            unlisted: cluster.watches().start_and_find_gaps().await,
        }
    }

    /// Warns if one of the kinds could not be listed. Skipping would not do:
    /// with `--service-account`, no other check tells of the caller's own permissions.
    pub fn lacks(&self, kinds: &[&str]) -> Option<Vec<CheckResult>> {
        let problem = kinds.iter().find_map(|kind| self.unlisted.get(kind))?;
        let problem = problem.lines().next().unwrap_or_default();
        Some(vec![(CheckStatus::Warning, format!("not checked: {problem}"))])
    }

    pub async fn cluster_name(&self) -> Vec<CheckResult> {
        let Some(hetzner) = &self.hetzner else { return skipped(NEEDS_TOKEN) };
        if let Some(lack) = self.lacks(&["Node", "NodeClaim", "NodePool", "Namespace"]) {
            return lack;
        }
        let store = &self.cluster.store;
        let asked = Timestamp::now();
        let name = store.snapshot().policy.cluster_name.clone();
        match hetzner.servers(&name).await {
            Ok(servers) => store.set_servers(servers, asked),
            Err(error) => return vec![(CheckStatus::Failed, format!("cannot list the servers: {error}; try again"))],
        }
        let snapshot = store.snapshot();
        if let Some(doubt) = cluster_name::doubt(&snapshot) {
            return vec![(CheckStatus::Failed, doubt)];
        }
        let mut problems = Vec::new();
        let orphans = forecast::of_orphans(&snapshot).into_iter().filter(|intent| intent.verb == forecast::COLLECT);
        let orphans: Vec<String> = orphans.map(|intent| intent.object).collect();
        if !orphans.is_empty() {
            let message = format!(
                "zimmerer would delete {}, with the name {name} and neither claim nor Node here; if another cluster \
                 has that name, choose another CLUSTER_NAME",
                orphans.join(", ")
            );
            problems.push((CheckStatus::Warning, message));
        }
        or_ok(problems, format!("{name}, which marks {}", count(snapshot.servers.len(), "server")))
    }

    pub async fn classes_and_pools(&mut self) -> (Vec<CheckResult>, Vec<CheckResult>) {
        let Some(hetzner) = &self.hetzner else { return (skipped(NEEDS_TOKEN), skipped(NEEDS_TOKEN)) };
        if let Some(lack) = self.lacks(&["HCloudNodeClass"]) {
            return (lack, skipped("it needs the classes"));
        }
        let mut snapshot = self.cluster.store.snapshot();
        let specs: Vec<_> = snapshot.classes.values().map(|class| &class.spec).collect();
        snapshot.surroundings = controller::learn_surroundings(self.cluster, hetzner, &specs).await;
        let mut classes = unreadable(&snapshot, "HCloudNodeClass");
        for class in snapshot.classes.clone().values() {
            // The stored status may be another provider's, or stand in for a check that cannot be made now.
            let mut status = ClassStatus::default();
            controller::check_class(self.cluster, hetzner, &snapshot, class, &mut status, |_| true).await;
            let checked = class.with_status(status);
            classes.extend(of_class(&snapshot, &checked));
            snapshot.classes.insert(class.name().to_owned(), Arc::new(checked));
        }
        self.checked_classes = snapshot.classes.clone();
        if classes.is_empty() {
            classes.push((CheckStatus::Warning, "there is no HCloudNodeClass; create one".to_owned()));
        }
        (classes, self.lacks(&["NodePool"]).unwrap_or_else(|| pools(&snapshot)))
    }

    /// Says nothing if all is well, or if the requests may not be read.
    pub async fn pending_certificates(&self) -> Vec<CheckResult> {
        if !permissions::may_list_certificate_requests(self.cluster).await.unwrap_or(false) {
            return Vec::new();
        }
        let snapshot = self.cluster.store.snapshot();
        let pending = self.cluster.pending_serving_certificates().await.unwrap_or_default();
        let verdicts = pending.iter().filter_map(|it| serving_certificate::judge(&snapshot, &it.request));
        let by_node: BTreeMap<_, _> = verdicts.map(|(claim, verdict)| (claim.name(), verdict)).collect();
        let warning = |(node, verdict): (&str, Result<(), String>)| {
            let advice = verdict.err().unwrap_or_else(|| "set approveKubeletCertificates in the chart".to_owned());
            let effect = "so logs, exec and metrics fail there";
            (
                CheckStatus::Warning,
                format!("the serving certificate of Node {node} is not approved, {effect}; {advice}"),
            )
        };
        by_node.into_iter().map(warning).collect()
    }
}

fn unreadable(snapshot: &Snapshot, kind: &str) -> Vec<CheckResult> {
    let of_kind = snapshot.unreadable.iter().filter(|(object, _)| object.starts_with(&format!("{kind}/")));
    of_kind
        .map(|(object, problem)| (CheckStatus::Failed, format!("cannot read {object}: {problem}; correct it")))
        .collect()
}

fn of_class(snapshot: &Snapshot, class: &HCloudNodeClass) -> Vec<CheckResult> {
    let name = class.name();
    let checks = serde_json::json!(class.conditions());
    let kinds = checks.as_array().into_iter().flatten().filter_map(|it| it["type"].as_str()).filter(|it| *it != READY);
    let problem = |kind| match class.conditions().state(kind) {
        State::False(cause) => Some((CheckStatus::Failed, format!("{name}: {}", cause.message))),
        State::Unknown(cause) => Some((CheckStatus::Warning, format!("{name}: {kind} is unknown: {}", cause.message))),
        State::True | State::Because(_) => None,
    };
    let mut results = or_ok(kinds.filter_map(problem).collect(), format!("{name} is ready"));
    results.extend(
        findings::of_class(snapshot, class).iter().map(|it| (CheckStatus::Warning, format!("{name}: {}", it.message))),
    );
    results
}

fn pools(snapshot: &Snapshot) -> Vec<CheckResult> {
    let fleet = Fleet::new(snapshot);
    let mut results = unreadable(snapshot, "NodePool");
    for pool in snapshot.pools.values() {
        let name = pool.name();
        let about = |status, problem: String| (status, format!("{name}: {problem}"));
        let unusable = readiness::usable(snapshot, pool).err().map(|cause| {
            about(if cause.reason == "CheckFailed" { CheckStatus::Warning } else { CheckStatus::Failed }, cause.message)
        });
        let (fatal, warnings): (Vec<_>, Vec<_>) =
            findings::of_pool(&fleet, pool).into_iter().partition(|it| it.reason == findings::NOTHING_TO_LAUNCH);
        let failures = budget::problem(pool).into_iter().chain(fatal.into_iter().map(|finding| finding.message));
        let problems = unusable.into_iter().chain(failures.map(|problem| about(CheckStatus::Failed, problem)));
        results.extend(or_ok(problems.collect(), format!("{name} can launch nodes")));
        results.extend(warnings.into_iter().map(|warning| about(CheckStatus::Warning, warning.message)));
    }
    let overlays = Overlays::new(snapshot).warnings().into_iter().map(|(name, it)| format!("NodeOverlay {name}: {it}"));
    let buffers = fleet.buffers().iter();
    let buffers =
        buffers.filter_map(|it| Some(format!("CapacityBuffer {}: {}", it.object.key(), it.problem.as_ref()?.message)));
    results.extend(overlays.chain(buffers).map(|warning| (CheckStatus::Warning, warning)));
    if snapshot.pools.is_empty() && !snapshot.unreadable.keys().any(|it| it.starts_with("NodePool/")) {
        results
            .push((CheckStatus::Warning, "there is no NodePool, so no node will be launched; create one".to_owned()));
    }
    results
}
