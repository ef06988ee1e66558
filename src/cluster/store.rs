//! The one copy of the cluster's state.
//!
//! The reply to each of our writes goes in at once, and older watch events do not undo it. So no decision is ever made
//! without our own last one in view, however far the watches lag.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use kube::{Resource, core::DeserializeGuard};
use parking_lot::Mutex;
use tokio::sync::mpsc;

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
    /// A pod that was waiting has got this node.
    PodBound(String),
    Other,
}

#[derive(Default)]
struct Progress {
    /// The latest resource version that the watch has delivered.
    watched: u64,
    /// The versions of the objects that we know more recently than the watch does.
    ahead: HashMap<String, u64>,
}

#[derive(Default)]
struct State {
    snapshot: Snapshot,
    progress: HashMap<&'static str, Progress>,
    profiles: Profiles,
    /// When servers were found gone, so that an older listing does not bring them back.
    gone: HashMap<i64, Timestamp>,
}

#[derive(Clone)]
pub struct Store {
    state: Arc<Mutex<State>>,
    changes: mpsc::UnboundedSender<Change>,
}

/// A listing in progress.
pub struct Listing<K: Cached> {
    objects: Objects<K::Entry>,
    unreadable: Vec<(String, String)>,
    latest: u64,
}

fn key_of(object: &impl Resource) -> String {
    let namespace = &object.meta().namespace;
    let name = object.meta().name.as_deref().unwrap_or_default();
    namespace.as_ref().map_or_else(|| name.to_owned(), |namespace| format!("{namespace}/{name}"))
}

fn version_of(object: &impl Resource) -> u64 {
    object.meta().resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or_default()
}

