//! A cluster and a Hetzner project as a release left them when it was stopped, and the work that was still to do.

mod capture;
mod join_token;
mod restore;

use jiff::{SignedDuration, Timestamp};
use sandbox::Object;
use sandbox::hetzner::Labels;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::restore::Restored;
use crate::Release;

pub const AT_REST: &str = "at-rest.json";
pub const LAUNCHING: &str = "launching.json";
pub const ROLLING_OUT: &str = "rolling-out.json";
pub const CONSOLIDATING: &str = "consolidating.json";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct State {
    pub recorded_at: Timestamp,
    pub remaining: Work,
    pub placement_groups: Vec<PlacementGroup>,
    pub servers: Vec<Server>,
    pub objects: Vec<Value>,
}

/// What the next controller must do at Hetzner, and no more.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    /// The pool of each server to launch, in alphabetical order.
    pub launch: Vec<String>,
    /// The name of each server to delete, in alphabetical order.
    pub delete: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PlacementGroup {
    pub name: String,
    pub labels: Labels,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Server {
    pub name: String,
    pub phase: Phase,
    pub created: Timestamp,
    pub labels: Labels,
    pub server_type: String,
    pub location: String,
    pub image: Option<i64>,
    pub ssh_keys: Vec<i64>,
    pub firewalls: Vec<i64>,
    pub networks: Vec<i64>,
    pub ipv4: bool,
    pub ipv6: bool,
    pub placement_group: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Creating,
    Off,
    Running,
}

impl State {
    /// Reads a recorded state, with every time in it shifted as if it had been recorded just now.
    pub fn load(release: &Release, file: &str) -> Self {
        let parse = |text: &str| -> Self {
            serde_json::from_str(text).unwrap_or_else(|error| panic!("{file} of {}: {error}", release.version))
        };
        let text = release.read(file);
        let age = Timestamp::now().as_second() - parse(&text).recorded_at.as_second();
        parse(&shift_times(&text, SignedDuration::from_secs(age)))
    }

    /// JSON with one line for each server and each object, which keeps the files short and easy to search.
    pub fn to_json(&self) -> String {
        let Value::Object(fields) = serde_json::json!(self) else { unreachable!("a struct is a JSON object") };
        let mut written = Vec::new();
        for (name, value) in fields {
            written.push(match value {
                Value::Array(items) if !items.is_empty() => {
                    let lines: Vec<String> = items.iter().map(|item| format!("    {item}")).collect();
                    format!("  \"{name}\": [\n{}\n  ]", lines.join(",\n"))
                }
                other => format!("  \"{name}\": {other}"),
            });
        }
        format!("{{\n{}\n}}\n", written.join(",\n"))
    }

    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |object| object["kind"] == kind)
    }

    pub fn get(&self, kind: &str, name: &str) -> Option<&Value> {
        self.all(kind).find(|object| object.name() == name)
    }
}

/// Works on the text, because annotations hold JSON with times of its own. Fractions of a second stay as they are.
fn shift_times(text: &str, by: SignedDuration) -> String {
    const LENGTH: usize = "2026-01-01T00:00:00".len();
    let mut parts = Vec::new();
    // Every time is a JSON string of its own, so it begins right after a quote.
    for part in text.split('"') {
        let time = part.get(..LENGTH).and_then(|start| format!("{start}Z").parse::<Timestamp>().ok());
        parts.push(match time {
            Some(time) => format!("{}{}", (time + by).strftime("%Y-%m-%dT%H:%M:%S"), &part[LENGTH..]),
            None => part.to_owned(),
        });
    }
    parts.join("\"")
}
