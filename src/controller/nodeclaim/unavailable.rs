//! Turns Hetzner's refusals into what the next choice has to avoid.

use std::time::Duration;

use super::Run;
use crate::{
    api::span,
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
        let until = span::after(jiff::Timestamp::now(), context.settings.shortage_duration);
        context.cluster.store.update(|snapshot| _ = snapshot.unavailable_offerings.insert(unavailable, until));
        for pool in snapshot.pools.keys() {
            context.pools.wake(pool);
        }
        Ok(true)
    }
}
