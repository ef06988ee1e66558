//! The one copy of the cluster's state.
//!
//! The reply to each of our writes goes in at once, and older watch events do not undo it. So no decision is ever made
//! without our own last one in view, however far the watches lag.
//!
//! That relies on resource versions rising. They fall when etcd is restored from a backup, and then the store forgets
//! them all and has every kind listed again.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use kube::{Resource, core::DeserializeGuard};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::{Cached, pod::Profiles};
use crate::model::{
    Snapshot,
    cloud::Server,
    snapshot::{Objects, Policy},
};

/// What the controllers may have to react to.
#[derive(Debug)]
pub enum Change {
    Class(String),
    Pool {
        name: String,
        is_edited: bool,
    },
    Claim {
        name: String,
        pool: Option<String>,
        class: String,
    },
    Node {
        server: Option<i64>,
    },
    /// Something happened to a pod or a volume on this node.
    OnNode(String),
    PodWaiting,
    /// kube-scheduler has refused a DaemonSet's pod its node.
    DaemonPending,
    /// A pod that was waiting, or that may have taken a buffer's room, has got this node.
    PodBound(String),
    /// A pod of cluster-autoscaler has come or gone.
    OtherAutoscaler,
    Other,
}

#[derive(Default)]
struct KindVersions {
    /// The latest resource version that the watch has delivered.
    watched: u64,
    /// The versions of the objects that we know more recently than the watch does.
    ahead: HashMap<String, u64>,
}

#[derive(Default)]
struct StoreState {
    snapshot: Snapshot,
    versions: HashMap<&'static str, KindVersions>,
    /// The kinds whose first listing has ended.
    listed_kinds: HashSet<&'static str>,
    profiles: Profiles,
    /// When servers were found gone, so that an older listing does not bring them back.
    gone: HashMap<i64, Timestamp>,
}

#[derive(Clone)]
pub struct Store {
    state: Arc<Mutex<StoreState>>,
    changes: mpsc::UnboundedSender<Change>,
    restores: watch::Sender<()>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WatchedAs {
    Applied,
    Deleted,
}

/// A listing in progress.
pub struct PartialListing<K: Cached> {
    objects: Objects<K::Entry>,
    unreadable: Vec<(String, String)>,
    latest: u64,
}

pub fn key_of(object: &impl Resource) -> String {
    let namespace = &object.meta().namespace;
    let name = object.meta().name.as_deref().unwrap_or_default();
    namespace.as_ref().map_or_else(|| name.to_owned(), |namespace| format!("{namespace}/{name}"))
}

pub(super) fn parse_version(text: &str) -> u64 {
    text.parse().unwrap_or_default()
}

pub(super) fn version_of(object: &impl Resource) -> u64 {
    parse_version(object.meta().resource_version.as_deref().unwrap_or_default())
}

impl Store {
    pub fn new(policy: Policy) -> (Self, mpsc::UnboundedReceiver<Change>) {
        let profiles = Profiles::new(&policy);
        let snapshot = Snapshot { policy: Arc::new(policy), ..Snapshot::default() };
        let (changes, receiver) = mpsc::unbounded_channel();
        let state = Arc::new(Mutex::new(StoreState { snapshot, profiles, ..StoreState::default() }));
        (Self { state, changes, restores: watch::Sender::new(()) }, receiver)
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot { now: Timestamp::now(), ..self.state.lock().snapshot.clone() }
    }

    pub fn update(&self, change: impl FnOnce(&mut Snapshot)) {
        let snapshot = &mut self.state.lock().snapshot;
        snapshot.now = Timestamp::now();
        change(snapshot);
    }

    fn set<K: Cached>(&self, snapshot: &mut Snapshot, key: String, new: Option<Arc<K::Entry>>) {
        let old = K::table(snapshot).get(&key).cloned();
        if let (Some(old), Some(new)) = (&old, &new)
            && K::is_same(old, new)
        {
            return;
        }
        let change = K::change(snapshot, &key, old.as_deref(), new.as_deref());
        match new {
            Some(new) => K::table(snapshot).insert(key, new),
            None => K::table(snapshot).remove(&key),
        };
        if let Some(change) = change {
            // Nobody listens in the read-only commands.
            _ = self.changes.send(change);
        }
    }

