//! What a test can see: the present state, and how it came about.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::Hetzner;
use super::project::PlacementGroup;
use super::server::Server;

/// An entry in the request log.
#[derive(Clone, Debug)]
pub struct Request {
    /// When it arrived.
    pub time: Timestamp,
    pub method: String,
    /// Without `/v1`.
    pub path: String,
    /// Decoded, in the order sent.
    pub query: Vec<(String, String)>,
    /// What the client sent, if that was JSON.
    pub body: Option<Value>,
    /// `None` as long as there is no reply, which may be forever.
    pub status: Option<u16>,
    /// The injected effect that struck it, such as `lose-reply`.
    pub fault: Option<&'static str>,
}

impl Request {
    pub fn param(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// A server as it was when the API accepted a request to create or delete it.
#[derive(Clone, Debug)]
pub struct Record {
    pub time: Timestamp,
    pub server: Server,
}

#[derive(Default)]
pub struct History {
    pub requests: Vec<Request>,
    pub created: Vec<Record>,
    pub deleted: Vec<Record>,
    /// Every server that has ceased to exist, in whatever way.
    pub removed: Vec<Record>,
    pub peak_servers: usize,
}

impl Hetzner {
    /// Oldest first. A server that is being deleted is listed until its action ends.
    pub fn servers(&self) -> Vec<Server> {
        self.project().servers.values().cloned().collect()
    }

    pub fn server(&self, id: i64) -> Option<Server> {
        self.project().servers.get(&id).cloned()
    }

    pub fn server_named(&self, name: &str) -> Option<Server> {
        self.project().servers.values().find(|server| server.name == name).cloned()
    }

    pub fn placement_groups(&self) -> Vec<PlacementGroup> {
        self.project().placement_groups.values().cloned().collect()
    }

    /// The ID that a system image's name stands for at present.
    pub fn image_id(&self, name: &str, arm: bool) -> Option<i64> {
        self.project().image_named(name, arm).map(|image| image.id)
    }

    /// Net euros an hour with IPv4. Stopped servers are billed too.
    pub fn hourly_cost(&self) -> f64 {
        // `sum` would make an empty project cost -0.0.
        self.project().servers.values().fold(0.0, |total, server| total + server.hourly)
    }

    /// Net euros for this calendar month so far: every hour that a server has started in it, up to its monthly price.
    pub fn billed_this_month(&self) -> f64 {
        let project = self.project();
        let month = |time: Timestamp| time.strftime("%Y-%m").to_string();
        let of_server = |(server, end): (&Server, Timestamp)| {
            let starts = (0..).map(|hour| server.created + SignedDuration::from_hours(hour));
            let hours = starts.take_while(|start| *start <= end).filter(|start| month(*start) == month(project.now));
            (hours.count() as f64 * server.hourly).min(server.monthly)
        };
        let removed = project.history.removed.iter().map(|record| (&record.server, record.time));
        project.servers.values().map(|server| (server, project.now)).chain(removed).map(of_server).sum()
    }

    /// In order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.project().history.requests.clone()
    }

    pub fn request_count(&self) -> usize {
        self.project().history.requests.len()
    }

    /// Servers created through the API.
    pub fn created(&self) -> Vec<Record> {
        self.project().history.created.clone()
    }

    /// Servers deleted through the API.
    pub fn deleted(&self) -> Vec<Record> {
        self.project().history.deleted.clone()
    }

    /// The most servers that existed at one time.
    pub fn peak_servers(&self) -> usize {
        self.project().history.peak_servers
    }
}
