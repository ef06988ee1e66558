//! Starts, readies and finishes the pods that are bound to a Node, whoever created that Node.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, Stream, StreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::node::{Readiness, now};
use super::{BREAKS_PODS, CONCURRENT_WRITES, Controls};
use crate::cluster::{Cluster, STRATEGIC_PATCH, has_code};
use crate::kinds::Kind;
use crate::object::Object;

const RETRY_DELAY: Duration = Duration::from_millis(200);

pub async fn run(cluster: Cluster, controls: Arc<Mutex<Controls>>) {
    let mut node_events = pin!(watch::<Node>(&cluster, ""));
    let mut pod_events = pin!(watch::<Pod>(&cluster, "spec.nodeName!="));
    let mut view = View::default();
    let mut writes = FuturesUnordered::new();
    let mut timers = FuturesUnordered::new();
    loop {
        while writes.len() < CONCURRENT_WRITES
            && let Some(uid) = view.unchecked.pop_first()
        {
            let deletes_orphans = controls.lock().settings.deletes_orphaned_pods;
            let Some(pod) = view.pods.get(&uid) else { continue };
            let ready_at = *view.ready_at.entry(uid.clone()).or_insert_with(|| Instant::now() + pod.ready_after);
            let is_starting = Instant::now() < ready_at;
            if is_starting {
                timers.push(sleep_until(ready_at).map(|()| uid));
            }
            let may_be_ready = pod.may_be_ready && !is_starting && !view.broken_nodes.contains(&pod.node);
            if let Some(step) = pod.next_step(view.nodes.get(&pod.node).copied(), may_be_ready, deletes_orphans) {
                writes.push(pod.clone().take(step, &cluster));
            }
        }
        tokio::select! {
            Some(event) = node_events.next() => view.on_node(event),
            Some(event) = pod_events.next() => view.on_pod(event),
            Some(started) = timers.next() => drop(view.unchecked.insert(started)),
            Some(retry) = writes.next() => view.unchecked.extend(retry),
        }
    }
}

fn watch<K>(cluster: &Cluster, fields: &str) -> impl Stream<Item = Event<K>> + use<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    let events = watcher::watcher(Api::all(cluster.client()), watcher::Config::default().fields(fields));
    events.filter_map(|event| async {
        if event.is_err() {
            sleep(RETRY_DELAY).await;
        }
        event.ok()
    })
}

#[derive(Default)]
struct View {
    nodes: HashMap<String, Readiness>,
    broken_nodes: HashSet<String>,
    /// When each pod has finished starting, by UID.
    ready_at: HashMap<String, Instant>,
    /// By UID.
    pods: HashMap<String, BoundPod>,
    pods_by_node: HashMap<String, HashSet<String>>,
    /// The pods that may need a write.
    unchecked: BTreeSet<String>,
}

impl View {
    fn on_node(&mut self, event: Event<Node>) {
        match event {
            Event::Apply(node) | Event::InitApply(node) => {
                let readiness = readiness_of(&node);
                let has_breakage_changed = if node.annotations().contains_key(BREAKS_PODS) {
                    self.broken_nodes.insert(node.name_any())
                } else {
                    self.broken_nodes.remove(&node.name_any())
                };
                if self.nodes.insert(node.name_any(), readiness) != Some(readiness) || has_breakage_changed {
                    self.recheck_pods_on(&node.name_any());
                }
            }
            Event::Delete(node) => {
                self.nodes.remove(&node.name_any());
                self.recheck_pods_on(&node.name_any());
            }
            Event::Init => self.nodes.clear(),
            Event::InitDone => self.unchecked.extend(self.pods.keys().cloned()),
        }
    }

    fn recheck_pods_on(&mut self, node: &str) {
        if let Some(pods) = self.pods_by_node.get(node) {
            self.unchecked.extend(pods.iter().cloned());
        }
    }

    fn on_pod(&mut self, event: Event<Pod>) {
        match event {
            Event::Apply(pod) | Event::InitApply(pod) => {
                let pod = BoundPod::new(pod);
                self.pods_by_node.entry(pod.node.clone()).or_default().insert(pod.uid.clone());
                self.unchecked.insert(pod.uid.clone());
                self.pods.insert(pod.uid.clone(), pod);
            }
            Event::Delete(pod) => {
                if let Some(pod) = self.pods.remove(&pod.uid().unwrap_or_default()) {
                    self.ready_at.remove(&pod.uid);
                    self.pods_by_node.entry(pod.node).or_default().remove(&pod.uid);
                }
            }
            Event::Init => {
                self.pods.clear();
                self.pods_by_node.clear();
            }
            Event::InitDone => {}
        }
    }
}

fn readiness_of(node: &Node) -> Readiness {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    match conditions.find(|condition| condition.type_ == "Ready").map(|condition| condition.status.as_str()) {
        Some("True") => Readiness::Ready,
        Some("False") => Readiness::NotReady,
        _ => Readiness::Unknown,
    }
}