    /// The object has no entry whose change would tell of it.
    fn announce_unreadable<K: Cached>(&self, snapshot: &mut Snapshot, key: &str) {
        if let Some(change) = K::change(snapshot, key, None, None) {
            _ = self.changes.send(change);
        }
    }

    /// The highest resource version that any object of this kind has been seen with.
    pub(super) fn latest_version<K: Cached>(&self) -> u64 {
        let state = self.state.lock();
        let Some(versions) = state.versions.get(K::KIND) else { return 0 };
        versions.ahead.values().copied().fold(versions.watched, u64::max)
    }

    /// Starts over if the API server answered with a version below one that we had seen before we asked.
    pub(super) fn check_for_restore(&self, seen: u64, answered: u64) {
        if answered < seen {
            tracing::warn!(
                seen,
                answered,
                "resource versions have fallen, as after an etcd restore; listing everything again"
            );
            self.state.lock().versions.clear();
            self.restores.send_replace(());
        }
    }

    /// Changes whenever a restore is noticed.
    pub(super) fn restores(&self) -> watch::Receiver<()> {
        self.restores.subscribe()
    }

    pub(super) fn forget_versions<K: Cached>(&self) {
        self.state.lock().versions.remove(K::KIND);
    }

    /// Takes in an object that the API server has just returned.
    pub(super) fn learn<K: Cached>(&self, object: K) -> Option<Arc<K::Entry>> {
        let StoreState { snapshot, versions, profiles, .. } = &mut *self.state.lock();
        let key = key_of(&object);
        let version = version_of(&object);
        let versions = versions.entry(K::KIND).or_default();
        let entry = object.trim(profiles).map(Arc::new);
        if version > versions.watched && versions.ahead.get(&key).is_none_or(|known| version > *known) {
            versions.ahead.insert(key.clone(), version);
            self.set::<K>(snapshot, key, entry.clone());
        }
        entry
    }

    /// Drops an object that the API server says is gone. `stale` is what the store had when we asked, and whatever has
    /// arrived since is left alone.
    pub(super) fn forget<K: Cached>(&self, key: &str, stale: Option<Arc<K::Entry>>) {
        let snapshot = &mut self.state.lock().snapshot;
        if let (Some(known), Some(stale)) = (K::table(snapshot).get(key), stale)
            && K::is_same(known, &stale)
        {
            self.set::<K>(snapshot, key.to_owned(), None);
        }
    }

    pub(super) fn known<K: Cached>(&self, key: &str) -> Option<Arc<K::Entry>> {
        K::table(&mut self.state.lock().snapshot).get(key).cloned()
    }

    pub(super) fn watched<K: Cached>(&self, object: K::Wire, event: WatchedAs) {
        let StoreState { snapshot, versions, profiles, .. } = &mut *self.state.lock();
        let key = key_of(&object);
        let version = version_of(&object);
        let versions = versions.entry(K::KIND).or_default();
        versions.watched = versions.watched.max(version);
        if versions.ahead.get(&key).is_some_and(|known| version < *known) {
            return;
        }
        versions.ahead.remove(&key);
        let id = format!("{}/{key}", K::KIND);
        snapshot.unreadable.remove(&id);
        let entry = match K::from_wire(object) {
            _ if event == WatchedAs::Deleted => None,
            Ok(object) => object.trim(profiles).map(Arc::new),
            Err(problem) => {
                tracing::warn!(object = id, problem, "ignoring an object that cannot be read");
                snapshot.unreadable.insert(id, problem);
                self.announce_unreadable::<K>(snapshot, &key);
                None
            }
        };
        self.set::<K>(snapshot, key, entry);
    }

