//! The Kubernetes API as its administrator sees it, by kind name and in JSON.
//!
//! A namespaced object is in `default` unless its name is written `namespace/name`.

use std::error::Error;

use anyhow::Result;
use axum::http::{Method, Request, header};
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::time::{Duration, Instant, sleep};

use crate::kinds::Kind;
use crate::object::Object;
use crate::wait::DEADLINE;

pub(crate) const JSON: &str = "application/json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";
pub(crate) const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";

#[derive(Clone)]
pub struct Cluster {
    client: Client,
}

impl Cluster {
    pub(crate) fn connect(url: &str, authority: Vec<u8>, token: &str) -> Result<Self> {
        let mut config = Config::new(url.parse()?);
        config.root_cert = Some(vec![authority]);
        config.auth_info.token = Some(token.into());
        // A refused eviction must reach the caller, also through the proxy.
        config.default_retry = false;
        Ok(Self { client: config.try_into()? })
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The API server's, such as v1.34.3.
    pub async fn version(&self) -> String {
        or_panic(self.client.apiserver_version().await, "reading the version").git_version
    }

    /// Creates or updates the object by server-side apply, and returns it as stored.
    pub async fn apply(&self, object: Value) -> Value {
        let what = format!("applying {} {}", kind_of(&object), object.name());
        or_panic(self.try_apply(object).await, &what)
    }

    pub async fn try_apply(&self, object: Value) -> kube::Result<Value> {
        let path = format!("{}/{}?fieldManager=sandbox&force=true", collection_of(&object), object.name());
        self.send(Method::PATCH, &path, APPLY_PATCH, &object).await
    }

    /// Applies every document of a YAML stream.
    pub async fn apply_yaml(&self, text: &str) -> Vec<Value> {
        let mut stored = Vec::new();
        for object in or_panic(serde_saphyr::from_multiple(text), "parsing YAML") {
            stored.push(self.apply(object).await);
        }
        stored
    }

    pub async fn create(&self, object: Value) -> Value {
        let what = format!("creating {} {}", kind_of(&object), object.name());
        or_panic(self.try_create(object).await, &what)
    }

    pub async fn try_create(&self, object: Value) -> kube::Result<Value> {
        self.send(Method::POST, &format!("{}?fieldValidation=Strict", collection_of(&object)), JSON, &object).await
    }

    pub async fn get(&self, kind: &str, name: &str) -> Option<Value> {
        or_panic(self.try_get(kind, name).await, &format!("reading {kind} {name}"))
    }

    pub async fn try_get(&self, kind: &str, name: &str) -> kube::Result<Option<Value>> {
        found(self.read(&Kind::named(kind).object(name)).await)
    }

    /// Every object of the kind, in all namespaces.
    pub async fn list(&self, kind: &str) -> Vec<Value> {
        or_panic(self.try_list(kind).await, &format!("listing {kind}"))
    }

    pub async fn try_list(&self, kind: &str) -> kube::Result<Vec<Value>> {
        let mut list = self.read(&Kind::named(kind).collection(None)).await?;
        Ok(if let Value::Array(items) = list["items"].take() { items } else { Vec::new() })
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        or_panic(self.try_patch(kind, name, patch).await, &format!("patching {kind} {name}"))
    }

    pub async fn try_patch(&self, kind: &str, name: &str, patch: Value) -> kube::Result<Value> {
        let path = format!("{}?fieldValidation=Strict", Kind::named(kind).object(name));
        self.send(Method::PATCH, &path, MERGE_PATCH, &patch).await
    }

    /// Applies a JSON merge patch, such as `{"status": {…}}`, to the status subresource.
    pub async fn patch_status(&self, kind: &str, name: &str, patch: Value) -> Value {
        assert!(patch.get("status").is_some(), "a status patch needs a top-level \"status\": {patch}");
        let path = format!("{}/status?fieldValidation=Strict", Kind::named(kind).object(name));
        let patched = self.send(Method::PATCH, &path, MERGE_PATCH, &patch).await;
        or_panic(patched, &format!("patching the status of {kind} {name}"))
    }

    /// Asks for deletion, of dependents too, without waiting for it. The object may already be gone.
    pub async fn delete(&self, kind: &str, name: &str) {
        let deleted = self.try_delete(kind, name, json!({"propagationPolicy": "Background"})).await;
        or_panic(deleted, &format!("deleting {kind} {name}"));
    }

    /// Deletes with the given `DeleteOptions`.
    pub async fn try_delete(&self, kind: &str, name: &str, options: Value) -> kube::Result<()> {
        found(self.send(Method::DELETE, &Kind::named(kind).object(name), JSON, &options).await).map(drop)
    }

    /// Asks the Eviction API to remove a pod, and returns whether its disruption budget allowed that.
    pub async fn evict(&self, pod: &str) -> bool {
        let name = pod.rsplit('/').next();
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        match self.send(Method::POST, &format!("{}/eviction", Kind::named("Pod").object(pod)), JSON, &eviction).await {
            Err(error) if has_code(&error, 429) => false,
            outcome => or_panic(outcome.map(|_| true), &format!("evicting {pod}")),
        }
    }

    /// The events with this reason, in their core/v1 form: `message`, `type` and `involvedObject`.
    pub async fn events(&self, reason: &str) -> Vec<Value> {
        let mut events = self.list("Event").await;
        events.retain(|event| event["reason"] == reason);
        events
    }

    /// The pods labelled `app=<app>` that are Ready and not terminating.
    pub async fn ready_pods(&self, app: &str) -> Vec<Value> {
        let mut pods = self.list("Pod").await;
        pods.retain(|pod| pod.label("app") == Some(app) && pod.is("Ready") && !pod.is_deleting());
        pods
    }

    pub async fn scale(&self, deployment: &str, replicas: u32) {
        self.patch("Deployment", deployment, json!({"spec": {"replicas": replicas}})).await;
    }

    pub(crate) async fn send(&self, method: Method, path: &str, media_type: &str, body: &Value) -> kube::Result<Value> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, media_type).body(body);
        self.client.request(request.map_err(kube::Error::HttpError)?).await
    }

    /// Rides out a restart of the API server, and the 429 it answers while a kind's cache is filling.
    async fn read(&self, path: &str) -> kube::Result<Value> {
        let start = Instant::now();
        loop {
            match self.send(Method::GET, path, JSON, &Value::Null).await {
                Err(error) if is_transient(&error) && start.elapsed() < DEADLINE => {}
                outcome => return outcome,
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
}

pub(crate) fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// Turns "not found" into `None`.
pub(crate) fn found(outcome: kube::Result<Value>) -> kube::Result<Option<Value>> {
    match outcome {
        Err(error) if has_code(&error, 404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn is_transient(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Service(_) | kube::Error::HyperError(_))
        || has_code(error, 429)
        || has_code(error, 503)
}

fn kind_of(object: &Value) -> &str {
    object["kind"].as_str().unwrap_or_default()
}

fn collection_of(object: &Value) -> String {
    Kind::named(kind_of(object)).collection(object["metadata"]["namespace"].as_str().or(Some("default")))
}

fn or_panic<T>(outcome: Result<T, impl Error>, what: &str) -> T {
    outcome.unwrap_or_else(|error| panic!("{what} failed: {error}"))
}
