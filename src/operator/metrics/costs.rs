//! How the hourly price of the servers is shared among namespaces.

use crate::{
    model::fleet::Fleet,
    preview::cost::Rates,
    runtime::metrics::text::{gauge, single},
};

pub fn describe(fleet: &Fleet) -> String {
    let rates = Rates::of(&crate::model::costs::running(fleet));
    let help = "A namespace's part of the servers' net hourly price, by its requests.";
    let of_namespaces = gauge("zimmerer_namespace_hourly_cost", help, &rates.namespaces, |samples, (name, hourly)| {
        samples.add(&[("namespace", name.as_str())], hourly.as_f64());
    });
    let help = "The part of the servers' net hourly price that no pod requests.";
    of_namespaces.chain([single("zimmerer_idle_hourly_cost", help, &[], rates.idle().as_f64())]).collect()
}
