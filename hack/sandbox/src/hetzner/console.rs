//! What a person does in Hetzner's console. It takes effect at once, and stays out of the API's histories.

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use jiff::{SignedDuration, Timestamp};

use super::Hetzner;
use super::images::Image;
use super::labels::{self, Labels};
use super::networks::{Network, Subnet, overlap};
use super::project::{Named, Project};
use super::server::{Server, Status, public_ipv4};

#[derive(Clone, Debug)]
pub struct NewServer {
    pub name: String,
    pub labels: Labels,
    /// Retired and sold-out offerings are allowed.
    pub server_type: String,
    pub location: String,
    /// Ubuntu 24.04 unless given.
    pub image_id: Option<i64>,
    pub user_data: Option<String>,
    pub ssh_keys: Vec<i64>,
    pub networks: Vec<i64>,
    pub firewalls: Vec<i64>,
    pub ipv4: bool,
    pub ipv6: bool,
    /// Now unless given.
    pub created: Option<Timestamp>,
}

impl NewServer {
    /// A cx23 in fsn1 with both public addresses.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            labels: Labels::new(),
            server_type: "cx23".into(),
            location: "fsn1".into(),
            image_id: None,
            user_data: None,
            ssh_keys: Vec::new(),
            networks: Vec::new(),
            firewalls: Vec::new(),
            ipv4: true,
            ipv6: true,
            created: None,
        }
    }

    pub fn labelled(self, pairs: &[(&str, &str)]) -> Self {
        Self { labels: labels::collect(pairs), ..self }
    }
}

#[derive(Clone, Debug)]
pub struct NewSnapshot {
    pub description: String,
    pub labels: Labels,
    pub arm: bool,
    pub disk_gb: u32,
    /// Later than every other image unless given.
    pub created: Option<Timestamp>,
}

impl NewSnapshot {
    /// An x86 snapshot that fits every type's disk.
    pub fn described(description: &str) -> Self {
        Self { description: description.into(), labels: Labels::new(), arm: false, disk_gb: 20, created: None }
    }

    pub fn labelled(self, pairs: &[(&str, &str)]) -> Self {
        Self { labels: labels::collect(pairs), ..self }
    }
}

impl Hetzner {
    /// Adds a running server, whatever the stock and the quotas.
    pub fn insert_server(&self, new: NewServer) -> Result<Server> {
        let mut project = self.project();
        project.check_server_name(&new.name)?;
        let id = project.new_id();
        let mut server = Server {
            id,
            name: new.name,
            status: Status::Running,
            created: new.created.unwrap_or(project.now),
            labels: new.labels,
            location: new.location,
            user_data: new.user_data,
            ssh_keys: new.ssh_keys,
            firewalls: new.firewalls,
            ipv4: new.ipv4.then(|| public_ipv4(id)),
            ipv6: new.ipv6,
            ..Server::default()
        };
        resize(&project, &mut server, &new.server_type)?;
        let image = new.image_id.or_else(|| project.image_named("ubuntu-24.04", server.arm).map(|image| image.id));
        server.image_id = Some(image.filter(|id| project.images.contains_key(id)).context("image not found")?);
        for network in new.networks {
            server.networks.push(project.free_address(&server, network, None)?);
        }
        project.add_server(server.clone());
        Ok(server)
    }

    pub fn delete_server(&self, id: i64) -> Result<()> {
        let mut project = self.project();
        project.server(id)?;
        project.cancel_actions(id);
        project.remove_server(id);
        Ok(())
    }

    pub fn set_label(&self, id: i64, key: &str, value: &str) -> Result<()> {
        self.project().server_mut(id)?.labels.insert(key.into(), value.into());
        Ok(())
    }

    pub fn remove_label(&self, id: i64, key: &str) -> Result<()> {
        self.project().server_mut(id)?.labels.remove(key);
        Ok(())
    }

    pub fn set_protected(&self, id: i64, protected: bool) -> Result<()> {
        self.project().server_mut(id)?.protected = protected;
        Ok(())
    }

    pub fn set_created(&self, id: i64, created: Timestamp) -> Result<()> {
        self.project().server_mut(id)?.created = created;
        Ok(())
    }

    pub fn rebuild(&self, id: i64, image_id: i64) -> Result<()> {
        let mut project = self.project();
        ensure!(project.images.contains_key(&image_id), "image not found");
        project.server_mut(id)?.image_id = Some(image_id);
        Ok(())
    }

    pub fn rescale(&self, id: i64, server_type: &str) -> Result<()> {
        let mut project = self.project();
        let mut server = project.server(id)?.clone();
        resize(&project, &mut server, server_type)?;
        project.servers.insert(id, server);
        Ok(())
    }

    pub fn power_off(&self, id: i64) -> Result<()> {
        let mut project = self.project();
        let server = project.server_mut(id)?;
        ensure!(server.status != Status::Deleting, "the server is being deleted");
        server.status = Status::Off;
        project.cancel_actions(id);
        Ok(())
    }

