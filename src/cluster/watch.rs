//! Keeps the store filled.

use std::collections::BTreeMap;

use futures::{FutureExt, StreamExt, future::BoxFuture};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod},
    policy::v1::PodDisruptionBudget,
    storage::v1::{StorageClass, VolumeAttachment},
};
use kube::{
    Api,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use thiserror::Error;
use tokio::sync::mpsc;

use super::{Cached, Cluster};
use crate::api::{HCloudNodeClass, NodeClaim, NodePool};

/// A page is decoded whole before it is cut down, so its size sets the peak of memory.
const PAGE_SIZE: u32 = 100;

#[derive(Debug, Error)]
#[error("cannot list {kind}: {error}")]
pub struct Unlisted {
    kind: &'static str,
    error: String,
    /// The API server has no such kind.
    is_unknown: bool,
}

/// The kind whose first listing has ended, or why that has failed so far. A kind can fail any number of times.
type Listing = Result<&'static str, Unlisted>;
type Report = mpsc::UnboundedSender<Listing>;

pub struct Watches {
    /// They end only by panicking.
    pub tasks: Vec<BoxFuture<'static, ()>>,
    pub reports: mpsc::UnboundedReceiver<Listing>,
}

impl Watches {
    /// Starts them, waits to hear of every kind, and says which are not in the store and why. A kind without a CRD has
    /// no objects, so none of it is missing.
    pub async fn start_and_find_gaps(mut self) -> BTreeMap<&'static str, String> {
        let kinds = self.tasks.into_iter().map(tokio::spawn).count();
        let mut heard = BTreeMap::new();
        while heard.len() < kinds
            && let Some(report) = self.reports.recv().await
        {
            match report {
                Ok(kind) => heard.insert(kind, None),
                Err(failure) => heard.insert(failure.kind, (!failure.is_unknown).then(|| failure.to_string())),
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
            Self::watch::<PodDisruptionBudget>,
            Self::watch::<Namespace>,
            Self::watch::<PersistentVolumeClaim>,
            Self::watch::<PersistentVolume>,
            Self::watch::<StorageClass>,
            Self::watch::<VolumeAttachment>,
        ];
        Watches { tasks: watches.iter().map(|watch| watch(self, report.clone())).collect(), reports }
    }

    fn watch<K: Cached>(&self, report: Report) -> BoxFuture<'static, ()> {
        let config = watcher::Config { field_selector: K::FIELDS.map(Into::into), ..Default::default() };
        let events = watcher(Api::<K::Wire>::all(self.client.clone()), config.page_size(PAGE_SIZE));
        let store = self.store.clone();
        let mut events = events.default_backoff().boxed();
        let mut report = Some(report);
        let follow = async move {
            let mut listing = None;
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listing = Some(store.begin_listing::<K>()),
                    Ok(Event::InitApply(object)) => _ = listing.as_mut().map(|listing| store.listed(listing, object)),
                    Ok(Event::InitDone) => {
                        listing.take().into_iter().for_each(|listing| store.end_listing(listing));
                        report.take().map(|report| report.send(Ok(K::KIND)));
                    }
                    Ok(Event::Apply(object)) => store.watched::<K>(object, false),
                    Ok(Event::Delete(object)) => store.watched::<K>(object, true),
                    Err(error) => {
                        tracing::warn!(kind = K::KIND, %error, "a watch failed and will be resumed");
                        let is_unknown =
                            matches!(&error, watcher::Error::InitialListFailed(kube::Error::Api(it)) if it.code == 404);
                        let failure = Unlisted { kind: K::KIND, error: error.to_string(), is_unknown };
                        report.as_ref().map(|report| report.send(Err(failure)));
                    }
                }
            }
        };
        follow.boxed()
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
