//! The name of a workload: the controller whose pods stand in for each other.

use std::fmt;

use serde::{Deserialize, Serialize};

const DEPLOYMENT: &str = "Deployment";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkloadName {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl WorkloadName {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: kind.to_owned(), namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn of_deployment(namespace: &str, name: &str) -> Self {
        Self::new(DEPLOYMENT, namespace, name)
    }

    pub fn is_deployment(&self) -> bool {
        self.kind == DEPLOYMENT
    }

    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn list<'a>(names: impl IntoIterator<Item = &'a Self>) -> String {
        names.into_iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for WorkloadName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.kind, self.key())
    }
}