impl Store {
    pub fn new(policy: Policy) -> (Self, mpsc::UnboundedReceiver<Change>) {
        let snapshot = Snapshot { policy: Arc::new(policy), ..Snapshot::default() };
        let (changes, receiver) = mpsc::unbounded_channel();
        (Self { state: Arc::new(Mutex::new(State { snapshot, ..State::default() })), changes }, receiver)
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
        if old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| K::is_same(old, new)) {
            return;
        }
        let change = K::change(snapshot, &key, old.as_deref(), new.as_deref());
        match new {
            Some(new) => K::table(snapshot).insert(key, new),
            None => K::table(snapshot).remove(&key),
        };
        // Nobody listens in the read-only commands.
        change.map(|change| self.changes.send(change));
    }

    /// Takes in an object that the API server has just returned.
    pub(super) fn learn<K: Cached>(&self, object: K) -> Option<Arc<K::Entry>> {
        let State { snapshot, progress, profiles, .. } = &mut *self.state.lock();
        let key = key_of(&object);
        let version = version_of(&object);
        let progress = progress.entry(K::KIND).or_default();
        let entry = object.trim(profiles).map(Arc::new);
        if version > progress.watched && progress.ahead.get(&key).is_none_or(|known| version > *known) {
            progress.ahead.insert(key.clone(), version);
            self.set::<K>(snapshot, key, entry.clone());
        }
        entry
    }

    /// For an object that the API server says is gone. `stale` is what we believed, and a successor is left alone.
    pub(super) fn forget<K: Cached>(&self, key: &str, stale: Option<Arc<K::Entry>>) {
        let snapshot = &mut self.state.lock().snapshot;
        if K::table(snapshot).get(key).zip(stale).is_some_and(|(known, stale)| Arc::ptr_eq(known, &stale)) {
            self.set::<K>(snapshot, key.to_owned(), None);
        }
    }

    pub(super) fn known<K: Cached>(&self, key: &str) -> Option<Arc<K::Entry>> {
        K::table(&mut self.state.lock().snapshot).get(key).cloned()
    }

    pub(super) fn watched<K: Cached>(&self, object: K::Wire, is_deleted: bool) {
        let State { snapshot, progress, profiles, .. } = &mut *self.state.lock();
        let key = key_of(&object);
        let version = version_of(&object);
        let progress = progress.entry(K::KIND).or_default();
        progress.watched = progress.watched.max(version);
        if progress.ahead.get(&key).is_some_and(|known| version < *known) {
            return;
        }
        progress.ahead.remove(&key);
        let id = format!("{}/{key}", K::KIND);
        snapshot.unreadable.remove(&id);
        let entry = match K::from_wire(object) {
            _ if is_deleted => None,
            Ok(object) => object.trim(profiles).map(Arc::new),
            Err(problem) => {
                tracing::warn!(object = id, problem, "cannot read an object, and leaves it alone");
                snapshot.unreadable.insert(id, problem);
                None
            }
        };
        self.set::<K>(snapshot, key, entry);
    }

    pub(super) fn begin_listing<K: Cached>(&self) -> Listing<K> {
        // The listing will have every write so far.
        self.state.lock().progress.entry(K::KIND).or_default().ahead.clear();
        Listing { objects: Objects::new(), unreadable: Vec::new(), latest: 0 }
    }

    pub(super) fn listed<K: Cached>(&self, listing: &mut Listing<K>, object: K::Wire) {
        let key = key_of(&object);
        listing.latest = listing.latest.max(version_of(&object));
        match K::from_wire(object) {
            Ok(object) => {
                listing.objects.extend(object.trim(&mut self.state.lock().profiles).map(|it| (key, Arc::new(it))))
            }
            Err(problem) => listing.unreadable.push((format!("{}/{key}", K::KIND), problem)),
        }
    }

    pub(super) fn end_listing<K: Cached>(&self, listing: Listing<K>) {
        let State { snapshot, progress, .. } = &mut *self.state.lock();
        let is_first = progress.get(K::KIND).is_none_or(|progress| progress.watched == 0);
        let progress = progress.entry(K::KIND).or_default();
        progress.watched = progress.watched.max(listing.latest);
        progress.ahead.retain(|_, version| *version > listing.latest);
        let keys: HashSet<String> = K::table(snapshot).keys().chain(listing.objects.keys()).cloned().collect();
        let activity = snapshot.pod_activity.clone();
        for key in keys.into_iter().filter(|key| !progress.ahead.contains_key(key)) {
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
            tracing::warn!(object, problem, "cannot read an object, and leaves it alone");
        }
        snapshot.unreadable = of_other_kinds.chain(listing.unreadable).collect();
    }

    pub fn put_server(&self, server: Server) {
        let State { snapshot, gone, .. } = &mut *self.state.lock();
        let known_at = snapshot.servers.get(&server.id).map(|known| known.seen).max(gone.get(&server.id).copied());
        if known_at.is_none_or(|known_at| known_at <= server.seen) {
            snapshot.servers.insert(server.id, Arc::new(server));
        }
    }

    pub fn remove_server(&self, id: i64) {
        let State { snapshot, gone, .. } = &mut *self.state.lock();
        snapshot.servers.remove(&id);
        gone.insert(id, Timestamp::now());
    }

    /// Replaces the inventory with a listing that began at `asked`, but for what was learned since.
    pub fn set_servers(&self, servers: Vec<Server>, asked: Timestamp) {
        servers.into_iter().for_each(|server| self.put_server(server));
        let State { snapshot, gone, .. } = &mut *self.state.lock();
        snapshot.servers = snapshot.servers.clone().into_iter().filter(|(_, server)| server.seen >= asked).collect();
        gone.retain(|_, at| *at >= asked);
    }
}

/// How users' objects are decoded, so that a malformed one does not fail the listing that it is in.
pub(super) fn unguard<K>(guarded: DeserializeGuard<K>) -> Result<K, String> {
    // The decoder quotes the offending text, which may be user data.
    let without_text = |problem: &str| problem.split('"').next().unwrap_or_default().trim().to_owned();
    guarded.0.map_err(|invalid| without_text(&invalid.error))
}