    pub(super) fn begin_listing<K: Cached>(&self) -> PartialListing<K> {
        // The listing will have every write so far.
        self.state.lock().versions.entry(K::KIND).or_default().ahead.clear();
        PartialListing { objects: Objects::new(), unreadable: Vec::new(), latest: 0 }
    }

    pub(super) fn listed<K: Cached>(&self, listing: &mut PartialListing<K>, object: K::Wire) {
        let key = key_of(&object);
        listing.latest = listing.latest.max(version_of(&object));
        match K::from_wire(object) {
            Ok(object) => {
                if let Some(entry) = object.trim(&mut self.state.lock().profiles) {
                    listing.objects.insert(key, Arc::new(entry));
                }
            }
            Err(problem) => listing.unreadable.push((format!("{}/{key}", K::KIND), problem)),
        }
    }

    pub(super) fn end_listing<K: Cached>(&self, listing: PartialListing<K>) {
        let StoreState { snapshot, versions, listed_kinds, .. } = &mut *self.state.lock();
        let is_first = listed_kinds.insert(K::KIND);
        let versions = versions.entry(K::KIND).or_default();
        versions.watched = versions.watched.max(listing.latest);
        versions.ahead.retain(|_, version| *version > listing.latest);
        let keys: HashSet<String> = K::table(snapshot).keys().chain(listing.objects.keys()).cloned().collect();
        let activity = snapshot.pod_activity.clone();
        for key in keys.into_iter().filter(|key| !versions.ahead.contains_key(key)) {
            let entry = listing.objects.get(&key).cloned();
            self.set::<K>(snapshot, key, entry);
        }
        // Pods that were there before we started have not just arrived.
        if is_first {
            snapshot.pod_activity = activity;
        }
        let of_other_kinds =
            snapshot.unreadable.clone().into_iter().filter(|(id, _)| !id.starts_with(&format!("{}/", K::KIND)));
        for (object, problem) in &listing.unreadable {
            tracing::warn!(object, problem, "ignoring an object that cannot be read");
            self.announce_unreadable::<K>(snapshot, object.split_once('/').map_or("", |(_, key)| key));
        }
        snapshot.unreadable = of_other_kinds.chain(listing.unreadable).collect();
    }

    pub fn put_server(&self, server: Server) {
        let StoreState { snapshot, gone, .. } = &mut *self.state.lock();
        let known_at = snapshot.servers.get(&server.id).map(|known| known.seen).max(gone.get(&server.id).copied());
        if known_at.is_none_or(|known_at| known_at <= server.seen) {
            let labels = Server::cluster_labels(&snapshot.policy.cluster_name);
            if labels.iter().any(|(key, value)| server.labels.get(key) != Some(value)) {
                snapshot.unlisted_servers.insert(server.id);
            }
            snapshot.servers.insert(server.id, Arc::new(server));
        }
    }

    pub fn remove_server(&self, id: i64) {
        let StoreState { snapshot, gone, .. } = &mut *self.state.lock();
        snapshot.servers.remove(&id);
        snapshot.unlisted_servers.remove(&id);
        gone.insert(id, Timestamp::now());
    }

    /// Replaces the inventory with a listing that began at `asked`, but for what was learned since.
    pub fn set_servers(&self, servers: Vec<Server>, asked: Timestamp) {
        for server in servers {
            self.put_server(server);
        }
        let StoreState { snapshot, gone, .. } = &mut *self.state.lock();
        snapshot.servers = snapshot.servers.clone().into_iter().filter(|(_, server)| server.seen >= asked).collect();
        snapshot.servers_listed_at = Some(asked);
        gone.retain(|_, at| *at >= asked);
    }
}

/// Users' objects are decoded behind a guard, so that a malformed one does not fail the listing that it is in.
pub(super) fn unguard<K>(guarded: DeserializeGuard<K>) -> Result<K, String> {
    // The decoder quotes the offending text, which may be user data.
    let without_text = |problem: &str| problem.split('"').next().unwrap_or_default().trim().to_owned();
    guarded.0.map_err(|invalid| without_text(&invalid.error))
}
