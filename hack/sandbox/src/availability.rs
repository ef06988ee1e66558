//! Follows how many Ready pods each workload has. A workload is the pods with one value of the label `app`.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;

use crate::cluster::Cluster;
use crate::wait::Task;

#[derive(Default)]
struct Workload {
    /// The UIDs of the pods that are Ready and not terminating.
    ready: HashSet<String>,
    fewest_ready: Option<usize>,
    down_since: Option<Instant>,
    down_before: Duration,
}

pub struct Availability {
    workloads: Arc<Mutex<BTreeMap<String, Workload>>>,
    _task: Task,
}

impl Availability {
    /// Returns once it knows the pods that exist. It does not survive a restart of the API server.
    pub async fn watch(cluster: &Cluster) -> Self {
        let workloads = Arc::new(Mutex::new(BTreeMap::new()));
        let mut events = watcher::watcher(Api::<Pod>::all(cluster.client()), watcher::Config::default()).boxed();
        while let Some(event) = events.next().await
            && !matches!(event, Ok(Event::InitDone))
        {
            take(&mut workloads.lock(), event);
        }
        let shared = workloads.clone();
        let task = Task::spawn(events.for_each(move |event| {
            take(&mut shared.lock(), event);
            std::future::ready(())
        }));
        Self { workloads, _task: task }
    }

    /// How long each workload that has lost its last Ready pod has been without one.
    pub fn gaps(&self) -> BTreeMap<String, Duration> {
        let workloads = self.workloads.lock();
        let down = workloads.iter().filter(|(_, workload)| workload.fewest_ready == Some(0));
        down.map(|(app, it)| (app.clone(), it.down_before + it.down_since.map_or(Duration::ZERO, |at| at.elapsed())))
            .collect()
    }

    /// The fewest Ready pods that the workload has been left with by losing one.
    pub fn fewest_ready(&self, app: &str) -> Option<usize> {
        self.workloads.lock().get(app)?.fewest_ready
    }

    #[track_caller]
    pub fn assert_no_gap(&self) {
        assert_eq!(self.gaps(), BTreeMap::new(), "workloads lost their last Ready pod");
    }
}

fn take(workloads: &mut BTreeMap<String, Workload>, event: watcher::Result<Event<Pod>>) {
    match event {
        Ok(Event::Apply(pod) | Event::InitApply(pod)) => note(workloads, &pod, is_serving(&pod)),
        Ok(Event::Delete(pod)) => note(workloads, &pod, false),
        Ok(Event::Init | Event::InitDone) | Err(_) => {}
    }
}

fn is_serving(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none() && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

fn note(workloads: &mut BTreeMap<String, Workload>, pod: &Pod, is_serving: bool) {
    let Some(app) = pod.labels().get("app") else { return };
    let workload = workloads.entry(app.clone()).or_default();
    let uid = pod.uid().unwrap_or_default();
    if is_serving {
        workload.ready.insert(uid);
        workload.down_before += workload.down_since.take().map_or(Duration::ZERO, |at| at.elapsed());
    } else if workload.ready.remove(&uid) {
        let left = workload.ready.len();
        workload.fewest_ready = Some(workload.fewest_ready.map_or(left, |fewest| fewest.min(left)));
        workload.down_since = (left == 0).then(Instant::now);
    }
}
