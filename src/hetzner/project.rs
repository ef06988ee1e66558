//! Reads what a project has to build servers from.

use futures::future::try_join_all;

use super::{Hetzner, HetznerError, Priority::Refresh, wire};
use crate::{
    api::{Labels, node_class::ImageSelector, selector::ResourceKind},
    model::cloud::{Catalogue, Image, Network, ProjectResource},
};

pub(super) fn selector(labels: &Labels) -> (&'static str, String) {
    ("label_selector", labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","))
}

impl Hetzner {
    pub async fn catalogue(&self) -> Result<Catalogue, HetznerError> {
        let locations: Vec<wire::LocationJson> = self.list("locations", &[], Refresh).await?;
        let server_types: Vec<wire::ServerTypeJson> = self.list("server_types", &[], Refresh).await?;
        let pricing: Option<wire::PricingJson> = self.get("pricing", "pricing", Refresh).await?;
        let pricing = pricing.ok_or_else(|| HetznerError::NoAnswer("there are no prices".to_owned()))?;
        Ok(Catalogue {
            server_types: server_types.into_iter().map(Into::into).collect(),
            locations: locations.into_iter().map(|location| (location.name, location.network_zone)).collect(),
            currency: pricing.currency.clone(),
            ipv4: pricing.ipv4().collect(),
        })
    }

    /// The images with the selector's IDs, or else with its labels and of its kind.
    pub async fn images(&self, wanted: &ImageSelector) -> Result<Vec<Image>, HetznerError> {
        let images: Vec<wire::ImageJson> = if wanted.ids.is_empty() {
            let kind = if wanted.selects_snapshots() { "snapshot" } else { "system" };
            let mut query = vec![("type", kind.to_owned()), ("include_deprecated", "true".to_owned())];
            if !wanted.selector.is_empty() {
                query.push(selector(&wanted.selector));
            }
            self.list("images", &query, Refresh).await?
        } else {
            let each = wanted.ids.iter().map(async |id| self.get(&format!("images/{id}"), "image", Refresh).await);
            try_join_all(each).await?.into_iter().flatten().collect()
        };
        Ok(images.into_iter().map(Into::into).collect())
    }

    pub async fn network(&self, id: i64) -> Result<Option<Network>, HetznerError> {
        let network: Option<wire::NetworkJson> = self.get(&format!("networks/{id}"), "network", Refresh).await?;
        Ok(network.map(|mut network| {
            network.subnets.retain(|subnet| subnet.kind != "vswitch");
            let gateway = network.subnets.iter().find_map(|subnet| subnet.gateway.clone());
            Network {
                subnets: network.subnets.into_iter().map(|it| (it.ip_range, it.network_zone)).collect(),
                gateway,
                servers: network.servers.len(),
            }
        }))
    }

    pub async fn resources(&self, kind: ResourceKind) -> Result<Vec<ProjectResource>, HetznerError> {
        let collection = match kind {
            ResourceKind::Network => "networks",
            ResourceKind::Firewall => "firewalls",
            ResourceKind::SshKey => "ssh_keys",
        };
        let all: Vec<wire::ResourceJson> = self.list(collection, &[], Refresh).await?;
        Ok(all.into_iter().map(Into::into).collect())
    }

    /// The image with this name, or else the newest snapshot that the text selects by its labels.
    pub async fn image_called(&self, text: &str, architecture: &str) -> Result<Option<i64>, HetznerError> {
        let of_architecture = ("architecture", architecture.to_owned());
        let by_name = vec![("name", text.to_owned()), ("include_deprecated", "true".to_owned())];
        let by_labels = vec![("label_selector", text.to_owned()), ("type", "snapshot".to_owned())];
        for mut query in [by_name, by_labels] {
            query.push(of_architecture.clone());
            let images: Vec<wire::ImageJson> = self.list("images", &query, Refresh).await?;
            let usable = images.into_iter().map(Image::from).filter(|image| image.available);
            if let Some(newest) = usable.max_by_key(|image| (image.created, image.id)) {
                return Ok(Some(newest.id));
            }
        }
        Ok(None)
    }
}
