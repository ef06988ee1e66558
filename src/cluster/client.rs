//! Calls to the API server: paced, with a deadline, and only while we lead. Replies go straight into the store.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use governor::{DefaultDirectRateLimiter, Quota};
use jiff::Timestamp;
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1 as core},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, CustomResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{
    Cached, ClusterError, Store,
    conflicts::Conflicts,
    pod::Profiles,
    store::{parse_version, version_of},
};
use crate::{
    api::{CapacityBuffer, Labels, Meta, NodeClaim, NodePool, SecretRef, capacity_buffer::BufferStatus},
    model::{Node, Pod, node::NodeEdit},
    runtime::LeaderFence,
};

/// Each call under way has a connection of its own, whose buffers would otherwise set the peak of memory in a burst.
pub const CALLS_AT_ONCE: usize = 32;

#[derive(Clone)]
pub struct Cluster {
    pub store: Store,
    pub(super) client: Client,
    timeout: Duration,
    pacer: Arc<DefaultDirectRateLimiter>,
    permits: Arc<Semaphore>,
    leader_fence: LeaderFence,
    conflicts: Arc<Mutex<Conflicts>>,
}

/// The object that a patch was made for, as we last saw it.
#[derive(Clone, Copy)]
struct SeenObject<'a> {
    name: &'a str,
    uid: Option<&'a str>,
    version: u64,
}

impl<'a> SeenObject<'a> {
    fn of(object: &'a impl Cached) -> Self {
        Self { name: object.name(), uid: object.meta().uid.as_deref(), version: version_of(object) }
    }
}

pub(super) fn only_if_uid(uid: &str) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None })
}

/// Replaces the whole status, unless the object has changed since it was seen.
fn status_patch(seen: &impl Cached, status: &impl Serialize) -> kube::Result<Patch<()>> {
    let operations = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": seen.meta().resource_version},
        {"op": "add", "path": "/status", "value": status},
    ]);
    serde_json::from_value(operations).map(Patch::Json).map_err(kube::Error::SerdeError)
}

