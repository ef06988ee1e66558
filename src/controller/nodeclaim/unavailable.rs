//! Turns Hetzner's refusals into what the next choice has to avoid.

use std::time::Duration;

use serde_json::json;

use super::Run;
use crate::{
    api::{names::annotation, span, spending_records::StockOuts},
    cluster,
    hetzner::{HetznerError, Remedy},
    model::cloud::Unavailable,
    runtime::METRICS,
};

impl Run<'_> {
    /// For this long, launches go to other locations where they can.
    pub(super) fn note_failing_location(&self, location: &str, period: Duration) {
        let Run { context, claim, snapshot } = *self;
        let until = span::after(jiff::Timestamp::now(), period);
        context.cluster.store.update(|snapshot| _ = snapshot.failing_locations.insert(location.to_owned(), until));
        if snapshot.class(claim.class_name()).is_some_and(|class| class.spec.locations.len() > 1) {
            let note = format!("launches in {location} are failing, so the class's other locations are tried first");
            context.events.warn(claim, "LocationFailing", note);
        }
    }

    /// Remembers a lack of capacity, so that the next choice avoids it. Returns whether that was the trouble.
    pub(super) async fn note_lack_of_capacity(
        &self,
        error: &HetznerError,
        server_type: &str,
        location: &str,
        group: Option<i64>,
    ) -> anyhow::Result<bool> {
        let Run { context, claim, snapshot } = *self;
        let unavailable = match (error.remedy(), group) {
            (Remedy::OtherGroup, Some(group)) => {
                context.placement.refused(group).await;
                return Ok(true);
            }
            (Remedy::OtherGroupOrOffering, Some(group))
                if context.placement.is_full(&context.hetzner, group).await? =>
            {
                return Ok(true);
            }
            (Remedy::OtherOffering | Remedy::OtherGroupOrOffering, _) => {
                Unavailable::Offering { server_type: server_type.to_owned(), location: location.to_owned() }
            }
            (Remedy::OtherLocation, _) => Unavailable::Location(location.to_owned()),
            (Remedy::RaiseQuota(name), _) => {
                let refused = snapshot.catalogue.server_type(server_type);
                let (cores, dedicated) = refused.map(|it| (it.cores, it.is_dedicated())).unwrap_or_default();
                let class = snapshot.class(claim.class_name()).filter(|_| name.contains("network"));
                let network = class.and_then(|class| class.spec.network_id);
                Unavailable::Quota { name: name.to_owned(), cores, dedicated, network }
            }
            _ => return Ok(false),
        };
        if let Unavailable::Quota { name, network, .. } = &unavailable {
            METRICS.quota_refusals.with_label_values(&[name]).inc();
            let note = match network {
                Some(network) => format!("network {network} is full; remove servers from it, or use larger ones"),
                None => format!("the Hetzner quota {name} is reached; ask Hetzner to raise it"),
            };
            context.events.warn(claim, "QuotaExceeded", note);
        } else {
            METRICS.stock_outs.with_label_values(&[server_type, location]).inc();
            context.events.note(claim, "SoldOut", format!("{server_type} is sold out in {location}"));
        }
        let duration = context.settings.shortage_duration;
        let now = jiff::Timestamp::now();
        let until = span::after(now, duration);
        let mut earlier = None;
        context
            .cluster
            .store
            .update(|snapshot| earlier = snapshot.unavailable_offerings.insert(unavailable.clone(), until));
        // The refusals of one burst count as one.
        if matches!(unavailable, Unavailable::Offering { .. }) && earlier.is_none_or(|end| end <= now) {
            self.record_stock(|stock_outs| stock_outs.after_refusal(server_type, location, now, duration)).await;
        }
        for pool in snapshot.pools.keys() {
            context.pools.wake(pool);
        }
        Ok(true)
    }

    /// Updates the stock-outs that the class remembers. No launch depends on them, so none fails over them.
    pub(super) async fn record_stock(&self, update: impl Fn(StockOuts) -> StockOuts) {
        let Run { context, claim, .. } = *self;
        let store = || async {
            let snapshot = context.snapshot();
            let Some(class) = snapshot.class(claim.class_name()) else { return Ok(()) };
            let updated = update(StockOuts::of(class));
            if updated == StockOuts::of(class) {
                return Ok(());
            }
            let json = (!updated.is_empty()).then(|| json!(updated).to_string());
            context.cluster.patch_metadata(class, json!({"annotations": {annotation::STOCK_OUTS: json}})).await
        };
        if let Err(error) = cluster::retry_conflicts(store).await {
            tracing::warn!(class = claim.class_name(), %error, "cannot record what is in stock");
        }
    }
}
