//! Starts counters at zero. `increase()` misses the first increment of a series that appears with it.

use crate::{api::DriftReason, model::Snapshot, runtime::METRICS};

const CONTROLLERS: [&str; 7] =
    ["nodeclass", "nodepool", "nodeclaim", "provisioner", "disruption", "steering", "garbagecollection"];
const QUOTAS: [&str; 4] = ["server_limit", "primary_ip_limit", "shared_core_limit", "dedicated_core_limit"];
const REPLACED_FOR: [&str; 5] = ["drifted", "expired", "daemon_set_pending", "underutilized", "unhealthy"];
const REMOVED_FOR: [&str; 4] = ["empty", "surplus", "garbage_collected", "insufficient_capacity"];
const LAUNCH_FAILURES: [&str; 5] =
    ["launch_failed", "launch_timeout", "create_timeout", "registration_timeout", "initialization_timeout"];

/// Asking for a series makes it, and leaves one that exists as it is.
pub fn seed(snapshot: &Snapshot) {
    for name in CONTROLLERS {
        METRICS.reconcile_errors.with_label_values(&[name]);
    }
    for limit in QUOTAS {
        METRICS.quota_refusals.with_label_values(&[limit]);
    }
    for code in ["200", "429"] {
        METRICS.evictions.with_label_values(&[code]);
    }
    for server_type in &snapshot.catalogue.server_types {
        for location in server_type.locations.keys() {
            METRICS.stock_outs.with_label_values(&[&server_type.name, location]);
        }
    }
    for pool in snapshot.pools.keys().map(String::as_str) {
        METRICS.billed_cost.with_label_values(&[pool]);
        METRICS.adoptions.with_label_values(&[pool]);
        for (counter, reasons) in [
            (&METRICS.claims_created, &["provisioned"][..]),
            (&METRICS.claims_created, &REPLACED_FOR),
            (&METRICS.claims_disrupted, &REPLACED_FOR),
            (&METRICS.claims_disrupted, &REMOVED_FOR),
            (&METRICS.claims_disrupted, &LAUNCH_FAILURES),
            (&METRICS.drifts, &DriftReason::ALL.map(DriftReason::name)),
        ] {
            for reason in reasons {
                counter.with_label_values(&[reason, pool]);
            }
        }
    }
}
