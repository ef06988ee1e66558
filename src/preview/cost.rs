//! Where the money goes. The JSON form is part of the public contract.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops,
    time::Duration,
};

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    api::{Meta, Price, span},
    model::{
        Snapshot, billing,
        costs::{self, BilledServer},
        fleet::Fleet,
        history::{History, MonthTotals},
    },
    plan::nodeclaim::removal,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CostReport {
    pub currency: String,
    /// Like 2027-01, in UTC.
    pub month: String,
    #[serde(flatten)]
    pub total: Spending,
    /// They add up to the total.
    pub pools: Vec<NamedSpending>,
    /// With `idle`, they add up to the total.
    pub namespaces: Vec<NamedSpending>,
    pub idle: Spending,
    /// Up to today. They add up to `monthToDate`.
    pub days: Vec<DayCost>,
    /// What the figures leave out.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Spending {
    /// The price of the servers that run now.
    pub hourly: Price,
    pub month_to_date: Price,
    /// For the whole month, if those servers keep running and no others come.
    pub forecast: Price,
}

#[derive(Serialize)]
pub struct NamedSpending {
    pub name: String,
    #[serde(flatten)]
    pub spending: Spending,
}

#[derive(Serialize)]
pub struct DayCost {
    pub date: String,
    pub cost: Price,
}

/// The hourly price of some servers.
#[derive(Default)]
pub struct Rates {
    pools: BTreeMap<String, Price>,
    pub namespaces: BTreeMap<String, Price>,
}

impl Rates {
    pub fn of(servers: &[BilledServer]) -> Self {
        let mut rates = Self::default();
        let add = |totals: &mut BTreeMap<String, Price>, name: &str, amount| {
            let total = totals.entry(name.to_owned()).or_default();
            *total = *total + amount;
        };
        for server in servers {
            let hourly = server.bill.tariff.hourly;
            add(&mut rates.pools, &server.pool, hourly);
            server.split(hourly).for_each(|(namespace, part)| add(&mut rates.namespaces, namespace, part));
        }
        rates
    }

    fn total(&self) -> Price {
        self.pools.values().copied().sum()
    }

    pub fn idle(&self) -> Price {
        self.total() - self.namespaces.values().copied().sum()
    }
}

impl ops::Sub for Spending {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            hourly: self.hourly - other.hourly,
            month_to_date: self.month_to_date - other.month_to_date,
            forecast: self.forecast - other.forecast,
        }
    }
}

pub fn of(snapshot: &Snapshot, history: &History) -> CostReport {
    let mut running = costs::running(&Fleet::new(snapshot));
    running.retain(|server| !history.has(server.id));
    // A server may be gone for a moment before the history has it.
    let just_gone = snapshot.claims.values().filter(|it| it.deleted().is_some() && snapshot.server_of(it).is_none());
    let just_gone = just_gone.filter_map(|claim| removal::entry_for_claim(snapshot, claim, None, None));
    let just_gone: Vec<_> = just_gone.filter(|node| !history.has(node.server_id)).collect();
    let gone: Vec<BilledServer> = history.nodes.iter().chain(&just_gone).map(BilledServer::of_gone).collect();

    let totals = |end: Timestamp| {
        let mut totals = history.dropped_in_month_of(snapshot.now);
        gone.iter().chain(&running).for_each(|server| totals.add(server, end));
        totals
    };
    // Hetzner gives times to the second, and the hour that starts in this very one is billed.
    let so_far = totals(span::after(snapshot.now, Duration::from_secs(1)));
    let whole_month = totals(Timestamp::MAX);
    let rates = Rates::of(&running);
    let total = Spending { hourly: rates.total(), month_to_date: so_far.total(), forecast: whole_month.total() };
    let namespaces = by_name(&rates.namespaces, &so_far.namespaces, &whole_month.namespaces);
    CostReport {
        currency: snapshot.catalogue.currency.clone(),
        month: so_far.month.strftime("%Y-%m").to_string(),
        total,
        pools: by_name(&rates.pools, &so_far.pools, &whole_month.pools),
        idle: namespaces.iter().fold(total, |rest, namespace| rest - namespace.spending),
        namespaces,
        notes: notes(history, &so_far, &running),
        days: so_far.days.into_iter().map(|(date, cost)| DayCost { date, cost }).collect(),
    }
}