    pub fn attach_firewall(&self, id: i64, firewall: i64) -> Result<()> {
        let mut project = self.project();
        ensure!(project.firewalls.contains_key(&firewall), "firewall not found");
        let firewalls = &mut project.server_mut(id)?.firewalls;
        if !firewalls.contains(&firewall) {
            firewalls.push(firewall);
        }
        Ok(())
    }

    pub fn detach_firewall(&self, id: i64, firewall: i64) -> Result<()> {
        self.project().server_mut(id)?.firewalls.retain(|applied| *applied != firewall);
        Ok(())
    }

    pub fn detach_network(&self, id: i64, network: i64) -> Result<()> {
        self.project().server_mut(id)?.networks.retain(|attached| attached.network != network);
        Ok(())
    }

    /// Servers in `zone` that name no range get their address from this subnet from now on.
    pub fn add_subnet(&self, network: i64, ip_range: &str, zone: &str) -> Result<()> {
        let ip_range: Ipv4Net = ip_range.parse()?;
        let mut project = self.project();
        let network = project.networks.get_mut(&network).context("network not found")?;
        ensure!(network.ip_range.contains(&ip_range), "{ip_range} is outside {}", network.ip_range);
        ensure!(!network.subnets.iter().any(|subnet| overlap(subnet.ip_range, ip_range)), "{ip_range} is in use");
        network.subnets.push(Subnet { ip_range, zone: zone.into() });
        Ok(())
    }

    /// Returns its ID.
    pub fn add_firewall(&self, name: &str) -> i64 {
        let mut project = self.project();
        let id = project.new_id();
        project.firewalls.insert(id, Named { id, name: name.into(), ..Named::default() });
        id
    }

    pub fn apply_firewall_to_labels(&self, firewall: i64, selector: &str) -> Result<()> {
        self.project().firewalls.get_mut(&firewall).context("firewall not found")?.selector = Some(selector.into());
        Ok(())
    }

    /// Returns its ID.
    pub fn add_ssh_key(&self, name: &str) -> i64 {
        let mut project = self.project();
        let id = project.new_id();
        project.ssh_keys.insert(id, Named { id, name: name.into(), ..Named::default() });
        id
    }

    /// Adds 10.0.0.0/16 with the subnet 10.0.1.0/24 in eu-central, and returns its ID.
    pub fn add_network(&self, name: &str) -> Result<i64> {
        let mut project = self.project();
        let id = project.new_id();
        let subnets = vec![Subnet { ip_range: "10.0.1.0/24".parse()?, zone: "eu-central".into() }];
        let network =
            Network { id, name: name.into(), labels: Labels::new(), ip_range: "10.0.0.0/16".parse()?, subnets };
        project.networks.insert(id, network);
        Ok(id)
    }

    /// Gives a network, a firewall or an SSH key a new name and new labels.
    pub fn edit_resource(&self, id: i64, name: &str, pairs: &[(&str, &str)]) -> Result<()> {
        let project = &mut *self.project();
        let named = project.firewalls.get_mut(&id).or(project.ssh_keys.get_mut(&id));
        let network = project.networks.get_mut(&id).map(|it| (&mut it.name, &mut it.labels));
        let (own_name, labels) = named.map(|it| (&mut it.name, &mut it.labels)).or(network).context("not found")?;
        (*own_name, *labels) = (name.into(), labels::collect(pairs));
        Ok(())
    }

    /// Returns its ID.
    pub fn add_snapshot(&self, new: NewSnapshot) -> i64 {
        let mut project = self.project();
        // The API reports whole seconds, and "the newest snapshot" must not be a tie.
        let newest = (project.images.values())
            .filter_map(|image| image.created.checked_add(SignedDuration::from_secs(1)).ok())
            .fold(project.now, Timestamp::max);
        let id = project.new_id();
        let snapshot = Image {
            id,
            name: None,
            description: new.description,
            os_flavor: "unknown".into(),
            os_version: None,
            arm: new.arm,
            disk_gb: new.disk_gb,
            labels: new.labels,
            created: new.created.unwrap_or(newest),
            unavailable_after: None,
            superseded: false,
        };
        project.images.insert(id, snapshot);
        id
    }

    /// Servers that were made from it report a null image afterwards.
    pub fn delete_snapshot(&self, id: i64) -> Result<()> {
        let mut project = self.project();
        ensure!(project.images.get(&id).is_some_and(|image| image.name.is_none()), "snapshot not found");
        project.images.remove(&id);
        for server in project.servers.values_mut() {
            server.image_id.take_if(|image| *image == id);
        }
        Ok(())
    }
}

fn resize(project: &Project, server: &mut Server, name: &str) -> Result<()> {
    let server_type = project.server_type(name)?;
    let offering = server_type.offering(&server.location);
    server.run_on(server_type, offering.with_context(|| format!("{name} has no price in {}", server.location))?);
    Ok(())
}
