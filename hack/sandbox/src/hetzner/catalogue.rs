//! Locations, server types and what they cost.

use anyhow::{Context, bail};
use jiff::Timestamp;

/// The net price of a primary IPv4 address, in euros an hour.
pub const IPV4_HOURLY: f64 = 0.0008;
pub const IPV4_MONTHLY: f64 = 0.50;
/// After this many hours, the monthly price caps the bill.
pub const BILLED_HOURS_A_MONTH: f64 = 624.0;
/// 2026-01-01, the date of whatever existed or ended before the simulation began.
pub const LONG_AGO: Timestamp = Timestamp::constant(1_767_225_600, 0);

pub struct Location {
    pub id: i64,
    pub name: &'static str,
    pub city: &'static str,
    pub country: &'static str,
    pub zone: &'static str,
    pub coordinates: (f64, f64),
}

pub static LOCATIONS: [Location; 6] = [
    Location { id: 1, name: "fsn1", city: "Falkenstein", country: "DE", zone: "eu-central", coordinates: (50.5, 12.4) },
    Location { id: 2, name: "nbg1", city: "Nuremberg", country: "DE", zone: "eu-central", coordinates: (49.5, 11.1) },
    Location { id: 3, name: "hel1", city: "Helsinki", country: "FI", zone: "eu-central", coordinates: (60.2, 24.9) },
    Location { id: 4, name: "ash", city: "Ashburn", country: "US", zone: "us-east", coordinates: (39.0, -77.5) },
    Location { id: 5, name: "hil", city: "Hillsboro", country: "US", zone: "us-west", coordinates: (45.5, -123.0) },
    Location { id: 6, name: "sin", city: "Singapore", country: "SG", zone: "ap-southeast", coordinates: (1.3, 103.8) },
];

pub fn location(name: &str) -> Option<&'static Location> {
    LOCATIONS.iter().find(|location| location.name == name)
}

pub fn architecture(arm: bool) -> &'static str {
    if arm { "arm" } else { "x86" }
}

/// How creating a server of a sold-out offering fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SoldOut {
    /// With HTTP 412.
    Refused,
    /// The request is accepted, its action fails, and a stopped server stays behind.
    InAction,
}

#[derive(Clone)]
pub struct ServerType {
    pub id: i64,
    pub name: &'static str,
    pub cores: u32,
    pub memory_gb: f64,
    pub disk_gb: u32,
    pub dedicated: bool,
    pub arm: bool,
    pub category: &'static str,
    pub offerings: Vec<Offering>,
    /// A removed type lives on only inside the servers that have it.
    pub removed: bool,
}

/// A server type in one location.
#[derive(Clone)]
pub struct Offering {
    pub location: &'static Location,
    pub hourly: f64,
    pub monthly: f64,
    /// The published flag, which need not agree with `sold_out`.
    pub available: bool,
    pub sold_out: Option<SoldOut>,
    pub unavailable_after: Option<Timestamp>,
}

impl ServerType {
    pub fn offering(&self, location: &str) -> Option<&Offering> {
        self.offerings.iter().find(|offering| offering.location.name == location)
    }
}

impl Offering {
    pub fn retired(&self, now: Timestamp) -> bool {
        self.unavailable_after.is_some_and(|end| end <= now)
    }
}

pub fn server_types() -> anyhow::Result<Vec<ServerType>> {
    let mut types = Vec::new();
    for row in include_str!("catalogue.txt").lines().filter(|line| !line.starts_with('#')) {
        add_row(&mut types, row).with_context(|| format!("reading the catalogue row `{row}`"))?;
    }
    Ok(types)
}

fn add_row(types: &mut Vec<ServerType>, row: &'static str) -> anyhow::Result<()> {
    let columns: Vec<_> = row.split_whitespace().collect();
    let [name, cores, memory, disk, cpu, architecture, category, locations, hourly, monthly, state] = columns[..]
    else {
        bail!("expected 11 columns");
    };
    let mut offerings = Vec::new();
    for name in locations.split(',') {
        offerings.push(Offering {
            location: location(name).context("unknown location")?,
            hourly: hourly.parse()?,
            monthly: monthly.parse()?,
            available: state == "sold",
            sold_out: None,
            unavailable_after: (state == "retired").then_some(LONG_AGO),
        });
    }
    match types.iter_mut().find(|known| known.name == name) {
        Some(known) => known.offerings.extend(offerings),
        None => types.push(ServerType {
            id: 101 + types.len() as i64,
            name,
            cores: cores.parse()?,
            memory_gb: memory.parse()?,
            disk_gb: disk.parse()?,
            dedicated: cpu == "dedicated",
            arm: architecture == "arm",
            category,
            offerings,
            removed: false,
        }),
    }
    Ok(())
}
