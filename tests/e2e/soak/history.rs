//! What happened in a run, as plain data. A claim, its Node and its server share one name.

use std::ops::Range;

/// Since the run began.
pub type Seconds = f64;

#[derive(Clone, Default)]
pub struct History {
    pub pools: Vec<Pool>,
    /// In the order in which etcd stored them.
    pub changes: Vec<Change>,
    /// The servers that the controller launched, oldest first.
    pub servers: Vec<Server>,
    /// The controller's requests to Hetzner.
    pub calls: Vec<Call>,
    /// The controller's writes to Kubernetes.
    pub writes: Vec<(Seconds, Write)>,
    pub squeezes: Vec<Squeeze>,
    /// Foreign and delete-protected servers.
    pub untouchable_servers: Vec<i64>,
    pub untouchable_nodes: Vec<String>,
    pub token: String,
    /// All that the controller has said, by where it said it.
    pub output: Vec<(&'static str, String)>,
}

#[derive(Clone)]
pub struct Pool {
    pub name: &'static str,
    pub class: &'static str,
    pub budget: usize,
    pub most_cores: u32,
    /// How many nodes its pods need at all times. Without a number its pods come and go, and it consolidates.
    pub steady_nodes: Option<usize>,
}

/// The parts of a class that drifting edits change, and that show on a server. No edit returns to an earlier value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edition {
    pub user_data: String,
    pub label: String,
}

/// `None` once the object is gone.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Class(String, Edition),
    Claim(String, Option<Claim>),
    Node(String, Option<Node>),
    /// With the Node that it occupies.
    Pod(String, Option<String>),
    /// A pod, with its workload for as long as it is Ready and not terminating.
    Readiness(String, Option<String>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub pool: String,
    pub server: Option<i64>,
    pub is_drifted: bool,
    pub is_deleting: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Ready, and not being deleted.
    pub is_ready: bool,
    pub disruption: Option<Disruption>,
}

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
pub struct Disruption {
    pub leaving: Vec<String>,
    #[serde(default)]
    pub replacements: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Server {
    pub id: i64,
    pub claim: String,
    pub pool: String,
    pub cores: u32,
    pub hourly: f64,
    pub edition: Edition,
    pub created: Seconds,
    pub end: Option<(Seconds, End)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Deleted,
    /// Deleted after a failed action had kept it from ever running.
    Stillborn,
    ByHand,
}

impl Server {
    pub fn exists_at(&self, time: Seconds) -> bool {
        self.created <= time && self.end.is_none_or(|(ended, _)| time < ended)
    }

    pub fn ended(&self, how: End) -> bool {
        self.end.is_some_and(|(_, end)| end == how)
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub time: Seconds,
    pub method: String,
    pub path: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    DeleteClaim(String),
    /// Removes the claim's finalizer.
    ReleaseClaim(String),
    Node(String),
    Evict(String),
    DeletePod(String),
}

/// A time in which other clients had spent the project's requests, but for `spare` above the reserve.
#[derive(Clone, Debug)]
pub struct Squeeze {
    pub during: Range<Seconds>,
    pub spare: u32,
}