/// The dearest first.
fn by_name(
    hourly: &BTreeMap<String, Price>,
    so_far: &BTreeMap<String, Price>,
    whole_month: &BTreeMap<String, Price>,
) -> Vec<NamedSpending> {
    let of_name = |name: &String| {
        let [hourly, month_to_date, forecast] =
            [hourly, so_far, whole_month].map(|it| it.get(name).copied().unwrap_or_default());
        NamedSpending { name: name.clone(), spending: Spending { hourly, month_to_date, forecast } }
    };
    let mut all: Vec<_> =
        BTreeSet::from_iter(hourly.keys().chain(whole_month.keys())).into_iter().map(of_name).collect();
    all.sort_by_key(|it| Reverse(it.spending.forecast));
    all
}

fn notes(history: &History, totals: &MonthTotals, running: &[BilledServer]) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(since) = history.since.filter(|since| *since > totals.month) {
        notes.push(format!("The history begins {}; no server that went before is counted.", span::show_time(since)));
    }
    let unpriced = running.iter().filter(|server| server.bill.tariff == billing::Tariff::default()).count();
    if unpriced > 0 {
        notes.push(format!("Servers of unknown price ({unpriced}) are left out."));
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        api::history_records::GoneNode,
        model::{billing::HOUR, history::MOST_NODES},
        simulate::{test_cluster::TestCluster, world::START},
    };

    /// It costs one unit an hour, and a third of that is the namespace's.
    fn gone(id: i64, created: Timestamp, minutes: u32) -> GoneNode {
        GoneNode {
            server_id: id,
            pool: format!("pool-{}", id % 3),
            created,
            deleted: span::after(created, HOUR * minutes / 60),
            hourly_cost: Price(1000),
            monthly_cost: Price(624_000),
            namespace_shares: [(format!("namespace-{id}"), 1.0 / 3.0)].into(),
            ..GoneNode::default()
        }
    }

    #[track_caller]
    fn assert_parts_add_up(report: &CostReport) {
        let rest = |parts: &[NamedSpending]| parts.iter().fold(report.total, |rest, part| rest - part.spending);
        assert_eq!((rest(&report.pools), rest(&report.namespaces)), (Spending::default(), report.idle));
        assert_eq!(report.days.iter().map(|day| day.cost).sum::<Price>(), report.total.month_to_date);
    }

    #[test]
    fn running_servers_cost_what_is_billed_and_the_forecast_stops_at_their_monthly_price() {
        let mut cluster = TestCluster::running(2, "cx23");
        cluster.world().wait(HOUR * 50);
        let report = of(cluster.snapshot(), &History::default());
        assert_parts_add_up(&report);
        assert!((report.total.month_to_date.as_f64() - cluster.billed()).abs() < 1e-9);
        assert_eq!((report.total.hourly, report.total.forecast), (Price(19_200), Price(19_200 * 624)));
        assert_eq!(report.days.iter().map(|day| day.cost.0 / 19_200).collect::<Vec<_>>(), [24, 24, 3]);
        let share = report.namespaces[0].spending.hourly.as_f64() / report.total.hourly.as_f64();
        assert!((share - (1500.0 / 1900.0 + 1024.0 / 3609.0) / 2.0).abs() < 0.001, "{share}");
    }

    #[test]
    fn the_history_stays_bounded_and_its_dropped_entries_still_count_once_and_only_in_their_month() {
        let mut cluster = TestCluster::empty();
        cluster.world().wait(HOUR * 24 * 20);
        let now = cluster.snapshot().now;
        let mut history = History::default();
        // Two of its three hours start in the month before.
        history.add(&[gone(0, START - HOUR * 2, 150)], now);
        for batch in 0..12 {
            let nodes: Vec<GoneNode> =
                (1..=100).map(|id| gone(batch * 100 + id, START + HOUR * id as u32, 61)).collect();
            history.add(&nodes, now);
            history.add(&nodes, now);
        }
        assert!(history.nodes.len() == MOST_NODES && serde_json::to_string(&history).unwrap().len() < 1 << 20);
        let report = of(cluster.snapshot(), &history);
        assert_parts_add_up(&report);
        assert_eq!((report.total.month_to_date, report.total.hourly), (Price(1000 * (1 + 1200 * 2)), Price(0)));
        cluster.world().wait(HOUR * 24 * 20);
        assert_eq!(of(cluster.snapshot(), &history).total.forecast, Price(0));
    }
}
