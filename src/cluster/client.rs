//! Calls to the API server: paced, with a deadline, and only while we lead. Replies go straight into the store.

use std::{sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use governor::{DefaultDirectRateLimiter, Quota};
use k8s_openapi::{
    api::core::v1 as core, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, CustomResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::Serialize;
use serde_json::{Value, json};
use thiserror::Error;
use tokio::sync::Semaphore;

use super::{Cached, Store, pod::Profiles};
use crate::{
    api::{Labels, Meta, NodeClaim, NodePool, SecretRef},
    model::{Node, Pod, node::NodeEdit},
    runtime::{LeaderFence, NotLeading},
};

/// Each call under way has a connection of its own, whose buffers would otherwise set the peak of memory in a burst.
pub const CALLS_AT_ONCE: usize = 32;
const MOST_CONFLICTS: usize = 8;

#[derive(Debug, Error)]
pub enum ClusterError {
    /// Routine: the object changed, appeared or went after we last saw it.
    #[error("the cache was stale: {0}")]
    Stale(String),
    #[error("the API server refused: {message}")]
    Refused { code: u16, message: String },
    /// The request may have been carried out.
    #[error("no answer from the API server: {0}")]
    NoAnswer(String),
    #[error(transparent)]
    NotLeading(#[from] NotLeading),
}

type Result<T> = std::result::Result<T, ClusterError>;

pub enum Eviction {
    Accepted,
    Refused(String),
}

#[derive(Clone)]
pub struct Cluster {
    pub store: Store,
    pub(super) client: Client,
    timeout: Duration,
    pacer: Arc<DefaultDirectRateLimiter>,
    turns: Arc<Semaphore>,
    fence: LeaderFence,
}

impl From<kube::Error> for ClusterError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if matches!(status.code, 404 | 409) => Self::Stale(status.message),
            kube::Error::Api(status) if status.code < 500 => {
                Self::Refused { code: status.code, message: status.message }
            }
            kube::Error::Api(status) => Self::NoAnswer(status.message),
            other => Self::NoAnswer(other.to_string()),
        }
    }
}

/// Tries again at once, since a write that fails on a stale cache has brought the store up to date.
pub async fn retry_conflicts<T, F: Future<Output = Result<T>>>(attempt: impl FnMut() -> F) -> Result<T> {
    let at_once = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(MOST_CONFLICTS);
    let log = |error: &ClusterError, _| tracing::info!(cause = %error, "requeued");
    attempt.retry(at_once).when(|error| matches!(error, ClusterError::Stale(_))).notify(log).await
}

fn only_if_uid(uid: &str) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None })
}

impl Cluster {
    pub fn new(client: Client, store: Store, timeout: Duration, pace: Quota, fence: LeaderFence) -> Self {
        let pacer = DefaultDirectRateLimiter::direct(pace).into();
        let turns = Semaphore::new(CALLS_AT_ONCE).into();
        Self { store, client, timeout, pacer, turns, fence }
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let _turn = self.turns.acquire().await;
        self.within_deadline(request).await
    }

