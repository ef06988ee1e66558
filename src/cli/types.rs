//! `zimmerer types`. The JSON form is part of the public contract.

use anyhow::bail;
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    installed,
    output::{Output, paragraphs, table},
};
use crate::{
    api::{Price, spelling},
    model::cloud::Catalogue,
    operator::{self, OnOutage},
    runtime::{Access, LeaderFence},
};

#[derive(Args)]
pub struct TypesArguments {
    /// Only in these locations, such as fsn1,nbg1
    #[arg(short, long = "location", value_name = "LOCATION", value_delimiter = ',')]
    locations: Vec<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TypeList<'a> {
    currency: &'a str,
    server_types: Vec<ListedType<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ListedType<'a> {
    name: &'a str,
    location: &'a str,
    architecture: &'a str,
    cpu_type: &'a str,
    cores: i64,
    #[serde(rename = "memoryGB")]
    memory_gb: f64,
    #[serde(rename = "diskGB")]
    disk_gb: i64,
    hourly_cost: Price,
    monthly_cost: Price,
    in_stock: bool,
    retires: Option<Timestamp>,
}

pub async fn run(arguments: TypesArguments) -> anyhow::Result<()> {
    let given = &arguments.access;
    let access =
        if given.has_token() { given.clone() } else { installed::complete(given).await.unwrap_or(given.clone()) };
    let hetzner = operator::hetzner(&access, LeaderFence::closed())?;
    let catalogue = operator::fetch(|| hetzner.catalogue(), OnOutage::Fail).await?;
    let wanted: Vec<String> = arguments.locations.iter().map(|location| location.trim().to_lowercase()).collect();
    if let Some(unknown) = wanted.iter().find(|location| !catalogue.locations.contains_key(*location)) {
        let hint = spelling::hint(unknown, catalogue.locations.keys().map(String::as_str));
        bail!("Hetzner has no location {unknown:?}; {hint}");
    }
    let mut server_types = on_sale(&catalogue, Timestamp::now());
    server_types.retain(|listed| wanted.is_empty() || wanted.iter().any(|location| location == listed.location));
    arguments.output.print(&TypeList { currency: &catalogue.currency, server_types }, as_text)
}

/// Cheapest first.
fn on_sale(catalogue: &Catalogue, now: Timestamp) -> Vec<ListedType<'_>> {
    let mut all = Vec::new();
    for server_type in &catalogue.server_types {
        for (location, listing) in server_type.locations.iter().filter(|(_, it)| it.retires.is_none_or(|end| now < end))
        {
            all.extend(catalogue.tariff(server_type, location, true).map(|tariff| ListedType {
                name: &server_type.name,
                location,
                architecture: if server_type.architecture == "arm" { "arm64" } else { "amd64" },
                cpu_type: &server_type.cpu_type,
                cores: server_type.cores,
                memory_gb: server_type.memory_gb,
                disk_gb: server_type.disk_gb,
                hourly_cost: tariff.hourly,
                monthly_cost: tariff.monthly,
                in_stock: !listing.flagged_sold_out,
                retires: listing.retires,
            }));
        }
    }
    all.sort_by_key(|listed| (listed.monthly_cost, listed.name, listed.location));
    all
}

fn as_text(list: &TypeList) -> String {
    let is_alike =
        |one: &ListedType, other: &ListedType| (one.name, one.hourly_cost) == (other.name, other.hourly_cost);
    let rows = list.server_types.chunk_by(is_alike).map(|alike| {
        let locations = |in_stock| {
            let describe = |it: &ListedType| match it.retires {
                Some(end) => format!("{} (until {})", it.location, end.strftime("%F")),
                None => it.location.to_owned(),
            };
            let found: Vec<String> = alike.iter().filter(|it| it.in_stock == in_stock).map(describe).collect();
            if found.is_empty() { "-".to_owned() } else { found.join(", ") }
        };
        let first = &alike[0];
        [
            first.name.to_owned(),
            first.architecture.to_owned(),
            format!("{} {}", first.cores, first.cpu_type),
            format!("{} GB", first.memory_gb),
            format!("{} GB", first.disk_gb),
            first.hourly_cost.to_string(),
            format!("{:.2}", first.monthly_cost),
            locations(true),
            locations(false),
        ]
    });
    let note = "net, with an IPv4 address. The stock is Hetzner's own flag, which can be wrong";
    paragraphs([
        table(["TYPE", "ARCH", "CORES", "MEMORY", "DISK", "HOURLY", "MONTHLY", "IN STOCK", "SOLD OUT"], rows),
        Some(format!("Prices are in {}, {note}.", list.currency)),
    ])
}
