//! Keeps the store filled.

use std::{collections::BTreeMap, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use futures::{FutureExt, StreamExt, future::BoxFuture};
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, PodTemplate, Service},
    policy::v1::PodDisruptionBudget,
    storage::v1::{CSINode, StorageClass, VolumeAttachment},
};
use kube::{
    Api,
    api::ListParams,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use thiserror::Error;
use tokio::sync::mpsc;

use super::{
    Cached, Cluster, ClusterError,
    store::{WatchedAs, parse_version},
};
use crate::{
    api::{CapacityBuffer, HCloudNodeClass, NodeClaim, NodeOverlay, NodePool},
    model::snapshot::Unwatched,
};

/// A page is decoded whole before it is cut down, so its size sets the peak of memory.
const PAGE_SIZE: u32 = 100;
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(5);
const CRD_RETRY_DELAY: Duration = Duration::from_secs(10);
const PERMISSION_RETRY_DELAY: Duration = Duration::from_secs(60);

#[derive(Debug, Error)]
#[error("cannot list {kind}: {error}")]
pub struct Unlisted {
    kind: &'static str,
    error: String,
    /// The API server has no such kind.
    is_unknown: bool,
}

/// The kind whose first listing has ended, or why that has failed so far. A kind can fail any number of times.
type ListingOutcome = Result<&'static str, Unlisted>;
type ListingSender = mpsc::UnboundedSender<ListingOutcome>;

pub struct Watches {
    /// They end only by panicking.
    pub tasks: Vec<BoxFuture<'static, ()>>,
    pub reports: mpsc::UnboundedReceiver<ListingOutcome>,
}

impl Watches {
    /// Starts them, waits to hear of every kind, and says which are not in the store and why. A kind without a CRD has
    /// no objects, so none of it is missing.
    pub async fn start_and_find_gaps(mut self) -> BTreeMap<&'static str, String> {
        let kinds = self.tasks.len();
        for task in self.tasks {
            tokio::spawn(task);
        }
        let mut heard = BTreeMap::new();
        while heard.len() < kinds
            && let Some(report) = self.reports.recv().await
        {
            match report {
                Ok(kind) => heard.insert(kind, None),
                Err(failure) if failure.is_unknown => heard.insert(failure.kind, None),
                Err(failure) => heard.insert(failure.kind, Some(failure.to_string())),
            };
        }
        heard.into_iter().filter_map(|(kind, problem)| Some((kind, problem?))).collect()
    }
}

impl Cluster {
    /// The store is complete once each task has reported `Ok`.
    pub fn watches(&self) -> Watches {
        let (report, reports) = mpsc::unbounded_channel();
        let watches = [
            Self::watch::<HCloudNodeClass>,
            Self::watch::<NodePool>,
            Self::watch::<NodeClaim>,
            Self::watch::<Node>,
            Self::watch::<Pod>,
            Self::watch::<DaemonSet>,
            Self::watch::<Deployment>,
            Self::watch::<PodDisruptionBudget>,
            Self::watch::<Namespace>,
            Self::watch::<PersistentVolumeClaim>,
            Self::watch::<PersistentVolume>,
            Self::watch::<StorageClass>,
            Self::watch::<VolumeAttachment>,
            Self::watch::<NodeOverlay>,
            Self::watch::<CapacityBuffer>,
            Self::watch::<PodTemplate>,
            Self::watch::<StatefulSet>,
            Self::watch::<ReplicaSet>,
            Self::watch::<Service>,
            Self::watch::<CSINode>,
        ];
        Watches { tasks: watches.iter().map(|watch| watch(self, report.clone())).collect(), reports }
    }