#[derive(Clone)]
struct BoundPod {
    /// `namespace/name`.
    name: String,
    uid: String,
    version: String,
    node: String,
    containers: Vec<(String, String)>,
    phase: String,
    ready: bool,
    /// Set once the pod is deleted. At zero, only finalizers still hold it.
    grace_seconds: Option<i64>,
    wanted_phase: String,
    may_be_ready: bool,
    ready_after: Duration,
    holds_termination: bool,
}

enum Step {
    Report { ready: bool },
    Remove,
    RemoveIfNodeIsGone,
}

impl BoundPod {
    fn new(pod: Pod) -> Self {
        let metadata = pod.metadata;
        let spec = pod.spec.unwrap_or_default();
        let status = pod.status.unwrap_or_default();
        let mut annotations = metadata.annotations.unwrap_or_default();
        Self {
            name: format!("{}/{}", metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default()),
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            node: spec.node_name.unwrap_or_default(),
            containers: spec.containers.into_iter().map(|c| (c.name, c.image.unwrap_or_default())).collect(),
            phase: status.phase.unwrap_or_default(),
            ready: status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True"),
            grace_seconds: metadata.deletion_grace_period_seconds,
            wanted_phase: annotations.remove("sandbox/phase").unwrap_or_else(|| "Running".to_owned()),
            may_be_ready: annotations.get("sandbox/ready").is_none_or(|ready| ready != "false"),
            ready_after: Duration::from_secs(
                annotations
                    .get("sandbox/ready-after")
                    .map_or(0, |seconds| seconds.parse().expect("sandbox/ready-after is a number of seconds")),
            ),
            holds_termination: annotations.contains_key("sandbox/hold-termination"),
        }
    }

    fn next_step(&self, node: Option<Readiness>, may_be_ready: bool, deletes_orphans: bool) -> Option<Step> {
        match (node, self.grace_seconds) {
            (_, Some(0)) | (Some(Readiness::Unknown), _) => None,
            (None, _) => deletes_orphans.then_some(Step::RemoveIfNodeIsGone),
            (Some(_), Some(_)) => (!self.holds_termination).then_some(Step::Remove),
            (Some(_), None) if matches!(self.phase.as_str(), "Succeeded" | "Failed") => None,
            (Some(node), None) => {
                let ready = node == Readiness::Ready && may_be_ready && self.wanted_phase == "Running";
                (self.phase != self.wanted_phase || self.ready != ready).then_some(Step::Report { ready })
            }
        }
    }

    /// Returns the pod's UID if the step has to be tried again.
    async fn take(self, step: Step, cluster: &Cluster) -> Option<String> {
        match self.write(step, cluster).await {
            // After a conflict or a deletion, the watch brings the news.
            Err(error) if !has_code(&error, 409) && !has_code(&error, 404) => {
                sleep(RETRY_DELAY).await;
                Some(self.uid)
            }
            _ => None,
        }
    }

    async fn write(&self, step: Step, cluster: &Cluster) -> kube::Result<()> {
        match step {
            // The node lifecycle controller marks the pods of a failed Node as not Ready, and the Node's event may be
            // behind theirs.
            Step::Report { ready: true } if self.phase == "Running" && !self.is_on_ready_node(cluster).await? => Ok(()),
            Step::Report { ready } => {
                let path = format!("{}/status", Kind::named("Pod").object(&self.name));
                cluster.send(Method::PATCH, &path, STRATEGIC_PATCH, &self.status_patch(ready)).await.map(drop)
            }
            // The Node's event may just be behind the pod's.
            Step::RemoveIfNodeIsGone if cluster.try_get("Node", &self.node).await?.is_some() => Ok(()),
            Step::Remove | Step::RemoveIfNodeIsGone => {
                let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}});
                cluster.try_delete("Pod", &self.name, options).await
            }
        }
    }

    async fn is_on_ready_node(&self, cluster: &Cluster) -> kube::Result<bool> {
        Ok(cluster.try_get("Node", &self.node).await?.is_some_and(|node| node.is("Ready")))
    }

    fn status_patch(&self, ready: bool) -> Value {
        let now = now();
        let condition = |kind: &str, holds: bool| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now});
        // Conditions that do not change are left out, so that they keep their `lastTransitionTime`.
        let mut conditions = Vec::new();
        if self.phase == "Pending" {
            conditions.push(condition("Initialized", true));
        }
        if self.phase == "Pending" || self.ready != ready {
            conditions.extend([condition("ContainersReady", ready), condition("Ready", ready)]);
        }
        let state = match self.wanted_phase.as_str() {
            "Succeeded" => json!({"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now}}),
            "Failed" => json!({"terminated": {"exitCode": 1, "reason": "Error", "finishedAt": now}}),
            _ => json!({"running": {"startedAt": now}}),
        };
        let containers: Vec<_> = (self.containers.iter())
            .map(|(name, image)| json!({"name": name, "image": image, "ready": ready, "state": state}))
            .collect();
        let mut status = json!({"phase": self.wanted_phase, "conditions": conditions, "containerStatuses": containers});
        if self.phase == "Pending" {
            status["startTime"] = now.into();
        }
        json!({"metadata": {"resourceVersion": self.version}, "status": status})
    }
}
