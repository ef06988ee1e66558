//! Pods with Hetzner volumes, which stay in one location and of which a server takes sixteen.

use sandbox::{
    generator::{CSI_LOCATION, bound_volume, mount, volume_claim},
    hetzner::SoldOut,
    manifests::*,
    *,
};
use serde_json::json;

use super::{PATIENT, european_class, node_of};
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_follows_its_volume_to_a_dearer_location_and_waits_while_that_is_sold_out() {
    let (sandbox, mut controller) = start(&[PATIENT, &[("SHORTAGE_DURATION", "4s")]].concat()).await;
    sandbox.hetzner.set_price("cx23", "hel1", 0.02).unwrap();
    controller.restart().await;
    sandbox.hetzner.sell_out("*", "hel1", SoldOut::Refused).unwrap();
    let template = json!({"metadata": {"name": "data"}, "spec": volume_claim("default", "data", "")["spec"]});
    let database = stateful_set("db", 1, "1", "1Gi").with(json!({"spec": {"volumeClaimTemplates": [template]}}));
    let [volume, claim] = bound_volume("default", "data-db-0", "hel1");
    for object in [european_class(), steady_pool("default").with(only_types(&["cx23"])), volume, claim, database] {
        sandbox.apply(object).await;
    }
    let refusal = event(&sandbox, "FailedScheduling", "sold out (cx23 in hel1)").await;
    assert_eq!(refusal["involvedObject"]["name"], "db-0");
    assert!(sandbox.hetzner.created().is_empty());

    sandbox.hetzner.restock("*", "hel1").unwrap();
    assert_eq!(node_of(&sandbox, "db").await.label(CSI_LOCATION), Some("hel1"));
    assert_eq!(sandbox.hetzner.created().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_seventeenth_volume_gets_another_server_before_the_first_has_joined() {
    let (sandbox, _controller) = start(PATIENT).await;
    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
    sandbox.apply(european_class()).await;
    sandbox.apply(steady_pool("default")).await;
    for index in 0..17 {
        let mut database = pod("db", "10m", "10Mi");
        let name = format!("db-{index}");
        mount(&mut database, &name);
        let [volume, claim] = bound_volume("default", &name, "hel1");
        for object in [volume, claim, database.with(json!({"metadata": {"name": name}}))] {
            sandbox.create(object).await;
        }
    }
    sandbox.wait_for("two servers", async || sandbox.hetzner.servers().len() == 2).await;
    sandbox.kubelets.set_join(|_| Join::Joins);
    running(&sandbox, "db", 17).await;
    assert_eq!(sandbox.hetzner.created().len(), 2);
}
