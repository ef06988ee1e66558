//! Keeps the store filled.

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
use tokio::sync::mpsc;

use super::{Cached, Cluster};
use crate::api::{HCloudNodeClass, NodeClaim, NodePool};

/// A page is decoded whole before it is cut down, so its size sets the peak of memory.
const PAGE_SIZE: u32 = 100;

/// Reports each kind's first listing, or why that has failed so far.
type Report = mpsc::UnboundedSender<Result<(), String>>;

pub struct Watches {
    /// They end only by panicking.
    pub tasks: Vec<BoxFuture<'static, ()>>,
    pub reports: mpsc::UnboundedReceiver<Result<(), String>>,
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
        let (store, mut events, mut report) = (self.store.clone(), events.default_backoff().boxed(), Some(report));
        let follow = async move {
            let mut listing = None;
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listing = Some(store.begin_listing::<K>()),
                    Ok(Event::InitApply(object)) => _ = listing.as_mut().map(|listing| store.listed(listing, object)),
                    Ok(Event::InitDone) => {
                        listing.take().into_iter().for_each(|listing| store.end_listing(listing));
                        report.take().map(|report| report.send(Ok(())));
                    }
                    Ok(Event::Apply(object)) => store.watched::<K>(object, false),
                    Ok(Event::Delete(object)) => store.watched::<K>(object, true),
                    Err(error) => {
                        tracing::warn!(kind = K::KIND, %error, "a watch failed and will be resumed");
                        report.as_ref().map(|report| report.send(Err(format!("cannot list {}: {error}", K::KIND))));
                    }
                }
            }
        };
        follow.boxed()
    }
}