    pub async fn write<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        self.pacer.until_ready().await;
        let _turn = self.turns.acquire().await;
        self.fence.pass(self.within_deadline(request)).await?
    }

    async fn within_deadline<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let reply = tokio::time::timeout(self.timeout, request).await;
        Ok(reply.map_err(|_| ClusterError::NoAnswer(format!("timed out after {:?}", self.timeout)))??)
    }

    fn api<K: Cached>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// Asks the API server itself, for decisions that a stale cache must not make.
    pub async fn read<K: Cached>(&self, name: &str) -> Result<Option<Arc<K::Entry>>> {
        let known = self.store.known::<K>(name);
        let object = self.call(self.api::<K>().get_opt(name)).await?;
        if object.is_none() {
            self.store.forget::<K>(name, known);
        }
        Ok(object.and_then(|object| self.store.learn(object)))
    }

    pub async fn create<K: Cached + Serialize>(&self, object: &K) -> Result<()> {
        self.store.learn(self.write(self.api::<K>().create(&PostParams::default(), object)).await?);
        Ok(())
    }

    /// Takes in the reply to a write, or else catches up with whatever made it fail.
    async fn absorb<K: Cached>(&self, name: &str, reply: Result<K>) -> Result<()> {
        if matches!(reply, Err(ClusterError::Stale(_))) {
            self.read::<K>(name).await?;
        }
        self.store.learn(reply?);
        Ok(())
    }

    async fn merge<K: Cached>(&self, name: &str, patch: Value) -> Result<()> {
        let reply = self.write(self.api::<K>().patch(name, &PatchParams::default(), &Patch::Merge(patch))).await;
        self.absorb(name, reply).await
    }

    /// Merges into the object's metadata, unless it has changed since it was seen.
    pub async fn patch_metadata<K: Cached>(&self, seen: &K, mut metadata: Value) -> Result<()> {
        metadata["resourceVersion"] = json!(seen.meta().resource_version);
        self.merge::<K>(seen.name(), json!({"metadata": metadata})).await
    }

    /// Returns whether anything had to be written.
    pub async fn annotate<K: Cached>(&self, seen: &K, annotations: &Labels) -> Result<bool> {
        let differs = annotations.iter().any(|(key, value)| seen.annotation(key) != Some(value));
        if differs {
            self.patch_metadata(seen, json!({"annotations": annotations})).await?;
        }
        Ok(differs)
    }

    pub async fn set_finalizer<K: Cached>(&self, seen: &K, finalizer: &str, present: bool) -> Result<()> {
        let others = seen.meta().finalizers.iter().flatten().map(String::as_str).filter(|held| *held != finalizer);
        let finalizers: Vec<&str> = others.chain(present.then_some(finalizer)).collect();
        self.patch_metadata(seen, json!({"finalizers": finalizers})).await
    }

    pub async fn set_status<K: Cached>(&self, seen: &K, status: &impl Serialize) -> Result<()> {
        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": seen.meta().resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let patch = Patch::<()>::Json(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
        let reply = self.write(self.api::<K>().patch_status(seen.name(), &PatchParams::default(), &patch)).await;
        self.absorb(seen.name(), reply).await
    }

    /// One patch, which fails unless this very Node is unchanged since it was seen.
    pub async fn edit_node(&self, seen: &Node, edit: NodeEdit) -> Result<()> {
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
        taints.into_iter().for_each(|taints| patch["spec"] = json!({"taints": taints}));
        finalizers.into_iter().for_each(|finalizers| patch["metadata"]["finalizers"] = json!(finalizers));
        owners.into_iter().for_each(|owners| patch["metadata"]["ownerReferences"] = json!(owners));
        match self.merge::<core::Node>(&seen.name, patch).await {
            // Another UID under the same name is reported as an invalid change, not as a conflict.
            Err(ClusterError::Refused { code: 422, message }) if message.contains("metadata.uid") => {
                self.read::<core::Node>(&seen.name).await?;
                Err(ClusterError::Stale(message))
            }
            result => result,
        }
    }

    /// An object that is gone already counts as deleted.
    pub async fn delete<K: Cached>(&self, name: &str, uid: &str) -> Result<()> {
        match self.write(self.api::<K>().delete(name, &only_if_uid(uid))).await.map(|reply| reply.left()) {
            Ok(Some(object)) => drop(self.store.learn(object)),
            Ok(None) | Err(ClusterError::Stale(_)) => drop(self.read::<K>(name).await?),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn pods(&self, pod: &Pod) -> Api<core::Pod> {
        Api::namespaced(self.client.clone(), &pod.profile.namespace)
    }

    pub async fn evict(&self, pod: &Pod) -> Result<Eviction> {
        let parameters = EvictParams { delete_options: Some(only_if_uid(&pod.uid)), ..EvictParams::default() };
        match self.write(self.pods(pod).evict(&pod.name, &parameters)).await {
            Ok(_) | Err(ClusterError::Stale(_)) => Ok(Eviction::Accepted),
            Err(ClusterError::Refused { code: 429, message }) => Ok(Eviction::Refused(message)),
            Err(ClusterError::NoAnswer(message)) if message.contains("PodDisruptionBudget") => {
                Ok(Eviction::Refused(message))
            }
            Err(error) => Err(error),
        }
    }

    pub async fn delete_pod(&self, pod: &Pod, grace: Duration) -> Result<()> {
        let parameters = only_if_uid(&pod.uid).grace_period(grace.as_secs().try_into().unwrap_or(u32::MAX));
        match self.write(self.pods(pod).delete(&pod.name, &parameters)).await {
            Ok(_) | Err(ClusterError::Stale(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The node's pods, as the API server has them now.
    pub async fn read_pods_on(&self, node: &str) -> Result<Vec<Pod>> {
        let fields = format!("spec.nodeName={node},{}", core::Pod::FIELDS.unwrap_or_default());
        let pods = self.call(self.api::<core::Pod>().list(&ListParams::default().fields(&fields))).await?;
        Ok(pods.into_iter().map(|pod| super::pod::trim(pod, &mut Profiles::default())).collect())
    }

    /// Whether the CRD of claims or of pools has been deleted since `claim` was made, which takes every claim with it.
    pub async fn is_uninstalling(&self, claim: &NodeClaim) -> Result<bool> {
        for name in [NodeClaim::crd_name(), NodePool::crd_name()] {
            match self.call(Api::<CustomResourceDefinition>::all(self.client.clone()).get_metadata_opt(name)).await {
                Ok(Some(crd)) if crd.deleted().is_none() && crd.created() <= claim.created() => {}
                Ok(_) => return Ok(true),
                // Without leave to ask, a deleted claim has to be taken at its word.
                Err(ClusterError::Refused { code: 403, .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    /// `None` if the Secret or the key does not exist.
    pub async fn read_secret(&self, reference: &SecretRef) -> Result<Option<Vec<u8>>> {
        let secrets: Api<core::Secret> = Api::namespaced(self.client.clone(), &reference.namespace);
        let secret = self.call(secrets.get_opt(&reference.name)).await?;
        Ok(secret.and_then(|secret| secret.data?.remove(&reference.key)).map(|bytes| bytes.0))
    }
}
