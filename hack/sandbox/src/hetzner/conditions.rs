//! What Hetzner decides: access, stock, quotas, prices, images and speed.
//!
//! Wherever a method takes both a type and a location, `*` stands for all of them.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::Hetzner;
use super::actions::Durations;
use super::catalogue::{self, BILLED_HOURS_A_MONTH, Offering, SoldOut};
use super::images::Image;
use super::project::new_token;
use super::server::Server;

/// A limit of the account. None applies until it is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quota {
    Servers,
    /// Counts IPv4 addresses only.
    PrimaryIps,
    DedicatedCores,
    SharedCores,
}

impl Quota {
    /// As it appears in `details.limits`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Servers => "server_limit",
            Self::PrimaryIps => "primary_ip_limit",
            Self::DedicatedCores => "dedicated_core_limit",
            Self::SharedCores => "shared_core_limit",
        }
    }

    pub(super) fn used_by(self, server: &Server) -> u32 {
        match self {
            Self::Servers => 1,
            Self::PrimaryIps => server.ipv4.is_some().into(),
            Self::DedicatedCores if server.dedicated => server.cores,
            Self::SharedCores if !server.dedicated => server.cores,
            Self::DedicatedCores | Self::SharedCores => 0,
        }
    }
}

/// The two error codes that have been reported for a full placement group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GroupFull {
    #[default]
    MemberLimitReached,
    PlacementError,
}

impl GroupFull {
    pub fn code(self) -> &'static str {
        match self {
            Self::MemberLimitReached => "placement_group_member_limit_reached",
            Self::PlacementError => "placement_error",
        }
    }
}

impl Hetzner {
    /// Revokes the token, and returns its successor.
    pub fn rotate_token(&self) -> String {
        let token = new_token();
        self.project().token.clone_from(&token);
        token
    }

    pub fn set_read_only(&self, read_only: bool) {
        self.project().read_only = read_only;
    }

    /// Replaces the bucket with a full one.
    pub fn set_rate_limit(&self, limit: u32, refill_per_second: f64) {
        let bucket = &mut self.project().rate_limit;
        bucket.limit = limit;
        bucket.remaining = limit.into();
        bucket.refill_per_second = refill_per_second.max(0.0);
    }

    /// As if another client of the project had spent the rest.
    pub fn set_rate_remaining(&self, remaining: u32) {
        self.project().rate_limit.remaining = remaining.into();
    }

    /// Applies to actions that start from now on.
    pub fn set_durations(&self, durations: Durations) {
        self.project().durations = durations;
    }

    pub fn set_quota(&self, quota: Quota, limit: u32) {
        self.project().quotas.insert(quota, limit);
    }

    pub fn lift_quota(&self, quota: Quota) {
        self.project().quotas.remove(&quota);
    }

    pub fn set_group_full(&self, error: GroupFull) {
        self.project().group_full = error;
    }

    /// Leaves the `available` flag as it is.
    pub fn sell_out(&self, server_type: &str, location: &str, how: SoldOut) -> Result<()> {
        self.change_offerings(server_type, location, |offering| offering.sold_out = Some(how))
    }

    pub fn restock(&self, server_type: &str, location: &str) -> Result<()> {
        self.change_offerings(server_type, location, |offering| offering.sold_out = None)
    }

    /// Changes what the catalogue says, and not whether a server can be created.
    pub fn set_available(&self, server_type: &str, location: &str, available: bool) -> Result<()> {
        self.change_offerings(server_type, location, |offering| offering.available = available)
    }

    /// Sets the net price without IPv4. Existing servers keep theirs.
    pub fn set_price(&self, server_type: &str, location: &str, hourly: f64) -> Result<()> {
        self.change_offerings(server_type, location, |offering| {
            offering.hourly = hourly;
            offering.monthly = hourly * BILLED_HOURS_A_MONTH;
        })
    }

    /// Refuses new servers after a time in the past or the future. The price stays listed.
    pub fn retire(&self, server_type: &str, location: &str, unavailable_after: Timestamp) -> Result<()> {
        self.change_offerings(server_type, location, |offering| offering.unavailable_after = Some(unavailable_after))
    }

    /// Takes a type out of the catalogue. Servers that have it still report it.
    pub fn remove_type(&self, name: &str) -> Result<()> {
        let mut project = self.project();
        let server_type = project.server_types.iter_mut().find(|known| known.name == name);
        server_type.with_context(|| format!("no server type is called {name}"))?.removed = true;
        Ok(())
    }

    /// A disabled location stays in the catalogue, and refuses every new server.
    pub fn set_location_disabled(&self, name: &str, disabled: bool) -> Result<()> {
        let name = catalogue::location(name).with_context(|| format!("no location is called {name}"))?.name;
        let locations = &mut self.project().disabled_locations;
        if disabled {
            locations.insert(name);
        } else {
            locations.remove(name);
        }
        Ok(())
    }

    /// Moves a system image's name to new IDs, for both architectures. The old IDs stay valid but unlisted.
    pub fn republish_image(&self, name: &str) -> Result<()> {
        let mut project = self.project();
        let builds: Vec<_> = project.images.values().filter(|image| image.goes_by(name)).cloned().collect();
        ensure!(!builds.is_empty(), "no system image is called {name}");
        for old in builds {
            let new = Image { id: project.new_id(), created: project.now, ..old.clone() };
            project.images.extend([(new.id, new), (old.id, Image { superseded: true, ..old })]);
        }
        Ok(())
    }

    /// Announces the end of a system image. After that time it is unlisted and no server can be created from it.
    pub fn deprecate_image(&self, name: &str, unavailable_after: Timestamp) -> Result<()> {
        let mut project = self.project();
        let mut builds = project.images.values_mut().filter(|image| image.goes_by(name)).peekable();
        ensure!(builds.peek().is_some(), "no system image is called {name}");
        for image in builds {
            image.unavailable_after = Some(unavailable_after);
        }
        Ok(())
    }

    fn change_offerings(&self, server_type: &str, location: &str, change: impl Fn(&mut Offering)) -> Result<()> {
        let mut project = self.project();
        let mut offerings = (project.server_types.iter_mut())
            .filter(|known| ["*", known.name].contains(&server_type))
            .flat_map(|known| &mut known.offerings)
            .filter(|offering| ["*", offering.location.name].contains(&location))
            .peekable();
        ensure!(offerings.peek().is_some(), "the catalogue has no {server_type} in {location}");
        for offering in offerings {
            change(offering);
        }
        Ok(())
    }
}
