//! Follows the cluster behind a closed leader fence, and logs what the controller would do whenever that changes.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use tokio::time::{Instant, sleep};

use super::{Connection, OnOutage};
use crate::{
    api::{Meta, Price, condition::READY, node_class::ClassStatus},
    controller,
    model::{Snapshot, fleet::Fleet},
    plan::capacity::allocatable,
    preview::forecast::{self, Intent},
    runtime::Settings,
};

/// The status that the controller would have stored on a class.
struct CheckedClass {
    status: ClassStatus,
    in_full_at: Instant,
    at: Instant,
}

/// By the class's UID and generation.
#[derive(Default)]
struct CheckedClasses(HashMap<(Option<String>, i64), CheckedClass>);

impl CheckedClasses {
    /// Gives every class its status, asking Hetzner no more often than the controller would.
    async fn resolve(&mut self, settings: &Settings, connection: &Connection, snapshot: &mut Snapshot) {
        let mut known = std::mem::take(&mut self.0);
        for class in snapshot.classes.clone().values() {
            let key = (class.metadata.uid.clone(), class.generation());
            let now = Instant::now();
            let last = known.remove(&key).filter(|last| last.in_full_at.elapsed() < settings.class_check_interval);
            let is_due = last.is_none();
            let unchecked =
                || CheckedClass { status: class.status.clone().unwrap_or_default(), in_full_at: now, at: now };
            let mut checked = last.unwrap_or_else(unchecked);
            let before = checked.status.conditions.clone();
            if is_due || (!before.is_true(READY) && checked.at.elapsed() >= settings.class_retry_interval) {
                let Connection { cluster, hetzner, .. } = connection;
                let wanted = |check: &str| is_due || !before.is_true(check);
                controller::check_class(cluster, hetzner, snapshot, class, &mut checked.status, wanted).await;
                checked.at = Instant::now();
            }
            let learned = allocatable::learn(&Fleet::new(snapshot), class);
            let status = ClassStatus { learned, ..checked.status.clone() };
            snapshot.classes.insert(class.name().to_owned(), Arc::new(class.with_status(status)));
            self.0.insert(key, checked);
        }
    }
}

/// Expects the store to be filled, and returns only if planning fails.
pub async fn run(settings: &Settings, connection: &Connection) -> anyhow::Result<()> {
    let store = &connection.cluster.store;
    let mut classes = CheckedClasses::default();
    let mut logged = None;
    let mut listed = Instant::now();
    let mut priced = Instant::now();
    // As in the controller, only a fresh listing shows orphans: in an old one, a deleted server would look like one.
    let mut orphans = forecast::of_orphans(&store.snapshot());
    loop {
        let keep_last =
            |error| tracing::warn!(error = format!("{error:#}"), "cannot refresh, so the last reading is used");
        if priced.elapsed() >= settings.catalogue_interval {
            connection.load_catalogue(OnOutage::Fail).await.unwrap_or_else(keep_last);
            priced = Instant::now();
        }
        if listed.elapsed() >= settings.inventory_interval {
            match connection.load_servers(OnOutage::Fail).await {
                Ok(()) => orphans = forecast::of_orphans(&store.snapshot()),
                Err(error) => keep_last(error),
            }
            listed = Instant::now();
        }
        let mut snapshot = store.snapshot();
        classes.resolve(settings, connection, &mut snapshot).await;
        let currency = snapshot.catalogue.currency.clone();
        let planned = tokio::task::spawn_blocking(move || forecast::of(&snapshot)).await?;
        let intents: BTreeSet<Intent> = planned.into_iter().chain(orphans.iter().cloned()).collect();
        if logged.as_ref() != Some(&intents) {
            log_changes(&logged.unwrap_or_default(), &intents, &currency);
            logged = Some(intents);
        }
        sleep(settings.disruption_interval).await;
    }
}

fn log_changes(before: &BTreeSet<Intent>, now: &BTreeSet<Intent>, currency: &str) {
    let remains = |old: &Intent| now.iter().any(|new| (new.verb, &new.object) == (old.verb, &old.object));
    for Intent { verb, object, .. } in before.difference(now).filter(|old| !remains(old)) {
        tracing::info!("would no longer {verb} {object}");
    }
    for Intent { verb, object, cause, hourly_cost } in now.difference(before) {
        let hourly_cost = hourly_cost.map(Price::as_f64);
        tracing::info!(action = verb, cause, hourly_cost, "would {verb} {object}");
    }
    let ordered_hourly_cost = now.iter().filter_map(|intent| intent.hourly_cost).sum::<Price>().as_f64();
    tracing::info!(actions = now.len(), ordered_hourly_cost, currency, "dry run: nothing was changed");
}
