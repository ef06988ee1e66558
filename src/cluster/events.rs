//! Kubernetes events. They are queued and sent apart from the work that they report, which never fails for one.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::{Api, Resource, api::PostParams};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::Cluster;
use crate::{
    api::{CapacityBuffer, HCloudNodeClass, NodeClaim, NodePool},
    model::{Node, pod::PodRef},
};

/// The same note about the same object is repeated no sooner than this.
const QUIET_FOR: Duration = Duration::from_secs(300);
const QUEUE: usize = 2000;
const AT_ONCE: usize = 4;
const LONGEST_NOTE: usize = 2000;

pub trait EventSubject {
    fn reference(&self) -> ObjectReference;
}

macro_rules! resources_are_subjects {
    ($($kind:ty),*) => {$(
        impl EventSubject for $kind {
            fn reference(&self) -> ObjectReference {
                self.object_ref(&())
            }
        }
    )*};
}

resources_are_subjects!(CapacityBuffer, HCloudNodeClass, NodePool, NodeClaim);

fn core_reference(kind: &str, namespace: Option<&str>, name: &str, uid: &str) -> ObjectReference {
    let [api_version, kind, name, uid] = ["v1", kind, name, uid].map(|text| Some(text.to_owned()));
    ObjectReference { api_version, kind, namespace: namespace.map(Into::into), name, uid, ..ObjectReference::default() }
}

impl EventSubject for Node {
    fn reference(&self) -> ObjectReference {
        core_reference("Node", None, &self.name, &self.uid)
    }
}

impl EventSubject for PodRef {
    fn reference(&self) -> ObjectReference {
        core_reference("Pod", Some(&self.namespace), &self.name, &self.uid)
    }
}

struct Note {
    about: ObjectReference,
    kind: &'static str,
    reason: String,
    message: String,
}

pub struct Events {
    queue: mpsc::Sender<Note>,
    hasher: RandomState,
    sent: Mutex<HashMap<u64, Instant>>,
}

impl Events {
    /// Also returns the task that sends them.
    pub fn new(cluster: Cluster) -> (Self, impl Future<Output = ()>) {
        let (queue, mut receiver) = mpsc::channel(QUEUE);
        let notes = futures::stream::poll_fn(move |task| receiver.poll_recv(task));
        let publisher = notes.for_each_concurrent(AT_ONCE, move |note| send(cluster.clone(), note));
        (Self { queue, hasher: RandomState::new(), sent: Mutex::default() }, publisher)
    }

    pub fn note(&self, about: &impl EventSubject, reason: &str, message: impl Into<String>) {
        self.publish(Note {
            about: about.reference(),
            kind: "Normal",
            reason: reason.to_owned(),
            message: message.into(),
        });
    }

    pub fn warn(&self, about: &impl EventSubject, reason: &str, message: impl Into<String>) {
        self.publish(Note {
            about: about.reference(),
            kind: "Warning",
            reason: reason.to_owned(),
            message: message.into(),
        });
    }

    fn publish(&self, note: Note) {
        let key = self.hasher.hash_one((&note.about.uid, &note.reason, &note.message));
        let mut sent = self.sent.lock();
        if sent.len() == sent.capacity() {
            sent.retain(|_, at| at.elapsed() < QUIET_FOR);
        }
        if sent.get(&key).is_none_or(|at| at.elapsed() >= QUIET_FOR) && self.queue.try_send(note).is_ok() {
            sent.insert(key, Instant::now());
        }
    }
}

async fn send(cluster: Cluster, note: Note) {
    let namespace = note.about.namespace.clone().unwrap_or("default".to_owned());
    let now = Some(Time(Timestamp::now()));
    let event = Event {
        metadata: ObjectMeta { generate_name: Some("zimmerer-".to_owned()), ..ObjectMeta::default() },
        involved_object: note.about,
        type_: Some(note.kind.to_owned()),
        reason: Some(note.reason),
        message: Some(note.message.chars().take(LONGEST_NOTE).collect()),
        source: Some(EventSource { component: Some("zimmerer".to_owned()), host: None }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    };
    let events = Api::<Event>::namespaced(cluster.client(), &namespace);
    if let Err(error) = cluster.write(events.create(&PostParams::default(), &event)).await {
        tracing::debug!(%error, "cannot record an event");
    }
}
