//! The endpoints, as synchronous functions of the project and a request.

mod create_server;
mod firewalls;
mod listing;
mod placement_groups;
mod reads;
mod servers;
mod wire;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::{ApiError, Result};
use super::observation::Request;
use super::project::Project;
pub use listing::page;

pub struct Call<'a> {
    pub request: &'a Request,
    /// By how many items an injected fault moves the page.
    pub page_shift: isize,
}

pub enum Reply {
    Ok(Value),
    Created(Value),
    NoContent,
}

impl Call<'_> {
    fn body<T: DeserializeOwned>(&self) -> Result<T> {
        let body =
            self.request.body.as_ref().ok_or_else(|| ApiError::new(400, "json_error", "the body is not JSON"))?;
        T::deserialize(body).map_err(|error| ApiError::invalid("body", error.to_string()))
    }

    fn params(&self, name: &str) -> impl Iterator<Item = &str> {
        self.request.query.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Whether a filter, which may be repeated or absent, lets `value` through.
    fn admits(&self, filter: &str, value: Option<&str>) -> bool {
        self.request.param(filter).is_none() || self.params(filter).any(|wanted| Some(wanted) == value)
    }
}

pub fn route(project: &mut Project, call: &Call) -> Result<Reply> {
    let id = |segment: &str| segment.parse::<i64>().map_err(|_| ApiError::not_found("resource"));
    let segments: Vec<_> = call.request.path.split('/').skip(1).collect();
    match (call.request.method.as_str(), &segments[..]) {
        (_, ["datacenters", ..]) => Err(ApiError::new(410, "deprecated_api_endpoint", "use locations instead")),
        ("GET", ["pricing"]) => Ok(Reply::Ok(wire::pricing(project))),
        ("GET", ["actions"]) => reads::actions(project, call).map(Reply::Ok),
        ("GET", [collection]) => reads::list(project, call, collection).map(Reply::Ok),
        ("GET", ["servers", "actions", action]) => reads::get(project, "actions", id(action)?).map(Reply::Ok),
        ("GET", ["servers", server, "actions"]) => reads::server_actions(project, call, id(server)?).map(Reply::Ok),
        ("GET", [collection, item]) => reads::get(project, collection, id(item)?).map(Reply::Ok),
        ("POST", ["servers"]) => create_server::create(project, call.body()?),
        ("PUT", ["servers", server]) => servers::update(project, id(server)?, call.body()?),
        ("DELETE", ["servers", server]) => servers::delete(project, id(server)?),
        ("POST", ["servers", server, "actions", "poweron"]) => servers::power_on(project, id(server)?),
        ("POST", ["servers", server, "actions", "poweroff"]) => servers::power_off(project, id(server)?),
        ("POST", ["servers", server, "actions", "attach_to_network"]) => {
            servers::attach_to_network(project, id(server)?, call.body()?)
        }
        ("POST", ["firewalls", firewall, "actions", "apply_to_resources"]) => {
            firewalls::apply(project, id(firewall)?, call.body()?)
        }
        ("POST", ["firewalls", firewall, "actions", "remove_from_resources"]) => {
            firewalls::remove(project, id(firewall)?, call.body()?)
        }
        ("POST", ["placement_groups"]) => placement_groups::create(project, call.body()?),
        ("DELETE", ["placement_groups", group]) => placement_groups::delete(project, id(group)?),
        _ => Err(ApiError::not_found("endpoint")),
    }
}
