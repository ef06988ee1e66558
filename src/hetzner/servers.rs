//! Creates, reads, changes and deletes servers. Each change returns the IDs of the actions that carry it out.

use std::collections::BTreeSet;

use hcloud::models::{
    ApplyToResourcesRequest, AttachServerToNetworkRequest, FirewallResource, ReplaceServerRequest, ResourceId,
    firewall_resource,
};
use jiff::Timestamp;
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{Hetzner, HetznerError, Priority, project::selector, wire};
use crate::{
    api::{Labels, node_class::ClassSpec},
    model::cloud::Server,
};

const NO_BODY: Option<&Value> = None;

pub struct NewServer<'a> {
    pub name: &'a str,
    pub server_type: &'a str,
    pub location: &'a str,
    pub image: i64,
    pub labels: Labels,
    pub class: &'a ClassSpec,
    pub user_data: &'a SecretString,
    pub placement_group: Option<i64>,
}

fn action_ids(reply: &Value) -> Vec<i64> {
    let lists = ["next_actions", "actions"].into_iter().filter_map(|key| reply[key].as_array()).flatten();
    std::iter::once(&reply["action"]).chain(lists).filter_map(|action| action["id"].as_i64()).collect()
}

impl Hetzner {
    pub async fn servers(&self, cluster: &str) -> Result<Vec<Server>, HetznerError> {
        // Oldest first, so that a create during the listing shifts no page.
        let query = [selector(&Server::cluster_labels(cluster)), ("sort", "id:asc".to_owned())];
        self.list_servers(&query, Priority::Refresh).await
    }

    pub async fn all_servers(&self) -> Result<Vec<Server>, HetznerError> {
        self.list_servers(&[("sort", "id:asc".to_owned())], Priority::Refresh).await
    }

    /// Every server of the project that has the label, whatever its value.
    pub async fn servers_labelled(&self, key: &str) -> Result<Vec<Server>, HetznerError> {
        self.list_servers(&[("label_selector", key.to_owned()), ("sort", "id:asc".to_owned())], Priority::Refresh).await
    }

    pub async fn server_named(&self, name: &str) -> Result<Option<Server>, HetznerError> {
        let found = self.list_servers(&[("name", name.to_owned())], Priority::Change).await?;
        Ok(found.into_iter().find(|server| server.name == name))
    }

    async fn list_servers(&self, query: &[(&str, String)], priority: Priority) -> Result<Vec<Server>, HetznerError> {
        let asked = Timestamp::now();
        let servers: Vec<wire::ServerJson> = self.list("servers", query, priority).await?;
        Ok(servers.into_iter().map(|server| server.into_model(asked)).collect())
    }

    pub async fn server(&self, id: i64) -> Result<Option<Server>, HetznerError> {
        let asked = Timestamp::now();
        let server: Option<wire::ServerJson> = self.get(&format!("servers/{id}"), "server", Priority::Change).await?;
        Ok(server.map(|server| server.into_model(asked)))
    }

    /// A server in a network is created stopped, as one that starts while it is attached may boot without the interface.
    /// With a subnet it is also unattached, as only attaching can choose the range.
    pub async fn create_server(&self, new: &NewServer<'_>) -> Result<(Server, Vec<i64>), HetznerError> {
        let class = new.class;
        let firewalls = BTreeSet::from_iter(class.effective_firewalls()).into_iter().map(|id| json!({"firewall": id}));
        // The crate's request model would send SSH keys as strings, which Hetzner reads as names.
        let mut body = json!({
            "name": new.name,
            "server_type": new.server_type,
            "location": new.location,
            "image": new.image.to_string(),
            "labels": new.labels,
            "user_data": new.user_data.expose_secret(),
            "ssh_keys": BTreeSet::from_iter(&class.ssh_key_ids),
            "firewalls": firewalls.collect::<Vec<_>>(),
            "networks": Vec::from_iter(class.network_id.filter(|_| class.subnet.is_none())),
            "public_net": {"enable_ipv4": class.enable_public_ipv4, "enable_ipv6": class.enable_public_ipv6},
            "start_after_create": class.network_id.is_none(),
        });
        if let Some(group) = new.placement_group {
            body["placement_group"] = group.into();
        }
        let asked = Timestamp::now();
        let mut reply = self.change(Method::POST, "servers", Some(&body)).await?;
        let server: wire::ServerJson = self.field(&mut reply, "server")?;
        Ok((server.into_model(asked), action_ids(&reply)))
    }

    pub async fn attach_to_network(&self, id: i64, network: i64, range: &str) -> Result<Vec<i64>, HetznerError> {
        let body = AttachServerToNetworkRequest {
            ip_range: Some(range.to_owned()),
            ..AttachServerToNetworkRequest::new(network)
        };
        Ok(action_ids(
            &self.change(Method::POST, &format!("servers/{id}/actions/attach_to_network"), Some(&body)).await?,
        ))
    }

    pub async fn power_on(&self, id: i64) -> Result<Vec<i64>, HetznerError> {
        Ok(action_ids(&self.change(Method::POST, &format!("servers/{id}/actions/poweron"), NO_BODY).await?))
    }

    /// Replaces all of the server's labels.
    pub async fn relabel(&self, id: i64, labels: Labels) -> Result<(), HetznerError> {
        let body = ReplaceServerRequest { labels: Some(labels.into_iter().collect()), name: None };
        self.change(Method::PUT, &format!("servers/{id}"), Some(&body)).await.map(drop)
    }

    pub async fn apply_firewall(&self, id: i64, firewall: i64) -> Result<Vec<i64>, HetznerError> {
        let server = Some(Box::new(ResourceId::new(id)));
        let body = ApplyToResourcesRequest::new(vec![FirewallResource {
            server,
            ..FirewallResource::new(firewall_resource::Type::Server)
        }]);
        let path = format!("firewalls/{firewall}/actions/apply_to_resources");
        Ok(action_ids(&self.change(Method::POST, &path, Some(&body)).await?))
    }

    /// Takes the server as it was just read, so that the caller has had the chance to check whose it is.
    pub async fn delete_server(&self, server: &Server) -> Result<Vec<i64>, HetznerError> {
        match self.change(Method::DELETE, &format!("servers/{}", server.id), NO_BODY).await {
            Err(error) if error.code() == "not_found" => Ok(Vec::new()),
            reply => Ok(action_ids(&reply?)),
        }
    }

    /// The actions of a launch whose create reply was lost.
    pub async fn launch_actions(&self, id: i64) -> Result<Vec<i64>, HetznerError> {
        let actions: Vec<wire::ActionJson> = self.list(&format!("servers/{id}/actions"), &[], Priority::Change).await?;
        let of_launch =
            |it: &&wire::ActionJson| ["create_server", "start_server", "attach_to_network"].contains(&&*it.command);
        Ok(actions.iter().filter(of_launch).map(|action| action.id).collect())
    }
}
