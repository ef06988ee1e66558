//! A request as the proxy saw it.

use std::time::Instant;

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub method: String,
    pub path: String,
    pub query: String,
    /// `null` if there is none.
    pub body: Value,
    /// `None` until there is an answer.
    pub status: Option<u16>,
}

impl Request {
    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }

    pub fn is_watch(&self) -> bool {
        self.query.split('&').any(|parameter| matches!(parameter, "watch=true" | "watch=1"))
    }

    /// Matches the method and the resource as RBAC writes it: `is("POST", "pods/eviction")`, `is("PATCH", "nodes")`.
    pub fn is(&self, method: &str, resource: &str) -> bool {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        self.method == method && self.resource() == resource && self.subresource() == subresource
    }

    /// The plural, such as `nodeclaims`. Like the name and the subresource, it is empty if the path has none.
    pub fn resource(&self) -> &str {
        self.segment(0)
    }

    pub fn name(&self) -> &str {
        self.segment(1)
    }

    pub fn subresource(&self) -> &str {
        self.segment(2)
    }

    /// Counts from the resource, past the group, the version and the namespace.
    fn segment(&self, index: usize) -> &str {
        let segments: Vec<_> = self.path.split('/').skip(1).collect();
        let rest = match segments.as_slice() {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
            _ => &[],
        };
        let rest = if rest.len() > 2 && rest[0] == "namespaces" { &rest[2..] } else { rest };
        rest.get(index).copied().unwrap_or_default()
    }
}