    pub(super) fn watch<K: Cached>(&self, report: ListingSender) -> BoxFuture<'static, ()> {
        let cluster = self.clone();
        if !K::is_needed(&self.store.snapshot().policy) {
            _ = report.send(Ok(K::KIND));
            return std::future::pending().boxed();
        }
        let mut report = Some(report);
        let mut restores = self.store.restores();
        let keep_filled = async move {
            loop {
                tokio::select! {
                    () = cluster.list_and_watch::<K>(&mut report) => {}
                    // The old watch may have delivered more events since the store forgot the versions.
                    _ = restores.changed() => cluster.store.forget_versions::<K>(),
                }
            }
        };
        keep_filled.boxed()
    }

    /// `report` is taken once the first listing has ended. Returns only to be called again.
    async fn list_and_watch<K: Cached>(&self, report: &mut Option<ListingSender>) {
        let config = watcher::Config { field_selector: K::FIELDS.map(Into::into), ..Default::default() };
        let events = watcher(Api::<K::Wire>::all(self.client.clone()), config.page_size(PAGE_SIZE));
        let mut events = events.default_backoff().boxed();
        let store = &self.store;
        let mut listing = None;
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listing = Some(store.begin_listing::<K>()),
                Ok(Event::InitApply(object)) => {
                    if let Some(listing) = &mut listing {
                        store.listed(listing, object);
                    }
                }
                Ok(Event::InitDone) => {
                    if let Some(listing) = listing.take() {
                        store.end_listing(listing);
                        store.update(|snapshot| _ = snapshot.unwatched.remove(K::KIND));
                    }
                    if let Some(report) = report.take() {
                        _ = report.send(Ok(K::KIND));
                    }
                }
                Ok(Event::Apply(object)) => store.watched::<K>(object, WatchedAs::Applied),
                Ok(Event::Delete(object)) => store.watched::<K>(object, WatchedAs::Deleted),
                Err(error)
                    if K::IS_OPTIONAL
                        && let Some(cause) = cause_to_do_without(&error) =>
                {
                    // What was listed before would only grow stale.
                    store.end_listing(store.begin_listing::<K>());
                    store.update(|snapshot| {
                        if snapshot.unwatched.insert(K::KIND, cause) != Some(cause) {
                            tracing::info!(kind = K::KIND, ?cause, "cannot watch this kind, and does without it");
                        }
                    });
                    if let Some(report) = report.take() {
                        _ = report.send(Ok(K::KIND));
                    }
                    let delay = if cause == Unwatched::NoCrd { CRD_RETRY_DELAY } else { PERMISSION_RETRY_DELAY };
                    return tokio::time::sleep(delay).await;
                }
                Err(error) => {
                    tracing::warn!(kind = K::KIND, %error, "a watch failed and will be resumed");
                    if let Some(report) = report.as_ref() {
                        let is_unknown =
                            matches!(&error, watcher::Error::InitialListFailed(kube::Error::Api(it)) if it.code == 404);
                        _ = report.send(Err(Unlisted { kind: K::KIND, error: error.to_string(), is_unknown }));
                    } else {
                        self.look_for_restore::<K>().await;
                    }
                }
            }
        }
    }

    /// Asks for the current resource version until the API server answers. A restore breaks every watch, and one that
    /// is resumed from a version that etcd has not reached again gets no error: it just stays silent.
    async fn look_for_restore<K: Cached>(&self) {
        let latest = self.store.latest_version::<K>();
        let api = Api::<K>::all(self.client.clone());
        let one_object = ListParams::default().limit(1);
        let backoff = ExponentialBuilder::new().with_max_delay(LONGEST_RETRY_DELAY).without_max_times();
        let ask = || self.call(api.list_metadata(&one_object));
        let log = |error: &ClusterError, _| tracing::warn!(kind = K::KIND, %error, "cannot resume a watch yet");
        // A permission or a CRD may go while its kind is watched, and asking again does not bring it back.
        let may_pass = |error: &ClusterError| {
            !K::IS_OPTIONAL
                || !matches!(error, ClusterError::NotFound(_) | ClusterError::Refused { code: 403 | 404, .. })
        };
        if let Ok(list) = ask.retry(backoff).when(may_pass).notify(log).await
            && let Some(current) = list.metadata.resource_version
        {
            self.store.check_for_restore(latest, parse_version(&current));
        }
    }
}

fn cause_to_do_without(error: &watcher::Error) -> Option<Unwatched> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => match status.code {
            403 => Some(Unwatched::Forbidden),
            404 => Some(Unwatched::NoCrd),
            _ => None,
        },
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_kind_that_fails_and_then_lists_does_not_stand_in_for_another() {
        let (report, reports) = mpsc::unbounded_channel();
        let failure = |kind| Err(Unlisted { kind, error: "refused".to_owned(), is_unknown: false });
        for listing in [failure("Pod"), Ok("Pod"), failure("Node")] {
            report.send(listing).unwrap();
        }
        let watches = Watches { tasks: vec![async {}.boxed(), async {}.boxed()], reports };
        assert_eq!(watches.start_and_find_gaps().await, [("Node", "cannot list Node: refused".to_owned())].into());
    }
}