impl Cluster {
    pub fn new(client: Client, store: Store, timeout: Duration, pace: Quota, leader_fence: LeaderFence) -> Self {
        let pacer = DefaultDirectRateLimiter::direct(pace).into();
        let permits = Semaphore::new(CALLS_AT_ONCE).into();
        Self { store, client, timeout, pacer, permits, leader_fence, conflicts: Arc::default() }
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, ClusterError> {
        let _permit = self.permits.acquire().await;
        self.within_deadline(request).await
    }

    pub async fn write<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, ClusterError> {
        self.pacer.until_ready().await;
        let _permit = self.permits.acquire().await;
        self.leader_fence.pass(self.within_deadline(request)).await?
    }

    /// Like `write`, for a write that is repeated after a conflict. `name` is the same for each try, and is never
    /// shown.
    pub async fn write_guarded<T>(
        &self,
        name: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ClusterError> {
        let reply = self.write(request).await;
        self.conflicts.lock().track(name, reply, Instant::now())
    }

    async fn within_deadline<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, ClusterError> {
        let reply = tokio::time::timeout(self.timeout, request).await;
        Ok(reply.map_err(|_| ClusterError::NoAnswer(format!("timed out after {:?}", self.timeout)))??)
    }

    fn api<K: Cached>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// Asks the API server itself, for decisions that a stale cache must not make.
    pub async fn read<K: Cached>(&self, name: &str) -> Result<Option<Arc<K::Entry>>, ClusterError> {
        Ok(self.fetch::<K>(name).await?.and_then(|object| self.store.learn(object)))
    }

    /// Drops the object from the store if it is gone. A 404 that names no object proves nothing, and is an error.
    async fn fetch<K: Cached>(&self, name: &str) -> Result<Option<K>, ClusterError> {
        let known = self.store.known::<K>(name);
        match self.call(self.api::<K>().get(name)).await {
            Ok(object) => Ok(Some(object)),
            Err(ClusterError::NotFound(_)) => {
                self.store.forget::<K>(name, known);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Reads the object into the store, and returns whether it is still the one that was seen.
    async fn catch_up<K: Cached>(&self, seen: SeenObject<'_>) -> Result<bool, ClusterError> {
        let Some(object) = self.fetch::<K>(seen.name).await? else { return Ok(false) };
        let is_same = object.meta().uid.as_deref() == seen.uid;
        self.store.check_for_restore(seen.version, version_of(&object));
        self.store.learn(object);
        Ok(is_same)
    }

    pub async fn create<K: Cached + Serialize>(&self, object: &K) -> Result<(), ClusterError> {
        let latest = self.store.latest_version::<K>();
        let write = format!("create {} {}", K::KIND, object.name());
        let created = self.write_guarded(&write, self.api::<K>().create(&PostParams::default(), object)).await?;
        self.store.check_for_restore(latest, version_of(&created));
        self.store.learn(created);
        Ok(())
    }

    /// Sends a patch and takes in the reply, or else catches up with whatever made it fail.
    async fn send_patch<K: Cached>(
        &self,
        verb: &str,
        seen: SeenObject<'_>,
        request: impl Future<Output = kube::Result<K>>,
    ) -> Result<(), ClusterError> {
        let latest = self.store.latest_version::<K>();
        let write = format!("{verb} {} {}", K::KIND, seen.name);
        match self.write_guarded(&write, request).await {
            Ok(patched) => {
                // A patch that changes nothing gets no new version.
                if version_of(&patched) != seen.version {
                    self.store.check_for_restore(latest, version_of(&patched));
                }
                self.store.learn(patched);
                Ok(())
            }
            Err(ClusterError::NotFound(message)) => {
                // If the object is there, something else is missing, such as its status subresource.
                let is_there = self.catch_up::<K>(seen).await?;
                Err(if is_there { ClusterError::NotFound(message) } else { ClusterError::Stale(message) })
            }
            Err(conflict @ (ClusterError::Stale(_) | ClusterError::Refused { code: 409, .. })) => {
                self.catch_up::<K>(seen).await?;
                Err(conflict)
            }
            Err(error) => Err(error),
        }
    }

    async fn merge<K: Cached>(&self, seen: SeenObject<'_>, patch: Value) -> Result<(), ClusterError> {
        let api = self.api::<K>();
        self.send_patch("patch", seen, api.patch(seen.name, &PatchParams::default(), &Patch::Merge(patch))).await
    }

    /// Merges into the object's metadata, unless it has changed since it was seen.
    pub async fn patch_metadata<K: Cached>(&self, seen: &K, mut metadata: Value) -> Result<(), ClusterError> {
        metadata["resourceVersion"] = json!(seen.meta().resource_version);
        self.merge::<K>(SeenObject::of(seen), json!({"metadata": metadata})).await
    }

    /// Returns whether anything had to be written.
    pub async fn annotate<K: Cached>(&self, seen: &K, annotations: &Labels) -> Result<bool, ClusterError> {
        let differs = annotations.iter().any(|(key, value)| seen.annotation(key) != Some(value));
        if differs {
            self.patch_metadata(seen, json!({"annotations": annotations})).await?;
        }
        Ok(differs)
    }

    pub async fn set_finalizer<K: Cached>(&self, seen: &K, finalizer: &str, present: bool) -> Result<(), ClusterError> {
        let held = seen.meta().finalizers.iter().flatten().map(String::as_str);
        let mut finalizers: Vec<&str> = held.filter(|held| *held != finalizer).collect();
        if present {
            finalizers.push(finalizer);
        }
        self.patch_metadata(seen, json!({"finalizers": finalizers})).await
    }

    pub async fn set_status<K: Cached>(&self, seen: &K, status: &impl Serialize) -> Result<(), ClusterError> {
        let patch = status_patch(seen, status)?;
        let api = self.api::<K>();
        let parameters = PatchParams::default();
        self.send_patch("set status", SeenObject::of(seen), api.patch_status(seen.name(), &parameters, &patch)).await
    }

    pub async fn set_buffer_status(&self, seen: &CapacityBuffer, status: &BufferStatus) -> Result<(), ClusterError> {
        let api = Api::<CapacityBuffer>::namespaced(self.client(), seen.namespace());
        let patch = status_patch(seen, status)?;
        self.store.learn(self.write(api.patch_status(seen.name(), &PatchParams::default(), &patch)).await?);
        Ok(())
    }

    /// Sends one patch, which fails unless this very Node is unchanged since it was seen.
    pub async fn edit_node(&self, seen: &Node, edit: NodeEdit) -> Result<(), ClusterError> {
        if edit.is_empty() {
            return Ok(());
        }
        let NodeEdit { labels, annotations, taints, finalizers, owners } = edit;
        let mut patch = json!({"metadata": {
            "uid": seen.uid,
            "resourceVersion": seen.resource_version,
            "labels": labels,
            "annotations": annotations,
        }});
        if let Some(taints) = taints {
            patch["spec"] = json!({"taints": taints});
        }
        if let Some(finalizers) = finalizers {
            patch["metadata"]["finalizers"] = json!(finalizers);
        }
        if let Some(owners) = owners {
            patch["metadata"]["ownerReferences"] = json!(owners);
        }
        let seen =
            SeenObject { name: &seen.name, uid: Some(&seen.uid), version: parse_version(&seen.resource_version) };
        match self.merge::<core::Node>(seen, patch).await {
            // Another UID under the same name is reported as an invalid change, not as a conflict.
            Err(ClusterError::Refused { code: 422, message }) if message.contains("metadata.uid") => {
                self.catch_up::<core::Node>(seen).await?;
                Err(ClusterError::Stale(message))
            }
            result => result,
        }
    }

    /// An object that is gone already counts as deleted.
    pub async fn delete<K: Cached>(&self, name: &str, uid: &str) -> Result<(), ClusterError> {
        let write = format!("delete {} {name}", K::KIND);
        let reply = self.write_guarded(&write, self.api::<K>().delete(name, &only_if_uid(uid))).await;
        match reply.map(|reply| reply.left()) {
            Ok(Some(object)) => drop(self.store.learn(object)),
            Ok(None) => drop(self.read::<K>(name).await?),
            Err(error @ (ClusterError::Stale(_) | ClusterError::NotFound(_))) => {
                if self.catch_up::<K>(SeenObject { name, uid: Some(uid), version: 0 }).await? {
                    return Err(error);
                }
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The node's pods, as the API server has them now.
    pub async fn read_pods_on(&self, node: &str) -> Result<Vec<Pod>, ClusterError> {
        let fields = format!("spec.nodeName={node},{}", core::Pod::FIELDS.unwrap_or_default());
        let pods = self.call(self.api::<core::Pod>().list(&ListParams::default().fields(&fields))).await?;
        let mut profiles = Profiles::new(&self.store.snapshot().policy);
        Ok(pods.into_iter().map(|pod| super::pod::trim(pod, &mut profiles)).collect())
    }

    /// Whether the CRD of claims or of pools has been deleted since `claim` was made, which takes every claim with it.
    pub async fn is_uninstalling(&self, claim: &NodeClaim) -> Result<bool, ClusterError> {
        self.is_any_crd_deleted([NodeClaim::crd_name(), NodePool::crd_name()], claim.created()).await
    }

    /// Whether one of these CRDs is being deleted, or has been since then.
    pub async fn is_any_crd_deleted(&self, names: [&str; 2], since: Timestamp) -> Result<bool, ClusterError> {
        for name in names {
            match self.call(Api::<CustomResourceDefinition>::all(self.client.clone()).get_metadata_opt(name)).await {
                Ok(Some(crd)) if crd.deleted().is_none() && crd.created() <= since => {}
                Ok(_) => return Ok(true),
                // Without permission to read the CRD, it is taken to be there.
                Err(ClusterError::Refused { code: 403, .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    /// `None` if the Lease does not exist, is released or has run out.
    pub async fn lease_holder(&self, namespace: &str, name: &str) -> Result<Option<String>, ClusterError> {
        let lease = self.call(Api::<Lease>::namespaced(self.client(), namespace).get_opt(name)).await?;
        Ok(lease.and_then(|lease| {
            let spec = lease.spec?;
            let is_held =
                Timestamp::now().duration_since(spec.renew_time?.0).as_secs() <= spec.lease_duration_seconds?.into();
            spec.holder_identity.filter(|holder| is_held && !holder.is_empty())
        }))
    }

    /// `None` if the Secret or the key does not exist.
    pub async fn read_secret(&self, reference: &SecretRef) -> Result<Option<Vec<u8>>, ClusterError> {
        let secrets: Api<core::Secret> = Api::namespaced(self.client.clone(), &reference.namespace);
        let secret = self.call(secrets.get_opt(&reference.name)).await?;
        Ok(secret.and_then(|secret| secret.data?.remove(&reference.key)).map(|bytes| bytes.0))
    }
}
